"""Running a chain of operations on an iterator of batches."""

from collections.abc import Iterator
from itertools import islice, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from peermr.engine.datasets.batches import Batch, is_table, with_small_tables_joined
from peermr.engine.datasets.columns import change_columns
from peermr.engine.datasets.item_calls import ItemCaller
from peermr.engine.datasets.registry import runner_of
from peermr.job.operations.chain import (
    Chain,
    CountItems,
    DropColumns,
    Filter,
    FlatMap,
    Fold,
    ItemCalls,
    Map,
    MapBatches,
    Rename,
    Select,
    Take,
)

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

_NOTHING: Any = object()


def chained(
    task: "DatasetTask", operations: Chain, batches: Iterator[Batch], *, wants_rows: bool = False
) -> Iterator[Batch]:
    """The batches after the operations, lazily. With `wants_rows`, the caller needs no tables."""
    for number, operation in enumerate(operations):
        if isinstance(operation, Filter) and operation.shows_columns:
            from peermr.engine.joins.filtered import showing_columns

            return showing_columns(task, operations[number:], batches)
        if isinstance(operation, ItemCalls):
            later = operations[number + 1 :]
            # A table is filtered as a whole, and `Take` must not fail on the rows that it leaves.
            is_cut = any(isinstance(each, Take) for each in later)
            keeps_tables = not (is_cut or needs_rows(later, at_end=wants_rows))
            batches = ItemCaller(task, operation, keeps_tables=keeps_tables).results(batches)
        elif isinstance(operation, Select | DropColumns | Rename):
            batches = change_columns(task.faults, operation, batches)
        else:
            run = _OWN_OPERATIONS.get(type(operation)) or runner_of(operation)
            batches = run(task, operation, batches)
        batches = task.faults.blamed(operation, batches)
    has_sizes = any(isinstance(each, MapBatches) and each.batch_size for each in operations)
    return with_small_tables_joined(batches) if has_sizes and not wants_rows else batches


def needs_rows(operations: Chain, *, at_end: bool) -> bool:
    """Whether these operations need rows anyway. If they do not care, `at_end` decides."""
    for operation in operations:
        if isinstance(operation, MapBatches):
            return operation.batch_format == "list"
        if isinstance(operation, Take) and operation.as_rows:
            return True
        if not isinstance(operation, Filter | Take):
            return isinstance(operation, Map | FlatMap | Fold)
    return at_end


def _take(task: "DatasetTask", operation: Take, batches: Iterator[Batch]) -> Iterator[Batch]:
    left = operation.count

    def counted(items: Iterator[Any]) -> Iterator[Any]:
        nonlocal left
        for item in islice(items, left):
            left -= 1
            yield item

    for batch in batches:
        if is_table(batch):
            first = batch.slice(0, left)
            left -= len(first)
            task.faults.place_table(first, task.faults.offsets_of(batch))
            yield task.faults.items_of(first) if operation.as_rows else first
        else:
            yield counted(iter(batch))
        if not left:
            break
    task.position.enter(None)


def _count(task: "DatasetTask", operation: CountItems, batches: Iterator[Batch]) -> Iterator[Batch]:
    sizes = (len(b) if is_table(b) else sum(map(itemgetter(1), zip(b, repeat(1)))) for b in batches)
    yield [sum(sizes)]


def _fold(task: "DatasetTask", operation: Fold, batches: Iterator[Batch]) -> Iterator[Batch]:
    total, function, on_error = _NOTHING, operation.function, task.faults.on_error(operation)
    for batch in batches:
        for item in task.faults.items_of(batch):
            try:
                total = item if total is _NOTHING else function(total, item)
            except Exception as error:
                on_error(error, item)
    if total is not _NOTHING:
        yield [total]


_OWN_OPERATIONS: dict[type, Any] = {Take: _take, CountItems: _count, Fold: _fold}
