"""One call, and the future that stands for it."""

from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, PENDING, RUNNING
from contextlib import suppress
from typing import Any

from peermr.calls.lanes import Lane, LaneWork
from peermr.calls.outcomes import opened
from peermr.calls.payloads import Payloads
from peermr.calls.setups import ClientsSetup, Setups
from peermr.job.sharing.stored import Stored
from peermr_protocol.calls.queue import QueuedCall, Setup
from peermr_protocol.records.spec import Packages


class Submitter:
    """Sends single calls down a lane, from any thread."""

    def __init__(self, lane: Lane, payloads: Payloads, setups: Setups) -> None:
        self._lane, self._payloads, self._setups = lane, payloads, setups
        self._last: tuple[ClientsSetup | None, Packages | None, Setup] = None, None, Setup("", b"")

    def submit(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inner: Iterable[object] = (),
    ) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            data, definitions, libraries, stored = self._payloads.of_call(
                function, args, kwargs, inner
            )
            setup = self._setups.having(definitions)
            packages = setup.requirements.packages(stored)
        except Exception as error:
            future.set_exception(error)
            return future
        last, last_packages, for_link = self._last
        if setup is not last or packages is not last_packages:
            for_link = setup.for_link(libraries, self._lane.needs, packages)
            self._last = setup, packages, for_link
        elif self._lane.is_idle:
            # Slow calls may follow quick ones, and in a batch they could not be cancelled.
            for_link.seconds_each = None
        self._lane.send(_FuturesWork(setup, stored, future), QueuedCall(for_link, data))
        return future


class _FuturesWork(LaneWork):
    """A call with a future.

    A call that is given back can be cancelled again. `Future` has no public way back from running
    to pending, and users get that very class, so this sets its private state.
    """

    __slots__ = ("_future",)

    def __init__(self, setup: ClientsSetup, stored: list[Stored], future: Future[Any]) -> None:
        self.setup, self.stored, self.resends = setup, stored, 0
        self._future = future

    def may_leave(self) -> bool:
        future = self._future
        with future._condition:
            if future._state == PENDING:
                future._state = RUNNING
            elif future.cancelled() and future._state != CANCELLED_AND_NOTIFIED:
                future.set_running_or_notify_cancel()  # which wakes `wait` and `as_completed`
            return future._state == RUNNING

    def on_back(self) -> None:
        with self._future._condition:
            if self._future._state == RUNNING:
                self._future._state = PENDING

    def cancel(self) -> None:
        if self._future.cancel():
            self.may_leave()

    def on_outcome(self, outcome: bytes) -> None:
        result, error = opened(outcome, self.setup)
        if error is None:
            self._future.set_result(result)
        else:
            self.on_error(error)

    def on_error(self, error: BaseException) -> None:
        if self.may_leave():
            with suppress(InvalidStateError):  # its holder has set it
                self._future.set_exception(error)
