"""Running a job's tasks, one at a time, in the process that may run its code."""

import gc
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from peermr.engine.failures import failure_of
from peermr.engine.mapping import Mapper
from peermr.engine.position import Position
from peermr.engine.sort.collector import Collector, Sink, yields_of
from peermr.engine.sort.groups import Grouper, pass_through
from peermr.engine.sort.idioms import is_identity
from peermr.engine.sort.merge import merge_regions
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.runs import MAX_CHUNK_BYTES, Region, RunWriter, largest_payload
from peermr.engine.sort.spill import Spiller
from peermr.engine.stream.stream_task import StreamTask
from peermr.engine.task_inputs import SplitInput, TaskInput, inputs_of
from peermr.engine.total_order import Sketch, choose_boundaries, sample_size
from peermr.formats.outputs import open_writer
from peermr.formats.records import read_records
from peermr.job.definition import Job
from peermr.job.loading import loaded_job
from peermr.job.stream_job import StreamJob
from peermr.job.task_context import TaskInfo, running
from peermr.storage.blocks import BlockPath
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import (
    HEAT_COLUMNS,
    Counters,
    Failure,
    MapOutput,
    Order,
    Part,
    Receipt,
    Tally,
)
from peermr_protocol.records.lineage import add_tallies, digest_of
from peermr_protocol.records.spec import JobSpec

T = TypeVar("T")

# Young collections stay as frequent as ever, and free the cycles that user code makes. Older ones
# walk the buffer, so they come only once in some 350,000 allocations.
_GC_THRESHOLDS = (700, 500, 2)


@dataclass(frozen=True)
class Workspace:
    job_folder: Path  # where the code is unpacked, by the first of several workers
    scratch: Path  # this worker's own
    staging: Staging
    block_path: BlockPath | None = None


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
            order, lambda task: task.run_map(output_path, self._boundaries(order.samples, reducers))
        )

    def run_reduce(self, order: Order, regions: Sequence[Region]) -> Receipt | Failure:
        return self._run(order, lambda task: task.run_reduce(regions))

    def close(self) -> None:
        """Forget the job's modules, and leave its folder."""
        self._loaded.close()

    def _run(self, order: Order, work: Callable[["_Task"], T]) -> T | Failure:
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
                return work(_Task(spec, self._job, workspace, order, position, info, counters))
        except (Exception, SystemExit) as error:
            folder = (workspace.job_folder / spec.code.entry).parent
            return failure_of(error, position, folder, attempt.task)
        finally:
            gc.set_threshold(*thresholds)


@dataclass
class _Task:
    spec: JobSpec
    job: Job
    workspace: Workspace
    order: Order
    position: Position
    info: TaskInfo
    counters: Counters

    def __post_init__(self) -> None:
        self.attempt = self.order.attempt
        self.stage = self.spec.stages[self.attempt.stage]
        self.step = self.job.steps[self.stage.step]
        self.started = time.monotonic()
        self.stream = None
        if isinstance(self.job, StreamJob):
            self.stream = StreamTask(self.job.commands, self.spec, self.attempt, self.position)

    def run_map(self, output_path: Path, boundaries: list[Any]) -> MapOutput | Receipt:
        if self.stage.sampling:
            return self._stage_part(self._sample)
        if not self.stage.reducers:
            return self._stage_part(lambda sink: self._map(Collector(sink, shuffled=False)))
        with open(output_path, "wb") as file:
            writer = RunWriter(file, self.stage.reducers)
            memory_bytes = self.stream.spill_bytes if self.stream else self.spec.memory_bytes
            spiller = Spiller(self.step, writer, boundaries, memory_bytes, self.position)
            tally = self._map(Collector(spiller.add, shuffled=True))
            spiller.spill()
            digest = digest_of([writer.finish(), ascii(tally)])
        heat = [0] * min(self.stage.reducers, HEAT_COLUMNS)
        for reducer, size in enumerate(writer.region_bytes):
            heat[reducer * len(heat) // self.stage.reducers] += size
        return MapOutput(self.attempt, digest, tally, self._seconds(), time.time(), tuple(heat))

    def run_reduce(self, regions: Sequence[Region]) -> Receipt:
        return self._stage_part(lambda sink: self._reduce(regions, sink))

    def _map(self, collector: Collector) -> Tally:
        if self.stream:
            lines = self.stream.map(inputs := self._inputs(), collector.sink)
            return add_tallies([Tally(self.counters, (), lines, sum(each.size for each in inputs))])
        skips, scratch = self.spec.skip_bad_records, self.workspace.scratch
        mapper = Mapper(self.step, collector, self.position, skips, scratch)
        inputs = self._inputs()
        for each in self._between_map_hooks(inputs, collector):
            with each.open() as file:
                if isinstance(each, SplitInput) and each.source.format == "reader":
                    with each.users_records(file) as records:
                        mapper.map_stream(records)
                else:
                    for keys, values in each.batches(file, mapper.skip_unreadable):
                        mapper.map_batch(keys, values)
                        self.position.leave_record()
        read = (0, 0) if self.stage.step else (mapper.records, sum(each.size for each in inputs))
        return add_tallies([Tally(self.counters, tuple(mapper.skipped), *read)])

    def _sample(self, sink: Sink) -> Tally:
        """Map some of the records, and write the keys that come out with their weights."""
        wanted = sample_size(self.spec.stages[self.attempt.stage + 1].reducers) // self.stage.maps
        inputs = self._inputs()
        total_bytes = sum(each.size for each in inputs)
        whole = target = Sketch(wanted)
        weight = 1

        def note(batch: Pairs, _: int) -> None:
            for key in batch.keys:
                # A combiner leaves about one pair of a key, however often it comes.
                if self.step.combiner is None or key not in target:
                    target.add(key, weight)

        collector = Collector(note, shuffled=True)
        # A bad record is left for the map that reads it to report.
        skips = math.inf if self.spec.skip_bad_records else 0
        mapper = Mapper(self.step, collector, self.position, skips, self.workspace.scratch)
        for each in self._between_map_hooks(inputs, collector):
            collector.flush()
            target, records = Sketch(wanted), 0
            with each.open() as file:
                share = max(1, wanted * each.size // max(1, total_bytes))
                for (keys, values), weight in each.sample(file, share):
                    mapper.map_batch(keys, values)
                    collector.flush()
                    self.position.leave_record()
                    records += weight * len(values)
            for key, count in target.summary():
                whole.add(key, count * each.size / records)
            target, weight = whole, 1
        summary = whole.summary()
        sink(Pairs([key for key, _ in summary], [share for _, share in summary]), 0)
        return Tally()

    def _between_map_hooks(
        self, inputs: list[TaskInput], collector: Collector
    ) -> Iterator[TaskInput]:
        """Each input in turn, with `task()` and errors naming it."""
        if inputs:
            self._describe(inputs[0])
        self._run_hook(self.step.mapper_init, collector)
        for each in inputs:
            self._describe(each)
            self.position.enter(each.label, each.source.format if each.source else "")
            yield each
        self._run_hook(self.step.mapper_final, collector)
        collector.flush()

    def _describe(self, each: TaskInput) -> None:
        if each.source:
            self.info.input_path, self.info.input_name = each.source.path, each.source.name

    def _reduce(self, regions: Sequence[Region], sink: Sink) -> Tally:
        step, collector = self.step, Collector(sink, shuffled=False)
        assert step.reducer is not None
        with tempfile.TemporaryDirectory(dir=self.workspace.scratch) as folder:
            batches = merge_regions(regions, step.sort_values, self.spec.memory_bytes, Path(folder))
            if self.stream:
                self.stream.reduce(batches, sink)
                return add_tallies([Tally(self.counters)])
            self._run_hook(step.reducer_init, collector)
            if (
                is_identity(step.reducer)
                and max(map(largest_payload, regions), default=0) <= MAX_CHUNK_BYTES
            ):
                collector.flush()
                batches = pass_through(batches, sink)
            for keys, iterators in Grouper(batches):
                calls = zip(self.position.follow_keys(keys), iterators, strict=False)
                collector.feed(yields_of(step.reducer, calls))
                self.position.leave_record()
        self._run_hook(step.reducer_final, collector)
        collector.flush()
        return add_tallies([Tally(self.counters)])

    def _run_hook(self, hook: Callable[[], Any] | None, collector: Collector) -> None:
        self.position.enter(None)
        if hook is not None:
            collector.feed(yields_of(hook, [()]))

    def _stage_part(self, produce: Callable[[Sink], Tally]) -> Receipt:
        spec, staging = self.spec, self.workspace.staging
        is_last = self.attempt.stage == len(spec.stages) - 1
        format = "raw" if self.stream else spec.output_format
        encoding = (format, spec.output_compression) if is_last else ("records", None)
        records = 0

        def write(batch: Pairs, _: int) -> None:
            nonlocal records
            records += len(batch)
            with self.position.aside():
                writer.write(list(batch.thawed(batch.keys)), list(batch.thawed(batch.values)))

        with staging.create_part(self.attempt.id) as file:
            writer = open_writer(file.write, *encoding)
            tally = produce(write)
            writer.close()
            part = file.finish(records)
        digest, map_tally = self.order.digest, self.order.map_tally
        receipt = Receipt(
            self.attempt, digest, part, tally, map_tally, self._seconds(), time.time()
        )
        staging.add_receipt(receipt)
        return receipt

    def _inputs(self) -> list[TaskInput]:
        staging, block_path = self.workspace.staging, self.workspace.block_path
        return inputs_of(self.spec, self.job, self.order, staging, block_path)

    def _seconds(self) -> float:
        return time.monotonic() - self.started


def _read_boundaries(staging: Staging, samples: tuple[Part, ...], reducers: int) -> list[Any]:
    sample: list[tuple[Any, float]] = []
    for part in samples:
        with staging.open_part(part) as file:
            for keys, weights in read_records(file, "the sample of keys"):
                sample += zip(keys, weights, strict=True)
    return choose_boundaries(sample, reducers)
