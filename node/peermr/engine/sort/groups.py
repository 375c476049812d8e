"""From sorted batches to each key with an iterator over its values."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, compress, count, islice, repeat
from operator import ne
from typing import Any

from peermr.engine.sort.collector import BATCH_BYTES, BATCH_PAIRS, WeighedSink
from peermr.engine.sort.keys import rank
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.values import thaw, weigh

# Keys, and for each an iterator over its values.
Groups = tuple[list[Any], Iterable[Iterator[Any]]]


class Grouper:
    """Iterate over it for the groups, and use up each lot before asking for the next."""

    def __init__(self, batches: Iterable[Pairs]) -> None:
        self._batches = filter(None, batches)
        self._batch: Pairs | None = None
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Groups]:
        self._batch = next(self._batches, None)
        while (batch := self._batch) is not None:
            starts = _group_starts(batch)
            yield _whole_groups(batch, starts)
            # The batch's last key may go on in the next batches, beyond any memory.
            pieces = self._pieces(batch.slice(starts[-1]))
            yield [batch.keys[starts[-1]]], [chain.from_iterable(pieces)]
            deque(pieces, maxlen=0)
            if self._error:  # the reducer swallowed it, and so took some values for all
                raise self._error

    def _pieces(self, first: Pairs) -> Iterator[Iterable[Any]]:
        """The values of one key, a batch at a time. Leaves what follows them in `_batch`."""
        key = rank(first.keys[0])
        yield _values(first)
        try:
            for batch in self._batches:
                end = bisect_right(batch.keys, key, key=rank)
                yield _values(batch.slice(0, end))
                if end < len(batch):
                    self._batch = batch.slice(end)
                    return
        except Exception as error:
            self._error = error
            raise
        self._batch = None


def pass_through(batches: Iterator[Pairs], sink: WeighedSink) -> Iterator[Pairs]:
    """Do an identity reducer's work while the keys are strings, and return the batches left.

    Other keys can be equal without being the same, and a reducer gets only the first of those.
    """
    for batch in batches:
        if set(map(type, batch.keys)) != {str}:
            return chain([batch], batches)
        batch = batch.flattened()
        for start in range(0, len(batch), BATCH_PAIRS):
            sink(batch.slice(start, start + BATCH_PAIRS), 0)
    return batches


def flat_batches(batches: Iterable[Pairs]) -> Iterator[tuple[list[Any], list[Any]]]:
    for batch in map(Pairs.flattened, batches):
        # A group holds its key once, so its pairs may be far larger than it is.
        step = min(BATCH_PAIRS, BATCH_BYTES // max(map(weigh, batch.keys), default=1) + 1)
        for start in range(0, len(batch), step):
            piece = batch.slice(start, start + step)
            yield piece.keys, list(piece.thawed(piece.values))


def _group_starts(batch: Pairs) -> list[int]:
    keys = list(map(rank, batch.keys)) if batch.has_nan_key() else batch.keys
    return [0, *compress(count(1), map(ne, keys, islice(keys, 1, None)))]


def _whole_groups(batch: Pairs, starts: list[int]) -> Groups:
    """All of a batch's groups but the last."""
    keys, values = batch.keys, batch.values
    iterators: Iterable[Iterator[Any]]
    if len(starts) == len(keys):
        keys = keys[:-1]
        iterators = map(iter, values if batch.grouped else zip(values))
    else:
        keys = [keys[start] for start in starts[:-1]]
        slices = map(values.__getitem__, map(slice, starts, starts[1:]))
        iterators = map(chain.from_iterable, slices) if batch.grouped else map(iter, slices)
    return keys, map(map, repeat(thaw), iterators) if batch.frozen else iterators


def _values(pairs: Pairs) -> Iterable[Any]:
    return pairs.thawed(chain.from_iterable(pairs.values) if pairs.grouped else pairs.values)
