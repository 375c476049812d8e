"""Joining Arrow batches with a right side that is split on disk, into buckets that fit in memory.

The left is cut into blocks, and each block into the same buckets. One bucket after the other is
joined in memory. Then each block's results are sorted back into the left's order.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow
from pyarrow import compute

from peermr.engine.datasets.batches import Table
from peermr.engine.joins.tables import RightRows, beside, memory_of, number
from peermr.engine.ordering.in_task import null_table, sorted_tables
from peermr.engine.tables.batch_file import BatchFile
from peermr.engine.tables.keys import ColumnKey, row_numbers
from peermr.engine.tables.pieces import joined
from peermr.engine.tables.shuffle import by_partition
from peermr.formats.arrow.batches import Recutter
from peermr.job.operations.exchanges import JoinKind

_MOST_BUCKETS = 256  # more would make a block's pieces tiny
_HASHES = 1_000_003  # a prime above any number of reducers, whose keys all share a remainder
_LARGEST_BLOCK_BYTES = 16 << 20
_BLOCK_ROW_BYTES = 256  # about what it takes to sort a narrow row of the result
_PLACE = "\0place"  # a left row's in its block, as its first column


class SplitRight:
    """The right side on disk. Its results are those of `RightRows`, unless `fits` is false."""

    def __init__(
        self, tables: BatchFile, size: int, key: ColumnKey, how: JoinKind, memory_bytes: int
    ) -> None:
        """`size` is the sum of `memory_of` the tables."""
        self._key, self._how, self._memory_bytes = key, how, memory_bytes
        self._scratch: Path = tables.scratch
        self._block_bytes = max(min(memory_bytes // 8, _LARGEST_BLOCK_BYTES), 1)
        self._empty = null_table(tables[0].schema, 0)
        self._count = 3 * size // (2 * memory_bytes + 1) + 1
        self._pieces = BatchFile(self._scratch)
        self._buckets: dict[int, list[int]] = {}  # where each one's pieces are
        self.fits = self._count <= _MOST_BUCKETS
        sizes = [0] * min(self._count, _MOST_BUCKETS)
        for block in self._blocks(tables if self.fits else ()):
            for bucket, piece in self._split(block):
                self._buckets.setdefault(bucket, []).append(len(self._pieces))
                self._pieces.add(piece)
                sizes[bucket] += memory_of(piece, key)
            if max(sizes) > memory_bytes:  # it has a large key
                self.fits = False
                break

    def of(self, lefts: Iterable[Table]) -> Iterator[Table]:
        """Join tables that have one schema."""
        results, blocks = self._joined(lefts)
        for places in blocks:
            pieces = map(results.__getitem__, places)
            in_order = sorted_tables(pieces, ColumnKey.of("0"), self._memory_bytes, self._scratch)
            assert in_order is not None
            yield from (table.remove_column(0) for table in in_order)

    def _joined(self, lefts: Iterable[Table]) -> tuple[BatchFile, list[list[int]]]:
        """The results, and for each block of the left where its results are among them."""
        pieces, results = BatchFile(self._scratch), BatchFile(self._scratch)
        buckets: dict[int, list[tuple[list[int], int]]] = {}
        blocks: list[list[int]] = []
        for block in self._blocks(lefts):
            blocks.append([])
            numbered = block.add_column(0, _PLACE, pyarrow.arange(0, len(block)))
            for bucket, piece in self._split(numbered):
                buckets.setdefault(bucket, []).append((blocks[-1], len(pieces)))
                pieces.add(piece)
        for bucket, own in buckets.items():
            right = self._read(bucket)
            for places, place in own:
                for table in filter(len, right.of(pieces[place])):
                    places.append(len(results))
                    results.add(beside(table.columns, ()))
            del right  # before the next is read
        return results, blocks

    def _read(self, bucket: int) -> RightRows:
        pieces = map(self._pieces.__getitem__, self._buckets.get(bucket, ()))
        return RightRows(joined([self._empty, *pieces]), self._key, self._how, self._block_bytes)

    def _blocks(self, tables: Iterable[Table]) -> Iterator[Table]:
        recutter = Recutter(self._block_bytes, self._memory_bytes // _BLOCK_ROW_BYTES + 1)
        return chain(chain.from_iterable(map(recutter.add, tables)), recutter.flush())

    def _split(self, block: Table) -> Iterator[tuple[int, Table]]:
        hashes = row_numbers(self._key.partitions(block, _HASHES))
        buckets = compute.divide(hashes, number(_HASHES // self._count + 1)).cast(pyarrow.uint32())
        return by_partition(block, buckets.buffers()[1][: 4 * len(block)], self._count)
