"""TOTAL_ORDER: from a sample of a step's keys to ranges that share its pairs evenly.

A sampling task's part holds (key, weight) pairs. A weight is the share of the task's input, in
bytes, that the key stands for, times the pairs that the mapper makes of one record.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from peermr.engine.sort import Batcher, encode_key, plain_key

Weighted = list[tuple[Any, float]]

# With n keys sampled for a range, its size is off by about 1 / sqrt(n).
_KEYS_PER_REDUCER = 400
_MIN_KEYS = 4_000
_MAX_KEYS = 200_000
KEYS_OF_A_STABLE_TASK = 64  # where each map has a sampling task, in an incremental run


def sample_size(reducers: int) -> int:
    """How many records to sample, over all of a stage's tasks."""
    return min(max(reducers * _KEYS_PER_REDUCER, _MIN_KEYS), _MAX_KEYS)


class Sketch:
    """Weighted keys, reduced to evenly spaced ones whenever there are too many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._weights: dict[Any, float] = {}

    def __contains__(self, key: Any) -> bool:
        return key in self._weights

    def add(self, key: Any, weight: float) -> None:
        self._weights[key] = self._weights.get(key, 0) + weight
        if len(self._weights) > 4 * self._size:
            self._weights = dict(self.summary())

    def summary(self) -> Weighted:
        """In key order, with each light key's weight passed on to the next key that is kept."""
        step = math.fsum(self._weights.values()) / self._size
        keys = sorted(self._weights, key=encode_key)
        kept = []
        carried = 0.0
        for key in keys:
            carried += self._weights[key]
            if carried >= step or key is keys[-1]:
                kept.append((key, carried))
                carried = 0.0
        return kept


class KeySampler:
    """Weighs the keys that `collector` is given while a task maps samples of its inputs."""

    def __init__(self, wanted: int, total_bytes: int, *, combines: bool) -> None:
        self.collector = Batcher(self._note, shuffled=True)
        self._wanted = wanted
        self._total_bytes = total_bytes
        self._combines = combines
        self._whole = self._target = Sketch(wanted)
        self._weight = 1
        self._size = self._records = 0  # of the current input

    def begin(self, size: int) -> int:
        """An input of so many bytes comes next. Gives how many of its records to sample."""
        self.end()
        self._target, self._size = Sketch(self._wanted), size
        return max(1, self._wanted * size // max(1, self._total_bytes))

    def weigh(self, records: int, stands_for: int) -> None:
        """The keys that follow are of so many records, and each stands for so many of the input."""
        self.collector.flush()
        self._weight = stands_for
        self._records += records * stands_for

    def end(self) -> None:
        """The input has ended."""
        self.weigh(0, 1)
        if self._target is not self._whole:
            for key, count in self._target.summary():
                self._whole.add(key, count * self._size / max(self._records, 1))
        self._target, self._records = self._whole, 0

    def summary(self) -> Weighted:
        self.end()
        return self._whole.summary()

    def _note(self, keys: list[Any], _: list[Any]) -> None:
        for key in keys:
            # A combiner leaves about one pair of a key, however often it comes.
            if not self._combines or key not in self._target:
                self._target.add(key, self._weight)


def choose_boundaries(sample: Iterable[tuple[Any, float]], reducers: int) -> list[Any]:
    """The first key of each reducer's range but the first. Too few keys give fewer boundaries."""
    totals: dict[Any, float] = defaultdict(int)
    for key, weight in sample:
        totals[plain_key(key)] += weight
    keys = sorted(totals, key=encode_key)
    weights = _capped([totals[key] for key in keys], reducers)
    boundaries: list[Any] = []
    remaining, filled = math.fsum(weights), 0.0
    for key, weight in zip(keys, weights, strict=True):
        ranges_left = reducers - len(boundaries)
        if ranges_left > 1 and filled and filled + weight / 2 > remaining / ranges_left:
            boundaries.append(key)
            remaining, filled = remaining - filled, 0.0
        filled += weight
    return boundaries


def _capped(weights: Sequence[float], reducers: int) -> list[float]:
    """A key cannot be split, so however hot it is, it uses up one range and no more."""
    remaining = math.fsum(weights)
    for weight in sorted(weights, reverse=True):
        if reducers == 1 or weight <= remaining / reducers:
            break
        remaining, reducers = remaining - weight, reducers - 1
    if remaining <= 0:
        return [1.0] * len(weights)
    return [min(weight, remaining / reducers) for weight in weights]
