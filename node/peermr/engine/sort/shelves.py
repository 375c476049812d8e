"""Pairs put aside in memory, encoded and by key range, so that no step works outside the cache.

With hundreds of thousands of distinct keys, nearly every touch of one is a cache miss, and those
cost more than all the rest. So a small buffer's pairs are sorted while they are warm, cut into
ranges and pickled. A spill then takes one range at a time, which fits in the cache again.
"""

import pickle
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from peermr.engine.sort.pairs import Pairs
from peermr.formats.chunks import Encoder

_RANGES = 64
_NATIVELY_SORTED = ({str}, {int}, {bytes})
_DECODED_GROWTH = 4  # of a pickled string, if one of its characters is wide


class Shelves:
    def __init__(self) -> None:
        self._encoder = Encoder()
        self._firsts: list[Any] = []  # the keys that begin ranges 1, 2, ...: from the first pairs
        self._pieces: list[list[bytes]] = [[] for _ in range(_RANGES)]
        self._decoded_bytes = [0] * _RANGES
        self._encoded_bytes = 0
        self.weight = 0

    def __bool__(self) -> bool:
        return bool(self._firsts)

    def accepts(self, keys: list[Any]) -> bool:
        return set(map(type, keys)).union(map(type, self._firsts[:1])) in _NATIVELY_SORTED

    def add(self, pairs: Pairs, weight: int) -> None:
        pairs = pairs.pick(sorted(range(len(pairs)), key=pairs.keys.__getitem__))
        keys, values = pairs.keys, pairs.values
        self._firsts = self._firsts or [keys[len(keys) * n // _RANGES] for n in range(1, _RANGES)]
        cuts = [0, *(bisect_left(keys, first) for first in self._firsts), len(keys)]
        for number, (start, end) in enumerate(pairwise(cuts)):
            if start < end:
                piece = self._encoder.encode((keys[start:end], values[start:end], pairs.frozen))
                self._pieces[number].append(piece)
                self._encoded_bytes += len(piece)
                share = weight * (end - start) // len(keys)
                self._decoded_bytes[number] += max(share, _DECODED_GROWTH * len(piece))
        # Sorted input, or one hot key, puts nearly everything into one range.
        self.weight = self._encoded_bytes + max(self._decoded_bytes)

    def take_ranges(self) -> Iterator[Iterator[Pairs]]:
        """Each range in key order, as pieces in input order."""
        return map(_decoded, self._pieces)


def _decoded(pieces: list[bytes]) -> Iterator[Pairs]:
    pieces.reverse()
    while pieces:
        keys, values, frozen = pickle.loads(pieces.pop())
        yield Pairs(keys, values, frozen=frozen)
