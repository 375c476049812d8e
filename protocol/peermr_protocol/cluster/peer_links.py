"""The open links to other nodes: who is at the far end, and how long it may stay silent."""

from collections.abc import Iterable

from msgspec import Struct, field

from peermr_protocol import timing, wire
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Close, Dial, LinkId
from peermr_protocol.records.messages import Entries, Hello, View
from peermr_protocol.records.spec import JobSpec


class PeerLink(Struct):
    id: LinkId
    dialled: str | None  # None if the peer dialled
    heard_at: float
    allowed_seconds: float  # of silence, counted from then
    has_dialled: bool = False  # the peer has reached this node at its address
    dial_seconds: float = 0.0  # until its Hello came
    hello: Hello | None = None
    their_view: View | None = None  # the newest, from the Hello on
    our_view: View | None = None  # as last sent
    may_close: bool = False  # the peer has said Bye
    # The jobs that the peer is known to have: those in its Hello, and those sent to it since.
    live_jobs: set[str] = field(default_factory=set)
    ended_jobs: set[str] = field(default_factory=set)
    history: dict[str, None] = field(default_factory=dict)  # ended jobs to send, from the last
    awaits_next: bool = False
    has_large_spec: bool = False  # one was sent since the last heartbeat


class PeerLinks:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._dials = 0
        self.open: dict[LinkId, PeerLink] = {}
        self.probes: dict[LinkId, PeerLink] = {}  # those on which neither end follows the other

    def dial(self, address: str, allowed_seconds: float) -> PeerLink:
        self._dials += 1
        self._context.emit(Dial(self._dials, address))
        return self._add(PeerLink(self._dials, address, self._context.now, allowed_seconds))

    def accept(self, link: LinkId) -> PeerLink:
        return self._add(PeerLink(link, None, self._context.now, timing.SILENCE_SECONDS, True))

    def close(self, link: LinkId) -> None:
        if self.remove(link):
            self._context.emit(Close(link))

    def remove(self, link: LinkId) -> PeerLink | None:
        self.probes.pop(link, None)
        return self.open.pop(link, None)

    def turn_round(self, link_id: LinkId) -> PeerLink:
        """Make a follower's link a probe again, for the other end to follow on it."""
        link = self.probes[link_id] = self.open[link_id]
        link.may_close = False
        link.live_jobs, link.ended_jobs = set(self._ledger.specs), set(self._ledger.outcomes)
        return link

    def dialling(self) -> set[str]:
        """The addresses that were dialled and have not yet answered."""
        return {link.dialled for link in self.probes.values() if link.dialled and not link.hello}

    def heard(self, link: PeerLink) -> None:
        """Bytes have come, whether or not they complete a message."""
        gap = self._context.now - link.heard_at
        if link.hello is None:
            link.dial_seconds += gap
        else:
            self._context.note_lag(gap - timing.HEARTBEAT_SECONDS - timing.TICK_SECONDS)
        link.heard_at, link.allowed_seconds = self._context.now, timing.SILENCE_SECONDS

    def silent(self) -> list[PeerLink]:
        limit = self._context.now - self._context.patience(0.0)
        return [link for link in self.open.values() if link.heard_at + link.allowed_seconds < limit]

    def share_ledger(self, link: PeerLink) -> None:
        entries = self._ledger.missing_from(link.live_jobs, link.ended_jobs)
        link.live_jobs.update(spec.id for spec in entries.specs)
        link.ended_jobs.update(outcome.id for outcome in entries.outcomes)
        self.send_entries(link.id, entries)

    def send_entries(self, link: LinkId, entries: Entries) -> None:
        """Send entries in several messages, since together they may pass the limit for one."""
        if link != LOCAL and sum(map(_weight_bytes, entries.specs)) > timing.LARGE_MESSAGE_BYTES:
            self.open[link].has_large_spec = True
        for start in range(0, len(entries.outcomes), timing.OUTCOMES_PER_MESSAGE):
            outcomes = entries.outcomes[start : start + timing.OUTCOMES_PER_MESSAGE]
            self._context.send(link, Entries(outcomes=outcomes))
        for spec in entries.specs:
            is_known = spec.id in self._ledger.specs
            age = self._ledger.age_seconds(spec.id) if is_known else entries.age_seconds
            self._context.send(link, Entries((spec,), age_seconds=age))

    def share_history(self, link: PeerLink) -> None:
        self.send_history(link, self._ledger.history(link.ended_jobs))

    def send_history(self, link: PeerLink, jobs: Iterable[str] = ()) -> None:
        """Queue these outcomes, and send the next batch unless one is still on its way."""
        link.history.update(dict.fromkeys(jobs))
        batch, size = [], 0
        while link.history and not link.awaits_next and size < timing.LARGE_MESSAGE_BYTES:
            if outcome := self._ledger.outcomes.get(link.history.popitem()[0]):
                batch.append(outcome)
                size += len(wire.pack(outcome))
        if batch:
            link.awaits_next = True
            self._context.send(link.id, Entries(outcomes=tuple(batch), is_history=True))

    def on_next(self, link: PeerLink) -> None:
        link.awaits_next = False
        self.send_history(link)

    def _add(self, link: PeerLink) -> PeerLink:
        assert link.id != LOCAL and link.id not in self.open, "a link's number is used once"
        self.open[link.id] = self.probes[link.id] = link
        return link


def _weight_bytes(spec: JobSpec) -> int:
    """Roughly how many bytes the spec takes on a link."""
    bulk = (*spec.code.files.values(), *spec.params.values(), *spec.pickled_params.values())
    lists = 150 * len(spec.sources) + 15 * len(spec.splits)
    kept = len(spec.keeping.work) if spec.keeping else 0
    return sum(map(len, bulk)) + len(spec.sealed_env) + lists + kept
