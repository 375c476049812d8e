"""Which maps a node may take, where their input is blocks.

A map runs where its blocks are. A node with a free slot and no such map is sent the blocks of one
that waits, and holds no task meanwhile. So no job waits for a block to cross a slow link.
"""

from collections import deque
from itertools import islice

from peermr_protocol import timing
from peermr_protocol.records.lineage import ByteRange
from peermr_protocol.records.spec import BLOCK_BYTES
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.node_table import Member
from peermr_protocol.scheduler.stage_run import StageRun
from peermr_protocol.scheduler.task_queue import ScheduledTask

# A node is sent the blocks of one of the last few maps, which the holders would run last.
_LAST_MAPS = 256


class Locality:
    def __init__(self, run: StageRun, blocks: BlockIndex) -> None:
        self._run = run
        self._blocks = blocks
        self._seen_version = blocks.version
        self._review_at = 0.0
        self._sent: dict[Member, deque[ScheduledTask]] = {}  # whose blocks it was sent last
        self._turn = 0

    def main_block(self, task: ScheduledTask) -> str | None:
        """The block in the middle of the largest range that a map reads."""
        ranges = self._ranges(task)
        if not ranges:
            return None
        blocks, start, end = max(ranges, key=lambda each: each[2] - each[1])
        return blocks[min((start + end) // 2 // BLOCK_BYTES, len(blocks) - 1)]

    def holders(self, task: ScheduledTask) -> tuple[str, ...]:
        return self._blocks.holders(self.main_block(task))

    def is_at_hand(self, member: Member, task: ScheduledTask) -> bool:
        """Whether the node holds a map's main block or, if the node is behind, all its blocks."""
        holders = self.holders(task)
        if not holders:
            return True
        return member.address in holders and not (
            self._blocks.is_behind(member) and self._blocks.lacking(member, self.all_blocks(task))
        )

    def choose(
        self, member: Member, first: ScheduledTask, fit: list[Member]
    ) -> ScheduledTask | None:
        """A map for a node that does not have the `first` in the queue at hand.

        It borrows that map's blocks only if none of the `fit` nodes could run it instead.
        """
        local = self._next_local(member)
        if local and self.is_at_hand(member, local):
            return local
        can_borrow = bool(self._blocks.sources(self.main_block(first)))
        if can_borrow and not any(self.is_at_hand(other, first) for other in fit):
            return first
        if len(self._blocks.under_way(member)) < member.info.slots - member.busy:
            task = local or self._late_map()
            self._sent.setdefault(member, deque(maxlen=member.info.slots)).append(task)
            self._blocks.send(member, self.all_blocks(task))
        return None

    def _next_local(self, member: Member) -> ScheduledTask | None:
        """A waiting map whose main block is on the node."""
        maps, now = self._run.maps, self._run.nodes.context.now
        for task in self._sent.get(member, ()):
            if task in maps.fresh and member.address in self.holders(task):
                return task
        local = maps.next_local(member, self.holders)
        if local is None and self._seen_version != self._blocks.version and now >= self._review_at:
            self._seen_version = self._blocks.version
            self._review_at = now + len(maps.fresh) * timing.LOCALITY_SECONDS_PER_MAP
            maps.forget_locality()
            local = maps.next_local(member, self.holders)
        return local

    def _late_map(self) -> ScheduledTask:
        """One of the last waiting maps. It is another each time, so idle nodes get their own."""
        last = list(islice(reversed(self._run.maps.fresh), _LAST_MAPS))
        self._turn += 1
        return last[(self._turn - 1) % len(last)]

    def all_blocks(self, task: ScheduledTask) -> list[str]:
        """A map's blocks, with those on either side, since a record may lie across its ends."""
        return [
            block
            for blocks, start, end in self._ranges(task)
            for block in blocks[max(start - 1, 0) // BLOCK_BYTES : end // BLOCK_BYTES + 1]
        ]

    def _ranges(self, task: ScheduledTask) -> list[ByteRange]:
        """The byte ranges that a map reads from blocks. For a sampling task, only the first."""
        units = self._run.ranges_of(task.index)
        if self._run.stage.kind == "sampling":
            units = units[:1]
        return [each for ranges in units for each in ranges if each[0]]
