"""A task that runs the operations of a dataset's step."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.blaming import Faults
from peermr.engine.datasets.chain import chained
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.datasets.registry import runner_of
from peermr.engine.datasets.tabulating import with_vectors_in_tables
from peermr.engine.side_outputs.skipped_records import SkipList
from peermr.engine.sort import Collector, Merge
from peermr.engine.task import Task
from peermr.engine.total_order import KeySampler
from peermr.errors import InputError, printable
from peermr.job.operations.chain import Chain
from peermr.job.operations.steps import DatasetJob, DatasetStep
from peermr_protocol.records.attempts import Question, Tally
from peermr_protocol.records.tally_limits import failure_of_questions

# For each load of a job: its worker's last stage, with that stage's basis, and what was kept there.
_kept: WeakKeyDictionary[DatasetJob, tuple[object, dict[Any, Any]]] = WeakKeyDictionary()


class DatasetTask(Task[DatasetJob]):
    def __post_init__(self) -> None:
        super().__post_init__()
        is_finishing = self.stage.kind == "finishing"
        self.operations: DatasetStep = self.job.dataset_steps[
            -1 if is_finishing else self.stage.step
        ]
        self.faults = Faults(self.position, SkipList(self))
        self.blaming = self.faults.blaming
        self.cleanup = ExitStack()
        """It is closed when the operations have ended, or one has failed."""
        stage, last = (self.attempt.stage, self.attempt.basis), _kept.get(self.job)
        self.kept = last[1] if last and last[0] == stage else {}
        """Values that last while this worker runs tasks of this stage."""
        _kept[self.job] = stage, self.kept
        self.records = 0
        self._questions: dict[str, Question] = {}
        self.sampler: KeySampler | None = None
        self.exchange: Exchange[Any] | None = None
        if (operation := self.operations.exchange) is not None and not is_finishing:
            self.exchange = runner_of(operation)(self, operation)
            self.step = self.exchange.step()

    def map(self, output: Collector) -> Tally:
        inputs = [each for each in self._chained_inputs.values() if not each.given.whole]
        pieces = [piece for each in inputs for piece in each.pieces]
        with self.faults, self.cleanup, self.blaming(self.operations.exchange):
            if self.exchange is None:
                for each in inputs:
                    self.write(each.batches(), output, each.given.chain)
            elif self.stage.kind == "sampling":
                self.sampler = self.key_sampler(pieces)
                self.exchange.sample(inputs, self.sampler.collector)
                output.feed(self.sampler.summary())
                return Tally()
            elif self.stage.reducers:
                self.exchange.send(inputs, output)
            else:
                self.exchange.write_unsent(inputs, output)
        self.position.enter(None)
        size = sum(piece.size for piece in pieces if piece.source)
        skipped = self.faults.skipped_in_order(self.operations.operations())
        return Tally({}, skipped, self.records, size, questions=self._questions)

    def reduce(self, merge: Merge, output: Collector) -> Tally:
        assert self.exchange is not None
        if failure := failure_of_questions(self.order.map_tally):  # before the work is wasted
            raise InputError(failure.message)
        operation, after = self.operations.exchange, self.operations.after
        with self.faults, self.cleanup:
            if after:
                received = self.faults.blamed(operation, self._received(merge))
                self.write(chained(self, after, received), output, after)
            else:
                with self.blaming(operation):
                    self.exchange.write(merge, output)
        self.position.enter(None)
        skipped = self.faults.skipped_in_order(self.operations.operations())
        return Tally({}, skipped, questions=self._questions)

    def ask(self, name: str, question: Question) -> None:
        """Put a question to all of the stage's tasks, with this one's answer if it has one."""
        own = Question(printable(question.error), question.answers)
        self._questions[name] = self._questions.get(name, Question()) + own

    def whole_input(self, number: int) -> ChainedInput:
        """The right side of a broadcast join, all of which every map reads."""
        return self._chained_inputs.get(number) or ChainedInput(self, number, [])

    def write(self, batches: Iterable[Batch], output: Collector, made_by: Chain = ()) -> None:
        """Write these items to the task's part. One that it refuses blames the last function."""
        last = next((each for each in reversed(made_by) if each.functions()), None)
        is_output = self.stage.step == len(self.job.steps) - 1
        if is_output and self.output_format == "parquet":
            batches = with_vectors_in_tables(batches)
        for batch in batches:
            try:
                if is_table(batch):
                    output.feed_table(batch)
                else:
                    output.feed(zip(repeat(None), batch))
            except Exception:
                with self.blaming(None if self.position.is_aside else last):
                    raise

    def _received(self, merge: Merge) -> Iterator[Batch]:
        assert self.exchange is not None
        yield from self.exchange.received(merge)
        self.position.leave_record()

    @cached_property
    def _chained_inputs(self) -> dict[int, ChainedInput]:
        by_input = groupby(self.inputs(), attrgetter("number"))
        return {number: ChainedInput(self, number, list(pieces)) for number, pieces in by_input}
