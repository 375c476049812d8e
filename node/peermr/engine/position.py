"""Which record user code is working on, found out only if it fails."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from operator import length_hint
from types import FrameType
from typing import Any

from peermr.engine.reading.gauge import Gauge
from peermr.showing import show
from peermr_protocol.records.attempts import SkippedRecord

# The offset, if there is one; what is said before the record or key; and that itself.
_Found = tuple[int | None, str, Any]
Place = tuple[str | None, bool, Callable[[], _Found] | None]
OnRecord = Callable[[str | None, int | None, str | None], None]  # a path, and what `find` gives

_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Position:
    def __init__(self, on_input: Callable[[str], None] | None = None, attempt: str = "") -> None:
        self.gauge = Gauge(attempt)
        self._on_input = on_input
        self.path: str | None = None
        self.is_aside = False
        self.has_calls_in_flight = False  # on other threads, so a death may be any one's doing
        self._has_offsets = False
        self._file_numbers: dict[str, int] = {}
        self._find: Callable[[], _Found] | None = None

    def enter(self, path: str | None, *, has_offsets: bool = False) -> None:
        self.path, self._has_offsets, self._find = path, has_offsets, None
        if path is not None:
            self._file_numbers.setdefault(path, len(self._file_numbers))
            if self._on_input is not None:
                self._on_input(path)

    def in_input_order(self, skipped: Sequence[SkippedRecord]) -> tuple[SkippedRecord, ...]:
        """Sort by file and offset. With calls in flight, the order of skipping depends on time."""

        def place(record: SkippedRecord) -> tuple[float, float]:
            offset = inf if record.offset is None else record.offset
            return self._file_numbers.get(record.path, inf), offset

        return tuple(sorted(skipped, key=place))

    def find(self) -> tuple[int | None, str | None]:
        """The record's offset, and a short text of it."""
        if self._find is None:
            return None, None
        offset, label, item = self._find()
        return offset, label + show(item)

    def leave_record(self) -> None:
        self._find = None
        self.gauge.follow_key(None)

    def follow_records(
        self, keys: Sequence[Any], values: list[Any], in_flight: Sized | None = None
    ) -> Iterator[tuple[Any, Any]]:
        """With `in_flight`, the calls that have yet to end, they are the gauge's batch too."""
        # A list's iterator knows how far it has got, so nothing is counted on the way.
        rest = iter(values)
        if in_flight is not None:
            self.gauge.follow_items(rest, in_flight)

        def find() -> _Found:
            index = len(values) - length_hint(rest) - 1
            return _found(self._has_offsets, keys[index], values[index])

        self._find = find
        return zip(keys, rest, strict=False)

    def follow_key(self, current: Callable[[], Any]) -> None:
        self._find = lambda: (None, "key ", current())
        self.gauge.follow_key(current)

    def at_record(self, pair: tuple[Any, Any]) -> None:
        self._find = lambda: (None, "", pair)

    def follow(self, find: Callable[[], _Found]) -> None:
        self._find = find

    def follow_items(self, offsets: Sequence[Any] | None, items: list[Any]) -> Iterator[Any]:
        """As `follow_records`, for a dataset."""
        rest = iter(items)

        def find() -> _Found:
            index = len(items) - length_hint(rest) - 1
            return None if offsets is None else offsets[index], "", items[index]

        self._find = find if items else None
        return rest

    def offset(self) -> int | None:
        return None if self._find is None else self._find()[0]

    def at_batch(self, key: Any, value: Any, size: int) -> None:
        offset, first = (key, value) if self._has_offsets else (None, (key, value))
        self._find = lambda: (offset, f"one in the batch of {size} that starts with ", first)

    def pinned(self) -> Place:
        """The current place, to come back to."""
        return self.path, self._has_offsets, self._find

    def return_to(self, place: Place, record: tuple[Any, Any] | None = None) -> None:
        """With `record`, to that one of the place's file."""
        self.path, self._has_offsets, self._find = place
        if record is not None:
            self._find = partial(_found, self._has_offsets, *record)

    @contextmanager
    def telling(self, on_record: OnRecord) -> Iterator[None]:
        """Tell the place before each call of users' code, since a killed process cannot. Slow."""
        told: tuple[object, int | None] = None, None  # which `_find`, and its offset

        def on_call(frame: FrameType, *_: object) -> None:
            nonlocal told
            if self._find is None:
                # Calls that are in flight go on after the last record has been read.
                if told[0] is not None and not self.has_calls_in_flight:
                    told = None, None
                    on_record(self.path, None, None)
            elif _is_own(frame.f_back) and not _is_own(frame):
                with suppress(Exception):  # a loop that has not begun has no record
                    offset, label, item = self._find()
                    # A generator is called again for each thing that it yields.
                    if offset is None or told != (self._find, offset):
                        told = self._find, offset
                        near = "one of those in flight near " * self.has_calls_in_flight
                        on_record(self.path, offset, near + label + show(item))

        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Do work that the current record is not to blame for. A failure keeps its own position."""
        saved = self.path, self._has_offsets, self._find, self.is_aside
        self.enter(None)
        self.is_aside = True
        try:
            yield
        except MemoryError:
            if self._find is None:  # a huge pair is written out at once, so it is this record's
                self.path, self._has_offsets, self._find, _ = saved
            raise
        self.path, self._has_offsets, self._find, self.is_aside = saved


def _is_own(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_filename.startswith(_OWN_FILES)


def _found(has_offsets: bool, key: Any, value: Any) -> _Found:
    return (key, "", value) if has_offsets else (None, "", (key, value))
