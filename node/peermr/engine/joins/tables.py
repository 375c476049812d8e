"""Joining Arrow batches. Keys are compared as their encoded bytes, so their types need not agree.

A join only works out pairs of row numbers, and takes those rows, so columns may be of any type.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property, reduce
from itertools import chain, groupby
from typing import Any, Self

import pyarrow
from pyarrow import compute, types

from peermr.engine.datasets.batches import Table
from peermr.engine.joins.rows import KEEPS_LONE_LEFT, ONLY_FILTERS, right_names
from peermr.engine.joins.spool import Spool
from peermr.engine.ordering.in_task import null_table
from peermr.engine.tables.keys import ColumnKey, KeyBytes, KeyIndex, column_of
from peermr.engine.tables.ordering import cut_at_keys
from peermr.engine.tables.pieces import common_schema, widened
from peermr.formats.arrow.batches import weight
from peermr.formats.arrow.column_types import is_list
from peermr.job.operations.exchanges import JoinKind

_INT = pyarrow.int64()
_MOST_PAIRS = 1 << 16  # in a batch of the result
_LARGEST_BATCH_BYTES = 8 << 20


class RightRows:
    """Some of the right side, with all rows of its keys, in which the left's keys are looked up."""

    def __init__(self, table: Table, key: ColumnKey) -> None:
        self.table, self._key = table, key
        self._index = KeyIndex()
        self._numbers, firsts = self._index.add(key.encoded(table))  # of each row's key
        self.is_unique = len(firsts) == len(table)
        self._found: list[Any] = []

    @cached_property
    def spans(self) -> tuple[Any, Any]:
        """The first row of each key, and how many it has. The table must be in order."""
        ends = compute.run_end_encode(self._numbers, run_end_type=_INT).run_ends
        firsts = pyarrow.concat_arrays([_numbers(0), ends])[:-1]
        return firsts, compute.subtract(ends, firsts)

    @cached_property
    def row_bytes(self) -> Any:
        return _row_bytes(self.table)

    def find(self, left: Table, *, remembers: bool) -> Any:
        """The number of each row's key, and null where it matches nothing."""
        numbers = self._index.find(self._key.encoded(left)).cast(_INT)
        is_found = compute.less(numbers, _number(len(self._index)))
        for name in self._key.names:
            if (column := column_of(left, name)).null_count:
                is_found = compute.and_(is_found, column.is_valid())
        numbers = compute.if_else(is_found, numbers, pyarrow.nulls(1, _INT)[0])
        if remembers:
            self._found.append(numbers.unique().drop_null())
        return numbers

    def unmatched(self) -> Table:
        if not self._found:
            return self.table
        is_matched = compute.is_in(self._numbers.cast(_INT), pyarrow.concat_arrays(self._found))
        return self.table.filter(compute.invert(is_matched))


class TableJoin:
    """A join of tables in plain types, which have these schemas."""

    def __init__(
        self, key: ColumnKey, how: JoinKind, left: Any, right: Any, memory_bytes: int
    ) -> None:
        self._key, self._how = key, how
        self._left, self._right = (
            pyarrow.schema(zip(each.names, each.types, strict=True)) for each in (left, right)
        )  # whose columns may all be null
        self._block_bytes = memory_bytes // 16
        self._batch_bytes = min(self._block_bytes, _LARGEST_BATCH_BYTES)
        self._names = right_names(left.names, right.names, key.names)

    @classmethod
    def of_schemas(
        cls, key: ColumnKey, how: JoinKind, left: Any, right: Any, memory_bytes: int
    ) -> Self | None:
        """None if it takes rows. An outer join's key is one column, which cannot hold 1 and 1.5."""
        if any(
            each is None or not {*key.names} <= {*each.names} or len({*each.names}) < len(each)
            for each in (left, right)
        ):
            return None
        for name in key.names if how == "outer" else ():
            one, other = (pyarrow.schema([(name, each.field(name).type)]) for each in (left, right))
            if (both := common_schema(one, other)) is None:
                return None
            left, right = (each.set(each.names.index(name), both[0]) for each in (left, right))
        return cls(key, how, left, right, memory_bytes)

    def or_empty(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Those that have rows, or else one that shows the join's columns."""
        table = None
        for table in filter(len, tables):
            yield table
        if table is None:
            left, right = null_table(self._left, 0), null_table(self._right, 0)
            yield left if self._how in ONLY_FILTERS else self._beside(left, right)

    def of_sorted(
        self, lefts: Iterable[Table], rights: Iterable[Table], new_spool: Callable[[], Spool]
    ) -> Iterator[Table]:
        """Both are in the order of their keys."""
        lefts = (widened(table, self._left) for table in lefts)
        rights = (widened(table, self._right) for table in rights)
        left, is_outer = _SortedRows(lefts, self._key), self._how == "outer"

        def large_key_of(block: tuple[Table, bool]) -> bytes | None:
            return None if block[1] else self._key.encoded(block[0][:1])[0]

        blocks = cut_at_keys(rights, self._key, self._block_bytes)
        with closing(new_spool()) as unmatched:
            for large_key, group in groupby(blocks, large_key_of):
                tables = (table for table, _ in group)
                if large_key is not None:
                    with closing(new_spool()) as pieces:
                        yield from self._of_large_key(left, large_key, tables, pieces, unmatched)
                    continue
                for table in tables:
                    right = RightRows(table, self._key)
                    for each in left.up_to(self._key.encoded(table[-1:])[0], bisect_right):
                        yield from self.probe(each, right)
                    if is_outer:
                        unmatched.add(right.unmatched())
            yield from self._lone_lefts(left.rest())
            yield from map(self._lone_rights, unmatched)

    def probe(self, left: Table, right: RightRows) -> Iterator[Table]:
        """The rows that these of the left give, in their order."""
        numbers = right.find(left, remembers=self._how == "outer")
        if self._how in ONLY_FILTERS:
            yield left.filter(numbers.is_valid() if self._how == "semi" else numbers.is_null())
            return
        if self._how == "inner" and numbers.null_count:
            left, numbers = left.filter(numbers.is_valid()), numbers.drop_null()
        if not len(left):
            return
        if right.is_unique or numbers.null_count == len(left):
            yield from self._paired(left, None, None, right, numbers)
            return
        firsts, counts = (each.take(numbers) for each in right.spans)
        counts = compute.coalesce(counts, _number(1))
        ends, left_bytes = compute.cumulative_sum(counts), _row_bytes(left)
        # From the number of a pair to that of its right row.
        shifts = compute.subtract(compute.add(firsts, counts), ends)
        owners = pyarrow.RunEndEncodedArray.from_arrays(ends, pyarrow.arange(0, len(left)))
        for start in range(0, len(owners), _MOST_PAIRS):
            rows = compute.run_end_decode(owners[start : start + _MOST_PAIRS])
            others = compute.add(shifts.take(rows), pyarrow.arange(start, start + len(rows)))
            yield from self._paired(left, rows, left_bytes, right, others)

    def _paired(
        self, left: Table, rows: Any, left_bytes: Any, right: RightRows, others: Any
    ) -> Iterator[Table]:
        """Those `rows` of the left, or each once, beside those `others` of the right."""
        sizes = compute.coalesce(right.row_bytes.take(others), _number(0))
        if rows is not None:
            sizes = compute.add(sizes, left_bytes.take(rows))
        totals = memoryview(compute.cumulative_sum(sizes).buffers()[1]).cast("B")
        ends, start = totals[: 8 * len(sizes)].cast("q"), 0
        while start < len(ends):
            part = slice(start, bisect_right(ends, ends[start] + self._batch_bytes, start + 1))
            own = left[part] if rows is None else left.take(rows[part])
            yield self._beside(own, right.table.select(list(self._names)).take(others[part]))
            start = part.stop

    def _of_large_key(
        self,
        left: "_SortedRows",
        key: bytes,
        tables: Iterator[Table],
        pieces: Spool,
        unmatched: Spool,
    ) -> Iterator[Table]:
        """For a key whose right rows are too many to hold: each left row reads them all."""
        yield from self._lone_lefts(left.up_to(key, bisect_left))
        first = next(tables)
        if self._how in ONLY_FILTERS or not _has_key(first, self._key):
            for each in left.up_to(key, bisect_right):
                yield from self.probe(each, RightRows(first[:1], self._key))
        else:
            pieces.add(first)
            for table in tables:
                pieces.add(table)
            each = None
            for each in left.up_to(key, bisect_right):
                for row in range(len(each)):
                    for piece in pieces:
                        yield from self._repeated(each[row : row + 1], piece)
            if each is not None:
                return
        if self._how == "outer":
            for table in pieces or chain([first], tables):
                unmatched.add(table)

    def _repeated(self, row: Table, rights: Table) -> Iterator[Table]:
        step = max(self._batch_bytes // max(weight(row), 1), 1)
        copies = row.take(pyarrow.repeat(_number(0), min(step, len(rights))))
        for start in range(0, len(rights), step):
            part = rights[start : start + step]
            yield self._beside(copies[: len(part)], part)

    def _lone_lefts(self, tables: Iterator[Table]) -> Iterator[Table]:
        nothing = RightRows(null_table(self._right, 0), self._key)
        for table in tables:
            if self._how in KEEPS_LONE_LEFT:
                yield from self.probe(table, nothing)

    def _lone_rights(self, right: Table) -> Table:
        left = null_table(self._left, len(right))
        for name in self._key.names:
            place = left.schema.get_field_index(name)
            left = left.set_column(place, name, column_of(right, name))
        return self._beside(left, right)

    def _beside(self, left: Table, right: Table) -> Table:
        columns = [*left.columns, *(column_of(right, name) for name in self._names)]
        return pyarrow.record_batch(columns, [*left.schema.names, *self._names.values()])


class _SortedRows:
    """The left side, of which the first rows are taken."""

    def __init__(self, tables: Iterable[Table], key: ColumnKey) -> None:
        self._tables = ((table, key.encoded(table)) for table in tables if len(table))
        self._head: tuple[Table, KeyBytes] | None = next(self._tables, None)

    def up_to(self, last: bytes, bisect: Callable[[Any, bytes], int]) -> Iterator[Table]:
        while self._head is not None:
            table, keys = self._head
            if count := bisect(keys, last):
                yield table[:count]
            if count < len(table):
                self._head = table[count:], keys.slice(count)
                return
            self._head = next(self._tables, None)

    def rest(self) -> Iterator[Table]:
        return self.up_to(b"\xff", bisect_right)


def _has_key(table: Table, key: ColumnKey) -> bool:
    return not any(column_of(table, name).null_count for name in key.names)


def _numbers(number: int) -> Any:
    """An array of it. Given a Python value, most of pyarrow's functions would import pandas."""
    return pyarrow.arange(number, number + 1)


def _number(number: int) -> Any:
    return _numbers(number)[0]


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
        elif kind.num_buffers == 3:
            varying.append(compute.coalesce(compute.binary_length(array).cast(_INT), _number(0)))
        fixed += getattr(kind, "byte_width", 8) if types.is_fixed_size_binary(kind) else 8
    return reduce(compute.add, varying, pyarrow.repeat(_number(fixed), count))
