"""Finding the coordinator. At any time a node seeks one, follows one, or is one."""

from peermr_protocol import timing
from peermr_protocol.cluster.coordinator import Coordinator
from peermr_protocol.cluster.election import Election
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLink, PeerLinks
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.executor.executor import Executor
from peermr_protocol.records import messages
from peermr_protocol.records.messages import Ballot, Hello


class Role:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        membership: Membership,
        links: PeerLinks,
        executor: Executor,
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._membership = membership
        self._links = links
        self._executor = executor
        # The highest term seen. It is not stored: terms only rank the coordinators that are alive.
        self._term = 0
        self._restarted = bool(ledger.specs)
        self.ballot: Ballot | None = None  # the one followed, or this node's own
        # The state: exactly one of these three is set.
        self._election: Election | None = Election(context, membership, ())
        self.upstream: PeerLink | None = None
        self.coordinating: Coordinator | None = None

    @property
    def coordinator(self) -> str | None:
        return self.ballot.node if self.ballot else None

    def leading(self, link: PeerLink) -> Coordinator | None:
        """This node as coordinator, if the link is that of one of its followers."""
        leads = self.coordinating and self.coordinating.has_link(link.id)
        return self.coordinating if leads else None

    def check(self) -> None:
        """Assert what holds between any two events."""
        states = (self._election, self.upstream, self.coordinating)
        assert sum(state is not None for state in states) == 1, "a node is in one state"
        assert (self.ballot is None) == (self._election is not None), "only a seeker has no ballot"
        assert (self.coordinator == self._context.address) == (self.coordinating is not None)
        assert self.upstream is None or self.upstream.id in self._links.open
        assert self.ballot is None or self.ballot.term <= self._term

    def _hello(self) -> Hello:
        stale = self.upstream and (
            self._context.now - self.upstream.heard_at > timing.RECENTLY_HEARD_SECONDS
        )
        return Hello(
            self._context.info,
            self._term,
            None if stale else self.ballot,
            tuple(self._membership.members),
            tuple(self._ledger.specs),
            tuple(self._ledger.outcomes),
        )

    def probe(self, address: str, *, afresh: bool = False) -> None:
        pending = (link.dialled for link in self._links.open.values() if link.hello is None)
        if afresh or address not in pending:
            self._context.send(self._links.dial(address).id, self._hello())

    def on_hello(self, link: PeerLink, hello: Hello) -> None:
        peer, me = hello.info.address, self._context.address
        link.hello = hello
        if link.dialled is None:
            self._context.send(link.id, self._hello())
        else:
            self._membership.resolve(link.dialled, peer)
            if self.coordinating:
                self.coordinating.on_probe_answered(link.dialled, hello.info)
        if peer == me:
            self._on_own_address(link, hello)
            return
        self._term = max(self._term, hello.term)
        self._membership.learn([peer] if self.upstream else [peer, *hello.members])
        link.live_jobs, link.ended_jobs = set(hello.live_jobs), set(hello.ended_jobs)
        self._links.share_ledger(link)
        # A ballot in this node's name is no rival: it is its own, or dates from before a restart.
        rival = hello.follows if hello.follows and hello.follows.node != me else None
        if self._election:
            self._election.on_answer(link.dialled, peer, has_coordinator=rival is not None)
        if rival and rival.node != self.coordinator and not (self.ballot and rival < self.ballot):
            if rival.node == peer:
                self._follow(link, rival)
                return
            self.probe(rival.node)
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

    def on_report(self, link: PeerLink, hello: Hello, report: messages.Report) -> None:
        if self.coordinating is None or self.ballot is None:  # it resigned after its Hello
            self._links.close(link.id)
            return
        if hello.term > self.ballot.term or self.ballot.term == 0:
            # A node that has seen a higher term joins. Move above that term, so that its owner
            # gives way if it returns, and the followers need not change over again.
            self.coordinating.ballot = self.adopt(Ballot(self._term + 1, self._context.address))
        self._links.share_ledger(link)
        self.coordinating.admit(link.id, hello.info, report, verified=bool(link.dialled))

    def on_peer_gone(self, link: PeerLink, reason: str, *, on_purpose: bool) -> None:
        if link is self.upstream:
            text = f"lost coordinator {self.coordinator}: {reason}"
            self._context.log(text, "info" if on_purpose else "warning")
            thought_lost = [*self._membership.lost, self.coordinator or ""]
            self._leave_role()
            self._election = Election(self._context, self._membership, thought_lost)
        elif leading := self.leading(link):
            leading.on_node_gone(link.id, reason, on_purpose=on_purpose)
        elif link.dialled is not None and link.hello is None:
            if self._membership.is_worth_logging(link.dialled, reason):
                self._context.log(f"cannot reach {link.dialled}: {reason}")
            if self._election:
                self._election.on_no_answer(link.dialled)
            elif self.coordinating:
                self.coordinating.on_probe_failed(link.dialled, reason)

    def hold_election(self) -> None:
        """Take the election a step further, if there is one."""
        election = self._election
        if election is None:
            return
        for address in election.ask():
            self.probe(address)
        if not election.may_stand():
            return
        known = [*self._membership.members, *self._membership.seeds()]
        # One that has never met its peers stands with term 0, and so unseats nobody later.
        stranger = bool(known) and not election.answered and self._term == 0
        expected, settle_seconds = election.answered, timing.SETTLE_SECONDS
        if self._restarted:
            expected, settle_seconds = set(self._membership.members), timing.RESTART_SETTLE_SECONDS
        self._leave_role()
        ballot = self.adopt(Ballot(0 if stranger else self._term + 1, self._context.address))
        self._context.log(f"coordinating in term {ballot.term}")
        self.coordinating = Coordinator(
            self._context, ballot, self._ledger, self._membership, self._links
        )
        self.coordinating.await_reports(expected, settle_seconds)
        self._executor.attach(LOCAL, self._context.address)
        for address in sorted(election.answered):
            self.probe(address, afresh=True)

    def _follow(self, link: PeerLink, ballot: Ballot) -> None:
        self._leave_role()
        self.upstream = link
        self.adopt(ballot)
        self._context.log(f"following coordinator {ballot.node} in term {ballot.term}")
        self._executor.attach(link.id, ballot.node)

    def adopt(self, ballot: Ballot) -> Ballot:
        self.ballot = ballot
        self._term = max(self._term, ballot.term)
        return ballot

    def _leave_role(self) -> None:
        if self.coordinating:
            self.coordinating.resign()
        if self.upstream:
            self._links.close(self.upstream.id)
        self._executor.detach()
        self._context.local.clear()
        self._election = self.upstream = self.coordinating = self.ballot = None
        self._restarted = False
