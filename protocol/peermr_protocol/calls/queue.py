"""The calls that wait with their client, and how they are cut into batches."""

import heapq
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, Protocol

from peermr_protocol import timing
from peermr_protocol.batching import batch_size
from peermr_protocol.records.spec import ONE_SLOT, Code, Needs


class Setup:
    """The code that some calls share, and what their client has learned of it."""

    __slots__ = (
        "data",
        "id",
        "is_new",
        "libraries",
        "needs",
        "seconds_each",
        "unfit",
        "unfit_until",
    )

    def __init__(
        self, id: str, data: bytes, libraries: Code | None = None, needs: Needs = ONE_SLOT
    ) -> None:
        self.id = id
        self.data = data
        self.libraries = libraries  # for a node to import once, before it forks the workers
        self.needs = needs
        self.is_new = True  # no batch has had it yet
        self.seconds_each: float | None = None
        self.unfit: frozenset[str] = frozenset()  # the nodes that could not run one of its calls
        self.unfit_until = 0.0


class QueuedCall:
    """A call from its submission until its result. The `ticket` is for whoever submits it."""

    __slots__ = ("is_wanted", "number", "payload", "record", "setup", "ticket")

    def __init__(self, setup: Setup, payload: bytes, ticket: Any = None) -> None:
        self.setup = setup
        self.payload = payload
        self.ticket = ticket
        self.number = 0
        self.is_wanted = True
        self.record: Mishaps | None = None  # None as long as it has surely not begun


class Mishaps:
    """What became of a call's earlier runs."""

    def __init__(self) -> None:
        self.deaths = 0  # of its worker
        self.kills = 0  # those deaths that were by SIGKILL
        self.lacked_memory = False
        self.losses = 0  # of its node
        self.unfit: frozenset[str] = frozenset()
        self.refusal: bytes | str = ""  # of the last unfit node: a result, or the text of an error

    @property
    def runs_alone(self) -> bool:
        return self.lacked_memory or self.kills >= timing.KILLS_BEFORE_ALONE


def _company(call: QueuedCall) -> object:
    """Equal for calls with a record that may share a batch."""
    assert call.record is not None
    is_apart = call.record.losses >= timing.LOSSES_BEFORE_ALONE or call.record.runs_alone
    return call if is_apart else call.record.unfit or None


class Listener(Protocol):
    """Hears what becomes of calls. It must not raise."""

    def may_leave(self, call: QueuedCall) -> bool:
        """Asked just before a call that has never begun is sent. After False, it never runs."""

    def on_back(self, calls: list[QueuedCall]) -> None:
        """These were sent, have not begun, and wait again."""

    def on_results(self, results: list[tuple[QueuedCall, bytes]]) -> None: ...

    def on_told(self, call: QueuedCall, data: bytes) -> None:
        """A run of the call has sent this ahead of its result."""

    def on_printed(self, data: bytes) -> None: ...

    def on_failed(self, call: QueuedCall, error: Exception) -> None:
        """The call will have no result."""


class CallQueue:
    """The oldest call goes first, and takes the next ones of its setup along."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._lines: dict[Setup, deque[QueuedCall]] = {}
        self._turns: list[tuple[int, int, Setup]] = []  # a heap, with one entry for each line
        self._numbers = count()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, calls: Iterable[QueuedCall]) -> None:
        for call in calls:
            call.number = next(self._numbers)
            (self._lines.get(call.setup) or self._new_line(call)).append(call)
            self._length += 1

    def put_back(self, calls: Sequence[QueuedCall]) -> None:
        """Calls of one setup, which go before its others."""
        if calls:
            line = self._lines.get(calls[0].setup) or self._new_line(calls[0])
            line.extendleft(reversed(calls))
            self._length += len(calls)

    def take_batch(self, slots: int) -> list[QueuedCall]:
        """Empty if the calls whose turn it was are wanted no more."""
        setup = heapq.heappop(self._turns)[2]
        line, may_leave = self._lines[setup], self._listener.may_leave
        size = batch_size(setup.seconds_each, self._length, slots, timing.MAX_BATCH_CALLS)
        if setup.seconds_each:
            shortest = timing.SHORTEST_BATCH_SECONDS / setup.seconds_each
            size = max(size, int(min(shortest, timing.MAX_BATCH_CALLS)))
        room = timing.MAX_BATCH_BYTES
        batch: list[QueuedCall] = []
        company = None
        self._length -= len(line)
        while line and size:
            call = line[0]
            own = call.record and _company(call)
            room -= len(call.payload)
            if batch and (own != company or room < 0):
                break
            line.popleft()
            if call.is_wanted and (call.record is not None or may_leave(call)):
                batch.append(call)
                size, company = size - 1, own
        self._length += len(line)
        if line:
            self._give_turn(line[0])
        else:
            del self._lines[setup]
        return batch

    def take_all(self) -> list[QueuedCall]:
        calls = [call for line in self._lines.values() for call in line]
        self._lines, self._turns, self._length = {}, [], 0
        return calls

    def _new_line(self, first: QueuedCall) -> deque[QueuedCall]:
        self._give_turn(first)
        return self._lines.setdefault(first.setup, deque())

    def _give_turn(self, first: QueuedCall) -> None:
        heapq.heappush(self._turns, (first.number, next(self._numbers), first.setup))
