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
    def __init__(self, context: Context, membership: Membership, doubted: Collection[str]) -> None:
        self._context = context
        self._membership = membership
        self._doubted = set(doubted)  # asked too, but not waited for long
        self._began_at = self._unvouched_since = self._next_round_at = context.now
        self._asked_at: float | None = None
        self._waiting: set[str] = set()
        self._vouched = False
        self.answered: set[str] = set()

    def ask(self) -> list[str]:
        """The addresses to probe, if a round is due."""
        if self._asked_at is not None or self._context.now < self._next_round_at:
            return []
        members = sorted(self._membership.members, key=lambda a: (a in self._doubted, a))
        addresses = [*members[: timing.ASK_LIMIT], *self._membership.seeds()]
        self._asked_at = self._context.now
        self._waiting = set(addresses)
        self._vouched = False
        self.answered = set()
        return addresses

    def on_answer(self, dialled: str | None, address: str, *, vouches: bool) -> None:
        self._waiting.discard(dialled or address)
        self.answered.add(address)
        self._vouched |= vouches

    def on_no_answer(self, dialled: str) -> None:
        self._waiting.discard(dialled)
        self._doubted.add(dialled)

    def may_stand(self) -> bool:
        """Ends the round if it is over, and says whether it is this node's turn."""
        now = self._context.now
        if self._asked_at is None:
            return False
        patience = timing.ASK_SECONDS if self._waiting - self._doubted else timing.ASK_LOST_SECONDS
        if self._waiting and now < self._asked_at + patience:
            return False
        self._asked_at = None
        # At first a voucher has likely just not noticed yet. Later, it bridges a partition.
        pause = min((now - self._began_at) / 2, timing.ASK_SECONDS)
        self._next_round_at = now + max(pause, timing.TICK_SECONDS / 2)
        if self._vouched:
            self._unvouched_since = now
            return False
        ahead = sum(address < self._context.address for address in self.answered)
        turn = min(ahead * timing.STAGGER_SECONDS, timing.MAX_STAGGER_SECONDS)
        return now >= self._unvouched_since + turn
