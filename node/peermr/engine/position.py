"""Which record user code is working on, found out only if it fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import Any

from peermr.showing import show


class Position:
    def __init__(self, on_input: Callable[[str], None] | None = None) -> None:
        self._on_input = on_input
        self.path: str | None = None
        self.is_aside = False
        self._has_offsets = False
        self._find: Callable[[], tuple[int | None, str | None]] | None = None

    def enter(self, path: str | None, *, has_offsets: bool = False) -> None:
        self.path, self._has_offsets, self._find = path, has_offsets, None
        if path is not None and self._on_input is not None:
            self._on_input(path)

    def find(self) -> tuple[int | None, str | None]:
        """The record's offset, and a short text of it."""
        return self._find() if self._find else (None, None)

    def leave_record(self) -> None:
        self._find = None

    def follow_records(self, keys: Sequence[Any], values: list[Any]) -> Iterator[tuple[Any, Any]]:
        # A list's iterator knows how far it has got, so nothing is counted on the way.
        rest = iter(values)

        def find() -> tuple[int | None, str]:
            index = len(values) - length_hint(rest) - 1
            if self._has_offsets:
                return keys[index], show(values[index])
            return None, show((keys[index], values[index]))

        self._find = find
        return zip(keys, rest, strict=False)

    def follow_key(self, current: Callable[[], Any]) -> None:
        self._find = lambda: (None, f"key {show(current())}")

    def at_record(self, pair: tuple[Any, Any]) -> None:
        self._find = lambda: (None, show(pair))

    def at_batch(self, key: Any, value: Any, size: int) -> None:
        offset, first = (key, value) if self._has_offsets else (None, (key, value))
        self._find = lambda: (offset, f"one in the batch of {size} that starts with {show(first)}")

    def pinned(self) -> "Position":
        """A copy that stays at the current record, for work on it that ends later."""
        found, pinned = self.find(), Position()
        pinned.path, pinned._has_offsets, pinned._find = self.path, self._has_offsets, lambda: found
        return pinned

    @contextmanager
    def back_at(self, pinned: "Position") -> Iterator[None]:
        with self.aside():
            self.path, self._has_offsets, self._find = (
                pinned.path,
                pinned._has_offsets,
                pinned._find,
            )
            yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Do work that the current record is not to blame for. A failure keeps its own position."""
        saved = self.path, self._has_offsets, self._find, self.is_aside
        self.enter(None)
        self.is_aside = True
        yield
        self.path, self._has_offsets, self._find, self.is_aside = saved
