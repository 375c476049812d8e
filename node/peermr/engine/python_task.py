"""A task that calls a step's Python functions."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from peermr.engine.mapping import Mapper
from peermr.engine.sort import Batcher, Collector, Merge
from peermr.engine.task import Task
from peermr.engine.task_inputs import OpenInput, TaskInput
from peermr.engine.total_order import Sketch, sample_size
from peermr.job.definition import Job
from peermr_protocol.records.attempts import Tally
from peermr_protocol.records.lineage import add_tallies


class PythonTask(Task[Job]):
    def map(self, output: Collector) -> Tally:
        if self.stage.sampling:
            return self._sample(output)
        skips, scratch = self.spec.skip_bad_records, self.workspace.scratch
        mapper = Mapper(self.step, output, self.position, skips, scratch)
        inputs = self.inputs()
        for each in self._between_map_hooks(inputs, output):
            with each.files() as files:
                for file in map(self._enter, files):
                    if each.format.uses_job_reader:
                        mapper.map_stream(file.users_records())
                        continue
                    for keys, values in file.batches(mapper.skip_unreadable):
                        mapper.map_batch(keys, values)
                        self.position.leave_record()
        read = (0, 0) if self.stage.step else (mapper.records, sum(each.size for each in inputs))
        return add_tallies([Tally(self.counters, tuple(mapper.skipped), *read)])

    def reduce(self, merge: Merge, output: Collector) -> Tally:
        assert self.step.reducer is not None
        self._run_hook(self.step.reducer_init, output)
        is_last = self.attempt.stage == len(self.spec.stages) - 1
        merge.reduce(self.step.reducer, output, self.position, plain_keys=is_last)
        self._run_hook(self.step.reducer_final, output)
        return add_tallies([Tally(self.counters)])

    def _sample(self, output: Collector) -> Tally:
        """Map some of the records, and write the keys that come out with their weights."""
        wanted = sample_size(self.spec.stages[self.attempt.stage + 1].reducers) // self.stage.maps
        inputs = self.inputs()
        total_bytes = sum(each.size for each in inputs)
        whole = target = Sketch(wanted)
        weight = 1

        def note(keys: list[Any], _: list[Any]) -> None:
            for key in keys:
                # A combiner leaves about one pair of a key, however often it comes.
                if self.step.combiner is None or key not in target:
                    target.add(key, weight)

        collector = Batcher(note, shuffled=True)
        # A bad record is left for the map that reads it to report.
        skips = math.inf if self.spec.skip_bad_records else 0
        mapper = Mapper(self.step, collector, self.position, skips, self.workspace.scratch)
        for each in self._between_map_hooks(inputs, collector):
            collector.flush()
            target, records = Sketch(wanted), 0
            with each.files() as files:
                share = max(1, wanted * each.size // max(1, total_bytes))
                samples = (found for file in files for found in self._enter(file).sample(share))
                for (keys, values), weight in samples:
                    mapper.map_batch(keys, values)
                    collector.flush()
                    self.position.leave_record()
                    records += weight * len(values)
            for key, count in target.summary():
                whole.add(key, count * each.size / records)
            target, weight = whole, 1
        output.feed(whole.summary())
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
            self.position.enter(each.source.path if each.source else None)
            yield each
        self._run_hook(self.step.mapper_final, collector)
        collector.flush()

    def _enter(self, file: OpenInput) -> OpenInput:
        if file.of.source:
            self.info.input_path = file.path
        self.position.enter(file.path, has_offsets=file.of.format.keyed_by_offset)
        return file

    def _describe(self, each: TaskInput) -> None:
        if each.source:
            self.info.input_path, self.info.input_name = each.source.path, each.source.name

    def _run_hook(self, hook: Callable[[], Any] | None, collector: Collector) -> None:
        self.position.enter(None)
        if hook is not None:
            collector.feed(hook())
