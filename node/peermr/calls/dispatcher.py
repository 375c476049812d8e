"""Passing calls to a connection's link, which lives on an event loop, and their outcomes back.

Outcomes are opened on a thread of their own. Unpickling and users' callbacks may take any time,
and a callback may well use the cluster. On the loop they would silence the client, or hang it.
"""

import asyncio
import codecs
import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol
from weakref import WeakSet

from peermr.calls.lanes import Lane, LaneWork
from peermr.calls.payloads import Payloads
from peermr.calls.requirements import CallRequirements
from peermr.calls.setups import IsSeen, Setups
from peermr.engine.calls.forms import LOST, STDERR
from peermr.errors import CallFailed, Refused
from peermr.job.sharing.stored import Stored
from peermr.packages.requirements import Requirements
from peermr_protocol.calls.queue import QueuedCall, Setup
from peermr_protocol.records.spec import ONE_SLOT, Needs

log = logging.getLogger(__name__)

_MAX_RESENDS = 5
_MAX_UNWRITTEN_BYTES = 32 << 20


class _Link(Protocol):
    @property
    def slots(self) -> int: ...

    def places(self, needs: Needs) -> int: ...

    def shortfall(self, needs: Needs) -> str | None: ...

    def submit(self, call: QueuedCall) -> None: ...

    def abandon(self, calls: Iterable[QueuedCall]) -> None: ...

    def appetite(self, setup: Setup) -> int: ...


class SendValues(Protocol):
    def __call__(self, stored: Sequence[Stored], /, *, again: bool) -> Awaitable[None]: ...


class Dispatcher:
    """Serves all the calls of one connection. Make it on the loop, set `link`, and `start` it."""

    link: _Link

    def __init__(self, send_values: SendValues, is_seen: IsSeen, wanted: Requirements) -> None:
        self.requirements = CallRequirements(wanted)
        self.payloads = Payloads(self.requirements.modules)
        self.setups = Setups(is_seen, self.requirements)
        """Those of `imap` and joblib. Each executor has its own."""
        self._send_values = send_values
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._lanes: WeakSet[Lane] = WeakSet()
        self._is_closed = False
        self._unsent: deque[LaneWork] = deque()  # whose values have to reach the nodes first
        self._is_sending = False
        self._sending: asyncio.Task[None] | None = None
        self._outputs = _Output("stdout"), _Output("stderr")
        self._errands: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]] | None]
        self._errands = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="peermr-calls", daemon=True)

    def start(self) -> None:
        self._thread.start()
        _started.add(self)

    def places(self, needs: Needs) -> int:
        return max(1, self.link.places(needs))

    @property
    def is_on_its_thread(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork, which has neither the thread nor the calls."""
        return os.getpid() != self._pid

    def check(self) -> None:
        if os.getpid() != self._pid:
            raise Refused("a forked process cannot use its parent's cluster; let it connect anew")
        if self._is_closed:
            raise Refused("the cluster is closed; use it inside its `with` block")

    def new_lane(self, max_workers: int | None, needs: Needs) -> Lane:
        """Raises Refused if no node could hold one of its calls."""
        if needs != ONE_SLOT and (cause := self.link.shortfall(needs)):
            raise Refused(cause)
        with self._lock:
            self.check()
            self._lanes.add(lane := Lane(self, max_workers, needs))
        return lane

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        """Have the thread call a function, in turn. Even a finalizer may do this."""
        self._errands.put((function, arguments))

    def catch_up(self) -> None:
        """Wait until the thread has done all that was posted."""
        with self._lock:
            if self._is_closed:
                return
            self.post((done := threading.Event()).set)
        done.wait()

    def submit(self, work: LaneWork) -> None:
        if not (work.stored or work.setup.stored):
            self.link.submit(work.call)
            return
        self._unsent.append(work)
        if not self._is_sending:
            self._is_sending = True
            with suppress(RuntimeError):  # the loop is closed, and the lane is about to hear so
                self._loop.call_soon_threadsafe(self._start_sending)

    def wait_for_executors(self) -> None:
        with self._lock:
            lanes = [lane for lane in self._lanes if lane.is_awaited_at_exit]
        for lane in lanes:
            lane.wait()

    def close(self) -> None:
        """Fail the calls that are left. Call it once the link is closed."""
        _started.discard(self)
        with self._lock:
            self._is_closed, lanes = True, list(self._lanes)
        for lane in lanes:
            self.post(lane.close, Refused("the cluster was closed before the call had ended"))
        self._errands.put(None)
        if not self.is_on_its_thread:
            self._thread.join()

    # The link calls these, on the loop.

    def may_leave(self, call: QueuedCall) -> bool:
        work: LaneWork | None = call.ticket  # None once it has ended here
        if work is None:
            return False
        if not work.lane.is_cancelled and work.may_leave():
            return True
        self.post(work.lane.fail, work, CancelledError())
        return False

    def on_back(self, calls: list[QueuedCall]) -> None:
        for work in filter(None, [call.ticket for call in calls]):
            work.on_back()

    def on_results(self, results: list[tuple[QueuedCall, bytes]]) -> None:
        self.post(self._deliver, results)

    def on_told(self, call: QueuedCall, data: bytes) -> None:
        if data.startswith(STDERR):
            self._print(self._outputs[1], data[1:])
        elif work := call.ticket:
            self.post(work.on_told, data)

    def on_printed(self, data: bytes) -> None:
        self._print(self._outputs[0], data)

    def on_failed(self, call: QueuedCall, error: Exception) -> None:
        if work := call.ticket:
            self.post(work.lane.fail, work, error)

    def _print(self, output: "_Output", data: bytes) -> None:
        if kept := output.admit(data):
            self.post(output.write, kept)

    def _start_sending(self) -> None:
        if self._sending is None or self._sending.done():
            self._sending = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._unsent:
            self._is_sending = False
            works = [self._unsent.popleft() for _ in range(len(self._unsent))]
            stored = {id(each): each for w in works for each in (*w.stored, *w.setup.stored)}
            try:
                await self._send_values([*stored.values()], again=any(w.resends for w in works))
            except Exception as error:
                for work in works:
                    self.on_failed(work.call, error)
            else:
                for work in works:
                    self.link.submit(work.call)
        self._is_sending = False
        if self._unsent:  # it came just then
            self._loop.call_soon(self._start_sending)

    # These run on the thread.

    def _serve(self) -> None:
        while errand := self._errands.get():
            try:
                errand[0](*errand[1])
            except BaseException:  # a future lets through what is no Exception, such as SystemExit
                log.exception("a callback raised an exception")
            del errand  # or its results would stay in memory until the next

    def _deliver(self, results: list[tuple[QueuedCall, bytes]]) -> None:
        for call, outcome in results:
            if (work := call.ticket) is None:
                continue
            if outcome == LOST:
                self._resend(work)
                continue
            try:
                work.on_outcome(outcome)
            except BaseException:
                log.exception("a callback raised an exception")
            work.lane.drop(work)

    def _resend(self, work: LaneWork) -> None:
        """Send the call again with its values, since no node has one of those any more."""
        work.resends += 1
        if work.resends > _MAX_RESENDS or not (work.stored or work.setup.stored):
            work.lane.fail(work, CallFailed("no node holds a shared value that the call uses"))
        else:
            work.call = QueuedCall(work.call.setup, work.call.payload, work)
            self.submit(work)


class _Output:
    """What calls print, on its way to one of the client's streams. That may be slow to take it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._admitted = self._written = 0  # each by one thread
        self._is_dropping = False

    def admit(self, data: bytes) -> bytes:
        was_dropping = self._is_dropping
        self._is_dropping = self._admitted - self._written > _MAX_UNWRITTEN_BYTES
        if self._is_dropping:
            data = b"" if was_dropping else b"\n[peermr: calls print too fast to show it all]\n"
        self._admitted += len(data)
        return data

    def write(self, data: bytes) -> None:
        with suppress(OSError, ValueError, AttributeError):  # it may be closed, or None
            stream, text = getattr(sys, self._name), self._decoder.decode(data)
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        self._written += len(data)


def _finish_at_exit() -> None:
    """Wait for the executors' calls, unless Python is exiting after Ctrl-C."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for dispatcher in list(_started):
            dispatcher.wait_for_executors()


_started: set[Dispatcher] = set()
os.register_at_fork(after_in_child=_started.clear)
# The standard executors use this hook too. `atexit` is too late: by then the thread pool that sends
# large values has ended. Its own hook was registered before this one, and so runs after it.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
