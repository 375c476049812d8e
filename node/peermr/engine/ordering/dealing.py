"""`repartition` and `shuffle`. Where an item goes follows from its map and its place in that."""

from array import array
from collections.abc import Iterator
from random import Random
from typing import Any

from peermr.engine.datasets.batches import Batch, Table, is_table, rows_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.ordering.in_task import sorted_pairs, sorted_tables
from peermr.engine.sort import Collector, Merge, encode_key
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import OWN_KEY, ColumnKey
from peermr.engine.tables.sending import ReceivedBatches, sendable
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Repartition, Shuffle

_LOT = "\0lot"  # the column that a table is sorted by
_LOTS = ColumnKey.of(_LOT)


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
    """Each item draws a lot, and is sorted by that. So the number of reducers changes no order.

    An item of a list travels as `(lot, item)`.
    """

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        task, reducers = self.task, self.task.stage.reducers
        boundaries = [encode_key((n << 64) // reducers - (1 << 63)) for n in range(1, reducers)]
        generator = Random(f"{self.operation.seed} {task.attempt.index}")

        def with_lots(batch: Any) -> Any:
            lots = array("q", generator.randbytes(8 * len(batch)))  # the same however it is cut
            if is_table(batch):
                return _with_lots(batch, lots)
            return list(zip(lots, batch, strict=True))

        def partitions_of(batch: Any) -> bytes:
            return (_LOTS if is_table(batch) else OWN_KEY).encoded(batch).ranges(boundaries)

        batches = map(with_lots, sendable(inputs))
        shuffle.send(output, 0, batches, partitions_of, reducers, task.spec.memory_bytes)

    def share_given(self, merge: Merge, items: int) -> float:
        return items / max(self._received.items, 1)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        self._received = batches = ReceivedBatches(merge)
        share = self.task.spec.memory_bytes * 2 // 3
        if (tables := sorted_tables(batches, _LOTS, share, merge.scratch)) is not None:
            return (table.drop_columns(_LOT) for table in tables)
        pairs = (((r.pop(_LOT), r) for r in rows_of(b)) if is_table(b) else b for b in batches)
        return (items for _, items in sorted_pairs(pairs, share, merge.scratch))


def _with_lots(table: Table, lots: "array[int]") -> Table:
    import pyarrow

    from peermr.formats.arrow.scalars import from_buffers

    return table.append_column(_LOT, from_buffers(pyarrow.int64(), len(table), lots))
