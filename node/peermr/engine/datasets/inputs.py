"""The inputs of a dataset's map: their files' items, after the chain of each."""

from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING

from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.blaming import Spot
from peermr.engine.datasets.chain import chained, needs_rows
from peermr.engine.reading.items import item_batches, item_samples
from peermr.engine.task_inputs import OpenInput, TaskInput
from peermr.formats.interface import ItemBatch
from peermr.job.operations.exchanges import Sort
from peermr.job.operations.origins import key_columns
from peermr.job.operations.steps import ReadSource

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask


class ChainedInput:
    """What one map has of one of the step's inputs."""

    def __init__(self, task: "DatasetTask", number: int, pieces: list[TaskInput]) -> None:
        self.number = number
        self.given = task.operations.inputs[number]
        self.side = self.given.side
        self.pieces = pieces
        self._task = task
        source = self.given.source
        self._source = source if isinstance(source, ReadSource) else None
        self._types = self._source.types if self._source else None

    def batches(self, *, wants_rows: bool = False, coded: tuple[str, ...] = ()) -> Iterator[Batch]:
        """The items after the chain. With `wants_rows`, no tables are made for their own sake.

        The `coded` columns may be read as dictionaries, if there is no chain that would see them.
        """
        operations = self.given.chain
        tables = not needs_rows(operations, at_end=wants_rows)
        read = self._task.faults.blamed(
            self._source, self._read(tables, () if operations else coded)
        )
        return chained(self._task, operations, read, wants_rows=wants_rows)

    def _read(self, tables: bool, coded: tuple[str, ...]) -> Iterator[Batch]:
        task, position = self._task, self._task.position
        sampler = None if self.given.whole else task.sampler
        for piece in self.pieces:
            share = sampler.begin(piece.size) if sampler else 0
            with task.files_of(piece) as files:
                for file in files:
                    # A copy, which stays with the items that a later operation holds back.
                    spot = Spot(position.path, copy(task.info))
                    has_offsets = file.format.keyed_by_offset
                    read = self._samples(file, share) if share else self._items(file, tables, coded)
                    for keys, batch in read:
                        if piece.source and not self.given.whole:
                            task.records += len(batch)
                        task.faults.go_to(spot)
                        position.gauge.begin_batch(len(batch), file.share_read(keys))
                        offsets = keys if has_offsets else None
                        if is_table(batch):
                            task.faults.place_table(batch, offsets)
                            yield batch
                        else:
                            position.gauge.follow_items(
                                rest := position.follow_items(offsets, list(batch))
                            )
                            yield rest
                        position.leave_record()
        position.enter(None)

    def _items(self, file: OpenInput, tables: bool, coded: tuple[str, ...]) -> Iterator[ItemBatch]:
        on_bad = self._task.faults.skipped.skip_unreadable
        return item_batches(file, on_bad, types=self._types, tables=tables, coded=coded)

    def _samples(self, file: OpenInput, records: int) -> Iterator[ItemBatch]:
        assert self._task.sampler is not None
        sort = self._task.operations.exchange
        needed = key_columns(sort.key) if isinstance(sort, Sort) and not self.given.chain else None
        for (keys, items), stands_for in item_samples(file, records, self._types, needed):
            self._task.sampler.weigh(len(items), stands_for)
            yield keys, items
