"""Pairs as Parquet, in two passes, so that all of an output's parts have one schema.

A task cannot know the types that other tasks meet: its column may hold only None. So it writes a
draft, in which each batch is an Arrow stream of its own, and reports the types that it has seen. A
last stage casts every draft to the types that hold them all.

In a draft, a column's name begins with the side of the pair that it is from, as in "key:" or
"value:". That keeps apart the columns that would share a name. The metadata of the reported schema
has a key for each such name whose cells all repeat the name of the draft's folder.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from peermr.errors import InputError, Refused
from peermr.formats.arrow.column_types import NULL, fields_of, merge_fields, settle
from peermr.formats.arrow.from_python import convert, to_array, to_array_as
from peermr.formats.arrow.kinds import CannotHold, kinds_in
from peermr.formats.arrow.rows import columns_from
from peermr.formats.csv.header import make_distinct
from peermr.formats.folders.columns import columns_in
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.parquet.folder_columns import footer_for, says_the_same, stored_names
from peermr.formats.parquet.pandas_index import for_output
from peermr.showing import show
from peermr_protocol.records.spec import Layout

ROW_GROUP_BYTES = 32 << 20  # as Arrow holds them

_SIZES = struct.Struct("<QQ")  # before each batch of a draft: its bytes and its rows
_SIDES = ("key:", "value:")


def check_schema(schema: object) -> None:
    if not isinstance(schema, pyarrow.Schema):
        raise Refused(f"OUTPUT_SCHEMA must be a pyarrow.Schema, not {show(schema)}")
    if len(set(schema.names)) < len(schema.names):
        raise Refused("OUTPUT_SCHEMA has two columns of one name")
    try:
        pyarrow.parquet.ParquetWriter(pyarrow.BufferOutputStream(), schema).close()
    except pyarrow.ArrowException as error:
        raise Refused(f"OUTPUT_SCHEMA has a type that Parquet lacks: {error}") from None


class DraftWriter(Writer):
    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write, self._options = write, options
        self._chosen = None if options.schema is None else fields_of(for_output(options.schema)[0])
        self._earlier = fields_of(_decode(options.input_types))
        self._types: dict[str, Any] = {}
        in_folders = columns_in(options.folder).items()
        self._repeating = {side + name: text for side in _SIDES for name, text in in_folders}

    def write(self, keys: Column, values: Column) -> None:
        columns = _columns("key", keys) | _columns("value", values)
        stream = pyarrow.BufferOutputStream()
        options = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with _explaining(self._options):
            arrays = list(map(self._to_array, _names(columns), columns.values()))
            # The column without a side holds the number of rows, even if they have no cells.
            batch = pyarrow.record_batch([pyarrow.nulls(len(keys)), *arrays], ["", *columns])
            self._types = _merge(self._types, fields_of(batch.schema), self._earlier)
            with pyarrow.ipc.new_stream(stream, batch.schema, options=options) as writer:
                writer.write_batch(batch)
        self._repeating = {
            name: text
            for name, text in self._repeating.items()
            if says_the_same(text, columns.get(name, [None]))
        }
        data = stream.getvalue().to_pybytes()
        self._write(_SIZES.pack(len(data), len(keys)) + data)

    def describe(self, layout: Layout) -> Layout:
        schema = pyarrow.schema(self._types, dict.fromkeys(self._repeating, "") or None)
        return replace(layout, schema=bytes(schema.serialize()))

    def _to_array(self, name: str, values: Column) -> Any:
        if self._chosen is None:
            return to_array(name, values, self._earlier.get(name, NULL))
        if name not in self._chosen:
            raise InputError(f"OUTPUT_SCHEMA has no column {name!r}; add it, or drop it in the job")
        return to_array_as(name, values, self._chosen[name])


@contextmanager
def _explaining(options: WriteOptions) -> Iterator[None]:
    try:
        yield
    except CannotHold as error:
        cure = "choose its type with" if options.schema is None else "change"
        raise InputError(
            f"in Parquet, {error.message}; convert its values in the job, {cure} OUTPUT_SCHEMA, "
            "or keep them as they are with --output-format records"
        ) from None
    except (pyarrow.ArrowException, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        message = f"Parquet cannot hold these columns ({error}); OUTPUT_SCHEMA can choose others"
        raise InputError(message) from None


def _columns(side: str, items: Column) -> dict[str, Column]:
    """A dict's items are columns, a tuple's are side_1, side_2, ..., and all else is one column."""
    kinds = kinds_in(items)
    if kinds == {NoneType}:
        return {}
    if not kinds & {dict, tuple}:
        return {f"{side}:{side}": items}
    columns = columns_from(items if kinds == {dict} else [_as_row(side, item) for item in items])
    for name in columns:
        if not isinstance(name, str):
            raise InputError(f"the name of a Parquet column must be a str, not {show(name)}")
    return {f"{side}:{str.__str__(name)}": cells for name, cells in columns.items()}


def _as_row(side: str, item: Any) -> dict[str, Any]:
    if isinstance(item, tuple):
        return {f"{side}_{n}": cell for n, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {} if item is None else {side: item}


def _names(sided: Sequence[str] | dict[str, Any]) -> list[str]:
    return make_distinct([name.partition(":")[2] for name in sided])


def _merge(these: dict[str, Any], those: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for side in _SIDES:
        one, other = (
            {name.removeprefix(side): kind for name, kind in each.items() if name.startswith(side)}
            for each in (these, those)
        )
        merged |= {
            side + name: kind for name, kind in merge_fields("", one, other, earlier).items()
        }
    return merged


def _decode(schema: bytes) -> Any:
    return pyarrow.ipc.read_schema(pyarrow.py_buffer(schema)) if schema else pyarrow.schema([])


def write_parquet(
    draft: BinaryIO, rows: range, write: Write, schemas: Sequence[bytes], options: WriteOptions
) -> bool:
    """`schemas` are those of all the drafts. Returns whether keys are among the columns."""
    reports, earlier = list(map(_decode, schemas)), fields_of(_decode(options.input_types))
    types: dict[str, Any] = {}
    with _explaining(options):
        for report in reports:
            types = _merge(types, fields_of(report), earlier)
        sided = dict(zip(_names(types), types, strict=True))
        in_folders = list(columns_in(options.folder))
        if options.schema is None:
            columns = {name: settle(types[sided[name]], earlier.get(name, NULL)) for name in sided}
            # Some readers refuse a file with no column. An empty output gets its input's, or one.
            schema = pyarrow.schema(columns or earlier or {"value": NULL})
        else:
            chosen, spare = for_output(options.schema)
            unused = spare.union(in_folders) - set(sided)
            schema = pyarrow.schema((f for f in chosen if f.name not in unused), chosen.metadata)
        needless = {
            name
            for name in in_folders
            if name in sided and all(sided[name].encode() in (r.metadata or ()) for r in reports)
        }
        batches = (_conform(batch, schema, sided) for batch in _read_draft(draft, rows))
        stored = stored_names(schema.names, in_folders, needless)
        _write_file(_Sink(write), batches, schema, stored, options.codec or "snappy")
    return any(name.startswith("key:") for name in types)


def _write_file(
    sink: "_Sink", batches: Iterator[Any], schema: Any, stored: dict[str, str | None], codec: str
) -> None:
    kept = {name: new for name, new in stored.items() if new is not None}
    fields = (schema.field(name).with_name(new) for name, new in kept.items())
    in_file = pyarrow.schema(fields, schema.metadata)
    settings = {"compression": codec, "write_page_checksum": True}
    with pyarrow.parquet.ParquetWriter(sink, in_file, **settings) as writer:
        held: list[Any] = []
        held_bytes = rows = 0
        for batch in batches:
            held.append(pyarrow.record_batch([batch[name] for name in kept], schema=in_file))
            held_bytes, rows = held_bytes + held[-1].nbytes, rows + len(batch)
            if held_bytes >= ROW_GROUP_BYTES:
                writer.write_table(pyarrow.Table.from_batches(held))
                held, held_bytes = [], 0
        if held:
            writer.write_table(pyarrow.Table.from_batches(held))
        if rows and in_file.names != schema.names:
            values = batch.drop_columns(list(kept))[:1]
            writer.add_key_value_metadata(footer_for(stored, values, rows))


def _read_draft(draft: BinaryIO, rows: range) -> Iterator[Any]:
    options = pyarrow.ipc.IpcReadOptions(use_threads=False)
    draft.seek(0)
    first = 0
    while first < rows.stop:
        size, count = _SIZES.unpack(draft.read(_SIZES.size))
        if first + count <= rows.start:
            draft.seek(size, io.SEEK_CUR)
        else:
            (batch,) = pyarrow.ipc.open_stream(draft.read(size), options=options)
            yield batch[max(0, rows.start - first) : rows.stop - first]
        first += count


def _conform(batch: Any, schema: Any, sided: dict[str, str]) -> Any:
    arrays = []
    for field in schema:
        index = batch.schema.get_field_index(sided.get(field.name, "absent"))
        array = convert(field.name, batch[index if index >= 0 else ""], field.type)
        if array.null_count and not field.nullable:
            raise InputError(f"OUTPUT_SCHEMA allows no None in the column {field.name!r}")
        arrays.append(array)
    return pyarrow.record_batch(arrays, schema=schema)


class _Sink(io.RawIOBase):
    def __init__(self, write: Write) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(bytes(data))
        return len(data)
