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

    __slots__ = ("is_wanted", "mishaps", "number", "payload", "setup", "ticket")

    def __init__(self, setup: Setup, payload: bytes, ticket: Any = None) -> None:
        self.setup = setup
        self.payload = payload
        self.ticket = ticket
        self.number = 0
        self.is_wanted = True
        self.mishaps: Mishaps | None = None  # None as long as it has surely not begun


class Mishaps:
    """What became of a call's earlier runs."""

    def __init__(self) -> None:
        self.deaths = 0  # of its worker
        self.kills = 0  # those deaths that were by SIGKILL
        self.runs_alone = False  # it has lacked memory
        self.losses = 0  # of its node
        self.unfit: frozenset[str] = frozenset()
        self.refusal: bytes | str = ""  # of the last unfit node: a result, or the text of an error


def _company(call: QueuedCall) -> object:
    """A value that two calls with mishaps have in common if they may share a batch."""
    assert call.mishaps is not None
    is_apart = call.mishaps.losses >= timing.LOSSES_BEFORE_ALONE or call.mishaps.runs_alone
    return call if is_apart else call.mishaps.unfit or None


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
    """Waiting calls. The oldest goes first, and takes the next ones of its setup along."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._waiting: dict[Setup, deque[QueuedCall]] = {}
        self._turns: list[tuple[int, int, Setup]] = []  # a heap, with one entry for each setup
        self._numbers = count()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, calls: Iterable[QueuedCall]) -> None:
        for call in calls:
            call.number = next(self._numbers)
            (self._waiting.get(call.setup) or self._new_queue(call)).append(call)
            self._length += 1

    def put_back(self, calls: Sequence[QueuedCall]) -> None:
        """Queue calls of one setup again, ahead of its others."""
        if calls:
            queue = self._waiting.get(calls[0].setup) or self._new_queue(calls[0])
            queue.extendleft(reversed(calls))
            self._length += len(calls)

    def take_batch(self, slots: int) -> list[QueuedCall]:
        """The next batch. It is empty if the calls whose turn it was are wanted no more."""
        setup = heapq.heappop(self._turns)[2]
        queue, may_leave = self._waiting[setup], self._listener.may_leave
        size = batch_size(setup.seconds_each, self._length, slots)
        room = timing.MAX_BATCH_BYTES
        batch: list[QueuedCall] = []
        company = None
        self._length -= len(queue)
        while queue and size:
            call = queue[0]
            own = call.mishaps and _company(call)
            room -= len(call.payload)
            if batch and (own != company or room < 0):
                break
            queue.popleft()
            if call.is_wanted and (call.mishaps is not None or may_leave(call)):
                batch.append(call)
                size, company = size - 1, own
        self._length += len(queue)
        if queue:
            self._give_turn(queue[0])
        else:
            del self._waiting[setup]
        return batch

    def take_all(self) -> list[QueuedCall]:
        calls = [call for queue in self._waiting.values() for call in queue]
        self._waiting, self._turns, self._length = {}, [], 0
        return calls

    def _new_queue(self, first: QueuedCall) -> deque[QueuedCall]:
        self._give_turn(first)
        return self._waiting.setdefault(first.setup, deque())

    def _give_turn(self, first: QueuedCall) -> None:
        heapq.heappush(self._turns, (first.number, next(self._numbers), first.setup))
