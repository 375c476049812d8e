"""Joining Arrow batches with a right side of any size, whose keys may each exceed the memory.

Both sides are sorted by key and merged, and the result is sorted back into the left's order. A key
with many right rows takes part with one that stands for all. So what is sorted back stays small.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

import pyarrow
from pyarrow import compute

from peermr.engine.datasets.batches import Table
from peermr.engine.joins.rows import ONLY_FILTERS
from peermr.engine.joins.tables import RightRows, beside, number
from peermr.engine.ordering.in_task import sorted_tables
from peermr.engine.tables.batch_file import BatchFile
from peermr.engine.tables.keys import ColumnKey
from peermr.engine.tables.ordering import cut_at_keys
from peermr.engine.tables.pieces import slices
from peermr.formats.arrow.batches import weight
from peermr.job.operations.exchanges import JoinKind

_LARGE_KEY_BYTES = 512 << 10
_PLACE = "\0place"  # a left row's, as its first column
_STANDS_FOR = "\0large key"  # its number or null, as the right's last column


class SortedRight:
    """The right side on disk. Its results are those of `RightRows`."""

    def __init__(
        self,
        tables: Iterable[Table],
        key: ColumnKey,
        how: JoinKind,
        memory_bytes: int,
        scratch: Path,
    ) -> None:
        self._key, self._how, self._memory_bytes, self._scratch = key, how, memory_bytes, scratch
        self._block_bytes = min(memory_bytes // 16, _LARGE_KEY_BYTES)
        self._blocks, self._pieces = BatchFile(scratch), BatchFile(scratch)
        self._large_keys: list[range] = []  # where the rows of each are among the pieces

        def large_key_of(block: tuple[Table, bool]) -> bytes | None:
            return None if block[1] else key.encoded(block[0][:1])[0]

        small = chain.from_iterable(slices(t, self._block_bytes) for t in self._sorted(tables, key))
        for large_key, group in groupby(cut_at_keys(small, key, self._block_bytes), large_key_of):
            if large_key is None:
                for table, _ in group:
                    nobody = pyarrow.nulls(len(table), pyarrow.int64())
                    self._blocks.add(table.append_column(_STANDS_FOR, nobody))
                continue
            first = len(self._pieces)
            for table, _ in group:
                self._pieces.add(table)
            own = pyarrow.repeat(number(len(self._large_keys)), 1)
            self._blocks.add(table[:1].append_column(_STANDS_FOR, own))
            self._large_keys.append(range(first, len(self._pieces)))

    def of(self, lefts: Iterable[Table]) -> Iterator[Table]:
        """Join tables that have one schema."""
        merged = self._merged(self._sorted(self._numbered(lefts), self._key))
        for table in self._sorted(merged, ColumnKey.of("0")):
            table = table.remove_column(0)
            yield from [table] if self._how in ONLY_FILTERS else self._expanded(table)

    def _sorted(self, tables: Iterable[Table], key: ColumnKey) -> Iterable[Table]:
        checked = (table for table in tables if len(key.encoded(table)))  # which names a bad key
        in_order = sorted_tables(checked, key, self._memory_bytes // 2, self._scratch)
        assert in_order is not None
        return in_order

    def _numbered(self, tables: Iterable[Table]) -> Iterator[Table]:
        count = 0
        for table in tables:
            yield table.add_column(0, _PLACE, pyarrow.arange(count, count + len(table)))
            count += len(table)

    def _merged(self, lefts: Iterable[Table]) -> Iterator[Table]:
        blocks = ((self._key.encoded(block[-1:])[0], block) for block in self._blocks)
        last, block = next(blocks)
        right: RightRows | None = None
        for table in lefts:
            keys = self._key.encoded(table)
            while len(table):
                while keys[0] > last:  # the last block also serves for all keys after it
                    (last, block), right = next(blocks, (b"\xff", block)), None
                right = right or RightRows(block, self._key, self._how, self._block_bytes)
                count = bisect_right(keys, last)
                yield from (beside(each.columns, ()) for each in right.of(table[:count]))
                table, keys = table[count:], keys.slice(count)

    def _expanded(self, table: Table) -> Iterator[Table]:
        """With all rows of each large key, in the place of the one that stood for them."""
        stands_for, start = table.columns[-1], 0
        table = table.remove_column(table.num_columns - 1)
        for row in compute.indices_nonzero(stands_for.is_valid()).to_pylist():
            yield table[start:row]
            start = row + 1
            for place in self._large_keys[stands_for[row].as_py()]:
                piece = self._pieces[place].drop_columns(list(self._key.names))
                left = table[row:start].select(range(table.num_columns - piece.num_columns))
                step = max(self._block_bytes // max(weight(left), 1), 1)
                copies = left.take(pyarrow.repeat(number(0), min(step, len(piece))))
                for part in (piece[first : first + step] for first in range(0, len(piece), step)):
                    yield beside(copies[: len(part)].columns, part.columns)
        yield table[start:]
