"""The keys of a table's rows: the same bytes, partitions and order as pairs with those keys get.

Encoded keys lie end to end in `data`, between int64 `offsets`. Numbers of rows and of partitions
are uint32. All are in the processor's byte order, so that Arrow can take them as they are.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any, Literal
from uuid import UUID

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


def take_cells(data: Any, width: int, rows: Any) -> bytes:
    """The cells of these rows. Each has `width` bytes."""
    cells = memoryview(data).cast("B")
    starts = range(0, len(cells) - width + 1, width)
    return b"".join([cells[starts[row] : starts[row] + width] for row in _rows_in(rows)])


def take_texts(offsets: Any, width: int, data: Any, rows: Any) -> tuple[bytes, bytes]:
    """The offsets and data of these rows. An offset has `width` bytes, or raises OverflowError."""
    code: Literal["i", "q"] = "i" if width == 4 else "q"
    ends, cells = memoryview(offsets).cast("B").cast(code), memoryview(data).cast("B")
    texts = [cells[ends[row] : ends[row + 1]] for row in _rows_in(rows)]
    return array(code, accumulate(map(len, texts), initial=0)).tobytes(), b"".join(texts)


def _rows_in(rows: Any) -> Sequence[int]:
    return memoryview(rows).cast("B").cast("I")


def sorted_rows(offsets: Any, data: Any) -> bytes:
    """The rows in the order of their keys, with ties as they were."""
    keys = _keys_in(offsets, data)
    return _numbers(sorted(range(len(keys)), key=keys.__getitem__))


def number_runs(offsets: Any, data: Any) -> tuple[bytes, bytes]:
    """For runs of equal keys: the number of each row's run, and the first row of each run."""
    keys = _keys_in(offsets, data)
    is_new = [not row or key != keys[row - 1] for row, key in enumerate(keys)]
    firsts = [row for row in range(len(keys)) if is_new[row]]
    return _numbers([runs - 1 for runs in accumulate(is_new)]), _numbers(firsts)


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


class CodeTable:
    """Remembers a number for each row of codes, which are places in dictionaries of these sizes."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._numbers: dict[tuple[int | None, ...], int] = {}

    def find(self, columns: Sequence[Cells], count: int, ask: Callable[[bytes], Any]) -> bytes:
        """Each row's number. `ask` gets the first row of each new code, and gives their numbers.

        If that raises, the table is of no more use.
        """
        rows = list(zip(*(_values_of(cells, count) for cells in columns), strict=True))
        new: dict[tuple[int | None, ...], int] = {}
        for row, codes in enumerate(rows):
            if codes not in self._numbers:
                new.setdefault(codes, row)
        if new:
            numbers = array("I", bytes(ask(_numbers(list(new.values())))))
            self._numbers.update(zip(new, numbers, strict=True))
        return _numbers([self._numbers[codes] for codes in rows])


class Accumulator:
    """One "sum", "min" or "max" for each group, of the cells that are not null.

    The cells are of one kind: INT or FLOAT, and for "min" and "max" also BINARY. NaN is above every
    number, and of equal cells the first is kept.
    """

    def __init__(self, operation: str, kind: CellKind) -> None:
        self._operation, self._kind = operation, kind
        self._values: list[Any] = []
        self.text_bytes = 0
        """The size of the BINARY values that it holds."""

    def add(self, cells: Cells, numbers: Any, groups: int) -> None:
        """`numbers` has each cell's group, and there are now `groups` of them."""
        operation, values = self._operation, self._values
        values += [None] * (groups - len(values))
        for at, group in enumerate(array("I", bytes(numbers)), cells.first):
            if _is_null(cells, at):
                continue
            old, new = values[group], _value_at(cells, at)
            if operation == "sum":
                values[group] = (old or 0) + new
            elif old is None or (
                _is_below(new, old) if operation == "min" else _is_below(old, new)
            ):
                values[group] = new
                if self._kind == CellKind.BINARY:
                    self.text_bytes += len(new) - len(old or b"")

    def values(self) -> list[Any]:
        """Each group's, or None if it has had no cell."""
        return list(self._values)

    def buffers(self) -> tuple[bytes, bytes]:
        """Of numbers: their validity and data. Raises OverflowError for a sum past 64 bits."""
        bits = sum(1 << group for group, value in enumerate(self._values) if value is not None)
        code = "d" if self._kind == CellKind.FLOAT else "q"
        data = array(code, [0 if value is None else value for value in self._values])
        return bits.to_bytes((len(data) + 7) // 8, "little"), data.tobytes()


def _is_below(one: Any, other: Any) -> bool:
    return bool(one < other or (one == one and other != other))


def _is_null(cells: Cells, at: int) -> bool:
    return len(cells.validity) > 0 and not cells.validity[at // 8] >> at % 8 & 1


def _encoded(key: Any, cells: Cells) -> bytes:
    data = encode_key(key)
    if cells.descending:
        return bytes(byte ^ 0xFF for byte in data + END)
    return _LAST if key is None and cells.nulls_last else data


def _values_of(cells: Cells, count: int) -> list[Any]:
    places = range(cells.first, cells.first + count)
    return [None if _is_null(cells, at) else _value_at(cells, at) for at in places]


def _value_at(cells: Cells, at: int) -> Any:
    kind = cells.kind
    if kind == CellKind.OBJECTS:
        return cells.data[at]
    if kind in (CellKind.TEXT, CellKind.BINARY, CellKind.UUID):
        start, end = array("q", bytes(cells.offsets[8 * at : 8 * at + 16]))
        data = bytes(cells.data[start:end])
        if kind == CellKind.UUID:
            return UUID(bytes=data)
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
