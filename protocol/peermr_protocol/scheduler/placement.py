"""What a stage gives to a node: maps near their blocks, reducer roles, and backup attempts."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.batching import range_size
from peermr_protocol.records.attempts import Attempt, Order
from peermr_protocol.records.bulk import side_file_blocks
from peermr_protocol.records.lineage import map_order, reduce_order
from peermr_protocol.records.needs import held_on, places
from peermr_protocol.records.resuming import Reuse
from peermr_protocol.records.spec import Needs
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.locality import Locality
from peermr_protocol.scheduler.node_table import Member, Work
from peermr_protocol.scheduler.slow_shuffle import node_to_do_without
from peermr_protocol.scheduler.stage_run import StageRun
from peermr_protocol.scheduler.task_queue import Phase, ScheduledTask

# Why a task would be slow on a node: how many blocks of side files it lacks, and one more reason.
_Drawbacks = tuple[int, bool]


class Placement:
    def __init__(self, run: StageRun, blocks: BlockIndex, reuse: Reuse) -> None:
        self._reuse = reuse
        self.run = run
        self._blocks = blocks
        self._nodes = run.nodes
        self._blame = run.blame
        self._context = run.nodes.context
        self._locality = Locality(run, blocks)
        self._side_files = side_file_blocks(run.spec)
        self._late_maps: list[ScheduledTask] = []
        self._delayed_reduces: list[ScheduledTask] = []

    def on_tick(self) -> None:
        run = self.run
        run.outputs.push()
        run.cut_ranges(timing.CUT_SECONDS)
        if run.spec.backups and (slow := node_to_do_without(run)):
            self._blame.avoid(
                slow, "the link between it and the others is too slow for the shuffle"
            )
            run.give_up_on(slow)
        for member, reducers in run.reducers_on.items():
            if not self._blame.may_work(member):
                for work in [work for work in reducers if work.state == "gathering"]:
                    run.stop(work)
        if hidden := [member for member in self._nodes.members.values() if member.is_hidden]:
            mappers = self._fittest_for_maps()
            if mappers and not mappers[0].is_hidden:
                for member in hidden:
                    run.give_up_outputs(member)
        self._late_maps = [task for task in run.maps.active if self._is_late(run.maps, task)]
        self._delayed_reduces = [
            task for task in run.reduces.active if self._needs_another_node(task)
        ]

    def name_reducers(self, members: Iterable[Member]) -> None:
        """Spread waiting reducers evenly. Each node gets few, so faster ones take more later."""
        run = self.run
        if not run.reduces.waiting or not run.outputs.held:
            return
        able = list(filter(self._may_reduce, members))
        for depth in range(1, timing.REDUCERS_PER_SLOT + 1):
            with_room = able
            while with_room:
                with_room = [member for member in with_room if self._name_reducer(member, depth)]

    def start_task(self, member: Member, *, maps_too: bool) -> bool:
        """Give a free slot a task that nobody runs."""
        if maps_too and self.run.maps.waiting and self.run.needs_maps():
            task = self._next_map(member) if self._may_map(member) else None
            if task is not None:
                return self._start_map(member, task)
        elif maps_too and self.run.uncut and self._has_room_for_a_map(member):
            self.run.cut_ranges(timing.CUT_FOR_IDLE_SECONDS)
        for work in self.run.reducers_on.get(member, ()):
            if self._is_ready(work) and not self.run.reduces.tasks[work.attempt.index].running:
                return self._start_reduce(work)
        return False

    def start_backup(self, member: Member, *, maps_too: bool) -> bool:
        """Give a slot that would stay idle a task that is late, or is queued on a busy node."""
        run = self.run
        for task in (
            self._late_maps if maps_too and self._late_maps and self._may_map(member) else ()
        ):
            if _may_back_up(member, task) and self._is_late(run.maps, task) and run.needs_maps():
                return self._start_map(member, task)
        reducers = run.reducers_on.get(member, [])
        for work in reducers:
            task = run.reduces.tasks[work.attempt.index]
            if self._is_ready(work) and self._is_late(run.reduces, task):
                return self._start_reduce(work)
        has_room = self._delayed_reduces and len(reducers) < places(member.info, run.reduces.needs)
        if has_room and self._may_reduce(member):
            for task in self._delayed_reduces:
                if _may_back_up(member, task) and self._needs_another_node(task):
                    self._gather(member, task)
                    break
        return False

    def _range(self, member: Member, first: ScheduledTask) -> list[ScheduledTask]:
        """The maps for one slot: `first`, and those after it if they are likely to be quick."""
        maps, tasks = self.run.maps, [first]
        if first in maps.fresh and not (first.avoids_ranges or self.run.has_crashes):
            for task in maps.tasks[first.index + 1 : first.index + self._range_size(first)]:
                is_free = task in maps.fresh and not task.avoids_ranges
                if not (is_free and self._locality.is_at_hand(member, task)):
                    break
                tasks.append(task)
        return tasks

    def _range_size(self, first: ScheduledTask) -> int:
        run, maps = self.run, self.run.maps
        if maps.recent_seconds is None and run.stage.kind in ("sampling", "scan"):
            return 1  # its time does not follow from a size
        slots = self._nodes.places(maps.needs)
        slots = min(slots, run.spec.max_parallel or slots)
        share = (len(maps.fresh) + len(maps.active)) // slots
        most = timing.MAX_RANGE_COUNTERS // (1 + len(run.basis.tally.counters))
        return range_size(maps.recent_seconds, first.size, share, min(most, timing.MAX_RANGE_MAPS))

    def _next_map(self, member: Member) -> ScheduledTask | None:
        maps = self.run.maps
        if retry := maps.next_retry(member, self._blame.can_retry_elsewhere):
            return retry
        task = maps.next_fresh()
        if task is None or self._locality.is_at_hand(member, task):
            return task
        return self._locality.choose(member, task, self._fittest_for_maps())

    def _drawbacks_for_maps(self, member: Member) -> _Drawbacks:
        """The side files' blocks that a node lacks, and whether its outputs are out of reach."""
        return self._lacks(member), member.is_hidden and self.run.stage.reducers > 0

    def _drawbacks_for_reducers(self, member: Member) -> _Drawbacks:
        return self._lacks(member), self._blocks.is_behind(member)

    def _lacks(self, member: Member) -> int:
        return len(self._blocks.lacking(member, self._side_files)) if self._side_files else 0

    def _fittest_for_maps(self) -> list[Member]:
        return self._fittest(self._drawbacks_for_maps, self.run.maps.needs)

    def _fittest(self, drawbacks: Callable[[Member], _Drawbacks], needs: Needs) -> list[Member]:
        found = {member: drawbacks(member) for member in self._blame.able(needs)}
        least = min(found.values(), default=None)
        return [member for member, own in found.items() if own == least]

    def _is_fit(
        self, member: Member, drawbacks: Callable[[Member], _Drawbacks], needs: Needs
    ) -> bool:
        """Whether the node can hold such tasks, and no other that can has fewer drawbacks."""
        return member.could_hold(needs) and (
            not any(drawbacks(member)) or member in self._fittest(drawbacks, needs)
        )

    def _may_map(self, member: Member) -> bool:
        return self._is_fit(member, self._drawbacks_for_maps, self.run.maps.needs)

    def _has_room_for_a_map(self, member: Member) -> bool:
        return member.room.has(self.run.maps.needs) and self._may_map(member)

    def _may_reduce(self, member: Member) -> bool:
        is_allowed = member.takes_orders and self._blame.may_work(member)
        return is_allowed and self._is_fit(
            member, self._drawbacks_for_reducers, self.run.reduces.needs
        )

    def _name_reducer(self, member: Member, depth: int) -> bool:
        reduces = self.run.reduces
        if len(self.run.reducers_on.get(member, ())) >= depth * places(member.info, reduces.needs):
            return False
        task = reduces.next_retry(member, self._blame.can_retry_elsewhere) or reduces.next_fresh()
        if task is not None:
            self._gather(member, task)
        return task is not None

    def _attempt(self, kind: Literal["map", "reduce"], task: ScheduledTask) -> Attempt:
        run = self.run
        attempt_id = self._context.new_id()
        return Attempt.of(
            run.spec, attempt_id, kind, run.number, task.index, task.started, run.basis.id
        )

    def _gather(self, member: Member, task: ScheduledTask) -> None:
        self.run.add_attempt(self._nodes.gather(member, self._attempt("reduce", task)))

    def _start_map(self, member: Member, task: ScheduledTask) -> bool:
        if not member.room.admits(_held_by(task, member)):
            return False
        tasks = self._range(member, task)
        blocks = list(map(self._locality.main_block, tasks))
        orders = list(map(self._map_order, tasks, blocks))
        for work, block in zip(self._start(member, task, orders), blocks, strict=True):
            if block and self.run.stage.kind != "sampling":
                work.holds_block = member.address in self._blocks.holders(block)
            self.run.note_start(work)
            self.run.add_attempt(work)
        return True

    def _map_order(self, task: ScheduledTask, block: str | None) -> Order:
        order = map_order(self.run.spec, self.run.basis, self._attempt("map", task))
        order = self._reuse.keyed(self.run.basis, order)
        kept = order.kept.blocks if order.kept else ()
        if (block or kept) and self._nodes.stalled:
            # A worker that is told of no holder asks every node, and a hung disk makes it wait.
            blocks = (block, *self._locality.all_blocks(task), *kept)
            holders = dict.fromkeys(node for each in blocks for node in self._blocks.sources(each))
            order = order if self._blocks.has_all(kept) else replace(order, kept=None)
            return replace(order, holders=tuple(holders))
        return replace(order, holders=self._blocks.sources(block)) if block else order

    def _start_reduce(self, work: Work) -> bool:
        run = self.run
        task = run.reduces.tasks[work.attempt.index]
        if not work.member.room.admits(_held_by(task, work.member)):
            return False
        # An attempt is numbered only when it runs, so that users see 0 for a task's first run.
        work.attempt = replace(work.attempt, number=task.started)
        task.started += 1
        assert run.outputs.totals and work.digest == run.outputs.digest
        order = reduce_order(run.basis, work.attempt, run.outputs.totals)
        self._start(work.member, task, [self._reuse.keyed(run.basis, order)])
        run.note_start(work)
        for other in [other for other in task.attempts if other.state == "gathering"]:
            run.stop(other)
        return True

    def _start(self, member: Member, task: ScheduledTask, orders: list[Order]) -> list[Work]:
        """Fill a slot with the task, and with any further maps of its range."""
        assert member.has_slot and not task.done
        if len(orders) > 1:
            return self._nodes.run_range(member, orders, task.needs)
        backup = bool(task.running)
        order = orders[0]
        if task.runs_alone or task.charge:
            is_last_try = task.charge >= timing.MAX_CHARGE - 1  # of one whose workers die
            order = replace(order, is_alone=task.runs_alone, notes_records=is_last_try)
        work = self._nodes.run(member, order, _held_by(task, member))
        work.backup = backup
        return [work]

    def _is_ready(self, work: Work) -> bool:
        return work.state == "gathering" and self.run.has_regions(work)

    def _is_late(self, phase: Phase, task: ScheduledTask) -> bool:
        if not self.run.spec.backups:
            return False
        running, now = task.running, self._context.now
        return bool(running) and all(phase.is_late(task, work, now) for work in running)

    def _needs_another_node(self, task: ScheduledTask) -> bool:
        """Whether one more node should gather for a reducer."""
        run = self.run
        gathering = [work for work in task.attempts if work.state == "gathering"]
        with_room = (w for w in gathering if w.member.has_slot and w.member.room.has(task.needs))
        if not all(map(self._gathers_slowly, with_room)):
            return False
        if task.running:
            return self._is_late(run.reduces, task)
        return bool(gathering) and run.maps.done == run.stage.maps and not run.reduces.waiting

    def _gathers_slowly(self, work: Work) -> bool:
        run = self.run
        if run.has_regions(work):
            return False
        seconds = self._context.now - max(work.since, run.progress_at)
        allowed = run.reduces.longest_seconds * timing.STRAGGLER_FACTOR
        is_late = run.reduces.done > 0 and seconds > allowed + timing.STRAGGLER_MARGIN_SECONDS
        return is_late or work.member.crawl is not None or self._blocks.is_behind(work.member)


def _held_by(task: ScheduledTask, member: Member) -> Needs:
    return held_on(member.info, task.needs, is_alone=task.runs_alone)


def _may_back_up(member: Member, task: ScheduledTask) -> bool:
    """Whether the node may run a backup: the task has few attempts, and none of them here."""
    is_elsewhere = all(work.member is not member for work in task.attempts)
    return is_elsewhere and len(task.attempts) < timing.MAX_PARALLEL_ATTEMPTS
