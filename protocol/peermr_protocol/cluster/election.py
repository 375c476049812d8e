"""When a node without a coordinator may stand itself.

It asks its peers, in rounds. If one of them has just heard from a coordinator, there is no
election. Otherwise those who answered stand in the order of their addresses. There is no quorum:
an election only saves work, and the output's decision file keeps rival coordinators safe.
"""

from collections.abc import Collection

from peermr_protocol import timing
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.context import Context


class Election:
    def __init__(
        self, context: Context, membership: Membership, thought_lost: Collection[str]
    ) -> None:
        self._context = context
        self._membership = membership
        self._thought_lost = set(thought_lost)  # these are asked too, but not waited for long
        self._began_at = self._turns_began_at = self._next_round_at = context.now
        self._asked_at: float | None = None
        self._waiting: set[str] = set()
        self._has_heard_of_coordinator = False
        self.answered: set[str] = set()

    def ask(self) -> list[str]:
        """The addresses to probe, if a round is due."""
        if self._asked_at is not None or self._context.now < self._next_round_at:
            return []
        members = sorted(self._membership.members, key=lambda a: (a in self._thought_lost, a))
        addresses = [*members[: timing.ASK_LIMIT], *self._membership.seeds()]
        self._asked_at = self._context.now
        self._waiting = set(addresses)
        self._has_heard_of_coordinator = False
        self.answered = set()
        return addresses

    def on_answer(self, dialled: str | None, address: str, *, has_coordinator: bool) -> None:
        self._waiting.discard(dialled or address)
        self.answered.add(address)
        self._has_heard_of_coordinator |= has_coordinator

    def on_no_answer(self, dialled: str) -> None:
        self._waiting.discard(dialled)
        self._thought_lost.add(dialled)

    def may_stand(self) -> bool:
        """Ends the round if it is over, and says whether it is this node's turn."""
        now = self._context.now
        if self._asked_at is None:
            return False
        patience = (
            timing.ASK_SECONDS if self._waiting - self._thought_lost else timing.ASK_LOST_SECONDS
        )
        if self._waiting and now < self._asked_at + patience:
            return False
        self._asked_at = None
        # A peer that still names the old coordinator will soon miss it too, so ask again quickly.
        # If it keeps naming it, only this node is cut off, and the rounds slow down.
        pause = min((now - self._began_at) / 2, timing.ASK_SECONDS)
        self._next_round_at = now + max(pause, timing.TICK_SECONDS / 2)
        if self._has_heard_of_coordinator:
            self._turns_began_at = now
            return False
        ahead = sum(address < self._context.address for address in self.answered)
        turn = min(ahead * timing.STAGGER_SECONDS, timing.MAX_STAGGER_SECONDS)
        return now >= self._turns_began_at + turn
