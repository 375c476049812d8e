"""When a worker loads its job afresh: whenever a task could find what an earlier one left."""

import gc
import math
import operator
import sys
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FunctionType, ModuleType

from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.load_timer import LoadTimer
from peermr.engine.lifetimes.randomness import Generators
from peermr.errors import InputError
from peermr.job.definition import Job
from peermr.job.loading import LoadedJob
from peermr.job.stages import WAYS_TO_CUT
from peermr.job.tracebacks import is_library
from peermr.job.travel.finder import AroundImport
from peermr.job.travel.modules import modules_since
from peermr.job.variables.named import Named, Variable
from peermr.job.variables.remembering import loading_lines, memory_of
from peermr.notes import note
from peermr_protocol.records.attempts import Attempt
from peermr_protocol.records.spec import JobSpec

Load = Callable[[AroundImport], AbstractContextManager[LoadedJob]]

_SLOW_LOAD_SECONDS = 0.05
_LARGE_SHARE = 0.25  # of a task's time
_COLLECTING_SHARE = 0.05  # of a worker's time
_SCALARS = (int, float, str, bytes)
_LOADED_AGAIN = (
    "(This worker had loaded the job before. A step that has a final hook, or that remembers, "
    "loads it for each task: do what a process may do only once in a peermr.per_worker "
    "function.)"
)


class Loads:
    """Gives each of a worker's tasks the job as it was loaded, and checks what the task changed."""

    def __init__(self, spec: JobSpec, load: Load) -> None:
        self.generators = Generators()
        self._spec = spec
        self._load = load
        self._unload = ExitStack()
        self._loaded: LoadedJob | None = None
        self._watched: list[tuple[Variable, list[object]]] = []
        self._changed: set[str] = set()  # by the running task
        self._imports = 0  # that have begun in the running task, and not ended
        self._is_as_loaded = False
        self._timer: LoadTimer | None = None
        self._loading_lines: dict[tuple[str, int], str] | None = None
        # These two are the least so far, which says most on a busy machine.
        self._load_seconds = math.inf
        self._later_seconds: dict[tuple[int, str], float] = {}  # in each stage's kind of task
        self._collected_at = self._collect_seconds = 0.0

    def begin_task(self, attempt: Attempt) -> LoadedJob:
        self._attempt, self._started, self._is_reloaded = attempt, time.monotonic(), False
        if self._loaded is not None and (not self._is_as_loaded or self._is_fresh_for(attempt)):
            self._is_reloaded = True
            self.close()
            self._collect()
        self._is_as_loaded = False
        try:
            self._loaded = loaded = self._loaded or self._load_afresh()
        except Exception as error:
            if self._is_reloaded:
                error.add_note(_LOADED_AGAIN)
            raise
        if self._is_reloaded or self._is_fresh_for(attempt):
            if self._loading_lines is None:
                self._loading_lines = loading_lines(loaded.job, loaded.params)
            self._timer = LoadTimer(self._loading_lines)
        return loaded

    def end_task(self) -> None:
        """Raises if a mapper has remembered, in an input that nobody asked to have cut."""
        if self._timer:
            self._note_slow_load(self._timer.stop())
            self._timer = None
        self._find_changes()
        self._is_as_loaded = not (self._changed or self._is_fresh_for(self._attempt))
        if self._changed and (name := self._remembered_by_mapper()):
            raise InputError(
                f"the mapper changed `{name}`, so its result may depend on where the input is cut. "
                + WAYS_TO_CUT
            )

    def close(self) -> None:
        if self._timer:
            self._timer.stop()
        self._loaded, self._watched, self._changed, self.generators = None, [], set(), Generators()
        self._unload.close()

    def _note_slow_load(self, later: Mapping[str, float]) -> None:
        key = self._attempt.stage, self._attempt.kind
        least = min(self._later_seconds.get(key, math.inf), sum(later.values()))
        self._later_seconds[key] = least
        large = max(_LARGE_SHARE * (time.monotonic() - self._started), _SLOW_LOAD_SECONDS)
        if self._is_reloaded and self._load_seconds + least >= large:
            slowest = max(later, key=later.__getitem__) if least > self._load_seconds else None
            note("slow_loads", 1, slowest and f"`{slowest}`")

    def _watch(self, loaded: LoadedJob, names: Container[str]) -> None:
        variables = Named(loaded.job.functions(), loaded.params).variables if names else []
        self._watched = [(each, each.read()) for each in variables if each.name in names]

    def _find_changes(self) -> None:
        self._changed |= {v.name for v, held in self._watched if not _is_same(v.read(), held)}

    def _remembered_by_mapper(self) -> str | None:
        """A changed variable of the mapper's, unless the job has reckoned with several maps."""
        assert self._loaded is not None
        freshness, stage = self._spec.freshness, self._spec.stages[self._attempt.stage]
        job, params = self._loaded.job, self._loaded.params
        step = job.steps[stage.step]
        is_cut = self._attempt.kind == "map" and stage.maps > 1 and not freshness.maps_are_chosen
        gets_whole_parts = stage.step > 0 and stage.step in freshness.steps
        if not is_cut or gets_whole_parts or step.mapper_final is not None:
            return None
        mappers = Named([step.mapper, step.batch_mapper, job.reader], params).values.keys()
        hooks = Named([step.mapper_init], params).values.keys()
        return min(self._changed & (mappers - hooks), default=None)

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        """A module that a task imports has variables which the client could not see."""
        loaded = self._loaded
        if loaded and not self._imports:
            self._find_changes()
        self._imports += 1
        try:
            with self.generators.importing(module):
                yield
        finally:
            self._imports -= 1
        if loaded and not self._imports:
            self._watch(loaded, memory_of(loaded.job, loaded.params).constants)

    def _is_fresh_for(self, attempt: Attempt) -> bool:
        assert self._loaded is not None
        stage = self._spec.stages[attempt.stage]
        return not stage.finishes and (
            stage.step in self._spec.freshness.steps or self._loaded.job.steps[stage.step].has_final
        )

    def _load_afresh(self) -> LoadedJob:
        started, before = time.monotonic(), set(sys.modules)
        with ExitStack() as unload:
            unload.enter_context(self.generators.seeded(self._spec.seeds))
            unload.enter_context(lasting.while_loaded(self.generators))
            loaded = unload.enter_context(self._load(self._importing))
            if self._is_installed_with_state(loaded.job):
                from peermr.engine.lifetimes.copies import on_copies

                loaded = unload.enter_context(on_copies(loaded))
            self.generators.add([loaded.job, loaded.params, *modules_since(before).values()])
            self._watch(loaded, set(self._spec.freshness.watched))
            self._unload = unload.pop_all()
        self._load_seconds = min(self._load_seconds, time.monotonic() - started)
        return loaded

    def _is_installed_with_state(self, job: Job) -> bool:
        """Whether a step that needs fresh loads lies in a package, which stays imported."""
        return any(
            type(function) is FunctionType and is_library(function.__code__.co_filename)
            for index, step in enumerate(job.steps)
            if step.has_final or index in self._spec.freshness.steps
            for function in (step.mapper, step.batch_mapper, step.reducer)
        )

    def _collect(self) -> None:
        """A module is a cycle, and the collector may not come by itself for a few large arrays."""
        started = time.monotonic()
        affordable = max(self._load_seconds, _COLLECTING_SHARE * (started - self._collected_at))
        if self._collect_seconds <= affordable:
            gc.collect()
            self._collected_at = time.monotonic()
            self._collect_seconds = self._collected_at - started


def _is_same(now: list[object], before: list[object]) -> bool:
    return len(now) == len(before) and (
        all(map(operator.is_, now, before))
        or all(
            a is b or (type(a) is type(b) and type(a) in _SCALARS and a == b)
            for a, b in zip(now, before, strict=True)
        )
    )
