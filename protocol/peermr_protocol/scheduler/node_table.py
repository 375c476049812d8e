"""The coordinator's mirror of what each node runs and holds, and the orders that change it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, field

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import LinkId
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Attempt, MapOutput, Order
from peermr_protocol.records.needs import places
from peermr_protocol.records.spec import ONE_SLOT, Needs
from peermr_protocol.records.status import NodeInfo
from peermr_protocol.room import Room


class Member(Struct, eq=False):
    """A node that follows this coordinator."""

    info: NodeInfo
    link: LinkId
    address: str
    lost: tuple[Attempt, ...]  # the attempts that it was running when it crashed earlier
    room: Room
    work: dict[str, "Work"] = field(default_factory=dict)
    is_hidden: bool = False  # it can dial, but not be dialled
    stalled_since: float | None = None  # when it said that its disk does not answer
    crawl: messages.Crawl | None = None  # as its last pulse said
    crawling_pulses: int = 0  # in a row
    unanswered_heartbeats: int = 0
    awaited_pulses: int = 0  # until a large spec is known to have reached it
    builds: dict[str, messages.BuildState] = field(default_factory=dict)

    @property
    def takes_orders(self) -> bool:
        return self.stalled_since is None and not self.awaited_pulses

    @property
    def answers_requests(self) -> bool:
        return self.stalled_since is None and not self.is_hidden

    @property
    def busy(self) -> int:
        return self.info.slots - self.room.free_slots

    @property
    def has_slot(self) -> bool:
        return self.room.free_slots > 0 and self.takes_orders

    def could_hold(self, needs: Needs) -> bool:
        return places(self.info, needs) > 0

    def build_state(self, id: str) -> str:
        return self.builds[id].state if id in self.builds else "asked"

    def is_hung(self, now: float) -> bool:
        seconds = timing.DISK_HUNG_SECONDS - timing.DISK_STALLED_SECONDS
        return self.stalled_since is not None and now - self.stalled_since >= seconds


class Work(Struct, eq=False):
    """An attempt on a node. A reducer gathers before it runs; a map's output is held after."""

    attempt: Attempt
    member: Member
    state: Literal["gathering", "running", "held"]
    since: float
    backup: bool = False
    holds_block: bool | None = None  # whether its node held the block that it maps, if there is one
    digest: str | None = None  # of the map outputs that a reducer has
    regions: int = 0
    expected_seconds: float | None = None  # in all, at the pace that its worker has seen
    output: MapOutput | None = None
    range: "Range | None" = None

    @property
    def is_waiting(self) -> bool:
        return self.range is not None and self.range.works[0] is not self

    @property
    def takes_slot(self) -> bool:
        return self.state == "running" and self.attempt.takes_slot

    @property
    def with_range(self) -> "list[Work]":
        """This work and the rest of its range, which can only be stopped together."""
        return list(self.range.works) if self.range else [self]


class Range(Struct, eq=False):
    """Neighbouring maps that share one slot, as far as they have no result yet.

    The first counts as running and the others as waiting, although the node may be further on.
    """

    since: float
    works: list[Work] = field(default_factory=list)


class NodeTable:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.members: dict[str, Member] = {}
        self.slots = 0  # of all members
        # The scheduler next offers work to the `freed` nodes, or to all if `work_added` is set.
        self.freed: dict[Member, None] = {}
        self.work_added = False
        self.unheard: dict[Member, None] = {}  # their blocks do not arrive: can they be dialled?
        self.stalled: set[Member] = set()  # their disks do not answer
        self._drops: dict[Member, list[str]] = {}

    def add(self, info: NodeInfo, link: LinkId, report: messages.Report) -> Member:
        member = Member(info, link, info.address, report.lost, Room(info))
        self.members[info.address] = member
        self.slots += info.slots
        now = self.context.now
        for running in report.running:
            since = now - running.seconds
            if running.then:
                self._track_range(member, [running.attempt, *running.then], since, running.holds)
            else:
                work = Work(running.attempt, member, "running", since, digest=running.digest)
                self._track(work, running.holds)
        for attempt in report.gathering:
            self._track(Work(attempt, member, "gathering", now))
        for output in report.outputs:
            self.add_output(member, output)
        self.work_added = True
        return member

    def places(self, needs: Needs) -> int:
        """How many such tasks all members can hold at once."""
        if needs == ONE_SLOT:
            return self.slots
        return sum(places(member.info, needs) for member in self.members.values())

    def add_output(self, member: Member, output: MapOutput) -> Work:
        return self._track(Work(output.attempt, member, "held", self.context.now, output=output))

    def remove(self, member: Member) -> None:
        del self.members[member.address]
        self.slots -= member.info.slots
        self.freed.pop(member, None)
        self.unheard.pop(member, None)
        self.stalled.discard(member)
        self._drops.pop(member, None)
        self.work_added = True

    def on_pulse(self, member: Member, pulse: messages.Pulse) -> None:
        for attempt_id in pulse.regions.keys() & member.work.keys():
            member.work[attempt_id].regions = pulse.regions[attempt_id]
        for attempt_id in pulse.expected_seconds.keys() & member.work.keys():
            member.work[attempt_id].expected_seconds = pulse.expected_seconds[attempt_id]
        member.crawl = pulse.crawl
        member.crawling_pulses = member.crawling_pulses + 1 if pulse.crawl else 0
        member.unanswered_heartbeats = max(member.unanswered_heartbeats - 1, 0)
        if member.awaited_pulses:
            member.awaited_pulses -= 1
            self.freed[member] = None

    def work_of(self, job: str, members: Iterable[Member] | None = None) -> list[Work]:
        return [
            work
            for member in members or self.members.values()
            for work in member.work.values()
            if work.attempt.job == job
        ]

    def send(self, member: Member, message: messages.ToNode) -> None:
        # Pending drops go first, so that a node never runs more attempts than it has slots.
        self._send_drops(member)
        self.context.send(member.link, message)

    def run(self, member: Member, order: Order, holds: Needs = ONE_SLOT) -> Work:
        work = member.work.get(order.attempt.id) or Work(order.attempt, member, "running", 0.0)
        assert work.attempt.id not in member.work or work.state == "gathering"
        work.state, work.since = "running", self.context.now
        self.send(member, messages.Run(order))
        return self._track(work, holds)

    def run_range(self, member: Member, orders: Sequence[Order], holds: Needs) -> list[Work]:
        self.send(member, messages.Run(orders[0], tuple(orders[1:])))
        attempts = [order.attempt for order in orders]
        return self._track_range(member, attempts, self.context.now, holds)

    def cut(self, maps: Range) -> None:
        """Have the node give back those that it has not begun."""
        last = maps.works[-1]
        self.send(last.member, messages.Cut(last.attempt.id))

    def gather(self, member: Member, attempt: Attempt) -> Work:
        self.send(member, messages.Gather(attempt))
        return self._track(Work(attempt, member, "gathering", self.context.now))

    def hold(self, work: Work, output: MapOutput) -> None:
        """Note a finished map output. The work of its first map then stands for all its maps."""
        for each in work.with_range[: 1 + len(output.then)]:
            self.release(each)
        work.state, work.output = "held", output
        self._track(work)

    def release(self, work: Work) -> None:
        """Forget work that its node no longer has."""
        member = work.member
        if member.work.pop(work.attempt.id, None) is None:
            return
        maps, work.range = work.range, None
        if maps is not None:
            was_first = maps.works[0] is work
            maps.works.remove(work)
            if maps.works:
                if was_first:
                    maps.works[0].since = self.context.now
                return
        if work.takes_slot:
            member.room.give_back(maps or work)
        if self.members.get(member.address) is member:
            self.freed[member] = None

    def drop(self, work: Work) -> None:
        """Order a node to give work up."""
        member = work.member
        for each in work.with_range:
            if each.attempt.id in member.work and self.members.get(member.address) is member:
                self._drops.setdefault(member, []).append(each.attempt.id)
            self.release(each)

    def flush(self) -> None:
        for member in list(self._drops):
            self._send_drops(member)

    def _send_drops(self, member: Member) -> None:
        if attempts := self._drops.pop(member, None):
            self.context.send(member.link, messages.Drop(tuple(attempts)))

    def _track_range(
        self, member: Member, attempts: list[Attempt], since: float, holds: Needs
    ) -> list[Work]:
        maps = Range(since)
        maps.works += (Work(each, member, "running", since, range=maps) for each in attempts)
        member.work.update((work.attempt.id, work) for work in maps.works)
        member.room.take(maps, holds)
        return list(maps.works)

    def _track(self, work: Work, holds: Needs = ONE_SLOT) -> Work:
        work.member.work[work.attempt.id] = work
        if work.takes_slot:
            work.member.room.take(work, holds)
        return work
