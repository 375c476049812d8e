"""Which nodes hold which blocks, and how soon they get those that they are sent."""

import math
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct, field

from peermr_protocol import timing
from peermr_protocol.records import messages
from peermr_protocol.records.agreement import files_of
from peermr_protocol.records.attempts import Receipt
from peermr_protocol.records.spec import BLOCK_COPIES, JobSpec
from peermr_protocol.scheduler.node_table import Member, NodeTable


class _Shelf(Struct):
    """One node's blocks."""

    held: set[str] = field(default_factory=set)
    frozen: set[str] = field(default_factory=set)  # on a disk that hangs, and so not counted
    awaited: dict[str, float] = field(default_factory=dict)  # each with when to give up
    waiting_since: float = 0.0  # for the next of those
    behind_until: float = 0.0


class BlockIndex:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._context = nodes.context
        self._holders: dict[str, tuple[str, ...]] = {}
        self._shelves: dict[str, _Shelf] = {}  # by node
        self._not_before: dict[str, float] = {}  # by block: when its copies may be ordered
        self._turn = 0
        self.version = 0  # rises whenever a node gets blocks

    def holders(self, block: str | None) -> tuple[str, ...]:
        return () if block is None else self._holders.get(block, ())

    def sources(self, block: str | None) -> tuple[str, ...]:
        """The holders that can be asked for it, with those on slow links last."""
        holders = (self._nodes.members[node] for node in self.holders(block))
        ranked = sorted(
            (member for member in holders if member.answers_requests), key=self.is_behind
        )
        return tuple(member.address for member in ranked)

    def has_all(self, blocks: Iterable[str]) -> bool:
        return all(block in self._holders for block in blocks)

    def lacking(self, member: Member, blocks: Iterable[str]) -> list[str]:
        held = self._shelves[member.address].held
        return [block for block in blocks if block not in held]

    def copies_lacking(self, block: str, is_for_all: bool) -> int:
        """How many more copies a block needs: at least one, while no holder can be asked."""
        members, holders = self._nodes.members, self.holders(block)
        wanted = len(members) if is_for_all else min(BLOCK_COPIES, len(members))
        is_in_reach = any(members[node].answers_requests for node in holders)
        return max(wanted - len(holders), not is_in_reach)

    def waited_seconds(self, member: Member) -> float:
        """How long the node has been waiting for its next block."""
        shelf = self._shelves[member.address]
        return self._context.now - shelf.waiting_since if shelf.awaited else 0.0

    def is_behind(self, member: Member) -> bool:
        """Whether it has waited long for a block, now or lately."""
        was_behind = self._context.now < self._shelves[member.address].behind_until
        return was_behind or self.waited_seconds(member) > timing.BEHIND_SECONDS

    def under_way(self, member: Member) -> list[str]:
        awaited = self._shelves[member.address].awaited
        return [block for block, until in awaited.items() if until > self._context.now]

    def add(self, node: str, blocks: Iterable[str]) -> bool:
        """Returns whether any of them had no holder before."""
        shelf, now = self._shelves.setdefault(node, _Shelf()), self._context.now
        before = len(self._holders)
        for block in blocks:
            if shelf.awaited.pop(block, None) is not None:
                if (seconds := now - shelf.waiting_since) > timing.BEHIND_SECONDS:
                    shelf.behind_until = now + 2 * seconds
                shelf.waiting_since = now
            if block not in shelf.held:
                shelf.held.add(block)
                self._holders[block] = (*self.holders(block), node)
                self.version += 1
        return len(self._holders) > before

    def remove(self, node: str, blocks: Sequence[str]) -> bool:
        """Returns whether any of them has no holder now."""
        shelf = self._shelves[node]
        before = len(self._holders)
        shelf.frozen.difference_update(blocks)
        for block in shelf.held.intersection(blocks):
            shelf.held.remove(block)
            self._holders[block] = tuple(other for other in self._holders[block] if other != node)
            if not self._holders[block]:
                del self._holders[block]
        return len(self._holders) < before

    def remove_node(self, node: str) -> None:
        self.freeze(node)
        del self._shelves[node]
        self._not_before.clear()  # another loss may follow

    def freeze(self, node: str) -> bool:
        """Take its blocks for lost, until `thaw`. Returns whether it had any."""
        shelf = self._shelves[node]
        held = list(shelf.held)
        self.remove(node, held)
        shelf.frozen.update(held)
        return bool(held)

    def thaw(self, node: str) -> bool:
        shelf = self._shelves[node]
        frozen, shelf.frozen = sorted(shelf.frozen), set()
        return self.add(node, frozen)

    def send(self, member: Member, blocks: Iterable[str]) -> None:
        """Have a node fetch these blocks. Holders that cannot be dialled bring them instead."""
        shelf, now = self._shelves[member.address], self._context.now
        fetched: dict[str, tuple[str, ...]] = {}
        given: dict[str, list[str]] = {}
        for block in blocks:
            if shelf.awaited.get(block, -math.inf) > now or not self._can_reach(member, block):
                continue
            if sources := self.sources(block):
                fetched[block] = sources
            else:
                given.setdefault(self.holders(block)[0], []).append(block)
            if not shelf.awaited:
                shelf.waiting_since = now
            shelf.awaited[block] = now + timing.COPY_SECONDS
        if fetched:
            self._nodes.send(member, messages.Keep(fetched))
        for holder, ids in given.items():
            self._nodes.send(self._nodes.members[holder], messages.Give(member.address, tuple(ids)))

    def delay_copies_of(self, receipt: Receipt, spec: JobSpec) -> None:
        """Put off copying the last step's parts, since the job may end before they are needed."""
        if all(stage.kind == "finishing" for stage in spec.stages[receipt.attempt.stage + 1 :]):
            seconds = timing.LAST_PART_SECONDS_PER_BYTE * sum(p.size for p in files_of([receipt]))
            until = self._context.now + min(seconds, timing.MAX_LAST_PART_SECONDS)
            self._not_before.update(dict.fromkeys(receipt.blocks, until))

    def on_tick(self) -> None:
        """Let overdue copies be ordered again, and have their holders dialled."""
        for shelf in self._shelves.values():
            for block, until in shelf.awaited.items():
                if -math.inf < until <= self._context.now:
                    shelf.awaited[block] = -math.inf
                    for node in self.holders(block)[:BLOCK_COPIES]:
                        self._nodes.unheard[self._nodes.members[node]] = None

    def replicate(self, needed: dict[str, bool]) -> bool:
        """Order some of the copies that are lacking. Returns whether any are.

        `needed` says of each block whether every node should hold it.
        """
        self._forget_awaited(needed)
        members = [m for m in self._nodes.members.values() if m.stalled_since is None]
        coming = {member: self.under_way(member) for member in members}
        takers: dict[str, list[Member]] = {}
        for member, blocks in coming.items():
            for block in blocks:
                takers.setdefault(block, []).append(member)
        lacking, now = False, self._context.now
        self._not_before = {b: at for b, at in self._not_before.items() if at > now and b in needed}
        all_answer = all(member.answers_requests for member in self._nodes.members.values())
        is_any_behind = any(map(self.is_behind, members))
        enough = min(BLOCK_COPIES, len(members)) if all_answer else math.inf
        for block, is_for_all in needed.items():
            if not is_for_all and len(self.holders(block)) >= enough:  # as for nearly all
                continue
            short = self.copies_lacking(block, is_for_all)
            if short <= 0 or block not in self._holders:
                continue
            lacking = True
            if block in self._not_before and all_answer and not is_any_behind:
                continue
            taken = takers.setdefault(block, [])
            # Start with another node each time, so that one with a full disk is not always asked.
            self._turn += 1
            for step in range(len(members)):
                if len(taken) >= short:
                    break
                member = members[(self._turn + step) % len(members)]
                has_room = len(coming[member]) < timing.COPIES_PER_NODE
                if has_room and member not in taken and self._can_reach(member, block):
                    coming[member].append(block)
                    taken.append(member)
        for member, blocks in coming.items():
            self.send(member, blocks)
        return lacking

    def _can_reach(self, member: Member, block: str) -> bool:
        """Whether the block is elsewhere, and one of the two ends can be dialled."""
        holders = self.holders(block)
        is_elsewhere = bool(holders) and member.address not in holders
        return is_elsewhere and (not member.is_hidden or bool(self.sources(block)))

    def _forget_awaited(self, needed: Container[str]) -> None:
        for shelf in self._shelves.values():
            for block in [b for b in shelf.awaited if b not in needed or b not in self._holders]:
                del shelf.awaited[block]
