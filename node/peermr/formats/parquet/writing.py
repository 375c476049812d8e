"""Pairs as Parquet, in two passes, so that all of an output's parts have one schema.

A task cannot know the types that other tasks meet: its column may hold only None. So it writes a
draft, in which each batch is an Arrow stream of its own, and reports the types that it has seen. A
last stage casts every draft to the types that hold them all.

In a draft, a column's name begins with the side of the pair that it is from, as in "key:" or
"value:". That keeps apart the columns that would share a name.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from peermr.errors import InputError, Refused
from peermr.formats.csv.header import make_distinct
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.parquet.column_types import (
    FAULTS,
    check_nothing_is_dropped,
    fields_of,
    merge_fields,
    to_array,
    to_array_of,
)
from peermr.showing import show
from peermr_protocol.records.spec import Layout

ROW_GROUP_BYTES = 32 << 20  # as Arrow holds them

_SIZES = struct.Struct("<QQ")  # before each batch of a draft: its bytes and its rows


def check_schema(schema: object) -> None:
    if not isinstance(schema, pyarrow.Schema):
        raise Refused(f"OUTPUT_SCHEMA must be a pyarrow.Schema, not {show(schema)}")
    if len(set(schema.names)) < len(schema.names):
        raise Refused("OUTPUT_SCHEMA has two columns of one name")


class DraftWriter(Writer):
    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write = write
        self._chosen = None if options.schema is None else fields_of(options.schema)
        self._earlier = _decode_types(options.input_types)
        self._types: dict[str, Any] = {}

    def write(self, keys: Column, values: Column) -> None:
        columns = _columns("key", keys) | _columns("value", values)
        arrays = [
            self._to_array(*each) for each in zip(_names(columns), columns.values(), strict=True)
        ]
        # The column without a side holds the number of rows, even if they have no cells.
        batch = pyarrow.record_batch([pyarrow.nulls(len(keys)), *arrays], ["", *columns])
        met = {name: array.type for name, array in zip(columns, arrays, strict=True)}
        self._types = _merge(self._types, met)
        stream, options = (
            pyarrow.BufferOutputStream(),
            pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False),
        )
        with pyarrow.ipc.new_stream(stream, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        data = stream.getvalue().to_pybytes()
        self._write(_SIZES.pack(len(data), len(keys)) + data)

    def describe(self, layout: Layout) -> Layout:
        return replace(layout, schema=bytes(pyarrow.schema(self._types).serialize()))

    def _to_array(self, name: str, values: Column) -> Any:
        if self._chosen is None:
            array = to_array(name, values, self._earlier.get(name))
        elif name in self._chosen:
            check_nothing_is_dropped(name, values, self._chosen[name])
            array = to_array_of(name, values, self._chosen[name])
        else:
            raise InputError(f"OUTPUT_SCHEMA has no column {name!r}")
        return array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array


def _columns(side: str, items: Column) -> dict[str, Column]:
    """A dict's items are columns, a tuple's are side_1, side_2, ..., and all else is one column."""
    classes = set(map(type, items)) - {type(None)}
    if not classes:
        return {}
    if not any(issubclass(kind, dict | tuple) for kind in classes):
        return {f"{side}:{side}": items}
    rows = [item if isinstance(item, dict) else _as_row(side, item) for item in items]
    names = dict.fromkeys(chain.from_iterable(rows))
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"the name of a Parquet column must be a str, not {show(name)}")
    return {f"{side}:{str.__str__(name)}": [row.get(name) for row in rows] for name in names}


def _as_row(side: str, item: Any) -> dict[str, Any]:
    if isinstance(item, tuple):
        return {f"{side}_{n}": cell for n, cell in enumerate(item, 1)}
    return {} if item is None else {side: item}


def _names(sided: Sequence[str] | dict[str, Any]) -> list[str]:
    return make_distinct([name.partition(":")[2] for name in sided])


def _merge(these: dict[str, Any], those: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for side in ("key:", "value:"):
        sides = [
            {name.removeprefix(side): kind for name, kind in each.items() if name.startswith(side)}
            for each in (these, those)
        ]
        merged |= {side + name: kind for name, kind in merge_fields("", *sides).items()}
    return merged


def _decode_types(schema: bytes) -> dict[str, Any]:
    return fields_of(pyarrow.ipc.read_schema(pyarrow.py_buffer(schema))) if schema else {}


def write_parquet(
    draft: BinaryIO, rows: range, write: Write, schemas: Sequence[bytes], options: WriteOptions
) -> bool:
    """`schemas` are those of all the drafts. Returns whether keys are among the columns."""
    types = reduce(_merge, map(_decode_types, [b"", *schemas]))
    sided = dict(zip(_names(types), types, strict=True))
    schema = options.schema
    if schema is None:
        # Some readers refuse a file with no column, so an empty output gets its input's, or one.
        columns = {name: types[sided[name]] for name in sided} or _decode_types(options.input_types)
        schema = pyarrow.schema(columns or {"value": pyarrow.null()})
    settings = {"compression": options.codec or "snappy", "write_page_checksum": True}
    try:
        with pyarrow.parquet.ParquetWriter(_Sink(write), schema, **settings) as writer:
            held: list[Any] = []
            held_bytes = 0
            for batch in _read_draft(draft, rows):
                held.append(_conform(batch, schema, sided))
                held_bytes += held[-1].nbytes
                if held_bytes >= ROW_GROUP_BYTES:
                    writer.write_table(pyarrow.Table.from_batches(held))
                    held, held_bytes = [], 0
            if held:
                writer.write_table(pyarrow.Table.from_batches(held))
    except pyarrow.ArrowException as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"Parquet cannot hold these columns: {error}") from None
    return any(name.startswith("key:") for name in types)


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
        if index < 0 or pyarrow.types.is_null(batch[index].type):
            array = pyarrow.nulls(batch.num_rows, field.type)
        elif (array := batch[index]).type != field.type:
            try:
                array = array.cast(field.type)
            except FAULTS as error:
                message = f"the Parquet column {field.name!r} must be {field.type} in every part"
                raise InputError(f"{message}, and a value does not fit ({error})") from None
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
