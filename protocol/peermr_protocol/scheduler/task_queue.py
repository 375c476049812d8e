"""The tasks of one phase: which wait, which may run where, and which are late."""

from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

from msgspec import Struct, field

from peermr_protocol import timing
from peermr_protocol.records.spec import ONE_SLOT, Needs
from peermr_protocol.scheduler.node_table import Member, Work

_DURATION_SAMPLES = 200
_RECENT_WEIGHT = 0.5


class ScheduledTask(Struct, eq=False):
    index: int
    size: int = 0  # bytes of input, where known
    needs: Needs = ONE_SLOT
    done: bool = False
    attempts: list[Work] = field(default_factory=list)  # those under way
    started: int = 0
    charge: int = 0
    failed_on: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()  # the attempts that nodes were lost under
    # It was in a range that broke off. It may be the cause, and must not take others with it again.
    avoids_ranges: bool = False
    kills: int = 0  # of its workers
    lacked_memory: bool = False
    damaged_outputs: int = 0
    unanswered_since: float | None = None  # when a store first did not answer it

    @property
    def runs_alone(self) -> bool:
        return self.lacked_memory or len(self.losses) >= timing.LOSSES_BEFORE_ALONE

    @property
    def running(self) -> list[Work]:
        return [work for work in self.attempts if work.state == "running"]


class Phase:
    """A stage's maps, or its reducers. Each task is done, active, or in one of two queues."""

    def __init__(self, sizes: Iterable[int], needs: Needs) -> None:
        self.needs = needs
        self.tasks = [ScheduledTask(index, size, needs) for index, size in enumerate(sizes)]
        self.done = 0
        self.active: dict[ScheduledTask, None] = {}  # with an attempt under way
        self._fresh = OrderedDict.fromkeys(self.tasks)
        self._retries: dict[
            ScheduledTask, None
        ] = {}  # these go first, so that a broken job fails soon
        self._local: dict[str, deque[ScheduledTask]] | None = None
        self._seconds: list[float] = []
        self._sizes: list[int] = []
        self._largest = 0, 0.0  # the size and seconds of the largest finished task
        self.longest_seconds = 0.0
        self.recent_seconds: float | None = None  # a moving average over finished tasks
        self.with_work = 0  # finished tasks that read or wrote anything

    @property
    def waiting(self) -> bool:
        return bool(self._fresh or self._retries)

    @property
    def fresh(self) -> dict[ScheduledTask, None]:
        """The waiting tasks that have never failed, in order."""
        return self._fresh

    @property
    def median_seconds(self) -> float:
        return self._seconds[len(self._seconds) // 2]

    def add_attempt(self, task: ScheduledTask, work: Work) -> None:
        task.attempts.append(work)
        if work.state == "running":
            task.started = max(task.started, work.attempt.number + 1)
        self._requeue(task)

    def remove_attempt(self, task: ScheduledTask, work: Work) -> None:
        task.attempts.remove(work)
        self._requeue(task)

    def set_done(self, task: ScheduledTask, done: bool) -> None:
        self.done += done - task.done
        assert 0 <= self.done <= len(self.tasks)
        task.done, task.unanswered_since = done, None
        self._requeue(task)

    def next_retry(
        self, member: Member, has_others: Callable[[str, Needs], bool]
    ) -> ScheduledTask | None:
        """A failed task for this node, but not one that failed only here and can go elsewhere."""
        node = member.address
        own = (t for t in self._retries if t.failed_on != (node,) or not has_others(node, t.needs))
        return next(own, None)

    def next_fresh(self) -> ScheduledTask | None:
        return next(iter(self._fresh), None)

    def next_local(
        self, member: Member, holders: Callable[[ScheduledTask], Iterable[str]]
    ) -> ScheduledTask | None:
        if self._local is None:
            self._local = {}
            for task in self._fresh:
                for node in holders(task):
                    self._local.setdefault(node, deque()).append(task)
        queue = self._local.get(member.address)
        while queue and queue[0] not in self._fresh:
            queue.popleft()
        return queue[0] if queue else None

    def forget_locality(self) -> None:
        self._local = None

    def note_duration(self, task: ScheduledTask, seconds: float, *, had_work: bool = True) -> None:
        recent = seconds if self.recent_seconds is None else self.recent_seconds
        self.recent_seconds = recent + (seconds - recent) * _RECENT_WEIGHT
        # Where most tasks are empty, their times would make every other one seem late.
        if not had_work:
            return
        self.with_work += 1
        self.longest_seconds = max(self.longest_seconds, seconds)
        self._largest = max(self._largest, (task.size, seconds))
        if len(self._seconds) < _DURATION_SAMPLES:
            insort(self._seconds, seconds)
            insort(self._sizes, task.size)

    def is_late(self, task: ScheduledTask, work: Work, now: float) -> bool:
        """Whether an attempt has taken far longer than finished ones of its size did."""
        if not self._seconds:
            backups = len(task.running) - 1
            return now - work.since > timing.FIRST_BACKUP_SECONDS * (10 if backups else 1)
        middle = len(self._seconds) // 2
        # Scaling a small task's time up to this task's size multiplies its fixed costs too. So
        # the median task and the largest one each give an estimate, and the lower is used.
        paces = (self._sizes[middle], self._seconds[middle]), self._largest
        scaled = min(seconds * max(1.0, task.size / (size or 1)) for size, seconds in paces)
        expected = max(scaled, self.median_seconds) * (len(work.range.works) if work.range else 1)
        margin = timing.STRAGGLER_MARGIN_SECONDS
        return now - work.since > expected * timing.STRAGGLER_FACTOR + margin

    def _requeue(self, task: ScheduledTask) -> None:
        if task.attempts:
            self.active[task] = None
        else:
            self.active.pop(task, None)
        if task.done or task.attempts:
            self._fresh.pop(task, None)
            self._retries.pop(task, None)
        elif task.failed_on or task.runs_alone:
            self._fresh.pop(task, None)
            self._retries[task] = None
        elif task not in self._fresh:
            self._fresh[task] = None
            self._local = None
