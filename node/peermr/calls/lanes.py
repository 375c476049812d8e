"""A lane: the unfinished calls of one executor or one `imap`, and how many may run at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

from peermr.calls.outcomes import as_callers_expect
from peermr.calls.setups import ClientsSetup
from peermr.job.sharing.stored import Stored
from peermr_protocol.calls.queue import QueuedCall
from peermr_protocol.records.spec import Needs

if TYPE_CHECKING:
    from peermr.calls.dispatcher import Dispatcher


class LaneWork:
    """One call of the link, for a future or for a bundle. The `on_` methods run on the thread."""

    __slots__ = ("call", "lane", "resends", "setup", "stored")
    call: QueuedCall
    lane: "Lane"

    def __init__(self, setup: ClientsSetup, stored: list[Stored]) -> None:
        self.setup = setup
        self.stored = stored
        self.resends = 0

    def may_leave(self) -> bool:
        """Whether it is still wanted. The loop asks just before it sends the call."""
        raise NotImplementedError

    def on_back(self) -> None:
        """The call was given back before it began, and waits again. This runs on the loop."""

    def cancel(self) -> None:
        """Cancel it, unless it has been sent."""

    def on_told(self, data: bytes) -> None:
        pass

    def on_outcome(self, outcome: bytes) -> None:
        raise NotImplementedError

    def on_error(self, error: BaseException) -> None:
        raise NotImplementedError


class Lane:
    def __init__(self, dispatcher: "Dispatcher", max_workers: int | None, needs: Needs) -> None:
        self.dispatcher = dispatcher
        self.needs = needs
        self.is_awaited_at_exit = False
        self.is_cancelled = False
        self._sweeps: set[Callable[[BaseException], None]] = set()
        self._max_workers = max_workers
        self._lock = threading.RLock()
        self._emptied = threading.Condition(self._lock)
        self._unfinished: dict[LaneWork, None] = {}  # in order
        self._held_back: deque[LaneWork] = deque()
        self._closed_by: BaseException | None = None

    @property
    def is_idle(self) -> bool:
        """Whether no call is under way, but for one that may have ended and not been dropped."""
        return len(self._unfinished) <= 1

    @property
    def slots(self) -> int:
        """How many of its calls can run at once."""
        places = self.dispatcher.places(self.needs)
        return min(places, self._max_workers or places)

    def send(self, work: LaneWork, call: QueuedCall) -> None:
        work.lane, work.call, call.ticket = self, call, work
        with self._lock:
            if self._closed_by is not None:
                raise self._closed_by
            self._unfinished[work] = None
            if self._max_workers is None:
                self.dispatcher.submit(work)
            else:
                self._held_back.append(work)
                self._let_through()

    def add_sweep(self, end: Callable[[BaseException], None]) -> None:
        """Have `end` called when the lane closes, even if the sweep has no call under way."""
        with self._lock:
            if self._closed_by is not None:
                raise self._closed_by
            self._sweeps.add(end)

    def remove_sweep(self, end: Callable[[BaseException], None]) -> None:
        self._sweeps.discard(end)

    def drop(self, work: LaneWork) -> None:
        """Forget a call that has ended."""
        with self._lock:
            self._unfinished.pop(work, None)
            if not self._unfinished:
                self._emptied.notify_all()
            elif self._held_back:
                self._let_through()
        work.call.ticket = None  # or the two would keep each other, and a result, in memory

    def fail(self, work: LaneWork, error: BaseException) -> None:
        if work in self._unfinished:
            try:
                if isinstance(error, CancelledError):
                    work.cancel()
                work.on_error(as_callers_expect(error))
            finally:
                self.drop(work)

    def cancel_waiting(self) -> None:
        self.is_cancelled = True
        for work in reversed(self._all()):  # so that none moves up and begins meanwhile
            work.cancel()

    def abandon(self, works: Iterable[LaneWork] | None = None) -> None:
        """On the thread: end these calls, or all, even if they are running."""
        self.is_cancelled |= works is None
        self._end(self._all() if works is None else list(works), CancelledError())

    def close(self, error: BaseException) -> None:
        with self._lock:
            self._closed_by = error
        for callback in list(self._sweeps):
            callback(error)
        self._end(self._all(), error)

    def wait(self) -> None:
        """Wait until all calls have ended, and their callbacks have run."""
        self.dispatcher.catch_up()
        with self._lock:
            self._emptied.wait_for(lambda: not self._unfinished)

    def _all(self) -> list[LaneWork]:
        with self._lock:
            return list(self._unfinished)

    def _end(self, works: list[LaneWork], error: BaseException) -> None:
        with self._lock:
            ending = {work for work in works if work in self._unfinished}
            self._held_back = deque(work for work in self._held_back if work not in ending)
            if ending and self._closed_by is None:
                self.dispatcher.link.abandon([work.call for work in ending])
        for work in works:
            self.fail(work, error)

    def _let_through(self) -> None:
        """Send the calls that `max_workers` allows. A cluster no larger needs no limit."""
        assert self._max_workers is not None
        has_more_slots = self.dispatcher.link.slots > self._max_workers
        while self._held_back:
            if has_more_slots:
                most = self._max_workers
            else:
                most = self.dispatcher.link.appetite(self._held_back[0].call.setup)
            if len(self._unfinished) - len(self._held_back) >= most:
                break
            self.dispatcher.submit(self._held_back.popleft())
