"""Running a job's tasks, one at a time, in the process that may run its code."""

import dataclasses
import gc
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from peermr.engine.boundaries import Boundaries
from peermr.engine.failures import failure_of
from peermr.engine.joining import JOINING_STEP, join_batches, map_in_batches
from peermr.engine.lifetimes.loads import Load, Loads
from peermr.engine.part_writing import Produce, finish_parts, write_parts
from peermr.engine.position import Position
from peermr.engine.profiling import Profiler
from peermr.engine.python_task import PythonTask
from peermr.engine.reading.gauge import Gauge
from peermr.engine.reading.kept_maps import KeptMaps, replay, without_combiner
from peermr.engine.reading.scanning import run_scan
from peermr.engine.reading.small_parts import KeepsSmallPart
from peermr.engine.side_outputs.task_extras import TaskExtras, emptied, gathering_extras
from peermr.engine.sort import Collector, MapRange, MapSorter, Merge, Region
from peermr.engine.stream.stream_task import StreamTask
from peermr.engine.task import Task, Workspace
from peermr.engine.versions import Versions
from peermr.engine.working_folder import LeftFiles, copy_job_files
from peermr.formats.agreement import with_terms
from peermr.job import task_info
from peermr.job.definition import Job, is_dataset
from peermr.job.environment import applied
from peermr.job.loading import LoadedJob, loaded_job
from peermr.job.scopes import end_attempt, running
from peermr.job.task_info import TaskInfo
from peermr.job.travel.finder import AroundImport
from peermr.notes import taking_notes
from peermr.showing import show
from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    FinishedMap,
    MapOutput,
    Order,
    Part,
    Receipt,
    Tally,
)
from peermr_protocol.records.lineage import add_tallies, digest_of
from peermr_protocol.records.spec import JobSpec, Notes
from peermr_protocol.records.task_keys import narrowed, seed_of

__all__ = ["TaskRunner", "Workspace"]

T = TypeVar("T")

# Young collections stay as frequent as ever, and free the cycles that user code makes. Older ones
# walk all that the job holds, so they come only once in some 350,000 allocations.
_GC_THRESHOLDS = (700, 500, 2)
_MAIN_KEY_SHARE = 1 / 3
_KINDS: dict[str, type[Task[Any]]] = {
    "file": PythonTask,
    "pickle": PythonTask,
    "stream": StreamTask,
}


class TaskRunner:
    """Loads the job at its first task, unless it is given one, or another way to load it."""

    def __init__(self, spec: JobSpec, workspace: Workspace, job: Job | Load | None = None) -> None:
        self._spec = spec
        self._workspace = dataclasses.replace(workspace, staging=KeepsSmallPart(workspace.staging))
        if isinstance(given := job, Job):
            self._loads = Loads(spec, lambda _: nullcontext(LoadedJob(given, dict(spec.params))))
        else:
            self._loads = Loads(spec, given or self._load)
        self._restore = ExitStack()
        self._restore.enter_context(applied(workspace.environment))
        self._profiler: Profiler | None = None
        self._own_folder = workspace.scratch / "working" / "job"  # so that `..` is watched too
        self._working_folder = (self._own_folder / spec.code.entry).parent
        self._versions = Versions(self._own_folder) if job is None else None
        self._left_files: LeftFiles | None = None
        self._boundaries = Boundaries()
        self.gauge: Gauge | None = None
        """Of the task that is running."""
        self._output_dir = workspace.scratch.absolute() / "output"

    def run_maps(
        self,
        orders: Iterable[Order],
        path_of: Callable[[Attempt], Path],
        report: Callable[[MapOutput | Receipt | Failure], None],
        *,
        watched: bool = False,
    ) -> None:
        """Run neighbouring maps until one fails, and report their results in order.

        One output may hold several maps, and lies at `path_of` the first. A map-only or sampling
        task stages a part instead. With `watched`, a slow map does not hold back the output of
        those before it, which is then reported from another thread.
        """
        kept = KeptMaps(self._spec, self._workspace, lambda order: path_of(order.attempt), report)
        maps = MapRange(path_of, kept.report)
        result: Receipt | Failure | None = None
        with closing(maps), maps.watched() if watched else nullcontext():
            for number, order in enumerate(orders):
                if self._spec.stages[order.attempt.stage].kind == "scan":
                    result = run_scan(self._spec, self._workspace, order)
                else:
                    result = self._map_or_reuse(maps, kept, order, is_first=not number)
                if isinstance(result, Receipt):
                    report(result)
                elif result is None and (self._spec.task_timeout_seconds or kept.needs_own_file):
                    result = self._deliver(maps, order)  # a map is timed from the last result
                if isinstance(result, Failure):
                    break
            undelivered = self._deliver(maps, order)
        if failure := result if isinstance(result, Failure) else undelivered:
            report(failure)

    def run_map(self, order: Order, output_path: Path) -> MapOutput | Receipt | Failure:
        """Run one map, and return its result."""
        results: list[MapOutput | Receipt | Failure] = []
        self.run_maps([order], lambda _: output_path, results.append)
        return results[0]

    def run_reduce(self, order: Order, regions: Sequence[Region]) -> Receipt | Failure:
        return self._run(order, partial(self._reduce, regions))

    def close(self) -> None:
        """Forget the job's modules, and leave its folder."""
        self._loads.close()
        self._restore.close()

    def _run(
        self, order: Order, work: Callable[[Task[Job], TaskExtras], T], checks_staging: bool = True
    ) -> T | Failure:
        spec, workspace, attempt = self._spec, self._workspace, order.attempt
        position = Position(workspace.on_input, attempt.id)
        self.gauge = position.gauge
        on_record = workspace.on_record if order.notes_records else None
        thresholds = gc.get_threshold()
        if thresholds[2]:  # else it is 3.14's incremental collector, which these would all but stop
            gc.set_threshold(*_GC_THRESHOLDS)
        try:
            if checks_staging:
                workspace.staging.check()
            loaded = self._loads.begin_task(attempt)
            task_info.index_was_asked = False
            info = TaskInfo(
                params=dict(loaded.params),
                counters=dict(order.counters),
                index=attempt.index,
                attempt=attempt.number,
                seed=seed_of(spec, attempt),
                slot=workspace.slot,
                output_dir=emptied(self._output_dir),
            )
            self._profiler = Profiler() if spec.profile else None
            with (
                running(info, spec),
                self._loads.generators.in_task(info.seed),
                self._profiler or nullcontext(),
                position.telling(on_record) if on_record else nullcontext(),
            ):
                kind = _kind_of_task(spec, loaded.job)
                reseed = self._loads.generators.reseed
                task = kind(spec, loaded.job, workspace, order, position, info, reseed)
                with gathering_extras(task) as extras:
                    return work(task, extras)
        except (Exception, SystemExit) as error:
            return failure_of(error, position, self._working_folder, attempt.task)
        finally:
            self.gauge = None
            gc.set_threshold(*thresholds)

    @contextmanager
    def _load(self, around_import: AroundImport) -> Iterator[LoadedJob]:
        spec, workspace = self._spec, self._workspace
        copy_job_files(spec, workspace, self._own_folder)
        with loaded_job(spec, self._own_folder, workspace.slot, around_import) as loaded:
            watched, allowed = self._own_folder.parent, spec.code.kind == "stream"
            self._left_files = LeftFiles(watched, self._working_folder, allowed=allowed)
            yield loaded

    def _deliver(self, maps: MapRange, order: Order) -> Failure | None:
        try:
            maps.deliver()
        except Exception as error:
            return failure_of(error, Position(), self._working_folder, order.attempt.task)
        return None

    def _map_or_reuse(
        self, maps: MapRange, kept: KeptMaps, order: Order, *, is_first: bool
    ) -> Receipt | Failure | None:
        started, fetched = time.monotonic(), kept.fetch(order) if order.kept else None
        if fetched is None or not kept.fits(order):
            return self._run(order, partial(self._map, maps, kept, fetched), is_first)
        kept.report_fetched(order, time.monotonic() - started)
        return None

    def _map(
        self,
        maps: MapRange,
        kept: KeptMaps,
        fetched: Path | None,
        task: Task[Job],
        extras: TaskExtras,
    ) -> Receipt | None:
        stage, started = task.stage, time.monotonic()
        if stage.kind == "finishing":
            return self._add_receipt(task, *finish_parts(task, extras), started)
        if not stage.reducers:
            return self._stage_parts(task, extras, task.map)
        joins = stage.kind == "joining"
        step = JOINING_STEP if joins else task.step
        maps.begin(task.attempt, step, stage.reducers, self._boundaries.of(task))
        if is_dataset(task.job) and not joins:
            fetched = None  # what an exchange has sent to one reducer may mean nothing to another
        with taking_notes() as notes:
            sorted_by = without_combiner(step) if fetched else step
            sorter = MapSorter(sorted_by, maps, task.spill_bytes, task.position)
            if fetched:
                tally = replay(fetched, task, step, extras, sorter)
            else:
                tally = map_in_batches(task, sorter) if joins else task.map(sorter)
            checksum = sorter.finish(extras.attachments())
            tally = _final_tally(task, tally, notes)
        digest, tally = digest_of([checksum, ascii(tally)]), self._with_this_worker(tally)
        seconds = time.monotonic() - started
        sorter.commit_as(FinishedMap(task.attempt, digest, tally, seconds))
        order = replace(task.order, key=_kept_as(task))
        kept.on_finished(order, seconds, has_attachments=sorter.has_attachments)
        return None

    def _reduce(self, regions: Sequence[Region], task: Task[Job], extras: TaskExtras) -> Receipt:
        gauge = task.position.gauge
        values, fullest = 0, (0, None)

        def produce(output: Collector) -> Tally:
            nonlocal values, fullest
            # Few merges make this folder.
            folder = task.workspace.scratch / f"merge.{task.attempt.id}"
            try:
                sort_values, memory_bytes = task.step.sort_values, task.spec.memory_bytes
                pieces = is_dataset(task.job)
                merge = Merge(regions, sort_values, memory_bytes, folder, may_hold_pieces=pieces)
                for attachment in merge.attachments():
                    extras.receive(attachment)
                joins = task.stage.kind == "joining"
                gauge.follow(merge.share_read)
                tally = (join_batches if joins else task.reduce)(merge, output)
                values, fullest = merge.values_read()
                return tally
            finally:
                if folder.exists():
                    shutil.rmtree(folder, ignore_errors=True)

        receipt = self._stage_parts(task, extras, produce)
        main_key, key_seconds = _main_key(gauge, receipt.seconds, values, fullest)
        return replace(receipt, values=values, main_key=main_key, key_seconds=key_seconds)

    def _stage_parts(self, task: Task[Job], extras: TaskExtras, produce: Produce) -> Receipt:
        started = time.monotonic()
        with taking_notes() as notes:
            parts, tally = write_parts(task, extras, produce)
        return self._add_receipt(task, parts, _final_tally(task, tally, notes), started)

    def _add_receipt(
        self, task: Task[Job], parts: list[Part], tally: Tally, started: float
    ) -> Receipt:
        order, tally = task.order, self._with_this_worker(tally)
        seconds = time.monotonic() - started
        receipt = Receipt(
            task.attempt, order.digest, parts[0], tally, order.map_tally, seconds, time.time()
        )
        key = _kept_as(task, has_extras=len(parts) > 1)
        receipt = with_terms(replace(receipt, extras=tuple(parts[1:]), key=key))
        task.workspace.staging.add_receipt(receipt)
        return receipt

    def _with_this_worker(self, tally: Tally) -> Tally:
        """Add what may differ between two attempts with the same result, and so is in no digest."""
        with taking_notes() as notes:
            self._loads.end_task()
            if self._left_files:
                self._left_files.check()
        versions = self._versions.so_far() if self._versions else {}
        profile = self._profiler.stop() if self._profiler else {}
        seeds = self._loads.used_seeds()
        if not (notes or profile or seeds or tally.versions):  # adding takes a tenth of a tiny map
            return replace(tally, versions=versions)
        own = Tally(notes=notes, versions=versions, profile=profile, seeds=seeds)
        return add_tallies([tally, own])


def _main_key(
    gauge: Gauge, seconds: float, values: int, fullest: tuple[int, Any]
) -> tuple[str | None, float]:
    """The key that took much of a reducer's time, with its seconds, or else much of its values."""
    (key_seconds, slowest), (most, key) = gauge.slowest_key, fullest
    if key_seconds > seconds * _MAIN_KEY_SHARE:
        return show(slowest), key_seconds
    return show(key) if gauge.has_keys and most > values * _MAIN_KEY_SHARE else None, 0.0


def _kind_of_task(spec: JobSpec, job: Job) -> type[Task[Any]]:
    if not is_dataset(job):
        return _KINDS[spec.code.kind]
    from peermr.engine.datasets.task import DatasetTask  # so that other jobs start sooner

    return DatasetTask


def _kept_as(task: Task[Job], *, has_extras: bool = False) -> str:
    """The key of the work that a task has done, or has made of kept work."""
    order = task.order
    by_index = task_info.index_was_asked or (order.kept is not None and order.kept.key != order.key)
    return narrowed(
        task.spec, order.key, order.attempt.index, by_index=by_index, by_output=has_extras
    )


def _final_tally(task: Task[Job], tally: Tally, notes: Notes) -> Tally:
    """Add the task's counters and notes. Call it once its combiner and writer have returned too."""
    if tally.skipped:
        tally = replace(tally, skipped=task.position.in_input_order(tally.skipped))
    counters = end_attempt()
    if task.stage.kind == "sampling":  # its records are mapped again, and count only then
        counters = {}
    if not (counters or notes or tally.counters or tally.notes):
        return tally
    return add_tallies([tally, Tally(counters, notes=notes)])
