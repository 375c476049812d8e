"""The map side of the shuffle: whenever the buffer is full, combine, partition, sort and write."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO

from peermr.engine.position import Position
from peermr.engine.sort.buffer import KEY_BYTES, Buffer
from peermr.engine.sort.collector import BATCH_PAIRS, Collector, as_pair, as_pairs
from peermr.engine.sort.groups import Groups, flat_batches
from peermr.engine.sort.keys import plain_key, rank
from peermr.engine.sort.ordering import Sorter
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.partitions import partition
from peermr.engine.sort.runs import MAX_CHUNK_KEYS, Chunk, RunWriter
from peermr.engine.sort.shelves import Shelves
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.showing import show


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
        self._spiller = _Spiller(step, self._writer, boundaries, memory_bytes, position)
        self.region_bytes = self._writer.region_bytes
        """How much has been written for each reducer."""
        super().__init__(self._spiller.add, shuffled=True)

    def finish(self) -> str:
        """Write what is left, and return a digest of the whole file."""
        self.flush()
        self._spiller.spill()
        return self._writer.finish()


class MemorySorter(Collector):
    def __init__(self) -> None:
        self._buffer = Buffer(Step())
        super().__init__(self._buffer.add, shuffled=True)

    @property
    def held_bytes(self) -> int:
        """About how much memory the pairs take; 0 if there are none."""
        self.flush()
        return self._buffer.weight

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Keys and their values in order, with a key repeated for each of its values."""
        self.flush()
        pairs = self._buffer.contents()
        return flat_batches(_picked(pairs, Sorter(pairs, False).sort(range(len(pairs)))))


class _Spiller:
    def __init__(
        self,
        step: Step,
        writer: RunWriter,
        boundaries: list[Any],
        memory_bytes: int,
        position: Position,
    ) -> None:
        self._step = step
        self._writer = writer
        self._reducers = len(writer.region_bytes)
        self._boundaries = boundaries
        # The rest is for the allocator's waste, and for keys that weigh more than is guessed.
        self._limit_bytes = memory_bytes * 3 // 4
        self._position = position
        self._buffer = Buffer(step)
        self._by_range = step.total_order or (self._reducers == 1 and step.partitioner is None)
        self._shelves = Shelves()
        # Shelves are written a few thousand keys at a time, and each lot is cut R ways.
        self._may_shelve = self._reducers <= (256 if self._by_range else 16)

    def add(self, batch: Pairs, weight: int) -> None:
        if self._is_ready_for_shelves(batch):
            self._shelves.add(batch, len(batch) * KEY_BYTES)
        else:
            self._buffer.add(batch, weight)
        if self._buffer.weight + self._shelves.weight >= self._limit_bytes:
            self.spill()
        elif self._may_shelve and self._buffer.outgrows_cache(shelving=bool(self._shelves)):
            self._shelve()

    def spill(self) -> None:
        with self._position.aside():
            if self._shelves:
                if self._buffer.pairs:
                    self._shelve()
                self._write_shelves()
            if self._buffer.pairs:
                buffer, self._buffer = self._buffer, Buffer(self._step)
                pairs = self._drain(buffer)
                del buffer  # its dict is no longer needed, and is large
                for order in self._regions(pairs):
                    self._writer.write_region(_picked(pairs, order))

    def _is_ready_for_shelves(self, batch: Pairs) -> bool:
        """A large Counter's keys are distinct already, so the buffer would make them no fewer."""
        if not (batch.ints and self._shelves and len(batch) > BATCH_PAIRS):
            return False
        return not self._buffer.pairs and self._shelves.accepts(batch.keys)

    def _shelve(self) -> None:
        pairs = self._buffer.shelvable()
        if pairs is None or not self._shelves.accepts(pairs.keys):
            self._may_shelve = False
            return
        self._shelves.add(pairs, self._buffer.weight)
        self._buffer = Buffer(self._step)

    def _write_shelves(self) -> None:
        regions: list[list[Chunk]] = [[] for _ in range(self._reducers)]
        for pairs in self._lots():
            for chunks, order in zip(regions, self._regions(pairs), strict=True):
                chunks += self._writer.chunks_of(_picked(pairs, order))
        for chunks in regions:
            self._writer.write_chunks(chunks)

    def _lots(self) -> Iterator[Pairs]:
        """The shelved pairs, in ascending ranges of keys that are enough to fill chunks."""
        shelves, self._shelves = self._shelves, Shelves()
        enough = MAX_CHUNK_KEYS * (1 if self._by_range else self._reducers) // 2
        buffer = Buffer(self._step)
        for pieces in shelves.take_ranges():
            for piece in pieces:
                piece.ints = self._step.combiner is not None  # only a sum's totals are shelved
                buffer.add(piece, 0)
            if buffer.keys >= enough:
                yield self._drain(buffer)
                buffer = Buffer(self._step)
        if buffer.pairs:
            yield self._drain(buffer)

    def _drain(self, buffer: Buffer) -> Pairs:
        if self._step.combiner is None:
            return buffer.contents()
        pairs, groups = buffer.to_combine()
        collector = Collector(lambda batch, _: pairs.extend(batch), shuffled=True)
        collector.feed(self._combined(self._step.combiner, groups))
        collector.flush()
        self._position.leave_record()
        return pairs

    def _combined(
        self, combiner: Callable[[Any, Any], Any], groups: Iterable[Groups]
    ) -> Iterator[tuple[Any, Any]]:
        for keys, iterators in groups:
            for key, values in zip(self._position.follow_keys(keys), iterators, strict=False):
                for pair in as_pairs(combiner(key, values)):
                    if type(pair) is tuple and len(pair) == 2 and pair[0] is key:
                        yield pair
                    else:
                        yield key, _value_for(key, pair)

    def _regions(self, pairs: Pairs) -> Iterator[list[int]]:
        """For each reducer, the indices of its pairs, in order."""
        step, keys = self._step, pairs.keys
        sorter = Sorter(pairs, step.sort_values)
        if self._by_range:
            order = sorter.sort(range(len(keys)))
            cuts = [
                bisect_left(order, rank(boundary), key=lambda index: rank(keys[index]))
                for boundary in self._boundaries
            ]
            cuts += [len(keys)] * (self._reducers - len(cuts))
            return (order[start:end] for start, end in pairwise([0, *cuts]))
        return map(sorter.sort, partition(keys, self._reducers, step.partitioner, self._position))


def _picked(pairs: Pairs, order: list[int]) -> Iterator[Pairs]:
    """A chunk at a time, so that the pairs are still in the cache when they are encoded."""
    for start in range(0, len(order), MAX_CHUNK_KEYS):
        yield pairs.pick(order[start : start + MAX_CHUNK_KEYS])


def _value_for(key: Any, pair: Any) -> Any:
    yielded, value = as_pair(pair)
    if rank(plain_key(yielded)) != rank(key):
        raise InputError(
            f"the combiner changed the key {show(key)} to {show(yielded)}; "
            "a combiner must yield the key that it was given"
        )
    return value
