"""The open links to other nodes: who is at the far end, and how long it may stay silent."""

from dataclasses import dataclass, field

from peermr_protocol import timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Close, Dial, LinkId
from peermr_protocol.records.messages import Entries, Expect, Hello
from peermr_protocol.records.spec import JobSpec


@dataclass(slots=True)
class PeerLink:
    id: LinkId
    dialled: str | None  # None if the peer dialled
    heard_at: float
    deadline: float
    hello: Hello | None = None
    # The jobs that the peer is known to have: those in its Hello, and those sent to it since.
    live_jobs: set[str] = field(default_factory=set)
    ended_jobs: set[str] = field(default_factory=set)


class PeerLinks:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._dials = 0
        self.open: dict[LinkId, PeerLink] = {}

    def dial(self, address: str) -> PeerLink:
        self._dials += 1
        self._context.emit(Dial(self._dials, address))
        return self._add(self._dials, address)

    def accept(self, link: LinkId) -> PeerLink:
        return self._add(link, None)

    def close(self, link: LinkId) -> None:
        if self.open.pop(link, None):
            self._context.emit(Close(link))

    def heard(self, link: PeerLink, patience_seconds: float = 0.0) -> None:
        link.heard_at = self._context.now
        self._extend(link, patience_seconds)

    def silent(self) -> list[PeerLink]:
        return [link for link in self.open.values() if link.deadline < self._context.now]

    def share_ledger(self, link: PeerLink) -> None:
        entries = self._ledger.missing_from(link.live_jobs, link.ended_jobs)
        link.live_jobs.update(spec.id for spec in entries.specs)
        link.ended_jobs.update(outcome.id for outcome in entries.outcomes)
        self.send_entries(link.id, entries)

    def send_entries(self, link: LinkId, entries: Entries) -> None:
        seconds = sum(map(_weight_bytes, entries.specs)) / timing.SLOW_LINK_BYTES_PER_SECOND
        if link != LOCAL and seconds > timing.HEARTBEAT_SECONDS:
            self._extend(self.open[link], seconds)
            self._context.send(link, Expect(min(seconds, 3600.0)))
        if entries.outcomes:
            self._context.send(link, Entries(outcomes=entries.outcomes))
        for spec in entries.specs:  # one at a time, since each may be near the message limit
            self._context.send(link, Entries((spec,)))

    def _add(self, link: LinkId, dialled: str | None) -> PeerLink:
        assert link != LOCAL and link not in self.open, "a link's number is used once"
        now = self._context.now
        self.open[link] = PeerLink(link, dialled, now, now + timing.SILENCE_SECONDS)
        return self.open[link]

    def _extend(self, link: PeerLink, seconds: float) -> None:
        link.deadline = max(link.deadline, self._context.now + timing.SILENCE_SECONDS + seconds)


def _weight_bytes(spec: JobSpec) -> int:
    return sum(map(len, spec.code.files.values())) + 200 * len(spec.sources)
