"""`map_batches`: a function that is called for many items at once."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from peermr.engine.datasets.batch_calls import BatchFunction, gathered
from peermr.engine.datasets.batches import Batch, is_table, rows_of
from peermr.engine.datasets.blaming import Spot
from peermr.engine.datasets.formats.full_batches import FullBatch, full_batches
from peermr.engine.datasets.formats.given import ColumnsBefore
from peermr.engine.datasets.overlapping import DatasetCall, Overlap
from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, is_async
from peermr.job.operations.chain import MapBatches
from peermr.job.task_info import PartlyKnown

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

_SEVERAL_FILES = "came after a batch that is from several files; put it into the items before that"


def map_batches(
    task: "DatasetTask", operation: MapBatches, batches: Iterator[Batch]
) -> Iterator[Batch]:
    """Run the operation. If all its results are empty, one table stays to show the columns."""
    empty, has_items = None, False
    for batch in _BatchCalls(task, operation).results(
        full_batches(task.faults, operation, batches)
    ):
        if len(batch):
            has_items = True
            yield batch if is_table(batch) else task.position.follow_items(None, batch)
        elif is_table(batch) and empty is None:
            empty = batch
    if empty is not None and not has_items:
        yield empty


class _BatchCalls:
    _function: BatchFunction

    def __init__(self, task: "DatasetTask", operation: MapBatches) -> None:
        self._task, self._faults, self._operation = task, task.faults, operation

    def results(self, fulls: Iterator[FullBatch]) -> Iterator[Any]:
        """What the function makes of the batches, as lists and tables."""
        if (full := next(fulls, None)) is None:
            return
        self._function, most = (
            BatchFunction(self._task, self._operation),
            self._operation.concurrency,
        )
        on_loop = is_async(self._function.function)
        while full is not None and not on_loop and (most or 1) == 1:
            with self._faults.elsewhere():
                yield from self._alone(full)
            full, on_loop = next(fulls, None), self._function.has_awaited  # as behind a lambda
        if full is None:
            return
        overlap = Overlap(self._faults, most or DEFAULT_ASYNC_CONCURRENCY, in_threads=not on_loop)
        self._task.cleanup.enter_context(overlap)
        for call in overlap.in_order(map(self._call, chain([full], fulls))):
            yield from self._taken(overlap, call)

    def _alone(self, full: FullBatch) -> Iterator[Any]:
        """Call it on this thread. Unless items may be skipped, what it yields is not held."""
        self._go_to(full)
        try:
            made = self._faults.undoable(self._make)(full)
            for batch in made:
                self._faults.go_to(_spot_of(full))
                yield batch
                self._go_to(full)
        except Exception as error:
            yield from self._failed(full, error, self._alone)

    def _make(self, full: FullBatch) -> Any:
        made = self._function.call(*full.pieces)
        return list(made) if self._faults.skips else made

    def _call(self, full: FullBatch) -> DatasetCall:
        before = ColumnsBefore()

        def start() -> Any:
            nonlocal before
            result, before = self._function.start(full.pieces)
            return result

        def gather(result: Any) -> tuple[list[Batch], int]:
            return gathered(before, result)

        return DatasetCall(start, gather, _spot_of(full), full, full.weight)

    def _taken(self, overlap: Overlap, call: DatasetCall) -> Iterator[Any]:
        def again(half: FullBatch) -> Iterator[Any]:
            return self._taken(overlap, overlap.again(self._call(half)))

        if call.error is None:
            self._faults.go_to(call.spot)
            yield from call.made
        else:
            yield from self._failed(call.subject, call.error, again)

    def _failed(
        self, full: FullBatch, error: Exception, again: Callable[[FullBatch], Iterator[Any]]
    ) -> Iterator[Any]:
        """Find the bad items by halving, if they may be skipped."""
        if full.size > 1 and self._faults.is_skippable(error):
            for half in full.halves():
                yield from again(half)
        else:
            self._go_to(full)
            self._faults.skip_or_raise(self._operation, error)

    def _go_to(self, full: FullBatch) -> None:
        """Make the next error name this batch."""
        first, label = full.spots[0], f"one in the batch of {full.size} that starts with "
        self._faults.go_to(Spot(first.path, _spot_of(full).info))
        item = partial(_first_of, full.pieces[0])
        self._faults.position.follow(lambda: (first.offset, label * (full.size > 1), item()))


def _first_of(piece: Any) -> Any:
    return next(iter(rows_of(piece[:1])))


def _spot_of(full: FullBatch) -> Spot:
    """Where what is made of the batch is from."""
    first = full.spots[0]
    if all(spot.path == first.path for spot in full.spots):
        return Spot(first.path, first.info)
    return Spot(None, PartlyKnown(first.info, ["input_path"], _SEVERAL_FILES))
