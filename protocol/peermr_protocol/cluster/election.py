"""Whom a node without a coordinator asks, and when it may stand itself.

All nodes have the same roster, so they agree on a line of succession: the order of the addresses,
with the nodes that cannot be dialled at the end. A node dials the first in that line, and waits on
the open link until that node stands, or names another that does. So a failover costs each node one
handshake. The first in line has nobody to wait for. It stands once a few witnesses have said that
they have no coordinator either, and the former coordinator has not answered.

A node that is slow cannot be told from one that is dead. So a dial that is overdue stays open
while more nodes are asked, and any answer from further up the line keeps the asker from standing.
"""

from collections import deque
from collections.abc import Sequence

from peermr_protocol import timing
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.probes import BackOff
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import LinkId
from peermr_protocol.records.messages import Ballot


class Election:
    def __init__(self, context: Context, membership: Membership, former: str | None) -> None:
        self._context = context
        self._membership = membership
        self._former = former  # the coordinator that was lost, which may only have been slow
        self.answered: set[str] = set()
        self.unreachable: set[str] = set()
        self._queue: deque[str] = deque()  # whom to ask next
        self._queue_version = -1
        self._line_length = 0
        self._asked: set[str] = set()
        self._dialling: set[str] = set()
        self._failed: set[str] = set()
        self._due_at: dict[str, float] = {}  # the dials that are not yet overdue
        self._overdue_count = 0
        self._last_ask_at = context.now
        # The open links on which this node waits: those to a seeker that is ahead of it in the
        # line, and those whose peer names a coordinator.
        self._seekers_ahead: set[LinkId] = set()
        self._named: dict[LinkId, Ballot] = {}
        self._redials: dict[str, BackOff] = {}
        self._began_at = context.now

    @property
    def is_cut_off(self) -> bool:
        """Whether no node has answered, though some may live: this one's own link may be slow."""
        return bool(self._dialling) and not self.answered

    def await_heir(self, ballot: Ballot) -> None:
        """A coordinator has handed over. For a while, that counts as a peer that names the heir."""
        self._named[LOCAL] = ballot

    def on_answer(
        self, link: LinkId, dialled: str | None, peer: str, coordinator: Ballot | None
    ) -> None:
        """A peer has said, or said again, which coordinator it has."""
        for address in (dialled or peer, peer):
            self._end_dial(address)
            self._asked.add(address)
            self.unreachable.discard(address)
        self.answered.add(peer)
        self.on_link_closed(link)
        if coordinator is not None:
            self._named[link] = coordinator
        elif self._membership.is_ahead(peer):
            self._seekers_ahead.add(link)

    def on_no_answer(self, dialled: str) -> None:
        self._end_dial(dialled)
        self._failed.add(dialled)
        self.unreachable.add(dialled)

    def on_link_closed(self, link: LinkId, dialled: str | None = None) -> None:
        """Stop waiting on a link, and for the dial to `dialled` that it was serving as."""
        if dialled is not None:
            self._end_dial(dialled)
        self._seekers_ahead.discard(link)
        self._named.pop(link, None)

    def ask(self) -> list[str]:
        """The addresses to dial now."""
        self._note_overdue()
        if self._context.now > self._context.patience(self._began_at + timing.SILENCE_SECONDS):
            self._named.pop(LOCAL, None)
        addresses = []
        for address in dict.fromkeys(ballot.node for ballot in self._named.values()):
            redial = self._redials.setdefault(address, BackOff())
            if address not in self._dialling and redial.take_turn(self._context.now):
                addresses.append(self._begin_dial(address))
        while peer := self._next_in_line():
            addresses.append(self._begin_dial(peer))
        return addresses

    def awaits_better_than(self, ballot: Ballot) -> bool:
        """Whether a peer names a higher ballot, whose owner this node may yet reach."""
        named = self._named.values()
        return any(other.outranks(ballot) and other.node not in self._failed for other in named)

    def may_stand(self) -> bool:
        if self._named or self._seekers_ahead or self._due_at:
            return False
        # While its peers may still be starting, a node that has reached none asks them again.
        return bool(self.answered) or not (self._asked and self._context.is_starting)

    def _next_in_line(self) -> str | None:
        if self._named:
            return None
        idle_seconds = self._context.now - self._last_ask_at
        if self._seekers_ahead:
            # That seeker may be cut off from a coordinator that this node could reach.
            is_stuck = idle_seconds > self._context.patience(timing.MAX_PROBE_SECONDS)
            if not is_stuck or self._due_at:
                return None
            return self._unasked_former() or self._first_unasked()
        all_refused = not (self.answered or self._dialling)
        if all_refused and self._context.is_starting and idle_seconds > timing.FIRST_PROBE_SECONDS:
            self._asked.clear()
            self._queue_version = -1
        waiting = len(self._due_at) - (self._former in self._due_at)
        is_full = waiting + self._overdue_count >= timing.MAX_UNANSWERED_ASKS
        address = None if is_full else self._first_unasked()
        # Each round of overdue dials triples the next. Refusals are quick, and widen it less.
        extra = 2 * self._overdue_count + len(self.unreachable) // 4
        if address is not None and self._membership.is_ahead(address):
            return address if waiting <= extra else None
        # Only a node that may stand asks the former coordinator. If all did, one that was merely
        # slow would have a handshake with each of them to get through.
        if former := self._unasked_former():
            return former
        lacking = timing.WITNESSES - len(self.answered)
        return address if lacking > 0 and waiting < lacking + extra else None

    def _unasked_former(self) -> str | None:
        return None if self._former in self._asked else self._former

    def _first_unasked(self) -> str | None:
        if self._queue_version != self._membership.version:
            self._queue_version = self._membership.version
            line = self._membership.line_of_succession()
            self._line_length = len(line)
            self._queue = deque(_asking_order(line, sum(map(self._membership.is_ahead, line))))
        while self._queue and self._queue[0] in self._asked:
            self._queue.popleft()
        return self._queue[0] if self._queue else None

    def _begin_dial(self, address: str) -> str:
        seconds = timing.ASK_SECONDS
        if address == self._former:
            seconds = timing.ASK_FORMER_SECONDS
        elif self._membership.is_ahead(address):  # all the others may be dialling it too
            seconds += self._line_length * timing.HANDSHAKE_SECONDS
        self._last_ask_at = self._context.now
        self._asked.add(address)
        self._dialling.add(address)
        self._due_at[address] = self._context.now + seconds
        return address

    def _end_dial(self, address: str) -> None:
        self._dialling.discard(address)
        self._due_at.pop(address, None)

    def _note_overdue(self) -> None:
        if self._context.is_starting:
            return
        for address, due_at in list(self._due_at.items()):
            if self._context.now >= self._context.patience(due_at):
                del self._due_at[address]
                self.unreachable.add(address)
                self._overdue_count += address != self._former


def _asking_order(line: Sequence[str], place: int) -> list[str]:
    """First those ahead of this node, and then those behind it, as witnesses.

    After the head of the line come steps that halve the way to this node, and then its nearest
    neighbours. So a long stretch of dead nodes is crossed in a few dials.
    """
    ahead = line[:place]
    head = ahead[: timing.WITNESSES]
    steps = [ahead[-(len(ahead) >> shift)] for shift in range(1, len(ahead).bit_length())]
    return [*head, *steps, *reversed(ahead), *line[place:]]
