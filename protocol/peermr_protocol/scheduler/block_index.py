"""Which nodes hold which blocks, and the copying that keeps enough of each."""

from collections.abc import Iterable, Sequence

from peermr_protocol import timing
from peermr_protocol.records import messages
from peermr_protocol.records.spec import BLOCK_BYTES, BLOCK_COPIES, JobSpec
from peermr_protocol.scheduler.node_table import Member, NodeTable


class BlockIndex:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._holders: dict[str, tuple[str, ...]] = {}
        self._held: dict[str, set[str]] = {}  # by node
        self._copying: dict[tuple[str, str], float] = {}  # block and node -> when to give up
        self._turn = 0

    def holders(self, block: str | None) -> tuple[str, ...]:
        return () if block is None else self._holders.get(block, ())

    def has_all(self, blocks: Iterable[str]) -> bool:
        return all(block in self._holders for block in blocks)

    def add(self, node: str, blocks: Iterable[str]) -> bool:
        """Returns whether any of them had no holder before."""
        held = self._held.setdefault(node, set())
        before = len(self._holders)
        for block in blocks:
            self._copying.pop((block, node), None)
            if block not in held:
                held.add(block)
                self._holders[block] = (*self.holders(block), node)
        return len(self._holders) > before

    def remove(self, node: str, blocks: Iterable[str]) -> bool:
        """Returns whether any of them has no holder now."""
        held = self._held[node]
        before = len(self._holders)
        for block in held.intersection(blocks):
            held.remove(block)
            self._holders[block] = tuple(other for other in self._holders[block] if other != node)
            if not self._holders[block]:
                del self._holders[block]
        return len(self._holders) < before

    def remove_node(self, node: str) -> None:
        self.remove(node, self._held[node])
        del self._held[node]
        self._copying = {key: until for key, until in self._copying.items() if key[1] != node}

    def replicate(self, needed: Iterable[str]) -> bool:
        """Order some of the copies that are lacking. Returns whether any are."""
        now = self._nodes.context.now
        members = list(self._nodes.members.values())
        self._copying = {key: until for key, until in self._copying.items() if until > now}
        load = dict.fromkeys(self._nodes.members, 0)
        under_way: dict[str, list[str]] = {}
        for block, node in self._copying:
            load[node] += 1
            under_way.setdefault(block, []).append(node)
        orders: dict[Member, dict[str, tuple[str, ...]]] = {}
        lacking = False
        for block in needed:
            holders = self.holders(block)
            if not 0 < len(holders) < min(BLOCK_COPIES, len(members)):
                continue
            lacking = True
            taken = under_way.setdefault(block, [])
            # Start with another node each time, so that one with a full disk is not always asked.
            self._turn += 1
            for step in range(len(members)):
                if len(holders) + len(taken) >= BLOCK_COPIES:
                    break
                member = members[(self._turn + step) % len(members)]
                node = member.address
                if node not in (*holders, *taken) and load[node] < timing.COPIES_PER_NODE:
                    load[node] += 1
                    taken.append(node)
                    self._copying[block, node] = now + timing.COPY_SECONDS
                    orders.setdefault(member, {})[block] = holders
        for member, blocks in orders.items():
            self._nodes.send(member, messages.Keep(blocks))
        return lacking


def main_block(spec: JobSpec, index: int) -> str | None:
    """The block in the middle of a first-step map's largest split: where that map should run."""
    split = max(spec.splits[index], key=lambda split: split.end - split.start, default=None)
    if split is None:
        return None
    return middle_block(spec.sources[split.source].blocks, split.start, split.end)


def middle_block(blocks: Sequence[str] | None, start: int, end: int) -> str | None:
    return blocks[min((start + end) // 2 // BLOCK_BYTES, len(blocks) - 1)] if blocks else None
