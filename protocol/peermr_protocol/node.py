"""One node's state machine. At any time it seeks a coordinator, follows one, or is one."""

from collections.abc import Sequence

from peermr_protocol import events, messages, timing
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.coordinator import Coordinator
from peermr_protocol.election import Election
from peermr_protocol.events import Effect, Event, Link
from peermr_protocol.executor import Executor
from peermr_protocol.ledger import Ledger
from peermr_protocol.links import Links, PeerLink
from peermr_protocol.membership import Membership
from peermr_protocol.messages import Ballot, Entries, Hello, Message
from peermr_protocol.status import NodeInfo
from peermr_protocol.wire import PeerError


class Node:
    def __init__(
        self, info: NodeInfo, join: Sequence[str], saved: events.Saved, now: float
    ) -> None:
        self._context = Context(info, now)
        self._ledger = Ledger(self._context, saved)
        self._membership = Membership(self._context, join, saved.members)
        self._links = Links(self._context, self._ledger)
        self._executor = Executor(self._context, self._ledger, saved)
        self._term = 0  # the highest seen
        self._restarted = bool(self._ledger.specs)
        self._stopped = False
        self.ballot: Ballot | None = None  # the one followed, or this node's own
        # Exactly one of these three is set.
        self._election: Election | None = Election(self._context, self._membership, ())
        self._upstream: PeerLink | None = None
        self._coordinating: Coordinator | None = None

    @property
    def coordinator(self) -> str | None:
        return self.ballot.node if self.ballot else None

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
        if self._election and not self._stopped:
            self._hold_election(self._election)
        while self._coordinating:
            self._coordinating.decide()
            if not self._context.local:
                break
            while self._context.local:
                self._on_local(self._coordinating, self._context.local.popleft())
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
                self._executor.casualties.on_shutdown()
                self._coordinating, self._stopped = None, True

    def _on_tick(self) -> None:
        for link in self._links.silent():
            self._context.emit(events.Close(link.id))
            self._on_link_closed(link.id, f"no answer for {timing.SILENCE_SECONDS:g} s")
        self._executor.on_tick()
        if self._coordinating:
            self._coordinating.on_tick()
            absent = self._membership.absent(members_too=True) + self._coordinating.unverified()
        else:
            absent = self._membership.absent(members_too=False) if self._upstream else []
        for address in self._membership.due(absent):
            self._probe(address)
        self._membership.store()

    def _on_message(self, link_id: Link, message: Message) -> None:
        link = self._links.open.get(link_id)
        if link is None and link_id < 0 and isinstance(message, Hello):
            link = self._links.accept(link_id)
        if link is None:
            if link_id < 0:  # anything else was on its way when this node closed the link
                self._on_request(link_id, message)
            return
        self._links.heard(link, message.seconds if isinstance(message, messages.Expect) else 0.0)
        if link.hello is None and isinstance(message, Hello):
            self._on_hello(link, message)
        elif isinstance(message, messages.Leaving):
            self._links.close(link_id)
            if link.hello:
                self._membership.forget(link.hello.info.address)
            self._on_peer_gone(link, "it shut down", on_purpose=True)
        elif link.hello is None:
            raise PeerError(f"{type(message).__name__} before Hello")
        else:
            self._on_peer_message(link, link.hello, message)

    def _on_peer_message(self, link: PeerLink, hello: Hello, message: Message) -> None:
        following = link is self._upstream
        leading = self._coordinating if self._coordinating and self._leads(link) else None
        match message:
            case Entries():
                self._merge(link.id, message)
            case messages.Expect():
                pass
            case messages.Bye():
                if not following and not leading:
                    self._links.close(link.id)
            case messages.Report() if following:
                # Each read the other's Hello only after both had stopped coordinating.
                self._links.close(link.id)
                self._on_peer_gone(link, "it no longer coordinates", on_purpose=True)
            case messages.Report() if not leading:
                self._on_report(link, hello, message)
            case messages.Heartbeat(ballot) if following:
                self._adopt(Ballot(ballot.term, hello.info.address))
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

    def _on_request(self, link: Link, message: Message) -> None:
        if not isinstance(message, messages.Request):
            # A link that this node has just closed may still deliver; closing again is harmless.
            self._context.emit(events.Close(link))
            self._on_link_closed(link, "it sent no request")
        elif self._coordinating:
            self._coordinating.on_request(link, message)
        else:
            members = (self._context.address, *self._membership.members)
            self._context.send(link, messages.Redirect(self.coordinator, members))

    def _leads(self, link: PeerLink) -> bool:
        return self._coordinating is not None and self._coordinating.has_link(link.id)

    def _merge(self, link: Link, entries: Entries) -> None:
        if any(outcome.state == "running" for outcome in entries.outcomes):
            raise PeerError("an outcome of a job that has not ended")
        news = self._ledger.merge(entries)
        for outcome in news.outcomes:
            self._executor.end_job(outcome.id)
        if self._coordinating:
            self._coordinating.on_entries(link, news)
        elif self._upstream and self._upstream.id != link:
            self._links.send_entries(self._upstream.id, news)
        if link == LOCAL or (self._upstream and self._upstream.id == link):
            for spec in entries.specs:
                if spec.id not in self._ledger.storing:
                    self._executor.tell(messages.Stored(spec.id))

    # Finding the coordinator

    def _hello(self) -> Hello:
        stale = self._upstream and (
            self._context.now - self._upstream.heard_at > timing.VOUCH_SECONDS
        )
        return Hello(
            self._context.info,
            self._term,
            None if stale else self.ballot,
            tuple(self._membership.members),
            tuple(self._ledger.specs),
            tuple(self._ledger.outcomes),
        )

    def _probe(self, address: str, *, afresh: bool = False) -> None:
        pending = (link.dialled for link in self._links.open.values() if link.hello is None)
        if afresh or address not in pending:
            self._context.send(self._links.dial(address).id, self._hello())

    def _on_hello(self, link: PeerLink, hello: Hello) -> None:
        peer, me = hello.info.address, self._context.address
        link.hello = hello
        if link.dialled is None:
            self._context.send(link.id, self._hello())
        else:
            self._membership.resolve(link.dialled, peer)
            if self._coordinating:
                self._coordinating.on_probe_answered(link.dialled, hello.info)
        if peer == me:
            self._on_own_address(link, hello)
            return
        self._term = max(self._term, hello.term)
        self._membership.learn([peer] if self._upstream else [peer, *hello.members])
        link.live_jobs, link.ended_jobs = set(hello.live_jobs), set(hello.ended_jobs)
        self._links.share_ledger(link)
        # A ballot in this node's name is that of an earlier life, or is already its own.
        rival = hello.follows if hello.follows and hello.follows.node != me else None
        if self._election:
            self._election.on_answer(link.dialled, peer, vouches=rival is not None)
        if rival and rival.node != self.coordinator and not (self.ballot and rival < self.ballot):
            if rival.node == peer:
                self._follow(link, rival)
                return
            self._probe(rival.node)
        self._context.send(link.id, messages.Bye())

    def _on_own_address(self, link: PeerLink, hello: Hello) -> None:
        if hello.info.incarnation != self._context.info.incarnation:
            text = f"another node also advertises {hello.info.address}; give each its own address"
            self._context.log(text, "warning")
        self._links.close(link.id)
        if link.dialled is not None:
            self._membership.forget(link.dialled)
            if self._election:
                self._election.on_no_answer(link.dialled)

    def _on_report(self, link: PeerLink, hello: Hello, report: messages.Report) -> None:
        if self._coordinating is None or self.ballot is None:  # it yielded after its Hello
            self._links.close(link.id)
            return
        if hello.term > self.ballot.term or self.ballot.term == 0:
            # The node followed a higher ballot, whose owner it no longer reaches.
            self._coordinating.ballot = self._adopt(Ballot(self._term + 1, self._context.address))
        self._links.share_ledger(link)
        self._coordinating.admit(link.id, hello.info, report, verified=bool(link.dialled))

    def _on_link_closed(self, link_id: Link, reason: str) -> None:
        if link := self._links.open.pop(link_id, None):
            self._on_peer_gone(link, reason, on_purpose=False)
        if self._coordinating:
            self._coordinating.on_client_gone(link_id)

    def _on_peer_gone(self, link: PeerLink, reason: str, *, on_purpose: bool) -> None:
        if link is self._upstream:
            self._context.log(f"lost coordinator {self.coordinator}: {reason}", "warning")
            doubted = [*self._membership.lost, self.coordinator or ""]
            self._leave_role()
            self._election = Election(self._context, self._membership, doubted)
        elif self._coordinating and self._leads(link):
            self._coordinating.on_node_gone(link.id, reason, on_purpose=on_purpose)
        elif link.dialled is not None and link.hello is None:
            if self._membership.is_news(link.dialled, reason):
                self._context.log(f"cannot reach {link.dialled}: {reason}")
            if self._election:
                self._election.on_no_answer(link.dialled)
            elif self._coordinating:
                self._coordinating.on_probe_failed(link.dialled, reason)

    def _hold_election(self, election: Election) -> None:
        for address in election.ask():
            self._probe(address)
        if not election.may_stand():
            return
        known = [*self._membership.members, *self._membership.seeds()]
        # One that has never met its peers stands with term 0, and so unseats nobody later.
        stranger = bool(known) and not election.answered and self._term == 0
        expected, settle_seconds = election.answered, timing.SETTLE_SECONDS
        if self._restarted:
            expected, settle_seconds = set(self._membership.members), timing.RESTART_SETTLE_SECONDS
        self._leave_role()
        ballot = self._adopt(Ballot(0 if stranger else self._term + 1, self._context.address))
        self._context.log(f"coordinating in term {ballot.term}")
        self._coordinating = Coordinator(
            self._context, ballot, self._ledger, self._membership, self._links
        )
        self._coordinating.await_reports(expected, settle_seconds)
        self._executor.attach(LOCAL, self._context.address)
        for address in sorted(election.answered):
            self._probe(address, afresh=True)

    def _follow(self, link: PeerLink, ballot: Ballot) -> None:
        self._leave_role()
        self._upstream = link
        self._adopt(ballot)
        self._context.log(f"following coordinator {ballot.node} in term {ballot.term}")
        self._executor.attach(link.id, ballot.node)

    def _adopt(self, ballot: Ballot) -> Ballot:
        self.ballot = ballot
        self._term = max(self._term, ballot.term)
        return ballot

    def _leave_role(self) -> None:
        if self._coordinating:
            self._coordinating.resign()
        if self._upstream:
            self._links.close(self._upstream.id)
        self._executor.detach()
        self._context.local.clear()
        self._election = self._upstream = self._coordinating = self.ballot = None
        self._restarted = False
