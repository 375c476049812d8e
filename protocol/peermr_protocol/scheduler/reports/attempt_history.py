"""What happened to a job's attempts, for the summary and the dashboard."""

from collections import Counter, deque
from collections.abc import Collection
from itertools import islice
from statistics import median_low
from typing import Literal

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import HEAT_COLUMNS, Attempt, Failure, MapOutput, Receipt
from peermr_protocol.records.outcomes import is_users_step
from peermr_protocol.records.spec import JobSpec, Stage
from peermr_protocol.records.status import AttemptCounts, AttemptRecord, IdleSlots, Skew
from peermr_protocol.scheduler.node_table import Work

Ending = Literal["won", "stopped", "failed", "lost"]

# A reducer is skewed at this many times the median's bytes or values, or if one key takes this many
# times the median's time. The difference must also be large enough to matter.
_SKEW_FACTOR = 3
_SLOW_KEY_SECONDS = 3.0
_SKEW_VALUES = 10  # beyond the median's
_SKEW_BYTES = 1 << 20
_SKEW_SECONDS = 1.0  # beyond the median's
# Idle slots are not worth a mention beside tasks that are quicker than this.
_IDLE_SECONDS = 2.0


class AttemptHistory:
    def __init__(self, context: Context, spec: JobSpec) -> None:
        self._context = context
        self._job = spec.id
        stages = {number: s for number, s in enumerate(spec.stages) if is_users_step(s)}
        self._shapes = {s.step: (s.maps, s.users_reducers) for s in stages.values()}
        # It gives each folder to few reducers on purpose, so it is never called skewed.
        steps = [stage.step for stage in spec.stages if stage.kind == "step"]
        self._partitioning_step = steps[-1] if spec.partition_by else None
        self._ended: deque[AttemptRecord] = deque(maxlen=timing.KEPT_ATTEMPTS)
        self._cursor = 0
        self._heat: dict[int, list[list[int]]] = {}
        self._reducers: dict[int, dict[str, Skew]] = {}  # by step and task, with no medians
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
        self._reducers.setdefault(attempt.step, {})[attempt.task] = Skew(attempt.task, size, 0)

    def on_reduced(self, receipt: Receipt) -> None:
        reducers, task = self._reducers.setdefault(receipt.attempt.step, {}), receipt.attempt.task
        known = reducers.get(task) or Skew(task, 0, 0)
        reducers[task] = replace(
            known,
            values=receipt.values,
            seconds=receipt.seconds,
            key=receipt.main_key,
            key_seconds=receipt.key_seconds,
        )

    def counts(self) -> AttemptCounts:
        return AttemptCounts(**self._counts)

    def skew(self) -> Skew | None:
        """In the first step that has one: the slowest of the reducers that stand out."""
        for step, reducers in self._reducers.items():
            medians = _medians(reducers.values())
            found = [each for each in reducers.values() if _stands_out(each, medians)]
            if found and step != self._partitioning_step:
                return _beside(max(found, key=lambda each: (each.seconds, each.size)), medians)
        return None

    def _fullest(self) -> dict[int, Skew]:
        """By step, among the reducers that have all their regions."""
        return {
            step: _beside(max(own.values(), key=lambda each: each.size), _medians(own.values()))
            for step, own in self._reducers.items()
        }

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


def _medians(reducers: Collection[Skew]) -> Skew:
    """As the figures of one reducer. Those of values and time leave out the idle ones."""
    busy = [e for e in reducers if e.values] or [e for e in reducers if e.seconds] or reducers
    size, values = median_low(e.size for e in reducers), median_low(e.values for e in busy)
    return Skew("", size, 0, values, seconds=median_low(each.seconds for each in busy))


def _stands_out(reducer: Skew, median: Skew) -> bool:
    if reducer.size > max(_SKEW_FACTOR * median.size, _SKEW_BYTES):
        return True
    # The time of the whole reducer says too little: a slow node or a first import takes it too.
    if reducer.key_seconds > max(_SKEW_FACTOR * median.seconds, _SLOW_KEY_SECONDS):
        return True
    has_more = reducer.values > max(_SKEW_FACTOR * median.values, median.values + _SKEW_VALUES)
    return has_more and reducer.seconds >= median.seconds + _SKEW_SECONDS


def _beside(reducer: Skew, median: Skew) -> Skew:
    return replace(
        reducer, median_size=median.size, median_values=median.values, median_seconds=median.seconds
    )
