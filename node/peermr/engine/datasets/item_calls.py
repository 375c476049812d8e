"""`map`, `flat_map` and `filter`: a function that is called for each item."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from peermr.core.items import filtered, flattened, mapped
from peermr.core.pairs import NeedsAwaiting
from peermr.engine.datasets.batches import Batch, is_table
from peermr.job.operations.chain import Filter, FlatMap, ItemCalls, Map

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

_LOOPS = {Map: mapped, FlatMap: flattened, Filter: filtered}


def call_for_items(
    task: "DatasetTask", link: ItemCalls, batches: Iterator[Batch], *, keeps_tables: bool
) -> Iterator[Batch]:
    def on_async(item: Any, result: Any) -> None:
        raise NeedsAwaiting(result)

    faults, loop = task.faults, _LOOPS[type(link)]
    for batch in batches:
        if isinstance(link, Filter) and is_table(batch) and not len(batch):
            yield batch
        else:
            yield loop(link.function, faults.items_of(batch), faults.on_error(link), on_async)
