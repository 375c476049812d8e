"""The room on one node: what its tasks and batches hold, and who gets what is free.

Jobs and lines of calls are **rivals**. What is free goes to the rival that holds the fewest slots
of the cluster, and then to the one that has waited longest. Three rules add to that.

1. A rival whose task does not fit yet has the room **kept** for it as it comes free, or smaller
   tasks would take it for ever. GPUs are kept first, then memory, then slots, so no slot is idle
   while a task waits for a GPU. Room is not kept from a rival that would end up with fewer slots.
2. Tasks that are in the way may run for hours. So room is kept only for a while, and then not again
   until one of them has ended. Each time it is kept twice as long.
3. A task whose memory or GPU costs another rival its warm worker may have to load a model. So its
   rival has a **turn**, in which it wins ties.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Protocol, TypeVar

from msgspec import Struct

from peermr_protocol import timing
from peermr_protocol.records.spec import Needs
from peermr_protocol.records.status import NodeInfo


class Rival(Protocol):
    @property
    def slots(self) -> int:
        """How many slots it holds, on all nodes."""

    @property
    def last_slot(self) -> int:
        """The serial number of the last time that it was given any."""


AnyRival = TypeVar("AnyRival", bound=Rival)


class _Wait(Struct):
    seconds: float
    until: float
    in_the_way: set[object]  # what the node has held all through those seconds
    has_lapsed: bool = False


class _Turn(Struct):
    rival: Rival
    needs: Needs
    since: float
    until: float  # infinite during its first task, whose time shows what a start costs


class Room:
    def __init__(self, info: NodeInfo) -> None:
        self._info = info
        self.free_slots = info.slots
        self.free_bytes = info.memory_bytes
        self.free_gpus = info.gpus
        self._held: dict[object, Needs] = {}  # by attempt, range or batch
        self._waits: dict[Rival, _Wait] = {}
        self._kept_for: tuple[Rival, Needs] | None = None
        self._turn: _Turn | None = None
        # Of the rival that is being offered the room: what is kept from it, and what it asks for.
        self._kept: Needs | None = None
        self._asked: Needs | None = None

    def take(self, holder: object, needs: Needs) -> None:
        self._held[holder] = needs
        self._add(needs, -1)

    def give_back(self, holder: object) -> None:
        self._add(self._held.pop(holder), 1)

    def has(self, needs: Needs) -> bool:
        return (
            needs.cpus <= self.free_slots
            and needs.memory_bytes <= self.free_bytes
            and needs.gpus <= self.free_gpus
        )

    def admits(self, needs: Needs) -> bool:
        """Whether the rival that is being offered the room may start a task with these needs."""
        self._asked = needs
        if (kept := self._kept) is None:
            return self.has(needs)
        slots, size, gpus = self.free_slots, self.free_bytes, self.free_gpus - kept.gpus
        size -= kept.memory_bytes if gpus >= 0 else 0
        slots -= kept.cpus if gpus >= 0 and size >= 0 else 0
        fits_beside = needs.memory_bytes <= max(size, 0) and needs.gpus <= max(gpus, 0)
        return fits_beside and needs.cpus <= slots

    def offer(
        self,
        rivals: Sequence[AnyRival],
        start: Callable[[AnyRival], bool],
        now: float,
        *,
        is_first: bool,
    ) -> AnyRival | None:
        """Have one of the rivals `start` something, and return it.

        A wait begins only at the first offer of several in a row. Once a small task has begun, a
        large one must wait for its end anyway, and so the other slots may as well be filled too.
        """
        self._kept_for = None
        if self._waits:
            self._waits = {rival: self._waits[rival] for rival in rivals if rival in self._waits}
        for rival in self._in_order(rivals, now):
            if self._starts(rival, start):
                self._note_start(rival, now)
                return rival
            if self._asked is None:
                self._waits.pop(rival, None)
            elif self._kept_for is None and self._may_wait(rival, now, is_first):
                self._kept_for = rival, self._asked
        return None

    def offer_rest(
        self, rivals: Sequence[AnyRival], start: Callable[[AnyRival], bool], now: float
    ) -> AnyRival | None:
        """Offer to backups what the last `offer` has neither given nor kept."""
        return next((r for r in self._in_order(rivals, now) if self._starts(r, start)), None)

    def _add(self, needs: Needs, sign: int) -> None:
        self.free_slots += sign * needs.cpus
        self.free_bytes += sign * needs.memory_bytes
        self.free_gpus += sign * needs.gpus

    def _in_order(self, rivals: Sequence[AnyRival], now: float) -> Sequence[AnyRival]:
        if len(rivals) == 1:
            return rivals
        first = self._turn.rival if self._turn and now < self._turn.until else None
        waits = self._waits
        return sorted(rivals, key=lambda r: (r.slots, r is not first, r not in waits, r.last_slot))

    def _starts(self, rival: AnyRival, start: Callable[[AnyRival], bool]) -> bool:
        self._kept = self._asked = None
        if self._kept_for is not None:
            waiter, needs = self._kept_for
            if not waiter.slots or waiter.slots + needs.cpus <= rival.slots:
                self._kept = needs
        return start(rival)

    def _may_wait(self, rival: Rival, now: float, is_first: bool) -> bool:
        wait = self._waits.get(rival)
        if wait is not None and now < wait.until:
            return True
        if wait is not None and not wait.has_lapsed:
            wait.in_the_way, wait.has_lapsed = wait.in_the_way & self._held.keys(), True
        if wait is None and not is_first:
            return False
        if wait is not None and wait.in_the_way and wait.in_the_way <= self._held.keys():
            return False
        seconds = 2 * wait.seconds if wait else timing.KEEP_ROOM_SECONDS
        self._waits[rival] = _Wait(seconds, now + seconds, set(self._held))
        return True

    def _note_start(self, rival: Rival, now: float) -> None:
        self._waits.pop(rival, None)
        needs, turn = self._asked, self._turn
        if needs is None or not (needs.memory_bytes or needs.gpus):
            return
        if turn is None or turn.rival is not rival:
            displaces = turn is not None and (
                turn.needs.memory_bytes + needs.memory_bytes > self._info.memory_bytes
                or turn.needs.gpus + needs.gpus > self._info.gpus
            )
            self._turn = _Turn(rival, needs, now, inf if displaces else now)
        elif turn.until == inf:
            turn.until = now + min(timing.TURN_FACTOR * (now - turn.since), timing.MAX_TURN_SECONDS)
