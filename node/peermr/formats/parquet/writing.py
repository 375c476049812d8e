"""Pairs as Parquet, such that all the parts of a table have one schema.

A task cannot know the types that other tasks meet: its column may hold only None. So it gathers a
draft, in which each batch is an Arrow stream of its own, and reports the types that it has seen. It
then writes its part with those types. If the reports of a table differ, the job's finishing stage
casts its parts to the types that hold them all. Where a file would not give back just what the
draft holds, the task stages the draft itself, and leaves the file to that stage.

In a draft, a column's name begins with the side of the pair that it is from, as in "key:" or
"value:". That keeps apart the columns that would share a name. The metadata of the reported schema
has a key for each such name whose cells all repeat the name of the draft's folder.
"""

import io
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import NoneType
from typing import IO, Any, BinaryIO

import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from peermr.errors import InputError, Refused
from peermr.formats.arrow.column_types import NULL, SMALL_UINT64, fields_of, merge_fields, settle
from peermr.formats.arrow.from_python import convert, to_array, to_array_as
from peermr.formats.arrow.kinds import CannotHold, kinds_in
from peermr.formats.arrow.rows import columns_from
from peermr.formats.csv.header import make_distinct
from peermr.formats.folders.columns import columns_in
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.parquet.folder_columns import (
    columns_as_written,
    footer_for,
    says_the_same,
    stored_names,
)
from peermr.formats.parquet.pandas_index import for_output
from peermr.showing import show
from peermr_protocol.records.spec import Layout

ROW_GROUP_BYTES = 32 << 20  # as Arrow holds them

_HELD_DRAFT_BYTES = 4 << 20  # a larger draft goes to the disk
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


class ParquetPartWriter(Writer):
    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write, self._options = write, options
        self._chosen = None if options.schema is None else fields_of(for_output(options.schema)[0])
        self._earlier = fields_of(_decode(options.input_types))
        folder = None if options.scratch is None else str(options.scratch)
        self._draft = tempfile.SpooledTemporaryFile(_HELD_DRAFT_BYTES, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._draft.close)  # a task that fails never closes its writer
        self._rows = 0
        self._types: dict[str, Any] = {}
        self._met: set[tuple[str, Any]] = set()  # each column's name with each type that it had
        self._table: _Table | None = None  # once the part is a Parquet file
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
        self._draft.write(_SIZES.pack(len(data), len(keys)) + data)
        self._met.update(fields_of(batch.schema).items())
        self._rows += len(keys)

    def close(self) -> None:
        with self._draft:
            if self._options.will_be_cut or not self._file_keeps_all():
                self._draft.seek(0)
                shutil.copyfileobj(self._draft, _Sink(self._write))
                return
            with _explaining(self._options):
                self._table = _Table([self._report()], self._options)
                self._table.write(_read_draft(self._draft, range(self._rows)), self._write)

    def describe(self, layout: Layout) -> Layout:
        layout = replace(layout, schema=self._report())
        if self._table is None:
            return layout
        return replace(layout, complete=True, keyless=0 if self._table.has_keys else self._rows)

    def _report(self) -> bytes:
        schema = pyarrow.schema(self._types, dict.fromkeys(self._repeating, "") or None)
        return bytes(schema.serialize())

    def _file_keeps_all(self) -> bool:
        """Whether no value is cast on its way into the file, so that none is ever cast twice."""
        filled = [(name, kind) for name, kind in self._met if kind != NULL]
        return all(kind == self._types[name] and _is_read_back(kind) for name, kind in filled)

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


def _is_read_back(kind: Any) -> bool:
    """Whether Parquet stores the values of this type as they are, whatever other parts hold."""
    if pyarrow.types.is_nested(kind):
        inner = [kind.field(n).type for n in range(kind.num_fields)]
        # Some releases of pyarrow cannot read a list of a fixed size that is null.
        is_fixed = pyarrow.types.is_fixed_size_list(kind)
        return bool(inner) and not is_fixed and all(map(_is_read_back, inner))
    return kind not in (NULL, SMALL_UINT64)


class _Table:
    """The columns of a table whose parts have made these reports."""

    def __init__(self, schemas: Sequence[bytes], options: WriteOptions) -> None:
        self._codec = options.codec or "snappy"
        reports, earlier = list(map(_decode, schemas)), fields_of(_decode(options.input_types))
        self._types: dict[str, Any] = {}
        for report in reports:
            self._types = _merge(self._types, fields_of(report), earlier)
        self.has_keys = any(name.startswith("key:") for name in self._types)
        sided = self._sided = dict(zip(_names(self._types), self._types, strict=True))
        in_folders = list(columns_in(options.folder))
        if options.schema is None:
            columns = {n: settle(self._types[sided[n]], earlier.get(n, NULL)) for n in sided}
            # Some readers refuse a file with no column. An empty output gets its input's, or one.
            self._schema = pyarrow.schema(columns or earlier or {"value": NULL})
        else:
            chosen, spare = for_output(options.schema)
            unused = spare.union(in_folders) - set(sided)
            fields = (field for field in chosen if field.name not in unused)
            self._schema = pyarrow.schema(fields, chosen.metadata)
        needless = {
            name
            for name in in_folders
            if name in sided and all(sided[name].encode() in (r.metadata or ()) for r in reports)
        }
        self._stored = stored_names(self._schema.names, in_folders, needless)

    def write(self, draft: Iterator[Any], write: Write) -> None:
        batches = (_conform(batch, self._schema, self._sided) for batch in draft)
        _write_file(_Sink(write), batches, self._schema, self._stored, self._codec)

    def is_written_like(self, wider: "_Table") -> bool:
        return (
            self._schema.equals(wider._schema, check_metadata=True)
            and self._stored == wider._stored
            and self._sided.items() <= wider._sided.items()
        )

    def draft_of(self, part: BinaryIO) -> Iterator[Any]:
        """The batches that `write` has made this part of, joined into one for each row group."""
        file = pyarrow.parquet.ParquetFile(part)
        places = columns_as_written(file.metadata, file.schema_arrow.names) or {}
        for group in range(file.num_row_groups):
            for batch in file.read_row_group(group, use_threads=False).to_batches():
                columns = {"": pyarrow.nulls(len(batch))}
                for name, sided in self._sided.items():
                    if (kind := self._types[sided]) != NULL:
                        at = places.get(name, name)
                        cells = batch[at] if isinstance(at, str) else pyarrow.repeat(at, len(batch))
                        columns[sided] = convert(name, cells, kind)
                yield pyarrow.record_batch(list(columns.values()), list(columns))


def finish_part(
    part: BinaryIO,
    rows: range,
    write: Write,
    own_schema: bytes | None,
    schemas: Sequence[bytes],
    options: WriteOptions,
) -> bool:
    """Returns whether keys are among the columns."""
    with _explaining(options):
        table = _Table(schemas, options)
        if own_schema is None:
            table.write(_read_draft(part, rows), write)
        elif (own := _Table([own_schema], options)).is_written_like(table):
            shutil.copyfileobj(part, _Sink(write))
        else:
            table.write(own.draft_of(part), write)
    return table.has_keys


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


def _read_draft(draft: IO[bytes], rows: range) -> Iterator[Any]:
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
