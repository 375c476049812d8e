"""Finding the coordinator. At any time a node seeks one, follows one, or is one.

Two nodes meet on a probe: a link on which neither follows the other. For as long as it is open,
each end tells the other its `View`. The end that dialled closes it, once it seeks no more.
"""

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.calls.host import BatchHost
from peermr_protocol.cluster.coordinator import Coordinator
from peermr_protocol.cluster.election import Election
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLink, PeerLinks
from peermr_protocol.cluster.probes import Probes
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import LinkClosed, LinkId
from peermr_protocol.executor.executor import Executor
from peermr_protocol.records import messages
from peermr_protocol.records.messages import Ballot, Hello, View
from peermr_protocol.scheduler.node_table import Member


class Role:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        membership: Membership,
        links: PeerLinks,
        executor: Executor,
        batches: BatchHost,
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._membership = membership
        self._links = links
        self._executor = executor
        self._batches = batches
        self._probes = Probes(context)
        # The highest term seen. It is not stored: terms only rank the coordinators that are alive.
        self._term = 0
        self._restarted = bool(ledger.specs)
        self.ballot: Ballot | None = None  # the one followed, or this node's own
        # The state: exactly one of these three is set.
        self._election: Election | None = Election(context, membership, None)
        self.upstream: PeerLink | None = None
        self.coordinating: Coordinator | None = None
        self._has_roster_from_upstream = False
        self._stay_out_until = 0.0
        self._repeat_view_at = 0.0

    @property
    def coordinator(self) -> str | None:
        return self.ballot.node if self.ballot else None

    def leading(self, link: PeerLink) -> Coordinator | None:
        """This node as coordinator, if the link is that of one of its followers."""
        leads = self.coordinating and self.coordinating.has_link(link.id)
        return self.coordinating if leads else None

    def check(self) -> None:
        """Assert what holds between any two events."""
        unset = (self._election, self.upstream, self.coordinating).count(None)
        assert unset == 2, "a node is in one state"
        if self.ballot is None:
            assert self._election is not None, "only a seeker has no ballot"
        else:
            assert self._election is None and self.ballot.term <= self._term
            assert (self.ballot.node == self._context.address) == (self.coordinating is not None)
        assert self.upstream is None or self.upstream.id in self._links.open

    def on_tick(self) -> None:
        if self.coordinating and (heir := self.coordinating.choose_heir()):
            self._hand_over(self.coordinating, heir)
        repeat = self._context.now >= self._repeat_view_at
        if repeat:
            self._repeat_view_at = self._context.now + timing.HEARTBEAT_SECONDS
        self._tend_probes(repeat=repeat)
        absent: dict[str, float] = {}
        if self.coordinating:
            absent = self.coordinating.to_probe()
        elif self._has_roster_from_upstream:  # which tells what the coordinator probes itself
            absent = dict.fromkeys(self._membership.absent_seeds(), 0.0)
        for address in self._probes.due(absent, self._links.dialling()):
            self.probe(address)

    def on_roster(self, roster: messages.Roster) -> None:
        self._membership.set_roster(roster)
        self._has_roster_from_upstream = True

    def on_job_watched(self) -> None:
        """A client has come here for its work, so this node is not the one that was cut off."""
        if self.coordinating and self.coordinating.ballot.term == 0 and self._term:
            self._raise_term(self.coordinating)

    # Probes

    def _view(self) -> View:
        is_hidden = self._context.address in self._membership.hidden
        if self.upstream:
            silence = self._context.now - self.upstream.heard_at
            if silence > self._context.patience(timing.SILENCE_SECONDS) * timing.RECENT_SHARE:
                return View(self._term, None, is_hidden)
        return View(self._term, self.ballot, is_hidden)

    def _say_hello(self, link: PeerLink) -> None:
        link.our_view = view = self._view()
        jobs = tuple(self._ledger.specs), tuple(self._ledger.outcomes)
        info, members = self._context.info, self._membership.members
        hello = Hello(info, view.term, view.follows, members, *jobs, view.is_hidden)
        self._context.send(link.id, hello)

    def probe(self, address: str) -> None:
        # All the other nodes may be dialling it too.
        crowd_seconds = len(self._membership.members) * timing.HANDSHAKE_SECONDS
        self._say_hello(self._links.dial(address, timing.DIAL_SECONDS + crowd_seconds))

    def _tend_probes(self, *, repeat: bool = False) -> None:
        for link in list(self._links.probes.values()):
            self._tend(link, repeat=repeat)

    def _tend(self, link: PeerLink, *, repeat: bool = False) -> None:
        """Tell the peer what has changed, and close a probe that has done its work."""
        if link.hello is None or link.id not in self._links.probes:
            return
        view = self._view()
        if repeat or view != link.our_view:
            link.our_view = view
            self._context.send(link.id, view)
        if link.may_close and not self._election:
            self._links.close(link.id)

    def on_hello(self, link: PeerLink, hello: Hello) -> None:
        peer = hello.info.address
        if self._context.now < self._stay_out_until:
            self._links.close(link.id)
            return
        link.hello, link.their_view = hello, View(hello.term, hello.follows, hello.is_hidden)
        if link.dialled is None:
            if peer != self._context.address:
                self._on_dialled()
            self._say_hello(link)
        else:
            self._membership.resolve(link.dialled, peer)
            if self.coordinating:
                self.coordinating.on_probe_answered(link.dialled, hello.info)
        if peer == self._context.address:
            self._on_own_address(link, hello)
            return
        self._membership.learn([peer])
        if self.coordinating:
            self.coordinating.on_hearsay(hello.members)
        elif not self._membership.has_roster:
            self._membership.learn(hello.members)
        link.live_jobs, link.ended_jobs = set(hello.live_jobs), set(hello.ended_jobs)
        self._links.share_ledger(link)
        self._consider(link, may_follow=True)
        if link.dialled is None:
            self._context.send(link.id, messages.Bye())
        self._tend(link)

    def _on_dialled(self) -> None:
        self._membership.set_hidden(self._context.address, False)
        if self.coordinating:
            self.coordinating.reachability.on_dialled()

    def on_view(self, link: PeerLink, view: View) -> None:
        if link.id in self._links.probes:
            link.their_view = view
            # After its Bye, the end that accepted must expect the link to close at any moment.
            self._consider(link, may_follow=link.dialled is not None)

    def on_bye(self, link: PeerLink) -> None:
        link.may_close = link.dialled is not None
        self._tend(link)

    def _consider(self, link: PeerLink, *, may_follow: bool) -> None:
        """Act on the peer's newest view."""
        assert link.hello and link.their_view
        peer, rival = link.hello.info.address, self._rival_named_on(link)
        self._term = max(self._term, link.their_view.term)
        if rival and rival.node != self.coordinator and rival.outranks(self.ballot):
            is_best = not (self._election and self._election.awaits_better_than(rival))
            if rival.node == peer and may_follow and is_best:
                self._follow(link, rival)
            elif not self._election and rival.node not in self._links.dialling():
                self.probe(rival.node)
        self._tell_election(link)

    def _rival_named_on(self, link: PeerLink) -> Ballot | None:
        # A ballot in this node's name is no rival: it is its own, or dates from before a restart.
        ballot = link.their_view.follows if link.their_view else None
        return ballot if ballot and ballot.node != self._context.address else None

    def _tell_election(self, link: PeerLink) -> None:
        if self._election and link.hello:
            assert link.their_view
            peer, rival = link.hello.info.address, self._rival_named_on(link)
            # Each goes by what the other says of itself, so that they agree on who is ahead.
            self._membership.set_hidden(peer, link.their_view.is_hidden)
            self._election.on_answer(link.id, link.dialled, peer, rival)

    def _on_own_address(self, link: PeerLink, hello: Hello) -> None:
        if hello.info.incarnation != self._context.info.incarnation:
            text = f"another node also advertises {hello.info.address}; give each its own address"
            self._context.log(text, "warning")
        self._links.close(link.id)
        if link.dialled is not None:
            self._membership.drop_if_lost(link.dialled)
            if self._election:
                self._election.on_no_answer(link.dialled)

    def on_report(self, link: PeerLink, hello: Hello, report: messages.Report) -> None:
        if self.coordinating is None or self.ballot is None:  # it has resigned meanwhile
            self._links.close(link.id)
            self.on_peer_gone(link, LinkClosed(link.id), on_purpose=True)
            return
        assert link.their_view
        if link.their_view.term > self.ballot.term or self.ballot.term == 0:
            # A node that has seen a higher term joins. Move above that term, so that its owner
            # gives way if it returns, and the followers need not change over again.
            self._raise_term(self.coordinating)
        del self._links.probes[link.id]
        self._links.share_ledger(link)
        self._links.share_history(link)
        self.coordinating.admit(link.id, hello.info, report)

    def on_peer_gone(self, link: PeerLink, closed: LinkClosed, *, on_purpose: bool) -> None:
        if link is self.upstream:
            self._lose_coordinator(closed, on_purpose=on_purpose)
        elif leading := self.leading(link):
            leading.on_node_gone(closed, on_purpose=on_purpose)
        elif link.dialled is not None and link.hello is None:
            if self._membership.is_worth_logging(link.dialled, closed.reason):
                self._context.log(f"cannot reach {link.dialled}: {closed.reason}")
            if self._election:
                self._election.on_no_answer(link.dialled)
            elif self.coordinating:
                self.coordinating.on_probe_failed(
                    link.dialled, closed.reason, broke_protocol=closed.broke_protocol
                )
        elif self._election:
            self._election.on_link_closed(link.id, link.dialled)

    # Changes of state

    def hold_election(self) -> None:
        """Take the election a step further, if there is one."""
        if self._election is None or self._context.now < self._stay_out_until:
            return
        for address in self._election.ask():
            if all(link.dialled != address for link in self._links.probes.values()):
                self.probe(address)
        if self._election.may_stand():
            self._stand(self._election)

    def _hand_over(self, coordinating: Coordinator, heir: Member) -> None:
        """Follow the heir on the link that it came by, since a new one may take long to open."""
        ballot = Ballot(self._term + 1, heir.address)
        coordinating.hand_over(heir, ballot)
        link = self._links.turn_round(heir.link)
        self._context.send(link.id, replace(self._view(), follows=None))
        self._follow(link, ballot)

    def on_handover(self, link: PeerLink, ballot: Ballot) -> None:
        is_heir = ballot.node == self._context.address
        if is_heir:
            self._links.turn_round(link.id).has_dialled = True  # or it would not be the heir
            self.upstream = None
        self._term = max(self._term, ballot.term - 1)
        self._leave_role()
        self._election = Election(self._context, self._membership, None)
        if is_heir:
            self._stand(self._election)
        else:
            self._election.await_heir(ballot)

    def _raise_term(self, coordinating: Coordinator) -> None:
        coordinating.ballot = self.adopt(Ballot(self._term + 1, self._context.address))

    def _lose_coordinator(self, closed: LinkClosed, *, on_purpose: bool) -> None:
        former = self.coordinator
        assert former is not None
        text = f"lost coordinator {former}: {closed.reason}"
        self._context.log(text, "info" if on_purpose else "warning")
        if self._membership.is_member(former):
            self._membership.mark_lost(former)
        self._leave_role()
        self._election = Election(self._context, self._membership, former)
        if closed.broke_protocol:
            # Joining again at once would end the same way, and standing would unseat the others.
            self._stay_out_until = self._context.now + timing.STAY_OUT_SECONDS
            text = f"taking no part for {timing.STAY_OUT_SECONDS:g} s: {closed.reason}"
            self._context.log(text, "warning")
            for link_id in list(self._links.probes):
                self._links.close(link_id)
        for link in self._links.probes.values():
            self._tell_election(link)
        self._tend_probes()

    def _stand(self, election: Election) -> None:
        membership = self._membership
        # One that is cut off, or has never met its peers, stands with term 0 and unseats nobody.
        has_peers = bool(membership.line_of_succession())
        is_stranger = has_peers and not election.answered and self._term == 0
        term = 0 if is_stranger or election.is_cut_off else self._term + 1
        expected, settle_seconds = set(election.answered), timing.SETTLE_SECONDS
        if self._restarted:
            expected, settle_seconds = set(membership.members), timing.RESTART_SETTLE_SECONDS
        elif membership.has_roster:
            expected = (expected | membership.alive.keys()) - election.unreachable
        self._leave_role()
        membership.start_own_roster()
        ballot = self.adopt(Ballot(term, self._context.address))
        self._context.log(f"coordinating in term {ballot.term}")
        self.coordinating = Coordinator(
            self._context, ballot, self._ledger, membership, self._links
        )
        self.coordinating.await_reports(expected, settle_seconds)
        self._report(LOCAL, ballot)

    def _follow(self, link: PeerLink, ballot: Ballot) -> None:
        self._leave_role()
        self.upstream = self._links.probes.pop(link.id)
        self.adopt(ballot)
        self._context.log(f"following coordinator {ballot.node} in term {ballot.term}")
        self._links.share_ledger(link)  # it may have grown while this node waited on the link
        self._links.share_history(link)
        self._report(link.id, ballot)

    def _report(self, link: LinkId, ballot: Ballot) -> None:
        self._executor.attach(link, ballot.node, self._batches.attach(link))
        self._tend_probes()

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
        self._batches.detach()
        self._context.local.clear()
        self._context.stop_starting()
        self._election = self.upstream = self.coordinating = self.ballot = None
        self._restarted = self._has_roster_from_upstream = False
