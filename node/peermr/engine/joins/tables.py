"""Joining Arrow batches. Keys are compared as their encoded bytes, so their types need not agree.

A join only works out pairs of row numbers, and takes those rows, so columns may be of any type.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import pyarrow
from pyarrow import compute, types

from peermr.engine.datasets.batches import Table
from peermr.engine.joins.rows import ONLY_FILTERS
from peermr.engine.tables.keys import ColumnKey, KeyIndex, column_of
from peermr.engine.tables.pieces import gathered
from peermr.formats.arrow.batches import weight
from peermr.formats.arrow.column_types import is_bytes, is_list, is_text
from peermr.formats.arrow.scalars import from_buffers
from peermr.job.operations.exchanges import JoinKind

_INT = pyarrow.int64()
_INDEX_ROW_BYTES = 100  # in the index, and while that is made
_MOST_PAIRS = 1 << 16  # in a batch of the result


class RightRows:
    """Rows of the right side, in memory and indexed. It has all the rows of each of its keys.

    A batch of the result has the left's columns, then the right's but for its keys, named as by
    `beside`. It takes about `batch_bytes` more than its rows of the left did.
    """

    def __init__(self, table: Table, key: ColumnKey, how: JoinKind, batch_bytes: int) -> None:
        self._key, self._how, self._batch_bytes = key, how, batch_bytes
        self._index = KeyIndex()
        numbers, firsts = self._index.add(key.encoded(table))
        if how in ONLY_FILTERS:
            return
        table = table.drop_columns(list(key.names))
        self._spans: tuple[Any, Any] | None = None  # each key's first row, and how many it has
        if len(firsts) < len(numbers):
            order = compute.sort_indices(numbers)
            ends = compute.run_end_encode(numbers.take(order), run_end_type=_INT).run_ends
            firsts = pyarrow.concat_arrays([_numbers(0), ends])[:-1]
            self._spans = firsts, compute.subtract(ends, firsts)
            table = gathered(table, order) if table.num_columns else table
        self._table, self._row_bytes = table, _row_bytes(table)
        self._widest = compute.max(self._row_bytes).as_py() or 0

    def of(self, left: Table) -> Iterator[Table]:
        """The rows that these give, in their order."""
        numbers = self._find(left)
        if self._how in ONLY_FILTERS:
            yield left.filter(numbers.is_valid() if self._how == "semi" else numbers.is_null())
            return
        if self._how == "inner" and numbers.null_count:
            left, numbers = left.filter(numbers.is_valid()), numbers.drop_null()
        if not len(left):
            return
        if self._spans is None:
            yield from self._paired(left, None, None, numbers)
            return
        firsts, counts = (each.take(numbers) for each in self._spans)
        counts = compute.coalesce(counts, number(1))
        ends, left_bytes = compute.cumulative_sum(counts), _row_bytes(left)
        # From the number of a pair to that of its right row.
        shifts = compute.subtract(compute.add(firsts, counts), ends)
        runs = [ends, pyarrow.arange(0, len(left))]
        owners = from_buffers(pyarrow.run_end_encoded(_INT, _INT), ends[-1].as_py(), children=runs)
        for start in range(0, len(owners), _MOST_PAIRS):
            rows = compute.run_end_decode(owners[start : start + _MOST_PAIRS])
            others = compute.add(shifts.take(rows), pyarrow.arange(start, start + len(rows)))
            yield from self._paired(left, rows, left_bytes, others)

    def _find(self, left: Table) -> Any:
        """The number of each row's key, and null where it matches nothing."""
        numbers = self._index.find(self._key.encoded(left)).cast(_INT)
        is_found = compute.less(numbers, number(len(self._index)))
        for name in self._key.names:
            if (column := column_of(left, name)).null_count:
                is_found = compute.and_(is_found, column.is_valid())
        if is_found.false_count:
            return compute.if_else(is_found, numbers, pyarrow.nulls(1, _INT)[0])
        return numbers

    def _paired(self, left: Table, rows: Any, left_bytes: Any, others: Any) -> Iterator[Table]:
        """Those `rows` of the left, or each once, beside those `others` of the right."""
        if rows is None and len(others) * self._widest <= self._batch_bytes:
            yield beside(left.columns, self._columns_at(others))
            return
        sizes = compute.coalesce(self._row_bytes.take(others), number(0))
        if rows is not None:
            sizes = compute.add(sizes, left_bytes.take(rows))
        totals = memoryview(compute.cumulative_sum(sizes).buffers()[1]).cast("B")
        ends, start = totals[: 8 * len(sizes)].cast("q"), 0
        while start < len(ends):
            part = slice(start, bisect_right(ends, ends[start] + self._batch_bytes, start + 1))
            own = left[part] if rows is None else gathered(left, rows[part])
            yield beside(own.columns, self._columns_at(others[part]))
            start = part.stop

    def _columns_at(self, rows: Any) -> Sequence[Any]:
        return gathered(self._table, rows).columns if self._table.num_columns else []


def memory_of(table: Table, key: ColumnKey) -> int:
    """About the most that `RightRows` takes for these rows."""
    return 2 * weight(table) + 2 * weight(table.select(key.names)) + _INDEX_ROW_BYTES * len(table)


def beside(left: Sequence[Any], right: Sequence[Any]) -> Table:
    """A table of these columns, which have their places for names."""
    return pyarrow.record_batch([*left, *right], list(map(str, range(len(left) + len(right)))))


def _numbers(value: int) -> Any:
    """An array of it. Given a Python value, most of pyarrow's functions would import pandas."""
    return pyarrow.arange(value, value + 1)


def number(value: int) -> Any:
    return _numbers(value)[0]


def _row_bytes(table: Table) -> Any:
    return _sum_of(table.columns, len(table))


def _sum_of(arrays: Iterable[Any], count: int) -> Any:
    """About the bytes that these arrays have at each place."""
    fixed, varying = 0, []
    for array in arrays:
        array = getattr(array, "storage", array)
        kind = array.type
        if types.is_struct(kind):
            varying.append(_sum_of(map(array.field, range(kind.num_fields)), count))
        elif is_list(kind) or types.is_map(kind):
            sums = compute.cumulative_sum(_sum_of([array.values], len(array.values)))
            if size := getattr(kind, "list_size", 0):
                offsets = pyarrow.arange(
                    array.offset * size, (array.offset + count) * size + 1, size
                )
            else:
                offsets = array.offsets
            before = pyarrow.concat_arrays([_numbers(0), sums]).take(offsets)
            varying.append(compute.subtract(before[1:], before[:-1]))
        elif is_text(kind) or is_bytes(kind):
            varying.append(compute.coalesce(compute.binary_length(array).cast(_INT), number(0)))
        fixed += 8
    return reduce(compute.add, varying, pyarrow.repeat(number(fixed), count))
