"""One stage under way: its maps and reducers, as attempts end and nodes come and go."""

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    FinishedMap,
    MapOutput,
    Receipt,
    Tally,
)
from peermr_protocol.records.lineage import Basis, ByteRange, add_tallies, own_ranges
from peermr_protocol.records.needs import places
from peermr_protocol.records.resuming import is_reused
from peermr_protocol.records.spec import JobSpec, Needs
from peermr_protocol.records.status import IdleSlots
from peermr_protocol.records.tally_limits import TallyLimits
from peermr_protocol.scheduler.blame import JobBlame
from peermr_protocol.scheduler.map_outputs import MapOutputs
from peermr_protocol.scheduler.node_table import Member, NodeTable, Range, Work
from peermr_protocol.scheduler.receipts import ReceiptSets
from peermr_protocol.scheduler.reports.attempt_history import AttemptHistory, Ending
from peermr_protocol.scheduler.task_queue import Phase, ScheduledTask


class StageRun:
    def __init__(
        self,
        spec: JobSpec,
        number: int,
        basis: Basis,
        nodes: NodeTable,
        blame: JobBlame,
        history: AttemptHistory,
    ) -> None:
        self.spec = spec
        self.number = number
        self.basis = basis
        self.stage = spec.stages[number]
        self.nodes = nodes
        self.blame = blame
        self.history = history
        self.maps = Phase(map(self._input_bytes, range(self.stage.maps)), self.stage.map_needs)
        self.reduces = Phase([0] * self.stage.reducers, self.stage.reduce_needs)
        self.outputs = MapOutputs(nodes, spec.id, number, basis.id, self.stage.maps)
        self.reducers_on: dict[Member, list[Work]] = {}
        self.uncut: dict[Range, None] = {}  # ranges that may have maps to give back, oldest first
        self.has_crashes = False  # a node has died under it, and cannot say at which map of a range
        self.progress_at = nodes.context.now  # when the stage began, or a task last finished
        self.written_records = self._written_bytes = 0  # in its finished parts
        self.limits = TallyLimits(spec)
        self.limits.add(basis.tally)
        self._tallies: list[Tally] = []  # of the finished tasks; added up only when asked for
        self._in_slots: dict[Range | Work, int] = {}  # with the number of its attempts
        self._counted: set[tuple[str, int]] = set()
        self._sets: ReceiptSets = {}
        self._target: str | None = None  # the digest whose set of receipts is being completed

    @property
    def running(self) -> int:
        """How many of its tasks or ranges run."""
        return len(self._in_slots)

    @property
    def slots(self) -> int:
        return self.running * (self.maps if self.maps.active else self.reduces).needs.cpus

    @property
    def needs_left(self) -> list[Needs]:
        """The needs of the tasks that have yet to run."""
        has_maps = self.maps.done < self.stage.maps and self.needs_maps()
        return [self.maps.needs] * has_maps + [self.reduces.needs] * bool(self.stage.reducers)

    @property
    def shuffle_bytes(self) -> int:
        return self.outputs.shuffle_bytes if self.stage.users_reducers else 0

    @property
    def projected_bytes(self) -> float | None:
        """How large its parts will be, going by the finished ones or else by its shuffle."""
        if done := (self.reduces if self.stage.reducers else self.maps).done:
            return self._written_bytes * self.stage.parts / done
        if self.maps.done:
            return self.outputs.shuffle_bytes * self.stage.maps / self.maps.done
        return None

    def places(self, needs: Needs) -> int:
        """How many of the job's tasks with these needs could run at once."""
        count = sum(places(member.info, needs) for member in self.blame.able())
        return min(count, self.spec.max_parallel or count)

    def tally(self) -> Tally:
        """What the finished tasks have counted, without their skipped records."""
        self._tallies = [add_tallies(self._tallies)]
        return self._tallies[0]

    def owns(self, attempt: Attempt) -> bool:
        return attempt.takes_slot and (attempt.stage, attempt.basis) == (self.number, self.basis.id)

    def phase_and_task(self, attempt: Attempt) -> tuple[Phase, ScheduledTask]:
        phase = self.reduces if attempt.kind == "reduce" else self.maps
        return phase, phase.tasks[attempt.index]

    def ranges_of(self, index: int) -> list[list[ByteRange]]:
        return own_ranges(self.spec, self.basis, self.stage, index)

    def needs_maps(self) -> bool:
        """Whether a lost map is worth running again: only while a reducer has yet to fetch."""
        if not self.stage.reducers or self.reduces.waiting:
            return True
        attempts = (work for task in self.reduces.active for work in task.attempts)
        return any(work.state == "gathering" and not self.has_regions(work) for work in attempts)

    def has_regions(self, work: Work) -> bool:
        return work.digest is not None and work.digest == self.outputs.digest

    def set_receipts(self, sets: ReceiptSets) -> None:
        self._sets = sets
        self._choose_digest(force=True)

    def adopt(self, work: Work) -> None:
        """Take over what a node did for an earlier coordinator, or before its link broke."""
        tasks = work.output.maps if work.output else work.with_range
        if any(self.phase_and_task(each.attempt)[1].done for each in tasks):
            self.nodes.drop(work)
        elif work.output is not None:
            if not is_reused(work.output.tally):
                self.history.on_found(work.member.address, work.output)
            self._use_output(work, work.output)
        else:
            for each in work.with_range:
                self.add_attempt(each)
                if each.state == "running":
                    # If this attempt was counted as lost, only its node's link had broken.
                    _, task = self.phase_and_task(each.attempt)
                    task.losses = tuple(id for id in task.losses if id != each.attempt.id)
                    self.note_start(each)

    def adopt_loss(self, attempt: Attempt) -> None:
        """A node says that it died under this attempt, perhaps in an earlier coordinator's time."""
        _, task = self.phase_and_task(attempt)
        self.has_crashes = True
        if not task.done:
            self.blame.count_loss(task, attempt)

    def add_attempt(self, work: Work) -> None:
        assert self.owns(work.attempt), "work of different stages or bases must never be mixed"
        phase, task = self.phase_and_task(work.attempt)
        phase.add_attempt(task, work)
        if work.attempt.kind == "reduce":
            self.reducers_on.setdefault(work.member, []).append(work)
            self.outputs.subscribe(work.member)

    def note_start(self, work: Work) -> None:
        slot = work.range or work
        self._in_slots[slot] = self._in_slots.get(slot, 0) + 1
        if work.range:
            self.uncut[work.range] = None
        self.history.on_start(work)

    def stop(self, work: Work) -> None:
        """Stop the attempt, and with it the others of its range."""
        for each in work.with_range:
            if each in self.phase_and_task(each.attempt)[1].attempts:
                self._end(each, "stopped")
        self.nodes.work_added |= work.range is not None
        self.nodes.drop(work)

    def cut_ranges(self, older_than_seconds: float) -> None:
        since = self.nodes.context.now - older_than_seconds
        while (oldest := next(iter(self.uncut), None)) and oldest.since <= since:
            del self.uncut[oldest]
            if len(oldest.works) > 1:
                self.nodes.cut(oldest)

    def give_up_outputs(self, member: Member) -> None:
        """Have the maps whose outputs lie on this node run again."""
        for work in list(member.work.values()):
            if self.outputs.held.get(work.attempt.index) is work:
                self._lose_output(work)
                self.nodes.drop(work)

    def give_up_on(self, member: Member) -> None:
        """Take all work from a node that stays in the cluster."""
        for work in self.nodes.work_of(self.spec.id, [member]):
            if work.state != "held" and self.owns(work.attempt):
                self.stop(work)
                self.nodes.work_added = True
        self.give_up_outputs(member)

    def close(self) -> None:
        for task in [*self.maps.active, *self.reduces.active]:
            for work in list(task.attempts):
                self.stop(work)
        if self.stage.kind != "sampling":
            self._note_idle_slots()

    def on_returned(self, work: Work) -> None:
        assert work.range is not None
        self.nodes.work_added = True
        if not work.is_waiting:  # it has run, and its output went with a worker that died later
            self._end(work, "stopped")
            return
        task, works = self.maps.tasks[work.attempt.index], work.range.works
        self.history.on_never_started(work)
        self._remove(work)
        if task.started == work.attempt.number + 1:
            task.started -= 1
        # Those that stay in its range are still at work, so they take at least this long.
        seconds = (self.nodes.context.now - works[0].since) / (len(works) - 1)
        self.maps.recent_seconds = max(seconds, self.maps.recent_seconds or 0.0)

    def on_output(self, work: Work, output: MapOutput) -> None:
        self.history.on_output(work, output)
        for each in work.with_range[: 1 + len(output.then)]:
            self._remove(each)
        self.nodes.hold(work, output)
        self._use_output(work, output)

    def on_receipt(self, work: Work | None, receipt: Receipt) -> None:
        """The caller has already added the receipt to the sets that `set_receipts` was given."""
        phase, task = self.phase_and_task(receipt.attempt)
        if work is not None:
            self._end(work, "won")
        self._choose_digest()
        if task.index in self._sets.get(self._target or "", ()):
            self._finish(phase, task, receipt)
        else:
            self.nodes.work_added = True

    def on_failure(self, work: Work, failure: Failure) -> None:
        _, task = self.phase_and_task(work.attempt)
        if failure.blame in ("node", "claim"):
            self.blame.bench(work.member, failure)
        elif failure.blame == "block":
            self.blame.avoid(work.member, failure.message)
            self.blame.back_off(work.member, timing.BLOCK_RETRY_SECONDS)
        elif failure.blame == "store":
            self.blame.on_unanswered(task, work.member, failure)
        elif failure.blame not in ("region", "part") or failure.map_index is not None:
            self.blame.charge(task, work.member, failure)
        self._end(work, "failed", failure)
        self.nodes.work_added = True

    def on_gathered(self, work: Work, message: messages.Gathered) -> None:
        work.digest, work.regions = message.digest, self.stage.maps
        self.reduces.tasks[work.attempt.index].size = message.size
        if self.stage.kind != "joining":
            self.history.on_gathered(work.attempt, message.size)
        self.nodes.freed[work.member] = None

    def on_unfetchable(self, fetcher: Member, message: messages.Unfetchable) -> None:
        for location in message.locations:
            work = self.outputs.held.get(location.index)
            if work is None or work.attempt.id != location.attempt:
                continue
            task = self.maps.tasks[location.index]
            if message.cause == "unreachable":
                if not self.blame.has_others(work.member.address, task.needs):
                    self.blame.on_out_of_reach(task, work, fetcher)
                    continue  # a rerun could only go to the same node
                self.blame.avoid(work.member, "other nodes cannot fetch its map outputs")
            else:
                self.blame.count_damaged_output(task, work.attempt)
                if task.damaged_outputs > 1:
                    self.blame.avoid(work.member, "its map outputs get lost or damaged")
            self._lose_output(work)
            self.nodes.drop(work)

    def on_node_gone(self, member: Member, work_there: list[Work], *, on_purpose: bool) -> None:
        for work in work_there:
            if work.state == "held":
                # Map output lives on the mapper's own disk, so even its finished maps are gone.
                self._lose_output(work)
                continue
            if work.state == "running" and not (on_purpose or work.is_waiting):
                self.blame.count_loss(self.phase_and_task(work.attempt)[1], work.attempt)
            self._end(work, "lost")
        self.outputs.unsubscribe(member)
        self.reducers_on.pop(member, None)
        self.maps.forget_locality()

    def _input_bytes(self, index: int) -> int:
        if self.stage.kind == "sampling":
            return 0
        return sum(end - start for ranges in self.ranges_of(index) for _, start, end in ranges)

    def _note_idle_slots(self) -> None:
        step, maps, reduces = self.stage.step, self.maps, self.reduces
        # More maps do not help if some were empty, or if each had a single record.
        could_divide = not self.stage.reads_sources or self.tally().input_records > self.stage.maps
        if could_divide and maps.with_work == self.stage.maps:
            slots = self.places(maps.needs)
            idle = IdleSlots(step, "map", self.stage.maps, slots, maps.longest_seconds)
            self.history.on_phase_ended(idle)
        if self.stage.kind != "joining" and reduces.with_work == self.stage.reducers:
            slots = self.places(reduces.needs)
            idle = IdleSlots(step, "reduce", reduces.with_work, slots, reduces.longest_seconds)
            self.history.on_phase_ended(idle)

    def _end(self, work: Work, ending: Ending, failure: Failure | None = None) -> None:
        if work.range and ending != "won":
            self.maps.tasks[work.attempt.index].avoids_ranges = True
        if work.is_waiting:
            self.history.on_never_started(work)
        else:
            self.history.on_end(work, ending, failure)
        self._remove(work)

    def _remove(self, work: Work) -> None:
        phase, task = self.phase_and_task(work.attempt)
        phase.remove_attempt(task, work)
        if work.state == "running":
            slot = work.range or work
            self._in_slots[slot] -= 1
            if not self._in_slots[slot]:
                del self._in_slots[slot]
                if work.range:
                    self.uncut.pop(work.range, None)
        self.nodes.work_added |= self.spec.max_parallel is not None
        if work.attempt.kind == "reduce":
            self.reducers_on[work.member].remove(work)

    def _finish(
        self, phase: Phase, task: ScheduledTask, result: FinishedMap | Receipt, wrote: bool = False
    ) -> None:
        """The first result wins, and the other attempts are stopped."""
        phase.set_done(task, True)
        for loser in list(task.attempts):
            self.stop(loser)
        self.progress_at = self.nodes.context.now
        if (result.attempt.kind, task.index) in self._counted:
            return
        self._counted.add((result.attempt.kind, task.index))
        if isinstance(result, Receipt):
            self.written_records += result.part.records
            self._written_bytes += result.part.size
            wrote = result.part.records > 0
            if self.stage.users_reducers and not is_reused(result.tally):
                self.history.on_reduced(result)
        phase.note_duration(
            task, result.seconds, had_work=bool(wrote or result.tally.input_records)
        )
        if self.stage.kind != "sampling":
            self._tallies.append(replace(result.tally, skipped=()))
            if failure := self.limits.add(result.tally):
                self.blame.fail(failure)

    def _use_output(self, work: Work, output: MapOutput) -> None:
        if not self.outputs.has_seen(output.attempt.index) and self.stage.users_reducers:
            self.history.on_first_output(self.stage, output)
        digest, is_first, wrote = self.outputs.digest, not self.outputs.held, any(output.heat)
        self.outputs.add(work, output)
        for each in output.maps:
            task = self.maps.tasks[each.attempt.index]
            task.started = max(task.started, each.attempt.number + 1)
            self._finish(self.maps, task, each, wrote)
        self._choose_digest()
        self.nodes.work_added |= is_first or digest != self.outputs.digest

    def _lose_output(self, work: Work) -> None:
        assert work.output is not None
        for each in work.output.maps:
            del self.outputs.held[each.attempt.index]
            self.maps.set_done(self.maps.tasks[each.attempt.index], False)
        self.nodes.work_added = True
        # Reducers on the same node made no copy of its regions, so they are no longer ready.
        for reducer in self.reducers_on.get(work.member, ()):
            if reducer.state == "gathering":
                reducer.digest = None

    def _choose_digest(self, *, force: bool = False) -> None:
        """Aim for the digest of the present map outputs or, until that is known, the fullest set.

        If a rerun map came out different, the reducers that read the old output run again.
        """
        fullest = max(self._sets, key=lambda digest: len(self._sets[digest]), default=None)
        target = self.outputs.digest or fullest
        if target == self._target and not force:
            return
        self._target = target
        receipts = self._sets.get(target or "", {})
        phase = self.reduces if self.stage.reducers else self.maps
        for task in phase.tasks:
            if receipt := receipts.get(task.index):
                self._finish(phase, task, receipt)
            else:
                phase.set_done(task, False)
        self.nodes.work_added = True
