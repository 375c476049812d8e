"""What an operation with a shuffle must do, on both sides of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from peermr.core.items import keyed
from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.sort import Collector, Merge
from peermr.job.definition import Step
from peermr.job.operations.origins import Function, Operation

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

AnyOperation = TypeVar("AnyOperation", bound=Operation)


class Exchange(ABC, Generic[AnyOperation]):
    """An operation with a shuffle, in one task. Its errors are blamed on that operation."""

    def __init__(self, task: "DatasetTask", operation: AnyOperation) -> None:
        self.task = task
        self.operation = operation

    def step(self) -> Step:
        """The step whose combiner, partitioner and `sort_values` the sort is to use."""
        return self.task.step

    @abstractmethod
    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        """In a map: give the sort pairs for the items of the inputs, which are in order."""

    @abstractmethod
    def receive(self, merge: Merge) -> Iterator[Batch]:
        """In a reduce: the operation's items."""

    def write(self, merge: Merge, output: Collector) -> None:
        """In a reduce that has no chain after it: give its part the items, with the key None."""
        self.task.write(self.received(merge), output)

    def received(self, merge: Merge) -> Iterator[Batch]:
        """As `receive`, with the gauge following the lists and tables."""
        gauge, items = self.task.position.gauge, 0
        for batch in self.receive(merge):
            if type(batch) is list:
                yield gauge.through(batch, self.share_given(merge, items := items + len(batch)))
                continue
            if is_table(batch):
                gauge.begin_batch(len(batch), self.share_given(merge, items := items + len(batch)))
            yield batch

    def share_given(self, merge: Merge, items: int) -> float:
        """How much of a reducer's input it has passed on, once it has given so many items."""
        return merge.share_given()

    def write_unsent(self, inputs: list[ChainedInput], output: Collector) -> None:
        """In a map with no reducers, of a step that `only_gathers`: write what they would."""
        raise AssertionError(f"{self.operation.origin} needs reducers")

    def sample(self, inputs: list[ChainedInput], output: Collector) -> None:
        """In a sampling stage, the inputs give some of their items, and `output` notes the keys."""
        self.send(inputs, output)

    def pairs_of(
        self, batch: Batch, key: Function | None, value: Any = ...
    ) -> Iterator[tuple[Any, Any]]:
        """`(key(item), item)`, or with this `value`. With no `key`, an item is its own.

        An item that `key` fails on is named in the error, or is skipped.
        """
        faults = self.task.faults
        return keyed(key, faults.items_of(batch), faults.on_error(self.operation), value)
