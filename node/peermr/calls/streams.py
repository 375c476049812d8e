"""A stream: the calls of one function on many items, for `imap` and `Executor.map`.

    reader --ready--> chunks --> link --> pieces --> put in order --> consumer

The reader pickles items as it reads them, and waits while enough are ready. All from there to the
consumer's queue happens on the dispatcher's thread. That sends new items only while few results
wait to be taken, so each part of the way has a bound.
"""

import heapq
import os
import threading
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from itertools import accumulate, islice, repeat, starmap
from typing import Any, NamedTuple

from peermr.calls.chunks import ChunkWork, Piece
from peermr.calls.lanes import Lane
from peermr.calls.setups import Setups
from peermr.engine.calls import forms
from peermr.engine.calls.forms import (
    ASYNC_CHUNK_SECONDS,
    CHUNK,
    CHUNK_BYTES,
    CHUNK_SECONDS,
    NUMBERS,
    STRINGS,
    Chunk,
)
from peermr.errors import Refused
from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, is_async
from peermr.job.sharing.stored import Stored, collecting
from peermr.showing import show
from peermr_protocol.calls.queue import QueuedCall

_MAX_CHUNK_ITEMS = 8192
_GROWTH = 32  # from one chunk to the next, so that a few quick items do not stand for thousands
_CHUNKS_PER_SLOT = 4
_RESULTS_PER_SLOT = 256  # that may wait for the consumer, or behind a slow item, beside the chunks
_MAX_WAITING_BYTES = 32 << 20  # of items that are ready, and of results
_MAX_LAST_SIZES = _MAX_FIRST_CHUNK_ITEMS = 256

_last_sizes: dict[int, int] = {}
"""A guess at the first chunk's size for a function that was mapped before, as in many rounds."""


class End(NamedTuple):
    """The last thing that the consumer gets."""

    error: BaseException | None


class Stream:
    """`is_eager` lifts the bounds, because whoever calls `read_now` decides what is read."""

    def __init__(
        self,
        lane: Lane,
        setups: Setups,
        function: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        deliver: Callable[[Piece | End], object],
        *,
        is_eager: bool = False,
        is_ordered: bool = True,
        concurrency: int | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"the function comes first, and then the items, not {show(function)}")
        if concurrency is not None and not (is_async(function) and concurrency >= 1):
            raise Refused("`concurrency` is a number from 1, and is for an async function")
        self.lane, self._setups, self._post = lane, setups, lane.dispatcher.post
        self._deliver = deliver
        self._payloads = lane.dispatcher.payloads
        self._is_eager, self._is_ordered = is_eager, is_ordered
        self._concurrency = (concurrency or DEFAULT_ASYNC_CONCURRENCY) * is_async(function)
        self._takes_tuples = len(iterables) != 1
        self._items: Iterator[Any] = (
            zip(*iterables, strict=False) if self._takes_tuples else iter(iterables[0])
        )
        self._id = os.urandom(8).hex()
        payload = self._payloads.of_function(function)
        self._function, self._needed, self._libraries, self._stored = payload
        self._setup = setups.having(self._needed)
        self._for_link = self._setup, self._setup.for_link(self._libraries)
        # The reader adds to these, and the thread takes from them.
        self._pickler, self._definitions = self._payloads.new_pickler(), 0  # how many it has met
        self._stored_of_item: list[Stored] = []
        self._ready: deque[Any] = deque()
        self._stored_by_item: dict[int, list[Stored]] = {}
        self._read = self._read_bytes = 0
        self._end_of_input: End | None = None
        self._is_hungry = True  # whether the reader is to say when it has more
        self._has_room = threading.Event()
        self._size_key = _key_of(function)
        self._size = max(_last_sizes.get(self._size_key, 1), self._concurrency)  # of a chunk
        self._most_read = 2 * lane.slots * self._size
        self._most_read_bytes = _MAX_WAITING_BYTES
        # The thread's own.
        self._chunks: set[ChunkWork] = set()
        self._again: list[tuple[int, list[Any]]] = []  # a heap of items that were given back
        self._sent = self._sent_bytes = self._delivered = self._consumed = self._held_bytes = 0
        self._early: dict[int, Piece] = {}
        self.has_ended = False
        lane.add_stream(self.end)

    # The reader's side.

    def read_now(self, count: int | None = None) -> None:
        """On the caller's thread, which gets what the iterables raise."""
        if self._end_of_input is not None or self.has_ended:
            return
        before = self._read
        try:
            self._read_from(islice(self._items, count))
        except BaseException:
            self.stop()
            raise
        if count is None or self._read - before < count:
            self._end_of_input = End(None)
        self._post(self.pump)

    def read_all(self) -> None:
        """On a thread of its own, so that no result waits for an input that is slow."""
        try:
            self._read_from(self._items)
            self._end_of_input = End(None)
        except BaseException as error:
            self._end_of_input = End(error)
        self._items = iter(())  # a generator may have a file to close
        self._post(self.pump)

    def _read_from(self, items: Iterator[Any]) -> None:
        append, is_bounded = self._ready.append, not self._is_eager
        with collecting() as self._stored_of_item:
            for item in items:
                append(item if type(item) in NUMBERS else self._entry_of(item))
                self._read = read = self._read + 1
                if self._is_hungry:
                    self._is_hungry = False
                    self._post(self.pump)
                if read >= self._most_read and is_bounded and not self._wait_for_room():
                    return

    def _entry_of(self, item: Any) -> Any:
        """It is pickled at once, because an iterator may change one object and yield it again."""
        if type(item) in STRINGS:
            entry = data = item
        elif type(item) is tuple and len(item) > 1 and NUMBERS.issuperset(map(type, item)):
            return item
        else:
            try:
                data = self._pickler.alone(item)
                if self._stored_of_item or len(self._pickler.definitions) > self._definitions:
                    self._take_references()
            except Exception as error:
                data, self._definitions = self._payloads.of_error(error), 0
                self._pickler.definitions.clear()
            entry = (data,)
        self._read_bytes = read_bytes = self._read_bytes + len(data)
        if read_bytes > self._most_read_bytes:
            self._most_read = 0
        return entry

    def _take_references(self) -> None:
        """Note the stored values and the definitions that the last item refers to."""
        if stored := self._stored_of_item:
            self._stored_by_item[self._read] = stored.copy()
            stored.clear()
        if not (definitions := self._pickler.definitions).keys() <= self._needed.keys():
            self._setup = self._setups.having(self._needed | definitions)
            self._needed = self._needed | definitions
        self._definitions = len(definitions)

    def _wait_for_room(self) -> bool:
        while True:
            self._has_room.clear()
            if self.has_ended:
                return False
            self._post(self.pump)
            self._has_room.wait()
            if self._read < self._most_read:
                return not self.has_ended

    # The consumer's side.

    def consumed(self, piece: Piece) -> None:
        if not self._is_eager:
            self._post(self._on_consumed, len(piece.values), piece.size)

    def stop(self) -> None:
        """The results are wanted no more. An executor's running calls go on, and others' do not."""
        self._post(self.end, CancelledError())

    # The rest runs on the dispatcher's thread.

    def end(self, error: BaseException | None) -> None:
        if self.has_ended:
            return
        self.has_ended, self._most_read = True, 0
        self._has_room.set()
        self.lane.remove_stream(self.end)
        self._ready.clear()
        self._again.clear()
        self._early.clear()
        self._stored_by_item.clear()
        self._deliver(End(error))
        if not self._is_eager:
            self.lane.abandon(self._chunks)

    def on_piece(self, piece: Piece) -> None:
        if self.has_ended:
            return
        self._held_bytes += piece.size
        for index in range(piece.start, piece.stop) if self._stored_by_item else ():
            self._stored_by_item.pop(index, None)
        self._early[piece.start if self._is_ordered else self._delivered] = piece
        while next_piece := self._early.pop(self._delivered, None):
            self._delivered += len(next_piece.values)
            self._deliver(next_piece)

    def on_given_back(self, start: int, entries: list[Any], *, alone: bool) -> None:
        """The first go alone in any case, since slow items tend to be neighbours."""
        if self.has_ended:
            return
        singles = len(entries) if alone else 0 if self._concurrency else 2 * self.lane.slots
        for index, entry in enumerate(entries[:singles], start):
            heapq.heappush(self._again, (index, [entry]))
        if rest := entries[singles:]:
            heapq.heappush(self._again, (start + singles, rest))

    def on_measured(self, items: int, seconds: float, size: int) -> None:
        target = ASYNC_CHUNK_SECONDS if self._concurrency else CHUNK_SECONDS
        fitting = items * min(target / max(seconds, 1e-9), CHUNK_BYTES / size)
        most = min(max(_GROWTH * items, self._size), _MAX_CHUNK_ITEMS)
        self._size = max(1, self._concurrency, int(min(fitting, most)))
        if len(_last_sizes) > _MAX_LAST_SIZES:
            _last_sizes.clear()
        _last_sizes[self._size_key] = min(self._size, _MAX_FIRST_CHUNK_ITEMS)

    def on_chunk_ended(self, chunk: ChunkWork) -> None:
        self._chunks.discard(chunk)
        self.pump()

    def _on_consumed(self, items: int, size: int) -> None:
        self._consumed += items
        self._held_bytes -= size
        self.pump()

    def pump(self) -> None:
        if self.has_ended:
            return
        if self.lane.is_cancelled:
            if not self._chunks:
                is_whole = self._end_of_input is not None and self._delivered == self._read
                self.end(None if is_whole else CancelledError())
            return
        self._is_hungry, end = True, self._end_of_input  # first, as the reader goes on meanwhile
        slots = self.lane.slots
        room = _CHUNKS_PER_SLOT * slots
        while self._again and len(self._chunks) < room:
            self._send_again()
        share = -(-len(self._ready) // slots)
        while self._ready and len(self._chunks) < room and self._may_send_more(slots):
            is_full = len(self._ready) >= self._size or self._read >= self._most_read
            if not (is_full or end or len(self._chunks) < slots):
                break
            self._send_ready(min(self._size, max(1, share)))
        if self._ready and len(self._chunks) >= slots:
            self._is_hungry = False  # a chunk's end will do
        self._make_room(slots)
        if end is not None and self._delivered == self._read:
            self.end(end.error)

    def _may_send_more(self, slots: int) -> bool:
        waiting = self._sent - self._consumed
        most = slots * (_RESULTS_PER_SLOT + 2 * _CHUNKS_PER_SLOT * self._size)
        is_small = self._held_bytes < _MAX_WAITING_BYTES or waiting < 2 * slots
        return self._is_eager or (waiting < most and is_small)

    def _make_room(self, slots: int) -> None:
        self._most_read_bytes = self._sent_bytes + _MAX_WAITING_BYTES
        is_small = self._read_bytes <= self._most_read_bytes
        self._most_read = self._sent + (2 * slots * self._size if is_small else 1)
        if self._read < self._most_read:
            self._has_room.set()

    def _send_again(self) -> None:
        start, entries = heapq.heappop(self._again)
        if rest := entries[self._size :]:
            heapq.heappush(self._again, (start + self._size, rest))
        self._send(start, entries[: self._size])

    def _send_ready(self, count: int) -> None:
        count = min(count, len(self._ready))
        entries = list(starmap(self._ready.popleft, repeat((), count)))
        if self._read_bytes > self._sent_bytes:
            sizes = list(accumulate(map(_size_of, entries)))
            count = min(count, bisect(sizes, CHUNK_BYTES) + 1)
            self._ready.extendleft(reversed(entries[count:]))
            self._sent_bytes += sizes[count - 1]
            self._size = max(count, self._concurrency) if count < len(entries) else self._size
        self._sent += count
        self._send(self._sent - count, entries[:count])

    def _send(self, start: int, entries: list[Any]) -> None:
        stored = list(self._stored)
        for index in range(start, start + len(entries)) if self._stored_by_item else ():
            stored += self._stored_by_item.get(index, ())
        if (setup := self._setup) is not self._for_link[0]:
            self._for_link = setup, setup.for_link(self._libraries)
        chunk = Chunk(self._id, self._function, self._takes_tuples, self._concurrency, entries)
        self._chunks.add(work := ChunkWork(setup, stored, self, start, entries))
        self.lane.send(work, QueuedCall(self._for_link[1], forms.packed(CHUNK, chunk)))


def _key_of(function: Any) -> int:
    function = function.func if type(function) is partial else function
    return id(getattr(function, "__code__", function))


def _size_of(entry: Any) -> int:
    if type(entry) is tuple:
        return len(entry[0]) if len(entry) == 1 else 0
    return len(entry) if type(entry) in STRINGS else 0
