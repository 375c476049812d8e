"""Running a job's tasks, one at a time, in the process that may run its code."""

import gc
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from peermr.engine.failures import failure_of
from peermr.engine.position import Position
from peermr.engine.python_task import PythonTask
from peermr.engine.sort import Batcher, Collector, MapSorter, Merge, Region
from peermr.engine.stream.stream_task import StreamTask
from peermr.engine.task import Task, Workspace
from peermr.engine.total_order import choose_boundaries
from peermr.formats.outputs import open_writer
from peermr.formats.records import read_records
from peermr.formats.registry import EXACT
from peermr.job.definition import Job
from peermr.job.loading import loaded_job
from peermr.job.task_context import TaskInfo, running
from peermr.notes import taking_notes
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import (
    HEAT_COLUMNS,
    Failure,
    MapOutput,
    Order,
    Part,
    Receipt,
    Tally,
)
from peermr_protocol.records.lineage import add_tallies, digest_of
from peermr_protocol.records.spec import JobSpec, Notes

__all__ = ["TaskRunner", "Workspace"]

T = TypeVar("T")

# Young collections stay as frequent as ever, and free the cycles that user code makes. Older ones
# walk the buffer, so they come only once in some 350,000 allocations.
_GC_THRESHOLDS = (700, 500, 2)
_KINDS: dict[str, type[Task[Any]]] = {
    "file": PythonTask,
    "pickle": PythonTask,
    "stream": StreamTask,
}


class TaskRunner:
    """Loads the job at its first task, unless it is given one that is loaded already."""

    def __init__(self, spec: JobSpec, workspace: Workspace, job: Job | None = None) -> None:
        self._spec = spec
        self._workspace = workspace
        self._job = job
        self._loaded = ExitStack()
        # All of a stage's maps have the same samples, and choosing may take longer than a map.
        self._boundaries = lru_cache(maxsize=1)(partial(_read_boundaries, workspace.staging))

    def run_map(self, order: Order, output_path: Path) -> MapOutput | Receipt | Failure:
        """A map-only or sampling task stages a part, and leaves `output_path` alone."""
        reducers = self._spec.stages[order.attempt.stage].reducers
        return self._run(
            order,
            lambda task: _run_map(task, output_path, self._boundaries(order.samples, reducers)),
        )

    def run_reduce(self, order: Order, regions: Sequence[Region]) -> Receipt | Failure:
        return self._run(order, lambda task: _stage_part(task, partial(_reduce, task, regions)))

    def close(self) -> None:
        """Forget the job's modules, and leave its folder."""
        self._loaded.close()

    def _run(self, order: Order, work: Callable[[Task[Job]], T]) -> T | Failure:
        spec, workspace, attempt = self._spec, self._workspace, order.attempt
        position = Position()
        info = TaskInfo(
            None, None, dict(spec.params), dict(order.counters), attempt.index, attempt.number
        )
        thresholds = gc.get_threshold()
        gc.set_threshold(*_GC_THRESHOLDS)
        try:
            workspace.staging.check()
            if self._job is None:
                loading = loaded_job(spec, workspace.job_folder, workspace.block_path)
                self._job = self._loaded.enter_context(loading)
            with running(info) as counters:
                kind = _KINDS[spec.code.kind]
                return work(kind(spec, self._job, workspace, order, position, info, counters))
        except (Exception, SystemExit) as error:
            folder = (workspace.job_folder / spec.code.entry).parent
            return failure_of(error, position, folder, attempt.task)
        finally:
            gc.set_threshold(*thresholds)


def _run_map(task: Task[Job], output_path: Path, boundaries: list[Any]) -> MapOutput | Receipt:
    reducers, started = task.stage.reducers, time.monotonic()
    if not reducers:
        return _stage_part(task, task.map)
    with open(output_path, "wb") as file, taking_notes() as notes:
        sorter = MapSorter(task.step, file, reducers, boundaries, task.spill_bytes, task.position)
        tally = _with_notes(task, task.map(sorter), notes)
        digest = digest_of([sorter.finish(), ascii(tally)])
    heat = [0] * min(reducers, HEAT_COLUMNS)
    for reducer, size in enumerate(sorter.region_bytes):
        heat[reducer * len(heat) // reducers] += size
    seconds = time.monotonic() - started
    return MapOutput(task.attempt, digest, tally, seconds, time.time(), tuple(heat))


def _reduce(task: Task[Job], regions: Sequence[Region], output: Collector) -> Tally:
    with tempfile.TemporaryDirectory(dir=task.workspace.scratch) as folder:
        merge = Merge(regions, task.step.sort_values, task.spec.memory_bytes, Path(folder))
        return task.reduce(merge, output)


def _stage_part(task: Task[Job], produce: Callable[[Collector], Tally]) -> Receipt:
    spec, order, staging = task.spec, task.order, task.workspace.staging
    is_last = task.attempt.stage == len(spec.stages) - 1
    encoding = (task.output_format, spec.output_compression) if is_last else (EXACT, None)
    records, started = 0, time.monotonic()

    def write(keys: list[Any], values: list[Any]) -> None:
        nonlocal records
        records += len(keys)
        with task.position.aside():
            writer.write(keys, values)

    with staging.create_part(task.attempt.id) as file, taking_notes() as notes:
        writer = open_writer(file.write, *encoding)
        output = Batcher(write)
        tally = produce(output)
        output.flush()
        writer.close()
        part = file.finish(records)
    tally = _with_notes(task, tally, notes)
    seconds = time.monotonic() - started
    receipt = Receipt(
        task.attempt, order.digest, part, tally, order.map_tally, seconds, time.time()
    )
    staging.add_receipt(receipt)
    return receipt


def _with_notes(task: Task[Job], tally: Tally, notes: Notes) -> Tally:
    is_first = (task.stage.step, task.attempt.kind, task.attempt.index) == (0, "map", 0)
    planned = task.spec.notes if is_first else {}
    return add_tallies([Tally(notes=planned), tally, Tally(notes=notes)])


def _read_boundaries(staging: Staging, samples: tuple[Part, ...], reducers: int) -> list[Any]:
    sample: list[tuple[Any, float]] = []
    for part in samples:
        with staging.open_part(part) as file:
            for keys, weights in read_records(file, "the sample of keys"):
                sample += zip(keys, weights, strict=True)
    return choose_boundaries(sample, reducers)
