"""One stage's map outputs: where they lie, what they add up to, and who has been told."""

from peermr_protocol.records import messages
from peermr_protocol.records.attempts import FinishedMap, Location, MapOutput
from peermr_protocol.records.lineage import MapTotals, totals_of
from peermr_protocol.scheduler.node_table import Member, NodeTable, Work


class MapOutputs:
    def __init__(self, nodes: NodeTable, job: str, stage: int, basis: str, maps: int) -> None:
        self._nodes = nodes
        self._key = job, stage, basis
        self._maps = maps
        self.held: dict[int, Work] = {}  # by map, so a range's output is there several times
        # A lost output is remembered, since reducers that already have its regions can still run.
        self._latest: dict[int, FinishedMap] = {}
        self.shuffle_bytes = 0  # of each map's first output
        self.totals: MapTotals | None = None  # None until every map has finished once
        # Locations are appended to one log, and `_told` has how much of it each node was sent.
        # So the cost of a finished map does not grow with the number of nodes.
        self._log: list[Location] = []
        self._told: dict[Member, int] = {}

    @property
    def digest(self) -> str | None:
        return self.totals.digest if self.totals else None

    def has_seen(self, index: int) -> bool:
        return index in self._latest

    def add(self, work: Work, output: MapOutput) -> None:
        maps, unseen, is_news = output.maps, 0, False
        for each in maps:
            index = each.attempt.index
            assert index not in self.held, "only one output of a map is in use at a time"
            earlier = self._latest.get(index)
            unseen += earlier is None
            is_news |= earlier is None or earlier.digest != each.digest
            self.held[index], self._latest[index] = work, each
        self.shuffle_bytes += sum(output.heat) * unseen // len(maps)
        self._log.append(output.location(work.member.address))
        if is_news and len(self._latest) == self._maps:
            in_order = [self._latest[index] for index in range(self._maps)]
            self.totals = totals_of(in_order, self.shuffle_bytes)
        if len(self.held) == self._maps:
            self.push()

    def subscribe(self, member: Member) -> None:
        self._told.setdefault(member, 0)
        self._push(member, {})

    def unsubscribe(self, member: Member) -> None:
        self._told.pop(member, None)

    def push(self) -> None:
        batches: dict[int, messages.Locations] = {}
        for member in self._told:
            self._push(member, batches)

    def _push(self, member: Member, batches: dict[int, messages.Locations]) -> None:
        start = self._told[member]
        if start < len(self._log):
            if start not in batches:
                batches[start] = messages.Locations(*self._key, tuple(self._log[start:]))
            self._nodes.send(member, batches[start])
            self._told[member] = len(self._log)
