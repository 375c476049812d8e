"""A task that calls a step's Python functions."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from peermr.engine.mapping import Mapper
from peermr.engine.sort import Batcher, Collector, Merge
from peermr.engine.task import Task
from peermr.engine.task_inputs import OpenInput, TaskInput
from peermr.engine.total_order import Sketch, sample_size
from peermr.job.definition import Job
from peermr_protocol.records.attempts import Tally

Hook = Callable[[], Any]


class PythonTask(Task[Job]):
    def map(self, output: Collector) -> Tally:
        if self.stage.kind == "sampling":
            return self._sample(output)
        inputs, singly = self.inputs(), self.step.batch_mapper is None
        from_parts = 0  # records
        with self._mapper(inputs, output, self.spec.skip_bad_records) as mapper:
            for each in inputs:
                before = mapper.records
                with self._files_of(each) as files:
                    for file in files:
                        if each.format.uses_job_reader:
                            mapper.map_stream(file.users_records())
                            continue
                        for keys, values in file.batches(mapper.skip_unreadable, small=singly):
                            mapper.map_batch(keys, values)
                            self.position.leave_record()
                from_parts += 0 if each.source else mapper.records - before
        size = sum(each.size for each in inputs if each.source)
        return Tally({}, tuple(mapper.skipped), mapper.records - from_parts, size)

    def reduce(self, merge: Merge, output: Collector) -> Tally:
        self._run_hook(self.step.reducer_init, lambda hook: output.feed(hook()))
        is_last = self.attempt.stage == len(self.spec.stages) - 1
        merge.reduce(self.step, output, self.position, plain_keys=is_last)
        self._run_hook(self.step.reducer_final, lambda hook: output.feed(hook()))
        return Tally()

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

        def weigh_what_follows(stands_for: int) -> None:
            nonlocal weight
            collector.flush()
            weight = stands_for

        collector = Batcher(note, shuffled=True)
        # A bad record is left for the map that reads it to report.
        skips = math.inf if self.spec.skip_bad_records else 0
        with self._mapper(inputs, collector, skips) as mapper:
            for each in inputs:
                collector.flush()
                target, records = Sketch(wanted), 0
                share = max(1, wanted * each.size // max(1, total_bytes))
                with self._files_of(each) as files:
                    for (keys, values), stands_for in (s for f in files for s in f.sample(share)):
                        mapper.in_turn(partial(weigh_what_follows, stands_for))
                        mapper.map_batch(keys, values)
                        self.position.leave_record()
                        records += stands_for * len(values)
                    mapper.finish()
                weigh_what_follows(1)
                for key, count in target.summary():
                    whole.add(key, count * each.size / records)
                target = whole
        output.feed(whole.summary())
        return Tally()

    @contextmanager
    def _mapper(self, inputs: list[TaskInput], output: Collector, skips: float) -> Iterator[Mapper]:
        """The step's mapper, between its two hooks."""
        with closing(
            Mapper(self.step, output, self.position, skips, self.workspace.scratch)
        ) as mapper:
            if inputs:
                self._describe(inputs[0])
            self._run_hook(self.step.mapper_init, mapper.run_hook)
            yield mapper
            mapper.finish()
            self._run_hook(self.step.mapper_final, mapper.run_hook)
        output.flush()

    @contextmanager
    def _files_of(self, each: TaskInput) -> Iterator[Iterator[OpenInput]]:
        """Each file in turn, with `task()` and errors naming it."""
        self._describe(each)
        self.position.enter(each.source.label if each.source else None)
        with each.files() as files:
            yield map(self._enter, files)

    def _enter(self, file: OpenInput) -> OpenInput:
        if file.of.source:
            self.info.input_path = file.path
        self.position.enter(file.path, has_offsets=file.format.keyed_by_offset)
        return file

    def _describe(self, each: TaskInput) -> None:
        self.info.input_path = each.source.label if each.source else None
        self.info.input_name = (each.source or self.stage.inputs[each.number]).name

    def _run_hook(self, hook: Hook | None, run: Callable[[Hook], None]) -> None:
        self.position.enter(None)
        if hook is not None:
            run(hook)
