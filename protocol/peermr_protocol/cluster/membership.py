"""Which nodes this one knows of, and when to look for the absent ones again."""

from collections.abc import Iterable, Sequence

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import StoreMembers


class Membership:
    def __init__(self, context: Context, join: Sequence[str], saved: Sequence[str]) -> None:
        self._context = context
        # A --join address may be another name for a member, or for this very node.
        self._join = {address: address for address in join}
        self._probes: dict[str, tuple[float, float]] = {}  # by address: next time, last pause
        self.members = dict.fromkeys(address for address in saved if address != context.address)
        self.alive: tuple[str, ...] = ()  # the coordinator's roster, as last heard
        self._stored = set(self.members)
        self._troubles: dict[str, str] = {}

    @property
    def lost(self) -> tuple[str, ...]:
        alive = set(self.alive)
        return tuple(address for address in self.members if address not in alive)

    def seeds(self) -> list[str]:
        """The --join addresses that are not known to be this node's or a member's own."""
        return [
            given
            for given, actual in self._join.items()
            if actual != self._context.address and given not in self.members
        ]

    def absent(self, *, members_too: bool) -> list[str]:
        present = {*self.alive, self._context.address}
        seeds = [given for given, actual in self._join.items() if actual not in present]
        return list(dict.fromkeys([*seeds, *(self.lost if members_too else ())]))

    def resolve(self, dialled: str, actual: str) -> None:
        if dialled in self._join:
            self._join[dialled] = actual
            self._troubles.pop(dialled, None)

    def is_worth_logging(self, dialled: str, trouble: str) -> bool:
        """A failed dial is logged only for a --join address, and only when its cause changes."""
        if dialled not in self._join or self._troubles.get(dialled) == trouble:
            return False
        self._troubles[dialled] = trouble
        return True

    def learn(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            if address != self._context.address and len(self.members) < timing.MAX_MEMBERS:
                self.members[address] = None

    def forget(self, address: str) -> None:
        self.members.pop(address, None)

    def set_roster(self, alive: Sequence[str], lost: Sequence[str]) -> None:
        self.alive = tuple(alive)
        self.members = {}
        self.learn([*alive, *lost])

    def due(self, addresses: Sequence[str]) -> list[str]:
        """Those to probe now. An address that is left out starts afresh when it is next given."""
        now = self._context.now
        self._probes = {address: self._probes.get(address, (now, 0.0)) for address in addresses}
        due = [address for address, (at, _) in self._probes.items() if at <= now]
        due.sort(key=self._probes.__getitem__)
        del due[timing.PROBES_PER_TICK :]
        for address in due:
            pause = 2 * self._probes[address][1] or timing.FIRST_PROBE_SECONDS
            pause = min(pause, timing.MAX_PROBE_SECONDS)
            self._probes[address] = now + pause, pause
        return due

    def store(self) -> None:
        """Keep the members on disk, so that a node started without --join finds them again."""
        if self.members.keys() != self._stored:
            self._stored = set(self.members)
            self._context.emit(StoreMembers(tuple(self.members)))
