"""A sweep: the calls of one function on many items, for `imap` and `Executor.map`.

    reader --ready--> bundles --> link --> pieces --> put in order --> consumer

The reader pickles items as it reads them, and waits while enough are ready. All from there to the
consumer's queue happens on the dispatcher's thread. That sends new items only while few results
wait to be taken, so each part of the way has a bound.
"""

import heapq
import os
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from peermr.calls.bundles import BundleWork, ResultRange
from peermr.calls.lanes import Lane
from peermr.calls.reading import MAX_WAITING_BYTES, ItemReader, SweepEnding
from peermr.calls.setups import ClientsSetup, Setups
from peermr.engine.calls import forms
from peermr.engine.calls.forms import (
    ASYNC_BUNDLE_SECONDS,
    BUNDLE,
    BUNDLE_BYTES,
    BUNDLE_SECONDS,
    Bundle,
)
from peermr.errors import Refused
from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, is_async
from peermr.showing import show
from peermr_protocol.calls.queue import QueuedCall, Setup
from peermr_protocol.records.spec import Packages

_MAX_BUNDLE_ITEMS = 8192
_GROWTH = 32  # from one bundle to the next, so that a few quick items do not stand for thousands
_BUNDLES_PER_SLOT = 4
_RESULTS_PER_SLOT = 256  # that may wait for the consumer, or behind a slow item, beside the bundles
_MAX_LAST_SIZES = _MAX_FIRST_BUNDLE_ITEMS = 256

_last_sizes: dict[int, int] = {}
"""A guess at the first bundle's size for a function that was mapped before, as in many rounds."""


class Sweep:
    """Sends items in bundles, and delivers results. If `is_eager`, it waits for no consumer."""

    def __init__(
        self,
        lane: Lane,
        setups: Setups,
        function: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        deliver: Callable[[ResultRange | SweepEnding], object],
        *,
        is_eager: bool = False,
        is_ordered: bool = True,
        concurrency: int | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"the function comes first, and then the items, not {show(function)}")
        if any(isinstance(each, int) for each in iterables):
            raise TypeError("'int' object is not iterable; give only items, and no chunksize")
        if concurrency is not None and not (is_async(function) and concurrency >= 1):
            raise Refused("`concurrency` is a number from 1, and is for an async function")
        self.lane, self._post = lane, lane.dispatcher.post
        self._deliver = deliver
        self._is_eager, self._is_ordered = is_eager, is_ordered
        self._concurrency = (concurrency or DEFAULT_ASYNC_CONCURRENCY) * is_async(function)
        self._takes_tuples = len(iterables) != 1
        items = zip(*iterables, strict=False) if self._takes_tuples else iter(iterables[0])
        self._id = os.urandom(8).hex()
        payloads = lane.dispatcher.payloads
        self._function = payloads.of_function(function)
        wake = partial(self._post, self.pump)
        self.reader = ItemReader(items, payloads, setups, self._function.definitions, wake)
        self._for_link: tuple[ClientsSetup, Packages | None, Setup] | None = None
        self._size_key = _key_of(function)
        self._size = max(_last_sizes.get(self._size_key, 1), self._concurrency)  # of a bundle
        self._bundles: set[BundleWork] = set()
        self._again: list[tuple[int, list[Any]]] = []  # a heap of items that were given back
        self._delivered = self._consumed = self._held_bytes = 0
        self._early: dict[int, ResultRange] = {}
        self.has_ended = False
        self._stopped = CancelledError()  # `stop` may come when an exiting Python has no globals
        self.reader.allow(2 * lane.slots * self._size)
        lane.add_sweep(self.end)

    def consumed(self, items: int, size: int) -> None:
        if not self._is_eager:
            self._post(self._on_consumed, items, size)

    def stop(self) -> None:
        """End it, as its results are not wanted. Running calls are killed, unless it is eager."""
        self._post(self.end, self._stopped)

    def kill(self) -> None:
        """End it, and its running calls too."""
        self.stop()
        self._post(self.lane.abandon, self._bundles)

    # The rest runs on the dispatcher's thread.

    def end(self, error: BaseException | None) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        self.lane.remove_sweep(self.end)
        self.reader.close()
        self._again.clear()
        self._early.clear()
        self._deliver(SweepEnding(error))
        if not self._is_eager:
            self.lane.abandon(self._bundles)

    def on_piece(self, piece: ResultRange) -> None:
        if self.has_ended:
            return
        self._held_bytes += piece.size
        self.reader.forget(range(piece.start, piece.stop))
        self._early[piece.start if self._is_ordered else self._delivered] = piece
        while next_piece := self._early.pop(self._delivered, None):
            self._delivered += len(next_piece.values)
            self._deliver(next_piece)

    def on_given_back(self, start: int, entries: list[Any], *, alone: bool) -> None:
        """Queue items again. The first few go alone, since slow items tend to be neighbours."""
        if self.has_ended:
            return
        singles = len(entries) if alone else 0 if self._concurrency else 2 * self.lane.slots
        for index, entry in enumerate(entries[:singles], start):
            heapq.heappush(self._again, (index, [entry]))
        if rest := entries[singles:]:
            heapq.heappush(self._again, (start + singles, rest))

    def on_measured(self, items: int, seconds: float, size: int) -> None:
        target = ASYNC_BUNDLE_SECONDS if self._concurrency else BUNDLE_SECONDS
        fitting = items * min(target / max(seconds, 1e-9), BUNDLE_BYTES / size)
        most = min(max(_GROWTH * items, self._size), _MAX_BUNDLE_ITEMS)
        self._size = max(1, self._concurrency, int(min(fitting, most)))
        if len(_last_sizes) > _MAX_LAST_SIZES:
            _last_sizes.clear()
        _last_sizes[self._size_key] = min(self._size, _MAX_FIRST_BUNDLE_ITEMS)

    def on_bundle_ended(self, bundle: BundleWork) -> None:
        self._bundles.discard(bundle)
        self.pump()

    def _on_consumed(self, items: int, size: int) -> None:
        self._consumed += items
        self._held_bytes -= size
        self.pump()

    def pump(self) -> None:
        """Send what there is room for, and see whether the sweep has ended."""
        reader, slots = self.reader, self.lane.slots
        reader.is_awaited, end = True, reader.end  # first, as it goes on reading meanwhile
        if self.has_ended:
            return
        if end is not None and self._delivered == reader.read:
            self.end(end.error)
        elif not self.lane.is_cancelled:
            try:
                self._send_bundles(slots, is_all_read=end is not None)
            except Exception as error:  # such as requirements that cannot be met
                self.end(error)
                return
            if reader.ready and len(self._bundles) >= slots:
                reader.is_awaited = False  # a bundle's end will do
            reader.allow(2 * slots * self._size)
        elif not self._bundles:
            self.end(CancelledError())

    def _send_bundles(self, slots: int, *, is_all_read: bool) -> None:
        """A bundle goes before it is full if a slot may be idle, or if no more items can come."""
        reader, room = self.reader, _BUNDLES_PER_SLOT * slots
        if reader.has_large_values:
            self._size = 1
        while self._again and len(self._bundles) < room:
            self._send_again()
        share = max(1, -(-len(reader.ready) // slots))
        while reader.ready and len(self._bundles) < room and self._may_send_more(slots):
            is_due = len(self._bundles) < slots or reader.is_full or is_all_read
            if len(reader.ready) < self._size and not is_due:
                break
            wanted = min(self._size, share, len(reader.ready))
            self._send(reader.taken, entries := reader.take(wanted))
            if len(entries) < wanted:
                self._size = max(len(entries), self._concurrency)

    def _may_send_more(self, slots: int) -> bool:
        waiting = self.reader.taken - self._consumed
        most = slots * (_RESULTS_PER_SLOT + 2 * _BUNDLES_PER_SLOT * self._size)
        is_small = self._held_bytes < MAX_WAITING_BYTES or waiting < 2 * slots
        return self._is_eager or (waiting < most and is_small)

    def _send_again(self) -> None:
        start, entries = heapq.heappop(self._again)
        if rest := entries[self._size :]:
            heapq.heappush(self._again, (start + self._size, rest))
        self._send(start, entries[: self._size])

    def _send(self, start: int, entries: list[Any]) -> None:
        function, setup = self._function, self.reader.setup
        stored = function.stored + self.reader.stored_of(range(start, start + len(entries)))
        packages = setup.requirements.packages(stored)
        if self._for_link is None or self._for_link[:2] != (setup, packages):
            for_link = setup.for_link(function.libraries, self.lane.needs, packages)
            self._for_link = setup, packages, for_link
        bundle = Bundle(self._id, function.data, self._takes_tuples, self._concurrency, entries)
        self._bundles.add(work := BundleWork(setup, stored, self, start, entries))
        self.lane.send(work, QueuedCall(self._for_link[2], forms.packed(BUNDLE, bundle)))


def _key_of(function: Any) -> int:
    function = function.func if type(function) is partial else function
    return id(getattr(function, "__code__", function))
