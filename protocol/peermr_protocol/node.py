"""One node's state machine: it hands each event and message to the part that it concerns."""

from collections.abc import Sequence

from peermr_protocol import events, timing
from peermr_protocol.cluster.coordinator import Coordinator
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLink, PeerLinks
from peermr_protocol.cluster.role import Role
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Effect, Event, LinkId
from peermr_protocol.executor.executor import Executor
from peermr_protocol.records import messages
from peermr_protocol.records.messages import Ballot, Entries, Hello, Message
from peermr_protocol.records.status import NodeInfo
from peermr_protocol.wire import PeerError


class Node:
    def __init__(
        self, info: NodeInfo, join: Sequence[str], saved: events.Saved, now: float
    ) -> None:
        self._context = Context(info, now)
        self._ledger = Ledger(self._context, saved)
        self._membership = Membership(self._context, join, saved.members)
        self._links = PeerLinks(self._context, self._ledger)
        self._executor = Executor(self._context, self._ledger, saved)
        self._role = Role(
            self._context, self._ledger, self._membership, self._links, self._executor
        )
        self._stopped = False

    @property
    def ballot(self) -> Ballot | None:
        return self._role.ballot

    @property
    def coordinator(self) -> str | None:
        return self._role.coordinator

    @property
    def peers(self) -> tuple[str, ...]:
        return tuple(node for node in self._membership.alive if node != self._context.address)

    def needed_blocks(self) -> set[str]:
        return self._executor.needed_blocks()

    def handle(self, event: Event, now: float) -> list[Effect]:
        """Raises PeerError if a message breaks the protocol. Its link must then be closed."""
        if self._stopped:
            return []
        self._context.advance(now)
        self._on_event(event)
        if self._stopped:
            return self._context.take_effects()
        self._role.hold_election()
        while self._role.coordinating:
            self._role.coordinating.decide()
            if not self._context.local:
                break
            while self._context.local:
                self._on_local(self._role.coordinating, self._context.local.popleft())
        self._role.check()
        return self._context.take_effects()

    def _on_event(self, event: Event) -> None:
        match event:
            case events.Received(link, message):
                self._on_message(link, message)
            case events.Tick():
                self._on_tick()
            case events.LinkClosed(link, reason):
                self._on_link_closed(link, reason or "its link closed")
            case events.SpecStored(job, error):
                self._ledger.on_stored(job, error)
                self._executor.tell(messages.Stored(job, error))
            case events.AttemptEnded(attempt, result):
                self._executor.on_attempt_ended(attempt, result)
            case events.FetchEnded():
                self._executor.on_fetch_ended(event)
            case events.BlocksChanged():
                self._executor.on_blocks_changed(event)
            case events.Shutdown():
                for link in list(self._links.open):
                    self._context.send(link, messages.Leaving())
                    self._links.close(link)
                self._executor.on_shutdown()
                self._role.coordinating, self._stopped = None, True

    def _on_tick(self) -> None:
        for link in self._links.silent():
            self._context.emit(events.Close(link.id))
            self._on_link_closed(link.id, f"no answer for {timing.SILENCE_SECONDS:g} s")
        self._executor.on_tick()
        if self._role.coordinating:
            self._role.coordinating.on_tick()
            absent = (
                self._membership.absent(members_too=True) + self._role.coordinating.unverified()
            )
        else:
            absent = self._membership.absent(members_too=False) if self._role.upstream else []
        for address in self._membership.due(absent):
            self._role.probe(address)
        self._membership.store()

    def _on_link_closed(self, link_id: LinkId, reason: str) -> None:
        if link := self._links.open.pop(link_id, None):
            self._role.on_peer_gone(link, reason, on_purpose=False)
        if self._role.coordinating:
            self._role.coordinating.on_client_gone(link_id)

    def _on_message(self, link_id: LinkId, message: Message) -> None:
        link = self._links.open.get(link_id)
        if link is None and link_id < 0 and isinstance(message, Hello):
            link = self._links.accept(link_id)
        if link is None:
            # An accepted link that no Hello opened is a client's. A dialled link that is unknown
            # was closed by this node while the message was on its way.
            if link_id < 0:
                self._on_request(link_id, message)
            return
        self._links.heard(link, message.seconds if isinstance(message, messages.Expect) else 0.0)
        if link.hello is None and isinstance(message, Hello):
            self._role.on_hello(link, message)
        elif isinstance(message, messages.Leaving):
            self._links.close(link_id)
            if link.hello:
                self._membership.forget(link.hello.info.address)
            self._role.on_peer_gone(link, "it shut down", on_purpose=True)
        elif link.hello is None:
            raise PeerError(f"{type(message).__name__} before Hello")
        else:
            self._on_peer_message(link, link.hello, message)

    def _on_peer_message(self, link: PeerLink, hello: Hello, message: Message) -> None:
        following = link is self._role.upstream
        leading = self._role.leading(link)
        match message:
            case Entries():
                self._merge(link.id, message)
            case messages.Expect():
                pass
            case messages.Bye():
                if not following and not leading:
                    self._links.close(link.id)
            case messages.Report() if following:
                # Both nodes chose to follow each other, on Hellos that were out of date.
                self._links.close(link.id)
                self._role.on_peer_gone(link, "it no longer coordinates", on_purpose=True)
            case messages.Report() if not leading:
                self._role.on_report(link, hello, message)
            case messages.Heartbeat(ballot) if following:
                self._role.adopt(Ballot(ballot.term, hello.info.address))
                self._executor.pulse()
            case messages.Roster(alive, lost) if following:
                self._membership.set_roster(alive, lost)
            case messages.Warn(text) if following:
                self._context.log(text, "warning")
            case _ if following and isinstance(message, messages.ToNode):
                self._executor.on_order(message)
            case _ if leading and isinstance(message, messages.ToCoordinator):
                leading.on_message(link.id, message)
            case _:
                raise PeerError(f"{type(message).__name__} has no place on this link")

    def _on_local(self, coordinating: Coordinator, message: Message) -> None:
        if isinstance(message, Entries):
            self._merge(LOCAL, message)
        elif isinstance(message, messages.Report):
            coordinating.admit(LOCAL, self._context.info, message, verified=True)
        elif isinstance(message, messages.Heartbeat):
            self._executor.pulse()
        elif isinstance(message, messages.ToNode):
            self._executor.on_order(message)
        elif isinstance(message, messages.ToCoordinator):
            coordinating.on_message(LOCAL, message)

    def _on_request(self, link: LinkId, message: Message) -> None:
        if not isinstance(message, messages.Request):
            # A link that this node has just closed may still deliver; closing again is harmless.
            self._context.emit(events.Close(link))
            self._on_link_closed(link, "it sent no request")
        elif self._role.coordinating:
            self._role.coordinating.on_request(link, message)
        else:
            members = (self._context.address, *self._membership.members)
            self._context.send(link, messages.Redirect(self.coordinator, members))

    def _merge(self, link: LinkId, entries: Entries) -> None:
        if any(outcome.state == "running" for outcome in entries.outcomes):
            raise PeerError("an outcome of a job that has not ended")
        news = self._ledger.merge(entries)
        for outcome in news.outcomes:
            self._executor.end_job(outcome.id)
        if self._role.coordinating:
            self._role.coordinating.on_entries(link, news)
        elif self._role.upstream and self._role.upstream.id != link:
            self._links.send_entries(self._role.upstream.id, news)
        if link == LOCAL or (self._role.upstream and self._role.upstream.id == link):
            for spec in entries.specs:
                if spec.id not in self._ledger.storing:
                    self._executor.tell(messages.Stored(spec.id))
