"""When a worker loads its job afresh: whenever a task could find what an earlier one left."""

import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FunctionType, ModuleType

from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.randomness import Draws, Generators
from peermr.engine.lifetimes.slow_loads import SlowLoads
from peermr.engine.lifetimes.watching import VariableWatch
from peermr.engine.warm import process
from peermr.errors import InputError
from peermr.job.definition import Job, Step
from peermr.job.loading import LoadedJob
from peermr.job.tracebacks import is_library
from peermr.job.travel.finder import AroundImport
from peermr.job.travel.modules import modules_since
from peermr.plan.stages import WAYS_TO_CUT
from peermr_protocol.records.attempts import Attempt
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.task_keys import is_incremental

Load = Callable[[AroundImport], AbstractContextManager[LoadedJob]]

_COLLECTING_SHARE = 0.05  # of a worker's time
_LOADED_AGAIN = (
    "(This worker had loaded the job before. A step that has a final hook, or that remembers, "
    "loads it for each task: do what a process may do only once in a peermr.per_worker "
    "function.)"
)


class Loads:
    """Gives each of a worker's tasks the job as it was loaded, and checks what the task changed."""

    def __init__(self, spec: JobSpec, load: Load) -> None:
        # Only a script's functions get its seeds in an incremental run.
        is_watched = is_incremental(spec) and spec.code.kind == "pickle"
        self._draws = Draws(spec.seeds if is_watched else ())
        self.generators = Generators(self._draws)
        self._spec = spec
        self._load = load
        self._unload = ExitStack()
        self._loaded: LoadedJob | None = None
        self._watch: VariableWatch | None = None
        self._is_as_loaded = self._is_ahead = False
        self._load_seconds = math.inf  # the least, which says most on a busy machine
        self._slow_loads: dict[tuple[int, str], SlowLoads] = {}  # by stage and kind of task
        self._timing: SlowLoads | None = None  # for the running task
        self._collected_at = self._collect_seconds = 0.0

    def load_ahead(self) -> None:
        """Load it for the first task, which is yet to come."""
        self._loaded, self._is_ahead = self._load_afresh(), True

    def take_spec(self, spec: JobSpec) -> None:
        """Take the job's spec, in place of the preview that it was loaded from."""
        self._spec = spec
        if self._loaded is not None and self._is_installed_with_state(self._loaded.job):
            self.close()

    def begin_task(self, attempt: Attempt) -> LoadedJob:
        self._attempt, self._started, self._is_reloaded = attempt, time.monotonic(), False
        is_used, self._is_ahead = self._loaded is not None and not self._is_ahead, False
        if is_used and (not self._is_as_loaded or self._is_fresh_for(attempt)):
            self._is_reloaded = True
            self.close()
            self._collect()
        self._is_as_loaded = False
        try:
            self._loaded = loaded = self._loaded or self._load_afresh()
        except Exception as error:
            if self._is_reloaded:
                error.add_note(_LOADED_AGAIN)
            elif process.current is not None:
                process.current.doubt_error()
            raise
        is_fresh = self._is_fresh_for(attempt)
        if self._watch is None and (not is_fresh or self._must_not_remember(attempt)):
            self._watch = VariableWatch(loaded, set(self._spec.freshness.watched))
        if is_fresh or self._is_reloaded:
            if (key := (attempt.stage, attempt.kind)) not in self._slow_loads:
                self._slow_loads[key] = SlowLoads(loaded)
            self._timing = self._slow_loads[key]
            self._timing.start()
        return loaded

    def end_task(self) -> None:
        """Check what the task changed. Raises if the result may depend on how the input is cut."""
        attempt = self._attempt
        if (timing := self._stop_timing()) and self._is_reloaded:
            timing.note(self._load_seconds, time.monotonic() - self._started)
        if self._watch is None or not self._watch.changed():
            self._is_as_loaded = not self._is_fresh_for(attempt)
        elif self._must_not_remember(attempt) and (
            names := self._watch.changed_by_mapper(self._step_of(attempt))
        ):
            raise InputError(
                f"the mapper changed `{min(names)}`, so its result may depend on where the input "
                f"is cut. {WAYS_TO_CUT}"
            )

    def used_seeds(self) -> dict[str, int]:
        """Those of the job's seeds that the running task's work follows from."""
        names = self._draws.of_worker | self._draws.of_task | self._draws.moved()
        return {name: self._spec.seeds[name] for name in sorted(names)}

    def close(self) -> None:
        self._stop_timing()
        self._loaded, self._watch, self.generators = None, None, Generators(self._draws)
        self._unload.close()

    def _stop_timing(self) -> SlowLoads | None:
        timing, self._timing = self._timing, None
        if timing:
            timing.stop()
        return timing

    def _step_of(self, attempt: Attempt) -> Step:
        assert self._loaded is not None
        return self._loaded.job.steps[self._spec.stages[attempt.stage].step]

    def _must_not_remember(self, attempt: Attempt) -> bool:
        """Whether it is one of several maps that the job's author did not ask for."""
        freshness, stage = self._spec.freshness, self._spec.stages[attempt.stage]
        is_cut = attempt.kind == "map" and stage.maps > 1 and stage.kind != "finishing"
        gets_whole_parts = not stage.reads_sources and stage.step in freshness.steps
        is_chosen = freshness.maps_are_chosen or gets_whole_parts
        return is_cut and not is_chosen and self._step_of(attempt).mapper_final is None

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        watching = self._watch.importing() if self._watch else nullcontext()
        with watching, self.generators.importing(module):
            yield

    def _is_fresh_for(self, attempt: Attempt) -> bool:
        stage = self._spec.stages[attempt.stage]
        return stage.kind != "finishing" and (
            stage.step in self._spec.freshness.steps or self._step_of(attempt).has_final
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
            if process.current is not None:
                process.current.check_load()
            self.generators.add([loaded.job, loaded.params, *modules_since(before).values()])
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
        """Free the last load. Its modules are cycles, and may hold a model for a long time."""
        started = time.monotonic()
        affordable = max(self._load_seconds, _COLLECTING_SHARE * (started - self._collected_at))
        if self._collect_seconds <= affordable:
            gc.collect()
            self._collected_at = time.monotonic()
            self._collect_seconds = self._collected_at - started
