"""A task that calls a step's Python functions."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from peermr.engine.mapping import Mapper
from peermr.engine.side_outputs.skipped_records import SkipList
from peermr.engine.sort import Collector, Merge
from peermr.engine.task import Task
from peermr.engine.task_inputs import TaskInput
from peermr.job.definition import Job
from peermr_protocol.records.attempts import Tally

Hook = Callable[[], Any]


class PythonTask(Task[Job]):
    def map(self, output: Collector) -> Tally:
        if self.stage.kind == "sampling":
            return self._sample(output)
        inputs, singly = self.inputs(), self.step.batch_mapper is None
        from_parts = 0  # records
        skipped = SkipList(self)
        with self._mapper(inputs, output, skipped) as mapper:
            for each in inputs:
                before = mapper.records
                with self.files_of(each) as files:
                    for file in files:
                        if each.format.uses_job_reader:
                            mapper.map_stream(file.users_records())
                            continue
                        for keys, values in file.batches(skipped.skip_unreadable, small=singly):
                            self.position.gauge.begin_batch(len(values), file.share_read(keys))
                            mapper.map_batch(keys, values)
                            self.position.leave_record()
                from_parts += 0 if each.source else mapper.records - before
        size = sum(each.size for each in inputs if each.source)
        return Tally({}, tuple(skipped.records), mapper.records - from_parts, size)

    def reduce(self, merge: Merge, output: Collector) -> Tally:
        self._run_hook(self.step.reducer_init, lambda hook: output.feed(hook()))
        is_last = self.attempt.stage == len(self.spec.stages) - 1
        merge.reduce(self.step, output, self.position, plain_keys=is_last)
        self._run_hook(self.step.reducer_final, lambda hook: output.feed(hook()))
        return Tally()

    def _sample(self, output: Collector) -> Tally:
        """Map some of the records, and write the keys that come out with their weights."""
        inputs = self.inputs()
        sampler = self.key_sampler(inputs)
        with self._mapper(inputs, sampler.collector, SkipList(self)) as mapper:
            for each in inputs:
                share = sampler.begin(each.size)
                with self.files_of(each) as files:
                    for (keys, values), stands_for in (s for f in files for s in f.sample(share)):
                        mapper.in_turn(partial(sampler.weigh, len(values), stands_for))
                        mapper.map_batch(keys, values)
                        self.position.leave_record()
                    mapper.finish()
                sampler.end()
        output.feed(sampler.summary())
        return Tally()

    @contextmanager
    def _mapper(
        self, inputs: list[TaskInput], output: Collector, skipped: SkipList
    ) -> Iterator[Mapper]:
        """The step's mapper, between its two hooks."""
        with closing(
            Mapper(self.step, output, self.position, skipped, self.workspace.scratch)
        ) as mapper:
            if inputs:
                self.describe(inputs[0])
            self._run_hook(self.step.mapper_init, mapper.run_hook)
            yield mapper
            mapper.finish()
            self._run_hook(self.step.mapper_final, mapper.run_hook)
        output.flush()

    def _run_hook(self, hook: Hook | None, run: Callable[[Hook], None]) -> None:
        self.position.enter(None)
        if hook is not None:
            run(hook)
