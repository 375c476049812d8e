"""A coordinator's knowledge of which nodes can be dialled, itself among them.

A link shows only that its far end can be dialled. A node behind NAT or a firewall opens links like
any other, and is *hidden*. So the coordinator dials each node that came to it, and if none did, it
has one dial back. It does that again now and then, since its machine may move to another network.
"""

from peermr_protocol import timing
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLinks
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.records import messages
from peermr_protocol.scheduler.node_table import Member
from peermr_protocol.scheduler.scheduler import Scheduler


class Reachability:
    def __init__(
        self, context: Context, membership: Membership, links: PeerLinks, scheduler: Scheduler
    ) -> None:
        self._links = links
        self._context = context
        self._membership = membership
        self._scheduler = scheduler
        self._nodes = scheduler.nodes
        self._blocks = scheduler.blocks
        self.in_doubt: dict[str, float] = {}  # the members to dial, each with since when
        self._new: set[str] = set()  # those of them that have yet to answer their first dial
        self.problems: dict[str, str] = {}
        self._dialled_at: float | None = None  # None if a later link has put that in doubt
        self._dialling_back: Member | None = None
        self._dial_back_by = context.now

    def on_admitted(self, member: Member) -> None:
        if member.link == LOCAL:
            return
        link = self._links.open[member.link]
        if link.has_dialled:
            self.on_dialled()
        else:
            self._dialled_at = None
        if link.dialled is None:
            self.in_doubt[member.address] = self._context.now
            self._new.add(member.address)
        assert link.their_view
        self._set_hidden(member, link.dialled is None and link.their_view.is_hidden)

    def on_gone(self, member: Member) -> None:
        self.in_doubt.pop(member.address, None)
        self._new.discard(member.address)
        self.problems.pop(member.address, None)
        self._membership.set_hidden(member.address, False)
        if member is self._dialling_back:
            self._dialling_back = None

    def on_dialled(self) -> None:
        self._dialled_at, self._dialling_back = self._context.now, None

    def on_answer(self, address: str) -> None:
        self._new.discard(address)
        if self.in_doubt.pop(address, None) is not None:
            self.problems.pop(address, None)
            self._set_hidden(self._nodes.members[address], False)

    def on_no_answer(self, address: str, reason: str) -> None:
        if address in self.in_doubt and address not in self.problems:
            member = self._nodes.members[address]
            self._set_hidden(member, True)
            self.problems[address] = problem = (
                f"the coordinator cannot reach this node at {address} ({reason}); "
                "open that port, or give --advertise an address that other nodes can reach"
            )
            self._context.log(f"node {address}: {problem}", "warning")
            self._context.send(member.link, messages.Warn(problem))

    def on_tick(self) -> None:
        now = self._context.now
        while self._nodes.unheard:
            member, _ = self._nodes.unheard.popitem()
            if member.link != LOCAL:
                self.in_doubt.setdefault(member.address, now)
        if self._new:
            self._hide_the_silent()
        is_recent = self._dialled_at is not None and now < self._dialled_at + timing.REDIAL_SECONDS
        has_proof = is_recent or any(member.link < 0 for member in self._nodes.members.values())
        if not (has_proof or self._dialling_back):
            self._ask_to_dial_back()

    def dialable(self) -> list[Member]:
        """The other members that have answered a dial."""
        others = (member for member in self._nodes.members.values() if member.link != LOCAL)
        return [member for member in others if member.address not in self.in_doubt]

    def failed_to_dial_back(self) -> Member | None:
        """The member that was asked to dial this node long ago, if none has."""
        is_due = self._context.now >= self._context.patience(self._dial_back_by)
        return self._dialling_back if is_due else None

    def _hide_the_silent(self) -> None:
        """Take new members that do not answer for hidden: a dial may take 7 s to fail."""
        crowd_seconds = len(self._nodes.members) * timing.HANDSHAKE_SECONDS
        limit = self._context.now - self._context.patience(timing.HIDDEN_SECONDS + crowd_seconds)
        dialled_at = {link.dialled: link.heard_at for link in self._links.probes.values()}
        for node in sorted(self._new & self._links.dialling()):
            if max(dialled_at[node], self.in_doubt[node]) < limit:  # the dial may be the older
                self._new.remove(node)
                self._set_hidden(self._nodes.members[node], True)

    def _ask_to_dial_back(self) -> None:
        """Ask a member to dial this node. One on a slow link gets longer to do so."""
        member = min(self.dialable(), key=self._blocks.is_behind, default=None)
        if member is not None:
            seconds = timing.DIAL_BACK_SECONDS if self._dialled_at is None else timing.DIAL_SECONDS
            if self._blocks.is_behind(member):
                seconds = timing.REDIAL_SECONDS
            seconds += timing.LAG_FACTOR * self._links.open[member.link].dial_seconds
            self._dialling_back, self._dial_back_by = member, self._context.now + seconds
            self._context.send(member.link, messages.DialBack())

    def _set_hidden(self, member: Member, is_hidden: bool) -> None:
        self._scheduler.set_hidden(member, is_hidden)
        self._membership.set_hidden(member.address, is_hidden)
