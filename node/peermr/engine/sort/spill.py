"""The map side of the shuffle: whenever the buffer is full, combine, partition, sort and write."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from peermr.core.pairs import Pair, as_pair, check_same_key, each_of
from peermr.core.sorting import Merger, SortBuffer, UnsortedRun, encode_key
from peermr.engine.position import Position
from peermr.engine.sort.collector import Batch, Collector
from peermr.engine.sort.idioms import is_sum
from peermr.formats.runs import RunWriter
from peermr.job.definition import Step

_MIN_BUFFER_BYTES = 64 << 10  # a run costs an entry for each reducer, however little it holds
_MAX_BUFFER_BYTES = 4 << 30  # well within what the compiled core can address


class MapSorter(Collector):
    """`boundaries`, for a step in total order, are the first keys of reducers 1, 2, ..."""

    def __init__(
        self,
        step: Step,
        file: BinaryIO,
        reducers: int,
        boundaries: list[Any],
        memory_bytes: int,
        position: Position,
    ) -> None:
        self._writer = RunWriter(file, reducers)
        self.region_bytes = self._writer.region_bytes
        """How much has been written for each reducer."""
        # The other half is for what a combiner yields, and for the allocator's waste.
        limit_bytes = min(max(memory_bytes // 2, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)
        # Not a method: a buffer that referred to its owner would be freed only by the collector.
        self._spill = _Spill(step, self._writer, boundaries, position)
        self._buffer = SortBuffer(step.sort_values, is_sum(step.combiner), limit_bytes, self._spill)
        super().__init__(self._buffer, shuffled=True)

    def finish(self, attachments: Iterable[tuple[int, bytes]] = ()) -> str:
        """Write what is left, and return a digest of the whole file."""
        if run := self._buffer.take():
            self._spill(run)
        self._writer.attach(attachments)
        return self._writer.finish()


class MemorySorter(Collector):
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


class _Spill:
    def __init__(
        self, step: Step, writer: RunWriter, boundaries: list[Any], position: Position
    ) -> None:
        self._step = step
        self._writer = writer
        self._boundaries = list(map(encode_key, boundaries)) if step.total_order else None
        self._position = position

    def __call__(self, run: UnsortedRun) -> None:
        step, position = self._step, self._position
        with position.aside():
            if step.combiner is not None and step.sort_values:
                run = self._combined_in_order(step.combiner, run)
            position.follow_key(lambda: run.key)
            if step.combiner is not None and not step.sort_values:
                run.combine(step.combiner)
            run.partition(len(self._writer.region_bytes), step.partitioner, self._boundaries)
            position.leave_record()
            self._writer.write_run(run.chunks())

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


def _unlimited_buffer(sort_values: bool | Callable[[Any], Any]) -> SortBuffer:
    return SortBuffer(sort_values, False, sys.maxsize, lambda run: None)


def _sorted_chunks(run: UnsortedRun) -> Iterator[bytes]:
    run.partition(1, None, None)
    return (chunk for _, chunk in run.chunks())
