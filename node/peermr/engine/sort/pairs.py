"""Pairs in bulk: two columns, so that the work on them can be done by C loops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from peermr.engine.sort.keys import has_nan
from peermr.engine.sort.values import thaw


@dataclass(slots=True)
class Pairs:
    keys: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    grouped: bool = False  # each of `values` is a sequence of that key's values
    # These two save a look at every pair in the usual case, where they are False.
    frozen: bool = False  # some may be frozen: see values.py
    may_hold_nan: bool = False  # some keys hold a float
    ones: bool = False  # set by a collector when it knows that every value is the int 1
    ints: bool = False  # set when it is known that every value is an int

    def __len__(self) -> int:
        return len(self.keys)

    def like(self, keys: list[Any], values: list[Any], *, grouped: bool) -> "Pairs":
        """Other columns, made of these pairs' keys and values."""
        return Pairs(keys, values, grouped, self.frozen, self.may_hold_nan)

    def slice(self, start: int, end: int | None = None) -> "Pairs":
        return self.like(self.keys[start:end], self.values[start:end], grouped=self.grouped)

    def pick(self, indices: Sequence[int]) -> "Pairs":
        if len(indices) < 2:
            return self.slice(indices[0], indices[0] + 1) if indices else Pairs()
        # One tight C loop lets the processor wait for several cache misses at once.
        picker = itemgetter(*indices)
        return self.like(list(picker(self.keys)), list(picker(self.values)), grouped=self.grouped)

    def extend(self, other: "Pairs") -> None:
        if other.grouped and not self.grouped:
            self.values, self.grouped = list(zip(self.values)), True
        self.keys += other.keys
        self.values += other.values if other.grouped == self.grouped else zip(other.values)
        self.frozen |= other.frozen
        self.may_hold_nan |= other.may_hold_nan

    def flattened(self) -> "Pairs":
        if not self.grouped:
            return self
        keys = chain.from_iterable(map(repeat, self.keys, map(len, self.values)))
        return self.like(list(keys), list(chain.from_iterable(self.values)), grouped=False)

    def has_nan_key(self) -> bool:
        return self.may_hold_nan and has_nan(self.keys)

    def thawed(self, column: Iterable[Any]) -> Iterable[Any]:
        """Some of these keys or values, as the user yielded them."""
        return map(thaw, column) if self.frozen else column
