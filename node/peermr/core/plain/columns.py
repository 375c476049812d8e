"""The keys of a table's rows: the same bytes, partitions and order as pairs with those keys get.

Encoded keys lie end to end in `data`, between int64 `offsets`. Numbers of rows and of partitions
are uint32. All are in the processor's byte order, so that Arrow can take them as they are.
"""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any

from peermr.core.cells import CellKind, Cells
from peermr.core.keys import plain_key
from peermr.core.partitions import hash_key
from peermr.core.plain.keys import END, TUPLE, encode_key

_LAST = b"\xfe"  # above every tag, and below MORE
_EPOCHS = {
    CellKind.DAYS: (date(1970, 1, 1), timedelta(days=1)),
    CellKind.NAIVE_MICROSECONDS: (datetime(1970, 1, 1), timedelta.resolution),
    CellKind.AWARE_MICROSECONDS: (datetime(1970, 1, 1, tzinfo=UTC), timedelta.resolution),
}


def encode_rows(columns: Sequence[Cells], count: int, is_tuple: bool) -> tuple[bytes, bytes]:
    """The offsets and data of the keys. Raises OverflowError for a year that Python lacks.

    A descending column's bytes get END, so that none is the start of another, and are inverted.
    """
    encoded = [[_encoded(key, cells) for key in _values_of(cells, count)] for cells in columns]
    keys = [b"".join(row) for row in zip(*encoded, strict=True)]
    if is_tuple:
        keys = [TUPLE + key + END for key in keys]
    return array("q", accumulate(map(len, keys), initial=0)).tobytes(), b"".join(keys)


def hash_partitions(columns: Sequence[Cells], count: int, is_tuple: bool, reducers: int) -> bytes:
    rows = zip(*(map(plain_key, _values_of(cells, count)) for cells in columns), strict=True)
    return _numbers([hash_key(row if is_tuple else row[0]) % reducers for row in rows])


def range_partitions(offsets: Any, data: Any, boundaries: Sequence[bytes]) -> bytes:
    """`boundaries` are the first keys of partitions 1, 2, ..."""
    return _numbers([bisect_right(boundaries, key) for key in _keys_in(offsets, data)])


def rows_by_partition(partitions: Any, reducers: int) -> tuple[bytes, list[int]]:
    """The rows of partition 0, then those of partition 1, ..., and how many each has."""
    rows: list[list[int]] = [[] for _ in range(reducers)]
    for row, partition in enumerate(memoryview(partitions).cast("B").cast("I")):
        rows[partition].append(row)
    return b"".join(map(_numbers, rows)), list(map(len, rows))


def sorted_rows(offsets: Any, data: Any) -> bytes:
    """The rows in the order of their keys, with ties as they were."""
    keys = _keys_in(offsets, data)
    return _numbers(sorted(range(len(keys)), key=keys.__getitem__))


def first_rows(offsets: Any, data: Any) -> bytes:
    """The rows whose key is not that of the row before."""
    keys = _keys_in(offsets, data)
    return _numbers([row for row, key in enumerate(keys) if not row or key != keys[row - 1]])


class KeyTable:
    """Numbers distinct keys from 0, in the order in which they are added."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self.key_bytes = 0

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, offsets: Any, data: Any) -> tuple[bytes, bytes]:
        """Each row's number, and the rows whose key was new."""
        new = []
        for row, key in enumerate(_keys_in(offsets, data)):
            if key not in self._numbers:
                self._numbers[key] = len(self._numbers)
                self.key_bytes += len(key)
                new.append(row)
        return self.find(offsets, data), _numbers(new)

    def find(self, offsets: Any, data: Any) -> bytes:
        """Each row's number, or the table's length for a key that it lacks."""
        return _numbers([self._numbers.get(key, len(self)) for key in _keys_in(offsets, data)])


def _encoded(key: Any, cells: Cells) -> bytes:
    data = encode_key(key)
    if cells.descending:
        return bytes(byte ^ 0xFF for byte in data + END)
    return _LAST if key is None and cells.nulls_last else data


def _values_of(cells: Cells, count: int) -> list[Any]:
    validity = bytes(cells.validity)
    return [
        _value_at(cells, at) if not validity or validity[at // 8] >> at % 8 & 1 else None
        for at in range(cells.first, cells.first + count)
    ]


def _value_at(cells: Cells, at: int) -> Any:
    kind = cells.kind
    if kind == CellKind.OBJECTS:
        return cells.data[at]
    if kind in (CellKind.TEXT, CellKind.BINARY):
        start, end = array("q", bytes(cells.offsets[8 * at : 8 * at + 16]))
        data = bytes(cells.data[start:end])
        return data.decode("utf-8", "surrogatepass") if kind == CellKind.TEXT else data
    code = {CellKind.UNSIGNED: "Q", CellKind.FLOAT: "d"}.get(kind, "q")
    (number,) = array(code, bytes(cells.data[8 * at : 8 * at + 8]))
    if kind not in _EPOCHS:
        return number
    epoch, unit = _EPOCHS[kind]
    return epoch + number * unit


def _keys_in(offsets: Any, data: Any) -> list[bytes]:
    return [bytes(data[start:end]) for start, end in pairwise(array("q", bytes(offsets)))]


def _numbers(numbers: list[int]) -> bytes:
    return array("I", numbers).tobytes()
