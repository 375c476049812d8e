"""What happened to a job's attempts, for the summary and the dashboard. No decision reads it."""

from collections import Counter, deque
from itertools import islice
from typing import Literal

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import HEAT_COLUMNS, Attempt, Failure, MapOutput
from peermr_protocol.records.spec import JobSpec, Stage
from peermr_protocol.records.status import AttemptCounts, AttemptRecord, IdleSlots, Skew
from peermr_protocol.scheduler.node_table import Work

Ending = Literal["won", "stopped", "failed", "lost"]

# A reducer is named as skewed when it gets this many times the median, and enough to matter.
_SKEW_FACTOR = 3
_SKEW_BYTES = 1 << 20
# Idle slots are not worth a mention beside tasks that are quicker than this.
_IDLE_SECONDS = 2.0


class AttemptHistory:
    def __init__(self, context: Context, spec: JobSpec) -> None:
        self._context = context
        self._job = spec.id
        stages = {number: s for number, s in enumerate(spec.stages) if s.kind != "sampling"}
        self._shapes = {s.step: (s.maps, s.users_reducers) for s in stages.values()}
        self._stages = {s.step: number for number, s in stages.items()}
        # It gives each folder to few reducers on purpose, so it is never called skewed.
        steps = [stage.step for stage in spec.stages if stage.kind == "step"]
        self._partitioning_step = steps[-1] if spec.partition_by else None
        self._ended: deque[AttemptRecord] = deque(maxlen=timing.KEPT_ATTEMPTS)
        self._cursor = 0
        self._heat: dict[int, list[list[int]]] = {}
        self._reducer_sizes: dict[int, dict[str, int]] = {}
        self._counts: Counter[str] = Counter()
        self._idle_seconds = 0.0
        self.idle: IdleSlots | None = None

    def on_start(self, work: Work) -> None:
        self._counts["started"] += 1
        self._counts["backups"] += work.backup
        self._count_block_map(work, 1)

    def on_end(self, work: Work, ending: Ending, failure: Failure | None = None) -> None:
        if work.state == "running" or failure:
            self._add(self._record(work, ending, failure))
            if ending in ("failed", "lost"):
                self._counts[ending] += 1

    def on_never_started(self, work: Work) -> None:
        self._counts["started"] -= 1
        self._count_block_map(work, -1)

    def on_output(self, work: Work, output: MapOutput) -> None:
        self._add_maps(work.member.address, output, self._context.wall, backup=work.backup)

    def on_found(self, node: str, output: MapOutput) -> None:
        """Maps that finished before this coordinator's time."""
        self._counts["started"] += 1 + len(output.then)
        self._add_maps(node, output, output.finished_at)

    def on_printed(self, attempts: int) -> None:
        self._counts["printed"] += attempts

    def on_first_output(self, stage: Stage, output: MapOutput) -> None:
        if stage.step not in self._heat:
            columns = min(stage.reducers, HEAT_COLUMNS)
            self._heat[stage.step] = [[0] * columns for _ in range(min(stage.maps, HEAT_COLUMNS))]
        rows = self._heat[stage.step]
        # The maps of a range have written their regions together, and are shown with equal shares.
        first, count = output.attempt.index, 1 + len(output.then)
        in_row = Counter(index * len(rows) // stage.maps for index in range(first, first + count))
        for number, maps in in_row.items():
            row = rows[number]
            for column, size in enumerate(output.heat[: len(row)]):
                row[column] += -(-size * maps // count)

    def on_phase_ended(self, found: IdleSlots) -> None:
        if found.tasks < found.slots and found.seconds >= _IDLE_SECONDS:
            idle_seconds = found.seconds * (found.slots - found.tasks)
            if idle_seconds > self._idle_seconds:
                self.idle, self._idle_seconds = found, idle_seconds

    def on_gathered(self, attempt: Attempt, size: int) -> None:
        self._reducer_sizes.setdefault(attempt.stage, {})[attempt.task] = size

    def counts(self) -> AttemptCounts:
        return AttemptCounts(**self._counts)

    def skew(self) -> Skew | None:
        for step, fullest in self._fullest().items():
            is_full = fullest.size > max(_SKEW_FACTOR * fullest.median_size, _SKEW_BYTES)
            if is_full and step != self._partitioning_step:
                return fullest
        return None

    def _fullest(self) -> dict[int, Skew]:
        """By step, among the reducers that have all their regions."""
        found = {}
        for step, stage in self._stages.items():
            if sizes := self._reducer_sizes.get(stage):
                task = max(sizes, key=sizes.__getitem__)
                found[step] = Skew(task, sizes[task], sorted(sizes.values())[(len(sizes) - 1) // 2])
        return found

    def detail(self, cursor: int, work: list[Work]) -> messages.Detail:
        newest = list(islice(reversed(self._ended), max(self._cursor - cursor, 0)))
        running = tuple(
            self._record(w, "running") for w in work if w.takes_slot and not w.is_waiting
        )
        heat = {step: tuple(map(tuple, rows)) for step, rows in self._heat.items()}
        ended = tuple(reversed(newest))
        return messages.Detail(
            self._job,
            self._cursor,
            ended,
            running,
            heat,
            self._shapes,
            self._stages,
            self._fullest(),
        )

    def _count_block_map(self, work: Work, amount: int) -> None:
        if work.holds_block is not None:
            self._counts.update(block_maps=amount, local_maps=amount * work.holds_block)

    def _add_maps(
        self, node: str, output: MapOutput, ended_at: float, *, backup: bool = False
    ) -> None:
        maps = output.maps
        at = ended_at - sum(each.seconds for each in maps)
        for each in maps:
            self._add(AttemptRecord(each.attempt, node, "won", at, at + each.seconds, backup))
            at += each.seconds

    def _add(self, record: AttemptRecord) -> None:
        self._ended.append(record)
        self._cursor += 1

    def _record(
        self, work: Work, state: Ending | Literal["running"], failure: Failure | None = None
    ) -> AttemptRecord:
        wall = self._context.wall
        started_at = wall - (self._context.now - work.since)
        ended_at = None if state == "running" else wall
        node = work.member.address
        return AttemptRecord(work.attempt, node, state, started_at, ended_at, work.backup, failure)
