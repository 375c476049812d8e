"""`repartition` and `shuffle`. Where an item goes follows from its map and its place in that."""

from array import array
from collections.abc import Callable, Iterator
from itertools import chain
from random import Random
from typing import Any

from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.ordering.in_task import sorted_pairs, sorted_tables
from peermr.engine.ordering.sending import ReceivedBatches, sendable
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import ColumnKey
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Repartition, Shuffle

_LOT = "\0lot"  # the column that a table is sorted by


class Repartitioning(Exchange[Repartition]):
    """Each map deals its items out in turn. The maps begin at different partitions."""

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        task, reducers = self.task, self.task.stage.reducers
        one_round = array("I", range(reducers))
        first = task.attempt.index * reducers // task.stage.maps

        def partitions_of(batch: Any) -> bytes:
            nonlocal first
            start, stop = first, first + len(batch)
            first = stop % reducers
            return (one_round * (stop // reducers + 1))[start:stop].tobytes()

        shuffle.send(output, 0, sendable(inputs), partitions_of, reducers, task.spec.memory_bytes)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        return iter(ReceivedBatches(merge))


class Shuffling(Exchange[Shuffle]):
    """An item draws its partition, and there a lot to be sorted by. So all orders are as likely."""

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        task, reducers, draw = self.task, self.task.stage.reducers, self._drawing()

        def partitions_of(batch: Any) -> bytes:
            return array("I", map(reducers.__rmod__, draw(len(batch)))).tobytes()

        shuffle.send(output, 0, sendable(inputs), partitions_of, reducers, task.spec.memory_bytes)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        share, draw = self.task.spec.memory_bytes * 2 // 3, self._drawing()
        with_lots = (
            _with_lots(b, draw(len(b))) if is_table(b) else b for b in ReceivedBatches(merge)
        )
        tables = sorted_tables(with_lots, ColumnKey.of(_LOT), share, merge.scratch)
        if tables is not None:
            yield from (table.drop_columns(_LOT) for table in tables)
            return
        draw, lists = self._drawing(), chain.from_iterable(map(lists_of, ReceivedBatches(merge)))
        pairs = (zip(draw(len(items)), items, strict=True) for items in lists)
        yield from (items for _, items in sorted_pairs(pairs, share, merge.scratch))

    def _drawing(self) -> Callable[[int], "array[int]"]:
        """It gives the task's next random numbers, which are the same however many it is asked."""
        attempt = self.task.attempt
        generator = Random(f"{self.operation.seed} {attempt.kind} {attempt.index}")
        return lambda count: array("q", generator.randbytes(8 * count))


def _with_lots(table: Table, lots: "array[int]") -> Table:
    import pyarrow

    from peermr.formats.arrow.scalars import from_buffers

    return table.append_column(_LOT, from_buffers(pyarrow.int64(), len(table), lots))
