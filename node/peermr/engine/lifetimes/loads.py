"""When a worker loads its job afresh: whenever a task could find what an earlier one left."""

import gc
import math
import operator
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from types import FunctionType

from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.randomness import Generators
from peermr.errors import InputError
from peermr.job.definition import Job
from peermr.job.loading import LoadedJob
from peermr.job.stages import WAYS_TO_CUT
from peermr.job.tracebacks import is_library
from peermr.job.travel.finder import AroundImport
from peermr.job.travel.modules import modules_since
from peermr.job.variables.named import Named, Variable
from peermr.notes import note
from peermr_protocol.records.attempts import Attempt
from peermr_protocol.records.spec import JobSpec

Load = Callable[[AroundImport], AbstractContextManager[LoadedJob]]

_SLOW_LOAD_SECONDS = 0.05
_LARGE_SHARE = 0.25  # of a task's time
_COLLECTING_SHARE = 0.05  # of a worker's time
_SCALARS = (int, float, str, bytes)


class Loads:
    def __init__(self, spec: JobSpec, load: Load) -> None:
        self.generators = Generators()
        self._spec = spec
        self._load = load
        self._unload = ExitStack()
        self._loaded: LoadedJob | None = None
        self._watched: list[tuple[Variable, list[object]]] = []
        self._is_as_loaded = False
        self._load_seconds = math.inf  # the least, which says most on a busy machine
        self._reloaded_at: float | None = None  # for the running task
        self._collected_at = self._collect_seconds = 0.0

    def begin_task(self, attempt: Attempt) -> LoadedJob:
        self._attempt, self._reloaded_at = attempt, None
        if self._loaded is not None and (not self._is_as_loaded or self._is_fresh_for(attempt)):
            self._reloaded_at = time.monotonic()
            self.close()
            self._collect()
        self._is_as_loaded = False
        self._loaded = self._loaded or self._load_afresh()
        return self._loaded

    def end_task(self) -> None:
        """Raises if a mapper has remembered, in an input that nobody asked to have cut."""
        attempt = self._attempt
        if self._reloaded_at is not None:
            large = _LARGE_SHARE * (time.monotonic() - self._reloaded_at)
            note("slow_loads", int(self._load_seconds >= max(large, _SLOW_LOAD_SECONDS)))
        if self._is_fresh_for(attempt):
            return
        name = next((v.name for v, held in self._watched if not _is_same(v.read(), held)), None)
        self._is_as_loaded = name is None
        is_cut = attempt.kind == "map" and self._spec.stages[attempt.stage].maps > 1
        if name is not None and is_cut and not self._spec.freshness.maps_are_chosen:
            raise InputError(
                f"the mapper changed `{name}`, so its result may depend on where the input is cut. "
                + WAYS_TO_CUT
            )

    def close(self) -> None:
        self._loaded, self._watched, self.generators = None, [], Generators()
        self._unload.close()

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
            loaded = unload.enter_context(self._load(self.generators.importing))
            if self._is_installed_with_state(loaded.job):
                from peermr.engine.lifetimes.copies import on_copies

                loaded = unload.enter_context(on_copies(loaded))
            self.generators.add([loaded.job, loaded.params, *modules_since(before).values()])
            if names := set(self._spec.freshness.watched):
                variables = Named(loaded.job.functions(), loaded.params).variables
                self._watched = [(each, each.read()) for each in variables if each.name in names]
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
