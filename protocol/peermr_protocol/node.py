"""One node's state machine: it hands each event and message to the part that it concerns."""

from collections.abc import Sequence

from peermr_protocol import events
from peermr_protocol.calls.host import BatchHost
from peermr_protocol.cluster.coordinator import Coordinator
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLink, PeerLinks
from peermr_protocol.cluster.role import Role
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Effect, Event, LinkId
from peermr_protocol.executor.executor import Executor
from peermr_protocol.records import calls, messages
from peermr_protocol.records.messages import Ballot, Entries, Hello, Message
from peermr_protocol.records.status import NodeInfo
from peermr_protocol.wire import PeerError


class Node:
    def __init__(
        self,
        info: NodeInfo,
        join: Sequence[str],
        saved: events.Saved,
        now: float,
        start_delay_seconds: float = 0.0,
    ) -> None:
        """`start_delay_seconds` is how long the process waited for a core while it started."""
        self._context = Context(info, now, start_delay_seconds)
        self._ledger = Ledger(self._context, saved)
        self._membership = Membership(self._context, join, saved.members)
        self._links = PeerLinks(self._context, self._ledger)
        self._executor = Executor(self._context, self._ledger, saved)
        self._batches = BatchHost(self._context)
        self._role = Role(
            self._context,
            self._ledger,
            self._membership,
            self._links,
            self._executor,
            self._batches,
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
        """An exception is a fault of this code, after which the node must not go on."""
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
                try:
                    self._on_message(link, message)
                except PeerError as error:
                    complaint = f"bad message: {error}"
                    self._context.emit(events.Close(link, complaint))
                    self._on_link_closed(events.LinkClosed(link, complaint, broke_protocol=True))
            case events.Tick(incoming_rate):
                self._context.note_incoming(incoming_rate)
                self._on_tick()
            case events.Heard(link):
                if link in self._links.open:
                    self._links.heard(self._links.open[link])
                elif self._role.coordinating:
                    self._role.coordinating.calls.on_heard(link)
            case events.LinkClosed():
                self._on_link_closed(event)
            case events.SpecStored(job, error):
                self._ledger.on_stored(job, error)
                self._executor.on_spec_stored(event)
            case events.BuildChanged(state):
                self._executor.builds.on_changed(state)
            case events.DiskAnswered():
                self._executor.on_disk_answered()
            case events.AttemptEnded(attempt, result):
                self._executor.on_attempt_ended(attempt, result)
            case events.MapsReturned(attempts):
                self._executor.on_maps_returned(attempts)
            case events.AttemptPaced():
                self._executor.on_attempt_paced(event)
            case events.FetchEnded():
                self._executor.on_fetch_ended(event)
            case events.BlocksChanged():
                self._executor.on_blocks_changed(event)
            case events.BatchOutput():
                self._batches.on_output(event)
            case events.BatchFed():
                self._batches.on_fed(event)
            case events.ProblemChanged(text):
                self._executor.on_problem(text)
            case events.DataLost():
                self._ledger.store_again()
                self._membership.store(again=True)
            case events.Shutdown():
                for link in list(self._links.open):
                    self._context.send(link, messages.Leaving())
                    self._links.close(link)
                self._executor.on_shutdown()
                self._role.coordinating, self._stopped = None, True

    def _on_tick(self) -> None:
        self._context.on_tick()
        for link in self._links.silent():
            reason = f"no answer for {self._context.now - link.heard_at:.0f} s"
            self._context.emit(events.Close(link.id))
            self._on_link_closed(events.LinkClosed(link.id, reason if link.hello else "no answer"))
        self._executor.on_tick()
        if self._role.coordinating:
            self._role.coordinating.on_tick()
        self._role.on_tick()
        self._membership.store()

    def _on_link_closed(self, closed: events.LinkClosed) -> None:
        if link := self._links.remove(closed.link):
            self._role.on_peer_gone(link, closed, on_purpose=False)
        if self._role.coordinating:
            self._role.coordinating.on_client_gone(closed.link)

    def _close_on_purpose(self, link: PeerLink, reason: str) -> None:
        self._links.close(link.id)
        self._role.on_peer_gone(link, events.LinkClosed(link.id, reason), on_purpose=True)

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
        self._links.heard(link)
        if link.hello is None and isinstance(message, Hello):
            self._role.on_hello(link, message)
        elif isinstance(message, messages.Leaving):
            self._close_on_purpose(link, "it shut down")
            if link.hello:
                self._membership.drop_if_lost(link.hello.info.address)
        elif link.hello is None:
            raise PeerError(f"{type(message).__name__} before Hello")
        else:
            self._on_peer_message(link, link.hello, message)

    def _on_peer_message(self, link: PeerLink, hello: Hello, message: Message) -> None:
        following = link is self._role.upstream
        leading = self._role.leading(link)
        match message:
            # Where one of these two has no place, a handover has overtaken it.
            case _ if isinstance(message, calls.FromHost):
                if leading:
                    leading.on_batch_message(link.id, message)
            case _ if isinstance(message, calls.ToHost):
                if following:
                    self._batches.on_message(message)
            case Entries():
                self._merge(link.id, message)
            case messages.Next():
                self._links.on_next(link)
            case messages.Bye():
                self._role.on_bye(link)
            case messages.View():
                self._role.on_view(link, message)
            case messages.Report() if following:
                # Both nodes chose to follow each other, on Hellos that were out of date.
                self._close_on_purpose(link, "it no longer coordinates")
            case messages.Report() if not leading:
                self._role.on_report(link, hello, message)
            case messages.Heartbeat(ballot, lag_seconds) if following:
                self._context.share_lag(lag_seconds)
                self._role.adopt(Ballot(ballot.term, hello.info.address))
                self._executor.pulse()
            case messages.Roster() if following:
                self._role.on_roster(message)
            case messages.Forget(address) if following:
                self._membership.forget(address)
            case messages.DialBack() if following:
                self._role.probe(hello.info.address)
            case messages.Handover(ballot) if following:
                self._role.on_handover(link, ballot)
            case messages.Problem() if leading:
                leading.on_problem(link.id, message)
            case messages.Warn(text) if following:
                self._context.log(text, "warning")
            case _ if following and isinstance(message, messages.ToNode):
                self._executor.on_order(message)
            case _ if following and isinstance(message, messages.ToCoordinator | messages.Problem):
                pass  # it was said before this node handed over
            case _ if leading and isinstance(message, messages.ToCoordinator):
                leading.on_message(link.id, message)
            case _:
                raise PeerError(f"{type(message).__name__} has no place on this link")

    def _on_local(self, coordinating: Coordinator, message: Message) -> None:
        if isinstance(message, calls.ToHost):
            self._batches.on_message(message)
        elif isinstance(message, calls.FromHost):
            coordinating.on_batch_message(LOCAL, message)
        elif isinstance(message, Entries):
            self._merge(LOCAL, message)
        elif isinstance(message, messages.Report):
            coordinating.admit(LOCAL, self._context.info, message)
        elif isinstance(message, messages.Heartbeat):
            self._executor.pulse()
        elif isinstance(message, messages.Problem):
            coordinating.on_problem(LOCAL, message)
        elif isinstance(message, messages.ToNode):
            self._executor.on_order(message)
        elif isinstance(message, messages.ToCoordinator):
            coordinating.on_message(LOCAL, message)

    def _on_request(self, link: LinkId, message: Message) -> None:
        if self._role.coordinating and isinstance(message, calls.FromCaller):
            if isinstance(message, calls.Attach) and message.batches:
                self._role.on_job_watched()
            self._role.coordinating.calls.on_request(link, message)
        elif not isinstance(message, messages.Request):
            # A link that this node has just closed may still deliver; closing again is harmless.
            self._context.emit(events.Close(link))
            self._on_link_closed(events.LinkClosed(link))
        elif self._role.coordinating:
            if isinstance(message, messages.Watch) and message.job is not None:
                self._role.on_job_watched()
            self._role.coordinating.on_request(link, message)
        else:
            members = (self._context.address, *self._membership.members)
            self._context.send(link, messages.Redirect(self.coordinator, members))

    def _merge(self, link: LinkId, entries: Entries) -> None:
        if any(outcome.state == "running" for outcome in entries.outcomes):
            raise PeerError("an outcome of a job that has not ended")
        if entries.is_history:
            self._context.send(link, messages.Next())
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
                    self._executor.tell(messages.JobStored(spec.id))
