"""How long a job still has to go, and how full the bar of its current step is.

The rule is that work goes on at the pace that it has had:

- Waiting tasks take as long as the recent ones of their phase did, on the slots that there are now.
- A running task takes as long as its worker expects, or else as the median finished one did.
- A step that has no pace of its own takes as long as the earlier ones, scaled by what it reads.
  Steps that run users' code and steps that run none are compared among themselves, if possible.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from peermr_protocol.records.outcomes import is_users_step
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.scheduler.node_table import Work
from peermr_protocol.scheduler.stage_run import StageRun
from peermr_protocol.scheduler.task_queue import Phase

# Less work than this says too little, and a job that has done less gets no estimate.
_MEASURED_SECONDS = 1.0
# A step that reads less counts as reading this much: its time is then that of its functions.
_SMALL_INPUT_BYTES = 8 << 20
# A step that runs none of users' code is expected to be at least this quick.
_OWN_BYTES_PER_SECOND = 20 << 20
# Until they begin, the first step's reducers are taken to need this share of their maps' time.
_REDUCERS_SHARE = 0.1
# A phase's pace counts in full once this share of it is done, or its guessed time has passed.
_TRUSTED_SHARE = 0.5
_COMPARED_STEPS = 8  # the last ones
# The figure that is shown follows the estimate within about this time.
_SMOOTHING_SECONDS = 1.0
# Maps fill this much of the bar of a step with reducers, or less if they end within these seconds.
_MAPS_PART, _QUICK_MAPS_SECONDS = 2 / 3, 4.0


class _Pace(Struct):
    """How much of its slots' time one phase has taken, for how many of its tasks."""

    slot_seconds: float
    tasks: float = 0.0  # a running one counts in part
    finished: int = 0  # tasks when it was last seen
    redone: int = 0  # those that it has since had to do again
    # Two earlier readings of the first two, each at least a round of tasks after the one before.
    # The pace is measured since the older, which leaves out the workers' start.
    older: tuple[float, float] = 0.0, 0.0
    newer: tuple[float, float] = 0.0, 0.0

    def add(self, seconds: float, slots: int, finished: int, running: float) -> None:
        self.slot_seconds += seconds * slots
        self.redone += max(self.finished - finished, 0)
        self.finished, self.tasks = finished, finished + self.redone + running
        if self.slot_seconds >= 2 * self.newer[0] and self.tasks >= self.newer[1] + slots:
            self.older, self.newer = self.newer, (self.slot_seconds, self.tasks)

    @property
    def task_seconds(self) -> float | None:
        """Of one slot, with all the waiting between tasks."""
        seconds, tasks = self.older
        return (
            (self.slot_seconds - seconds) / (self.tasks - tasks) if 0 < tasks < self.tasks else None
        )


class _Times(Struct):
    """Of a phase, on the slots that there are now."""

    spent: float = 0.0
    left: float | None = None  # None while it has no pace
    share: float = 0.0  # of its tasks that are done; a running one counts in part

    def left_beside(self, guess: float) -> float:
        """Its own pace takes over from a guess at its whole time, as more of it is measured."""
        guessed = _rest(guess, self.spent)
        if self.left is None:
            return guessed
        trust = min(max(self.share / _TRUSTED_SHARE, self.spent / guess), 1.0) if guess else 1.0
        return guessed + (self.left - guessed) * trust


class _Running(Struct):
    """What one slot runs: a task, or a range of maps, whose results may come only at its end."""

    tasks: int
    seconds: float
    left: float | None

    @property
    def tasks_done(self) -> float:
        return self.tasks * self.seconds / (self.seconds + self.left) if self.left else 0.0


class Forecast:
    def __init__(self, spec: JobSpec, now: float) -> None:
        self.seconds_left: float | None = None
        self._bar: tuple[StageRun | None, float] = None, 0.0
        self._spec = spec
        self._own_steps = {stage.step for stage in spec.stages if not stage.runs_users_code}
        self._updated_at = now
        self._paces: dict[tuple[int, bool], _Pace] = {}  # by stage, and whether of its reducers
        self._sizes: dict[int, float] = {}  # by stage: the bytes of its parts, or a guess
        self._split_bytes = [sum(each.end - each.start for each in own) for own in spec.splits]
        self._source_bytes: dict[int, int] = {}  # by stage

    def share_of(self, run: StageRun) -> float:
        """How much of the run's work is done, from 0 to 1. It never falls."""
        return self._bar[1] if self._bar[0] is run else 0.0

    def update(self, run: StageRun | None, step_seconds: Sequence[float], now: float) -> None:
        """`run` is None while no task can run. `step_seconds` are those of the finished steps."""
        passed, self._updated_at = now - self._updated_at, now
        estimate = self._estimate(run, step_seconds, passed) if run else None
        if estimate is None or self.seconds_left is None:
            self.seconds_left = estimate
        else:
            due = max(self.seconds_left - passed, 0.0)
            self.seconds_left = due + (estimate - due) * min(passed / _SMOOTHING_SECONDS, 1.0)

    def _estimate(
        self, run: StageRun, step_seconds: Sequence[float], passed: float
    ) -> float | None:
        stage = run.stage
        is_mapping = not stage.reducers or (run.maps.done < stage.maps and run.needs_maps())
        maps = self._times(run, run.maps, passed * is_mapping)
        reduces = self._times(run, run.reduces, passed * (not is_mapping))
        if not _slots(run, run.maps if is_mapping else run.reduces):
            return None
        self._fill_bar(run, maps, reduces)
        if stage.kind == "finishing":
            return maps.left_beside(0.0)

        reads = self._bytes_read(run)
        earlier = {
            step: self._step_seconds(run, step) or seconds
            for step, seconds in list(enumerate(step_seconds))[-_COMPARED_STEPS:]
            if step in reads and seconds  # kept work has taken none
        }
        is_first_estimate = self.seconds_left is None
        has_pace = is_users_step(stage) and (maps.left is not None or not is_mapping)
        if is_first_estimate and not (earlier or has_pace):
            return None
        usual = self._guess(stage.step, earlier, reads)
        if is_users_step(stage):
            left = maps.left_beside(usual) * is_mapping
            of_maps = maps.spent + left
            guess = max(usual - of_maps, 0.0) if earlier else of_maps * _REDUCERS_SHARE
            left += reduces.left_beside(guess if stage.users_reducers else 0.0)
            whole = maps.spent + reduces.spent + left
        else:
            whole, left = usual, usual + maps.left_beside(0.0)
        if is_first_estimate and whole + sum(earlier.values()) < _MEASURED_SECONDS:
            return None
        earlier[stage.step] = whole
        return left + sum(self._guess(step, earlier, reads) for step in reads if step > stage.step)

    def _fill_bar(self, run: StageRun, maps: _Times, reduces: _Times) -> None:
        """By work and not by time, since the reducers' time is only a guess until they run."""
        share = maps.share
        if run.stage.users_reducers:
            part = _MAPS_PART * min(maps.spent / _QUICK_MAPS_SECONDS, 1.0)
            share = part * maps.share + (1 - part) * reduces.share
        self._bar = run, max(share, self.share_of(run))

    def _guess(self, step: int, seconds: dict[int, float], reads: dict[int, float]) -> float:
        """The time of a step, from the `seconds` of others. The nearest in size count the most."""
        size, is_own = reads[step], step in self._own_steps
        alike = [each for each in seconds if (each in self._own_steps) == is_own]
        weights = {e: min(size / reads[e], reads[e] / size) for e in alike or seconds}
        scaled = sum(weight * seconds[e] * size / reads[e] for e, weight in weights.items())
        guess = scaled / sum(weights.values()) if weights else 0.0
        return min(guess, size / _OWN_BYTES_PER_SECOND) if is_own and not alike else guess

    def _times(self, run: StageRun, phase: Phase, passed: float) -> _Times:
        """Count the time that has passed towards the phase."""
        slots, key = _slots(run, phase), (run.number, phase is run.reduces)
        running = _running(phase, run.nodes.context.now)
        if not slots or not (running or phase.done or key in self._paces):
            return _Times()
        if key not in self._paces:
            # An earlier coordinator or an earlier job may have done some of it.
            finished = phase.done * phase.median_seconds if phase.with_work else 0.0
            self._paces[key], passed = _Pace(finished + sum(each.seconds for each in running)), 0.0
        pace = self._paces[key]
        in_part = sum(each.tasks_done for each in running)
        pace.add(passed, slots, phase.done, in_part)
        spent, share = pace.slot_seconds / slots, (phase.done + in_part) / len(phase.tasks)
        if (task_seconds := pace.task_seconds or _usual_seconds(phase)) is None:
            return _Times(spent)
        waiting = len(phase.tasks) - phase.done - sum(each.tasks for each in running)
        left = _seconds_to_run([each.left or 0.0 for each in running], waiting, task_seconds, slots)
        return _Times(spent, left, share)

    def _step_seconds(self, run: StageRun, step: int) -> float:
        """How long a finished step would take now. 0 if an earlier coordinator finished it."""
        seconds = 0.0
        for (number, of_reducers), pace in self._paces.items():
            if (stage := self._spec.stages[number]).step == step:
                needs = stage.reduce_needs if of_reducers else stage.map_needs
                tasks = stage.reducers if of_reducers else stage.maps
                seconds += pace.slot_seconds / max(min(run.places(needs), tasks), 1)
        return seconds

    def _bytes_read(self, run: StageRun) -> dict[int, float]:
        """By step. One that has not begun is taken to write as much as it reads."""
        reads: dict[int, float] = dict.fromkeys([run.stage.step], _SMALL_INPUT_BYTES)
        for number, stage in enumerate(self._spec.stages):
            if not is_users_step(stage):
                continue
            if number not in self._source_bytes:
                spans = (slice(*each.splits) for each in stage.inputs)
                self._source_bytes[number] = sum(sum(self._split_bytes[span]) for span in spans)
            of_stages = (self._sizes.get(e.stage, 0) for e in stage.inputs if e.stage is not None)
            size = self._source_bytes[number] + sum(of_stages)
            reads[stage.step] = max(size, _SMALL_INPUT_BYTES)
            if stage.step < len(run.basis.steps):
                size = run.basis.steps[stage.step].size
            elif number == run.number and (projected := run.projected_bytes) is not None:
                size = projected
            self._sizes[number] = size
        return reads


def _leading(phase: Phase) -> list[Work]:
    """The first attempt at each running task. Of a range, only that of its first map."""
    return [work for task in phase.active for work in task.running[:1] if not work.is_waiting]


def _usual_seconds(phase: Phase) -> float | None:
    """Of one task, as the workers time it."""
    if phase.with_work:
        return phase.median_seconds
    if expected := [work.expected_seconds for work in _leading(phase) if work.expected_seconds]:
        return sum(expected) / len(expected)
    return phase.recent_seconds if phase.done else None


def _running(phase: Phase, now: float) -> list[_Running]:
    found, usual = [], _usual_seconds(phase)
    for work in _leading(phase):
        tasks, seconds, left = len(work.with_range), now - work.since, None
        if usual is not None:
            left = _rest((work.expected_seconds or usual) + (tasks - 1) * usual, seconds)
        found.append(_Running(tasks, seconds, left))
    return found


def _seconds_to_run(running: Sequence[float], waiting: int, each: float, slots: int) -> float:
    """Until the last task ends. `running` has the seconds that each running one has left."""
    free_at = sorted([*running, *[0.0] * (slots - len(running))])
    if not waiting:
        return free_at[-1]
    last_round = free_at[(waiting - 1) % len(free_at)] + math.ceil(waiting / len(free_at)) * each
    return max(last_round, free_at[-1])


def _slots(run: StageRun, phase: Phase) -> int:
    """How many of the phase's tasks can run at once."""
    return min(run.places(phase.needs), len(phase.tasks))


def _rest(expected: float, seconds: float) -> float:
    """How long something goes on that has taken `seconds`. The later it is, the longer."""
    return expected - seconds if seconds < expected else (seconds - expected) / 2
