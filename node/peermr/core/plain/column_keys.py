"""The keys of a table's rows: the same bytes, partitions and order as pairs with those keys get.

Encoded keys lie end to end in `data`, between int64 `offsets`. Numbers of rows and of partitions
are uint32. All are in the processor's byte order, so that Arrow can take them as they are.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from peermr.core.cells import CellKind, Cells
from peermr.core.keys import plain_key
from peermr.core.partitions import hash_key
from peermr.core.plain.cells import packed, values_of
from peermr.core.plain.keys import END, STR, TUPLE, encode_key

_LAST = b"\xfe"  # above every tag, and below MORE


def encode_rows(columns: Sequence[Cells], count: int, is_tuple: bool) -> tuple[bytes, bytes]:
    """The offsets and data of the keys. Raises OverflowError for a year that Python lacks.

    A descending column's bytes get END, so that none is the start of another, and are inverted.
    """
    encoded = [[_encoded(key, cells) for key in values_of(cells, count)] for cells in columns]
    keys = [b"".join(row) for row in _rows_of(encoded, count)]
    if is_tuple:
        keys = [TUPLE + key + END for key in keys]
    return array("q", accumulate(map(len, keys), initial=0)).tobytes(), b"".join(keys)


def hash_partitions(columns: Sequence[Cells], count: int, is_tuple: bool, reducers: int) -> bytes:
    rows = _rows_of([map(plain_key, values_of(cells, count)) for cells in columns], count)
    return packed([hash_key(row if is_tuple else row[0]) % reducers for row in rows])


def range_partitions(offsets: Any, data: Any, boundaries: Sequence[bytes]) -> bytes:
    """Each key's partition. `boundaries` are the first keys of partitions 1, 2, ..."""
    return packed([bisect_right(boundaries, key) for key in _keys_in(offsets, data)])


def sorted_rows(offsets: Any, data: Any) -> bytes:
    """The rows in the order of their keys, with ties as they were."""
    keys = _keys_in(offsets, data)
    return packed(sorted(range(len(keys)), key=keys.__getitem__))


def number_runs(offsets: Any, data: Any) -> tuple[bytes, bytes]:
    """For runs of equal keys: the number of each row's run, and the first row of each run."""
    keys = _keys_in(offsets, data)
    is_new = [not row or key != keys[row - 1] for row, key in enumerate(keys)]
    firsts = [row for row in range(len(keys)) if is_new[row]]
    return packed([runs - 1 for runs in accumulate(is_new)]), packed(firsts)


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
        return self.find(offsets, data), packed(new)

    def find(self, offsets: Any, data: Any) -> bytes:
        """Each row's number, or the table's length for a key that it lacks."""
        return packed([self._numbers.get(key, len(self)) for key in _keys_in(offsets, data)])


class CodeTable:
    """A number for each row of codes. A code is a place in its column's dictionary of that size."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._numbers: dict[tuple[int | None, ...], int] = {}

    def find(self, columns: Sequence[Cells], count: int, ask: Callable[[bytes], Any]) -> bytes:
        """Each row's number. `ask` gets the first row of each new code, and gives their numbers.

        If that raises, the table is of no more use.
        """
        rows = _rows_of([values_of(cells, count) for cells in columns], count)
        new: dict[tuple[int | None, ...], int] = {}
        for row, codes in enumerate(rows):
            if codes not in self._numbers:
                new.setdefault(codes, row)
        if new:
            numbers = array("I", bytes(ask(packed(list(new.values())))))
            self._numbers.update(zip(new, numbers, strict=True))
        return packed([self._numbers[codes] for codes in rows])


def _encoded(key: Any, cells: Cells) -> bytes:
    data = encode_key(key)
    if cells.kind == CellKind.TEXT and key is not None:
        data = STR + data[1:]
    if cells.descending:
        return bytes(byte ^ 0xFF for byte in data + END)
    return _LAST if key is None and cells.nulls_last else data


def _rows_of(columns: Sequence[Iterable[Any]], count: int) -> list[tuple[Any, ...]]:
    return list(zip(*columns, strict=True)) if columns else [()] * count


def _keys_in(offsets: Any, data: Any) -> list[bytes]:
    return [bytes(data[start:end]) for start, end in pairwise(array("q", bytes(offsets)))]
