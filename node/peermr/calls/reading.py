"""Reading a sweep's items, and holding them until they go into bundles."""

import threading
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterator
from itertools import accumulate, islice, repeat, starmap
from typing import Any, NamedTuple

from peermr.calls.payloads import Definitions, Payloads
from peermr.calls.setups import Setups
from peermr.engine.calls.forms import BUNDLE_BYTES, NUMBERS, STRINGS
from peermr.job.sharing.stored import Stored, collecting

MAX_WAITING_BYTES = 32 << 20
_FEW = 16  # a longer tuple of numbers is pickled, so that its size counts


class SweepEnding(NamedTuple):
    """The end of a sweep's items or of its results, with the error that caused it."""

    error: BaseException | None


class ItemReader:
    """Reads items on one thread, for the dispatcher's to take. `wake` tells that one of news."""

    def __init__(
        self,
        items: Iterator[Any],
        payloads: Payloads,
        setups: Setups,
        needed: Definitions,
        wake: Callable[[], None],
    ) -> None:
        self.setup = setups.having(needed)
        """The setup that the function and all the items so far need."""
        self.ready: deque[Any] = deque()
        self.read = self.taken = 0
        self.end: SweepEnding | None = None
        self.is_awaited = True
        """Whether to `wake` at the next item."""
        self.has_large_values = False
        """Whether any item has put a value into blocks, which its size here does not show."""
        self._items, self._wake = items, wake
        self._payloads, self._setups, self._needed = payloads, setups, needed
        self._pickler = payloads.pickler_for_items()
        self._known_definitions = 0  # of the pickler's
        self._stored_of_item: list[Stored] = []
        self._stored: dict[int, list[Stored]] = {}  # by item
        self._read_bytes = self._taken_bytes = self._limit = 0
        self._has_room = threading.Event()
        self._is_closed = False

    def read_now(self, count: int | None = None) -> None:
        """Read that many items, or all, however many are ready. Raises what the input does."""
        if self.end is None and not self._is_closed:
            before = self.read
            self._read_from(islice(self._items, count), is_bounded=False)
            if count is None or self.read - before < count:
                self.end = SweepEnding(None)
            self._wake()

    def read_as_needed(self) -> None:
        """Read while there is room. Run it on a thread, so no result waits for a slow input."""
        try:
            self._read_from(self._items, is_bounded=True)
            self.end = SweepEnding(None)
        except BaseException as error:
            self.end = SweepEnding(error)
        self._items = iter(())  # a generator may have a file to close
        self._wake()

    @property
    def is_full(self) -> bool:
        return self.read >= self._limit

    def allow(self, count: int) -> None:
        """Let that many items be ready, unless they are too large."""
        is_small = self._read_bytes - self._taken_bytes <= MAX_WAITING_BYTES
        self._limit = self.taken + (count if is_small else 1)
        if not self.is_full:
            self._has_room.set()

    def take(self, most: int) -> list[Any]:
        """The next entries, as many as fit into a bundle."""
        count = min(most, len(self.ready))
        entries = list(starmap(self.ready.popleft, repeat((), count)))
        if self._read_bytes > self._taken_bytes:
            sizes = list(accumulate(map(_size_of, entries)))
            count = min(count, bisect(sizes, BUNDLE_BYTES) + 1)
            self.ready.extendleft(reversed(entries[count:]))
            self._taken_bytes += sizes[count - 1]
        self.taken += count
        return entries[:count]

    def stored_of(self, items: range) -> list[Stored]:
        return [each for n in items for each in self._stored.get(n, ())] if self._stored else []

    def forget(self, items: range) -> None:
        for index in items if self._stored else ():
            self._stored.pop(index, None)

    def close(self) -> None:
        self._is_closed, self._limit = True, 0
        self._has_room.set()
        self.ready.clear()
        self._stored.clear()

    def _read_from(self, items: Iterator[Any], *, is_bounded: bool) -> None:
        append = self.ready.append
        with collecting() as self._stored_of_item:
            for item in items:
                append(item if type(item) in NUMBERS else self._entry_of(item))
                self.read = read = self.read + 1
                if self.is_awaited:
                    self.is_awaited = False
                    self._wake()
                if read >= self._limit and is_bounded and not self._wait_for_room():
                    return

    def _entry_of(self, item: Any) -> Any:
        """The item as an entry. It is pickled now, as an iterator may change and yield it again."""
        if type(item) in STRINGS:
            entry = data = item
        elif type(item) is tuple and 1 < len(item) <= _FEW and NUMBERS.issuperset(map(type, item)):
            return item
        else:
            try:
                data = self._pickler.alone(item)
                if self._stored_of_item or len(self._pickler.definitions) > self._known_definitions:
                    self._note_references()
            except Exception as error:
                data, self._known_definitions = self._payloads.of_error(error), 0
                self._pickler.definitions.clear()
            entry = (data,)
        self._read_bytes = read_bytes = self._read_bytes + len(data)
        if read_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            self._limit = 0
        return entry

    def _note_references(self) -> None:
        """Note the stored values and the definitions that the last item refers to."""
        if stored := self._stored_of_item:
            self._stored[self.read] = stored.copy()
            self.has_large_values |= not all(each.is_shared for each in stored)
            stored.clear()
        if not (definitions := self._pickler.definitions).keys() <= self._needed.keys():
            self.setup = self._setups.adding(self.setup, self._needed | definitions)
            self._needed = self._needed | definitions
        self._known_definitions = len(definitions)

    def _wait_for_room(self) -> bool:
        while True:
            self._has_room.clear()
            if self._is_closed or not self.is_full:
                return not self._is_closed
            self._wake()
            self._has_room.wait()


def _size_of(entry: Any) -> int:
    if type(entry) is tuple:
        return len(entry[0]) if len(entry) == 1 else 0
    return len(entry) if type(entry) in STRINGS else 0
