"""Which nodes this one knows of: the living, the lost, and the addresses that it was given."""

import math
from collections.abc import Iterable, Sequence

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import StoreMembers
from peermr_protocol.records.messages import Roster


class Membership:
    def __init__(self, context: Context, join: Sequence[str], saved: Sequence[str]) -> None:
        self._context = context
        # A --join address may be another name for a member, or for this very node.
        self._join = {address: address for address in join}
        # A member is in exactly one of these two. A node that is only known by name counts as lost.
        self.alive: dict[str, None] = {}  # as the coordinator last said; this node may be in it
        self.lost_at = {address: context.now for address in saved if address != context.address}
        # The last few that were forgotten in time. They may be the far side of a long partition.
        self._forgotten: tuple[str, ...] = ()
        self._sought: frozenset[str] = frozenset()  # the --join addresses of the coordinator
        self.hidden: frozenset[str] = frozenset()  # those that can dial, but not be dialled
        self.has_roster = False
        self.version = 0  # rises with every change
        self._members: tuple[str, ...] | None = None
        self._absent_seeds: list[str] | None = None
        self._stored: tuple[str, ...] | None = self.members
        self._troubles: dict[str, str] = {}

    @property
    def members(self) -> tuple[str, ...]:
        """The other nodes, living or lost, in the order of their addresses."""
        if self._members is None:
            others = (self.alive.keys() | self.lost_at.keys()) - {self._context.address}
            self._members = tuple(sorted(others))
        return self._members

    def is_member(self, address: str) -> bool:
        return address in self.alive or address in self.lost_at

    def is_known(self, address: str) -> bool:
        return self.is_member(address) or address in self._join or address in self._forgotten

    def line_of_succession(self) -> list[str]:
        """The other nodes that may be alive, in the order in which they stand."""
        possible = self.alive if self.has_roster else {*self.members, *self.absent_seeds()}
        return sorted((node for node in possible if node != self._context.address), key=self._rank)

    def is_ahead(self, address: str) -> bool:
        """Whether it stands before this node does."""
        return self._rank(address) < self._rank(self._context.address)

    def _rank(self, address: str) -> tuple[bool, str]:
        return address in self.hidden, address

    def absent_seeds(self) -> list[str]:
        """The --join addresses that lead to no living member, and that no other node probes."""
        if self._absent_seeds is None:
            self._absent_seeds = [
                given
                for given, actual in self._join.items()
                if not (self.is_member(given) or given in self._sought)
                and not (actual in self.alive or actual == self._context.address)
            ]
        return self._absent_seeds

    def absent_since(self) -> dict[str, float]:
        """The addresses that a coordinator probes, each with since when it has been absent."""
        seeds = dict.fromkeys(self.absent_seeds(), 0.0)
        return seeds | dict.fromkeys(self._forgotten, -math.inf) | self.lost_at

    # What is learned from links

    def resolve(self, dialled: str, actual: str) -> None:
        self._troubles.pop(dialled, None)
        if self._join.get(dialled, actual) != actual:
            self._join[dialled] = actual
            self._changed()

    def is_worth_logging(self, dialled: str, trouble: str) -> bool:
        """A failed dial is logged only for a --join address, and only when its cause changes."""
        if dialled not in self._join or self._troubles.get(dialled) == trouble:
            return False
        self._troubles[dialled] = trouble
        return True

    def learn(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            has_room = len(self.alive) + len(self.lost_at) < timing.MAX_MEMBERS
            if has_room and not self.is_member(address) and address != self._context.address:
                self.mark_lost(address)

    def set_hidden(self, address: str, is_hidden: bool) -> None:
        if is_hidden != (address in self.hidden):
            self.hidden ^= {address}
            self._changed()

    def mark_alive(self, address: str) -> None:
        self._remove(address)
        self.alive[address] = None

    def mark_lost(self, address: str) -> None:
        self._remove(address)
        self.lost_at[address] = self._context.now

    def drop_if_lost(self, address: str) -> None:
        """Take a lost node off the roster. If it is a --join address, it is still probed."""
        if address in self.lost_at:
            self._remove(address)

    def forget(self, address: str) -> None:
        """Never look for it again, unless it comes back by itself."""
        self._join = {given: at for given, at in self._join.items() if address not in (given, at)}
        self._remove(address)

    def forget_the_long_lost(self) -> list[str]:
        limit = self._context.now - timing.FORGET_SECONDS
        expired = [address for address, at in self.lost_at.items() if at < limit]
        for address in sorted(expired, key=self.lost_at.__getitem__):
            self._remove(address)
            self._forgotten = (*self._forgotten, address)[-timing.KEPT_FORGOTTEN :]
        return expired

    # The roster

    def start_own_roster(self) -> None:
        """This node begins to coordinate. The others count as lost until they report."""
        others = (address for address in self.alive if address != self._context.address)
        self.lost_at |= dict.fromkeys(others, self._context.now)
        self.alive, self._sought, self.has_roster = {}, frozenset(), False
        self.hidden &= {self._context.address}
        self._changed()

    def roster(self) -> Roster:
        lost = {address: self._context.now - at for address, at in self.lost_at.items()}
        seeds = tuple(given for given in self._join if not self.is_member(given))
        hidden = tuple(sorted(self.hidden & self.alive.keys()))
        return Roster(tuple(sorted(self.alive)), lost, self._forgotten, seeds, hidden)

    def set_roster(self, roster: Roster) -> None:
        self.alive = dict.fromkeys(roster.alive)
        self.lost_at = {
            address: self._context.now - seconds
            for address, seconds in roster.lost.items()
            if address not in self.alive and address != self._context.address
        }
        self._forgotten, self.hidden = roster.forgotten, frozenset(roster.hidden)
        self._sought = frozenset((*roster.seeds, *roster.forgotten))
        self.has_roster = True
        self._changed()

    def store(self, *, again: bool = False) -> None:
        """Keep the members on disk, so that a node started without --join finds them again."""
        if self.members is not self._stored or again:
            if self.members != self._stored or again:
                self._context.emit(StoreMembers(self.members))
            self._stored = self.members

    def _remove(self, address: str) -> None:
        self.alive.pop(address, None)
        self.lost_at.pop(address, None)
        self._forgotten = tuple(other for other in self._forgotten if other != address)
        self._changed()

    def _changed(self) -> None:
        self.version += 1
        self._members = self._absent_seeds = None
