"""A coordinator's knowledge of which nodes can be dialled, itself among them.

A link shows only that its far end can be dialled. A node behind NAT or a firewall opens links like
any other, and is *hidden*. So the coordinator dials each node that came to it, and has one of those
that it went to dial back.
"""

from peermr_protocol import timing
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.records import messages
from peermr_protocol.scheduler.node_table import Member, NodeTable


class Reachability:
    def __init__(self, context: Context, membership: Membership, nodes: NodeTable) -> None:
        self._context = context
        self._membership = membership
        self._nodes = nodes
        self.in_doubt: dict[str, float] = {}  # the members to dial, each with since when
        self.problems: dict[str, str] = {}
        self._was_dialled = False
        self._dialling_back: Member | None = None
        self._asked_at = context.now

    def on_admitted(self, member: Member, *, says_hidden: bool) -> None:
        if member.link < 0:
            self.on_dialled()
            self.in_doubt[member.address] = self._context.now
            self._set_hidden(member, says_hidden)
        elif member.link != LOCAL:
            self._set_hidden(member, False)
            self._doubt_own_address()

    def on_gone(self, member: Member) -> None:
        self.in_doubt.pop(member.address, None)
        self.problems.pop(member.address, None)
        self._membership.set_hidden(member.address, False)
        if member is self._dialling_back:
            self._dialling_back = None
        if member.link < 0:
            self._doubt_own_address()

    def on_dialled(self) -> None:
        self._was_dialled, self._dialling_back = True, None

    def on_answer(self, address: str) -> None:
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
        if not self._was_dialled and self._dialling_back is None:
            self._dialling_back, self._asked_at = next(iter(self.dialable()), None), now
            if self._dialling_back:
                self._context.send(self._dialling_back.link, messages.DialBack())

    def dialable(self) -> list[Member]:
        """The other members that have answered a dial."""
        others = (member for member in self._nodes.members.values() if member.link != LOCAL)
        return [member for member in others if member.address not in self.in_doubt]

    def failed_to_dial_back(self) -> Member | None:
        """The member that was asked to dial this node long ago, if none has."""
        due_at = self._context.patience(self._asked_at + timing.DIAL_BACK_SECONDS)
        return None if self._was_dialled or self._context.now < due_at else self._dialling_back

    def _doubt_own_address(self) -> None:
        """An earlier dial says nothing now: the machine may have moved to another network."""
        self._was_dialled = any(member.link < 0 for member in self._nodes.members.values())

    def _set_hidden(self, member: Member, is_hidden: bool) -> None:
        member.is_hidden = is_hidden
        self._membership.set_hidden(member.address, is_hidden)
