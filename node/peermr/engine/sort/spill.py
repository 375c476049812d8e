"""The map side of the shuffle: whenever the buffer is full, combine, partition, sort and write."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from peermr.core.pairs import Pair, as_pair, check_same_key, each_of
from peermr.core.sorting import Merger, SortBuffer, UnsortedRun
from peermr.engine.position import Position
from peermr.engine.sort.collector import Batch, Collector
from peermr.engine.sort.idioms import is_sum
from peermr.engine.sort.map_range import MapRange
from peermr.engine.sort.merge import Merge, scratch_region
from peermr.formats.runs import PIECES_MARK, Region
from peermr.job.definition import Step
from peermr_protocol.records.attempts import FinishedMap

_MIN_BUFFER_BYTES = 64 << 10  # a run costs an entry for each reducer, however little it holds
_MAX_BUFFER_BYTES = 4 << 30  # well within what the compiled core can address
# Pouring a map's table into its range's is a copy. It pays where the map's own regions would be
# small, or where keys repeat, so that far fewer are sorted and merged.
_SMALL_REGION_BYTES = 32 << 10
_REPEATED_KEYS = 1.25  # pairs for each key
_SHARED_SHARE = 4  # a table that fills more of the buffer than one in so many is too large to copy
# Where a combiner could not halve a large run, a call for a few bytes costs more than it saves.
# A small run is always combined, so that a small test shows a wrong combiner.
_MANY_KEYS = 4096
_FEW_BYTES = 128


class MapSorter(Collector):
    """Combines, partitions and sorts the pairs of the map that `output` has begun."""

    def __init__(self, step: Step, output: MapRange, memory_bytes: int, position: Position) -> None:
        self._output = output
        self._limit_bytes = _buffer_bytes(memory_bytes)
        # Not a method: a buffer that referred to its owner would be freed only by the collector.
        self._spill = _Spill(step, output, position)
        sums = is_sum(step.combiner)
        self._buffer = SortBuffer(step.sort_values, sums, self._limit_bytes, self._spill)
        if output.held_bytes:
            self._buffer.call_at(max(self._limit_bytes - output.held_bytes, 0), output.write_held)
        self._has_own_order = bool(step.sort_values or step.partitioner)
        self._shared: UnsortedRun | None = None
        self._weight = 0
        self.has_attachments = False
        super().__init__(self._buffer, shuffled=True)

    def write_pieces(self, number: int, pieces: Iterable[tuple[int, bytes]]) -> None:
        """Write bytes for reducers unsorted, given in the reducers' order: see `Merge.pieces`."""
        if run := self._buffer.take():
            self._spill(run)
        mark = b"%b%d" % (PIECES_MARK, number)
        self._spill.digests.append(self._output.writer().write_marked(mark, pieces))

    def finish(self, attachments: Iterable[tuple[int, bytes]] = ()) -> str:
        """Call the last of the job's functions, and return a digest of all the map's output."""
        self._weight, digests = self._buffer.weight, self._spill.digests
        if run := self._buffer.take():
            if self._is_worth_sharing(run):
                self._shared = self._spill.combined(run)
                digests.append(self._shared.checksum().hex())
            else:
                self._spill.write(run)
        attachments = iter(attachments)
        if (first := next(attachments, None)) is not None:
            self.has_attachments = True
            digests.append(self._output.writer().attach(chain([first], attachments)))
        return " ".join(digests)

    def commit_as(self, finished: FinishedMap) -> None:
        """Add the map to its range, once it has succeeded."""
        self._output.add(finished, self._shared, self._weight)

    def _is_worth_sharing(self, run: UnsortedRun) -> bool:
        """Whether to pour the run into the range's table, and not write it by itself.

        The answer changes the digest, so it depends only on this map's pairs.
        """
        if self._has_own_order or self._weight > self._limit_bytes // _SHARED_SHARE:
            return False
        is_small = self._weight < self._output.reducers * _SMALL_REGION_BYTES
        return is_small or run.pairs >= _REPEATED_KEYS * len(run)


class MemorySorter(Collector):
    """Holds any number of pairs in memory, and gives them back sorted."""

    def __init__(self) -> None:
        self._buffer = _unlimited_buffer(False)
        super().__init__(self._buffer, shuffled=True)

    @property
    def held_bytes(self) -> int:
        """About how much memory the pairs take; 0 if there are none."""
        return self._buffer.weight

    def batches(self) -> Iterator[Batch]:
        """Keys and their values in order, with a key repeated for each of its values."""
        return Merger([_sorted_chunks(self._buffer.take())], False).batches()


class DiskSorter(Collector):
    """A sort inside one task, as the step's maps and one reducer would do it, with no combiner.

    Its files lie in the folder `scratch`, which it makes. The caller removes it.
    """

    def __init__(self, step: Step, memory_bytes: int, scratch: Path) -> None:
        self._sort_values, self._memory_bytes = step.sort_values, memory_bytes
        self._scratch = scratch
        regions: list[Region] = []

        def spill(run: UnsortedRun) -> None:
            regions.append(scratch_region(_sorted_chunks(run), scratch))

        self._regions, self._spill = regions, spill
        self._buffer = SortBuffer(step.sort_values, False, _buffer_bytes(memory_bytes), spill)
        super().__init__(self._buffer, shuffled=True)

    def regions(self) -> list[Region]:
        if run := self._buffer.take():
            self._spill(run)
        return self._regions

    def merge(self) -> Merge:
        return Merge(self.regions(), self._sort_values, self._memory_bytes, self._scratch)


class _Spill:
    """What a map does with a full buffer: combine, partition, sort and write it."""

    def __init__(self, step: Step, output: MapRange, position: Position) -> None:
        self._step = step
        self._output = output
        self._position = position
        self.digests: list[str] = []

    def __call__(self, run: UnsortedRun) -> None:
        if not self.digests:  # a map that fills its buffer may take long, and gets its own file
            self._output.deliver()
        self.write(run)

    def write(self, run: UnsortedRun) -> None:
        run, output, position = self.combined(run), self._output, self._position
        with position.aside():
            position.follow_key(lambda: run.key)
            run.partition(output.reducers, self._step.partitioner, output.boundaries)
            position.leave_record()
            self.digests.append(output.writer().write_run(run.chunks()))

    def combined(self, run: UnsortedRun) -> UnsortedRun:
        if (combiner := self._step.combiner) is None:
            return run
        with self._position.aside():
            if self._step.sort_values:
                return self._combined_in_order(combiner, run)
            self._position.follow_key(lambda: run.key)
            is_sparse = len(run) >= _MANY_KEYS and run.pairs < 2 * len(run)
            run.combine(combiner, _FEW_BYTES if is_sparse else 0)
            return run

    def _combined_in_order(
        self, combiner: Callable[[Any, Any], Any], run: UnsortedRun
    ) -> UnsortedRun:
        """The combiner gets sorted values, and what it yields must be sorted again."""

        def combine(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
            for yielded, value in map(as_pair, each_of(combiner(key, values))):
                check_same_key(key, yielded)
                yield key, value

        combined = _unlimited_buffer(self._step.sort_values)
        merger = Merger([_sorted_chunks(run)], self._step.sort_values)
        self._position.follow_key(lambda: merger.key)
        merger.reduce(combine, combined, False)
        return combined.take()


def _buffer_bytes(memory_bytes: int) -> int:
    """Half of the memory. The rest is for what a combiner yields, and the allocator's waste."""
    return min(max(memory_bytes // 2, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)


def _unlimited_buffer(sort_values: bool | Callable[[Any], Any]) -> SortBuffer:
    return SortBuffer(sort_values, False, sys.maxsize, lambda run: None)


def _sorted_chunks(run: UnsortedRun) -> Iterator[bytes]:
    run.partition(1, None, None)
    return (chunk for _, chunk in run.chunks())
