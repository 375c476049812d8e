"""How far a running task has got through its input, for its job's time left.

The task only says where each batch ends. Another thread looks up the rest now and then, so nothing
is counted for a record.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager
from operator import itemgetter, length_hint
from typing import Any

from peermr.engine.reading.repeating import repeating

_LOOK_SECONDS = 0.1


class Gauge:
    """One attempt's. A map moves it through inputs and their batches, and a reducer `follow`s."""

    def __init__(self, attempt: str = "") -> None:
        self.attempt = attempt
        self.total_bytes = 0
        self.has_keys = False
        """Whether the task has gone through keys, one at a time."""
        self.slowest_key: tuple[float, Any] = 0.0, None
        """The longest that it was seen at one key, in seconds, and that key."""
        self._began_at = time.monotonic()
        self._input = 0, 0  # the bytes before the current input, and its own
        self._batch = 0.0, 0.0  # where it begins and ends, as shares of that input
        self._read = 0.0, 0.0  # the same of what was read last
        self._reads_ahead = False
        self._items = 1  # of the batch
        self._done: Callable[[], float] | None = None  # how many of them are
        self._first_look: tuple[float, float] | None = None  # its time, and the share then
        self._last_share = 0.0
        self._key: Callable[[], Any] | None = None
        self._at_key: tuple[float, Any] = 0.0, None  # since when
        self._modules = self._modules_before_key = 0  # how many were imported at the last look

    def begin_input(self, size: int) -> None:
        self._input, self._reads_ahead = (sum(self._input), size), False
        self._read = self._batch = 0.0, 0.0
        self._done = self._done or _nothing

    def begin_batch(self, items: int, ends_at: float) -> None:
        """`ends_at` is a share of the current input."""
        if ends_at > self._read[1]:
            self._read = self._read[1], ends_at
        else:  # it was read with the batch before, so a batch's end is not known
            self._reads_ahead = True
        start, end = self._read
        self._batch = start, start if self._reads_ahead else end
        self._items, self._done = items or 1, _nothing

    def follow_items(self, rest: Iterator[Any], in_flight: Sized = ()) -> None:
        """`rest` is a list's iterator over the batch, which knows how far it has got."""
        items = self._items
        self._done = lambda: max(items - length_hint(rest) - 1, 0) - len(in_flight)

    def follow_slice(self, rest: Iterator[Any], end: int, of: int) -> None:
        """As `follow_items`, for the items up to `end`. `of` is as for `set_done`."""
        if of == self._items:
            self._done = lambda: max(end - length_hint(rest) - 1, 0)

    def through(self, items: list[Any], ends_at: float) -> Iterator[Any]:
        """Begin a batch of these items, and follow the iterator that this returns."""
        self.begin_batch(len(items), ends_at)
        self.follow_items(rest := iter(items))
        return rest

    def follow_key(self, current: Callable[[], Any] | None) -> None:
        """`current` gives the key that a reducer is at. With None, the keys have ended."""
        self._key = current
        if current is not None:
            self.has_keys, self._modules = True, len(sys.modules)

    def set_done(self, items: int, of: int) -> None:
        """It counts only if `of` is the size of the batch, and not of what was made of that."""
        if of == self._items:
            self._done = lambda: items

    def follow(self, share: Callable[[], float]) -> None:
        """For a task whose input is all one batch."""
        self.total_bytes, self._input, self._batch = 1, (0, 1), (0.0, 1.0)
        self._items, self._done = 1, share

    @property
    def share(self) -> float | None:
        """None before it has begun to read."""
        if self._done is None or not self.total_bytes:
            return None
        (before, size), (start, end) = self._input, self._batch
        own = start + (end - start) * min(self._done() / self._items, 1.0)
        return max(before + size * own, 0.0) / self.total_bytes

    def look(self, now: float) -> float | None:
        """The seconds that the attempt will take in all at its pace, or 0 if it has none.

        None if it has not moved since the last look.
        """
        if (key := self._key) is not None:
            self._time_key(key(), now)
        if (share := self.share) is None:
            return None
        if self._first_look is None:
            self._first_look, self._last_share = (now, share), share
        if share == self._last_share:
            return None
        self._last_share, (since, first_share) = share, self._first_look
        if share <= first_share:
            return 0.0
        return now - self._began_at + max(1 - share, 0) * (now - since) / (share - first_share)

    def _time_key(self, key: Any, now: float) -> None:
        """A key is not to blame for the time of an import. None stands for no key yet."""
        before, self._modules = self._modules, len(sys.modules)
        if key is not self._at_key[1]:
            self._at_key, self._modules_before_key = (now, key), before
        elif key is not None and self._modules == self._modules_before_key:
            self.slowest_key = max(
                self.slowest_key, (now - self._at_key[0], key), key=itemgetter(0)
            )


def _nothing() -> int:
    return 0


def watching(
    current: Callable[[], Gauge | None], tell: Callable[[str, float], None]
) -> AbstractContextManager[None]:
    """`tell` hears of the current attempt and its likely seconds, whenever it has moved."""

    def look() -> None:
        """It may fail, if the task is between two states or the node is gone."""
        gauge = current()
        if gauge and (seconds := gauge.look(time.monotonic())) is not None:
            tell(gauge.attempt, seconds)

    return repeating(look, _LOOK_SECONDS)
