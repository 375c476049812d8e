"""Rows of a Parquet file that a scan has decoded once, for the many maps that share a row group.

    for each batch: an Arrow stream of its columns, and one of its INT96 times if it has any
    the index, in msgpack: each batch's first row and offset, and then those of the end
    u64 the size of the index

As in a Parquet file, the rows count as spread evenly over the bytes.
"""

import io
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import pyarrow
from pyarrow import types

from peermr.formats.arrow.batches import pack
from peermr.formats.interface import Batch, InputFile, InputFormat, ItemBatch
from peermr.formats.parquet.reading import Columns, ParquetTable, rows_of, table_of
from peermr_protocol.records.spec import ReadOptions

_SIZE = struct.Struct("<Q")
_UNTHREADED = pyarrow.ipc.IpcReadOptions(use_threads=False)


def decode(table: ParquetTable, start: int, end: int) -> Iterator[bytes]:
    fields, index, offset, stop = list(table.schema), [], 0, 0
    for numbers, arrays, finer in table.columns(start, end):
        data = _stream(zip(fields, arrays, strict=True))
        if finer:
            data += _stream((pyarrow.field(name, each.type), each) for name, each in finer.items())
        index.append((numbers.start, offset))
        offset, stop = offset + len(data), numbers.stop
        yield data
    packed = msgspec.msgpack.encode([*index, (stop, offset)])
    yield packed + _SIZE.pack(len(packed))


def _stream(columns: Iterable[tuple[Any, Any]]) -> bytes:
    fields, arrays = [], []
    for field, array in columns:
        if types.is_dictionary(field.type):  # or each batch would hold the whole dictionary
            field, array = field.with_type(field.type.value_type), array.dictionary_decode()
        fields.append(field)
        arrays.append(array)
    return pack(pyarrow.record_batch(arrays, schema=pyarrow.schema(fields)))


class DecodedInput(InputFormat):
    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        return (rows_of(given, *found) for found in self._columns(given, start, end))

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        return (table_of(given, *found) for found in self._columns(given, start, end))

    def _columns(self, given: InputFile, start: int, end: int) -> Iterator[tuple[Any, Columns]]:
        """Each batch's schema, and its rows."""
        size = given.file.seek(0, io.SEEK_END)
        if "index" not in given.kept:
            at = given.file.seek(size - _SIZE.size)
            given.file.seek(at - (length := _SIZE.unpack(given.file.read())[0]))
            given.kept["index"] = tuple(
                zip(*msgspec.msgpack.decode(given.file.read(length)), strict=True)
            )
        firsts, offsets = given.kept["index"]
        count = firsts[-1] - firsts[0]
        low, high = (firsts[0] - (-min(at, size) * count // size) for at in (start, end))
        batches = range(bisect_right(firsts, low) - 1, bisect_right(firsts, high - 1))
        for number in batches if low < high else ():
            given.will_read(offsets[number], offsets[batches.stop])
            given.file.seek(offsets[number])
            data = pyarrow.BufferReader(given.file.read(offsets[number + 1] - offsets[number]))
            rows = range(max(low, firsts[number]), min(high, firsts[number + 1]))
            cut = slice(rows.start - firsts[number], rows.stop - firsts[number])
            streams = []
            while data.tell() < data.size():
                (batch,) = pyarrow.ipc.open_stream(data, options=_UNTHREADED)
                streams.append(batch[cut])
            batch, *finer = streams
            times = {name: each[name] for each in finer for name in each.schema.names}
            yield batch.schema, Columns(rows, batch.columns, times)
