"""Merging sorted regions a batch at a time, in bounded memory."""

import os
import tempfile
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from peermr.engine.position import Position
from peermr.engine.sort.collector import Collector
from peermr.engine.sort.groups import Grouper, flat_batches, pass_through
from peermr.engine.sort.idioms import is_identity
from peermr.engine.sort.keys import rank
from peermr.engine.sort.ordering import SortValues, sort_column, unsortable
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.runs import (
    MAX_CHUNK_BYTES,
    SCRATCH,
    Region,
    RunWriter,
    largest_payload,
    read_region,
)

# Each batch costs a step for every run, so a much wider merge is slower than two passes.
MAX_FAN_IN = 128
# Small objects take several times the room of their pickles.
_DECODED_GROWTH = 6


class Merge:
    """The pairs of some regions, in order. Use it once; the caller removes `scratch` after."""

    def __init__(
        self, regions: Sequence[Region], sort_values: SortValues, memory_bytes: int, scratch: Path
    ) -> None:
        self._regions = regions
        self._batches = _merge_regions(regions, sort_values, memory_bytes, scratch)

    def reduce(self, reducer: Callable[..., Any], output: Collector, position: Position) -> None:
        batches = self._batches
        largest = max(map(largest_payload, self._regions), default=0)
        if is_identity(reducer) and largest <= MAX_CHUNK_BYTES:
            output.flush()
            batches = pass_through(batches, output.sink)
        for keys, iterators in Grouper(batches):
            output.map(reducer, zip(position.follow_keys(keys), iterators, strict=False))
            position.leave_record()

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Keys and their values, with a key repeated for each of its values."""
        return flat_batches(self._batches)


def _merge_regions(
    regions: Sequence[Region], sort_values: SortValues, memory_bytes: int, scratch: Path
) -> Iterator[Pairs]:
    """Sorted batches of all the regions' pairs. Ties keep the regions' order.

    If one chunk of each region is too much to hold, neighbours are first merged into files in
    `scratch`, which the caller removes.
    """
    # The rest is for the batch that is being reduced, and for a chunk as it is decoded.
    budget = max(MAX_FAN_IN, memory_bytes // (6 if sort_values else 3))

    def weighed(region: Region) -> tuple[Region, int]:
        largest = largest_payload(region)
        weight = largest + _DECODED_GROWTH * min(largest, MAX_CHUNK_BYTES)
        return region, min(max(weight, budget // MAX_FAN_IN), budget // 2)

    waiting = deque(map(weighed, regions))
    passed: list[tuple[Region, int]] = []
    total = sum(weight for _, weight in waiting)
    while total > budget:
        if len(waiting) < 2:
            waiting, passed = deque([*passed, *waiting]), []
        first, taken = waiting.popleft()
        group, excess = [first], total - budget
        while waiting and excess > 0 and taken + waiting[0][1] <= budget:
            region, weight = waiting.popleft()
            group.append(region)
            taken += weight
            excess -= weight
        passed.append(weighed(_merge_to_file(group, sort_values, scratch)))
        total += passed[-1][1] - taken
    return _Merge([region for region, _ in (*passed, *waiting)], sort_values).batches()


def _merge_to_file(regions: list[Region], sort_values: SortValues, scratch: Path) -> Region:
    descriptor, path = tempfile.mkstemp(dir=scratch)
    with open(descriptor, "wb") as file:
        writer = RunWriter(file, 1)
        writer.write_region(_Merge(regions, sort_values).batches())
    for region in regions:
        if region.map_index == SCRATCH:
            os.unlink(region.path)
    return Region(SCRATCH, path, 0, writer.region_bytes[0])


class _Cursor:
    """The unmerged rest of one region."""

    def __init__(self, region: Region) -> None:
        self.chunks = read_region(region)
        self.pairs = Pairs()
        self.column: list[Any] = []  # what `pairs` is sorted by
        self.start = 0


class _Merge:
    def __init__(self, regions: list[Region], sort_values: SortValues) -> None:
        self._cursors = [_Cursor(region) for region in regions]
        self._sort_values = sort_values
        self._ranked = False

    def batches(self) -> Iterator[Pairs]:
        while True:
            self._cursors = [
                cursor
                for cursor in self._cursors
                if cursor.start < len(cursor.column) or self._load(cursor)
            ]
            if not self._cursors:
                return
            try:
                batch = self._take()
            except TypeError as error:
                if self._ranked:
                    raise unsortable(error) from None
                self._start_ranking()
            else:
                yield batch

    def _load(self, cursor: _Cursor) -> bool:
        cursor.pairs = next(cursor.chunks, Pairs())
        cursor.column, native = sort_column(cursor.pairs, self._sort_values)
        cursor.start = 0
        if self._ranked:
            cursor.column = list(map(rank, cursor.column))
        elif not native:
            self._start_ranking()
        return bool(cursor.pairs)

    def _start_ranking(self) -> None:
        self._ranked = True
        for cursor in self._cursors:
            cursor.column = list(map(rank, cursor.column))

    def _take(self) -> Pairs:
        """Everything up to the end of the chunk that ends first: no unread pair precedes that."""
        cursors = self._cursors
        lasts = [cursor.column[-1] for cursor in cursors]
        first = min(range(len(lasts)), key=lasts.__getitem__)
        bound = lasts[first]
        # That region's next chunk may hold more ties, so those of later regions must wait.
        ends = [
            *(bisect_right(cursor.column, bound, cursor.start) for cursor in cursors[:first]),
            len(cursors[first].column),
            *(bisect_left(cursor.column, bound, cursor.start) for cursor in cursors[first + 1 :]),
        ]
        taken = [(c, end) for c, end in zip(cursors, ends, strict=True) if end > c.start]
        batch = Pairs()
        column: list[Any] = []
        for cursor, end in taken:
            batch.extend(cursor.pairs.slice(cursor.start, end))
            column += cursor.column[cursor.start : end]
        if len(taken) > 1:  # the sort finds the sorted pieces, and only merges them
            batch = batch.pick(sorted(range(len(column)), key=column.__getitem__))
        for cursor, end in taken:  # only now, since a comparison above may have failed
            cursor.start = end
        return batch
