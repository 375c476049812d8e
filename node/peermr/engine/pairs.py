"""Pairs in bulk: two columns, so that the work on them can be done by C loops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from peermr.engine.values import thaw


@dataclass(slots=True)
class Pairs:
    keys: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    grouped: bool = False  # each of `values` is a sequence of that key's values
    frozen: bool = False  # some may be frozen: see values.py

    def __len__(self) -> int:
        return len(self.keys)

    def slice(self, start: int, end: int | None = None) -> "Pairs":
        return Pairs(self.keys[start:end], self.values[start:end], self.grouped, self.frozen)

    def pick(self, indices: Sequence[int]) -> "Pairs":
        keys, values = self.keys, self.values
        return Pairs(
            [keys[i] for i in indices], [values[i] for i in indices], self.grouped, self.frozen
        )

    def extend(self, other: "Pairs") -> None:
        if other.grouped and not self.grouped:
            self.values, self.grouped = list(zip(self.values)), True
        self.keys += other.keys
        self.values += other.values if other.grouped == self.grouped else zip(other.values)
        self.frozen |= other.frozen

    def thawed(self, column: Iterable[Any]) -> Iterable[Any]:
        """Some of these keys or values, as the user yielded them."""
        return map(thaw, column) if self.frozen else column
