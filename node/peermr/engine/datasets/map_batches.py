"""`map_batches`: a function that is called for many items at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from peermr.engine.datasets.batches import Batch, is_table, lists_of, table_of
from peermr.job.operations.chain import MapBatches

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask


def map_batches(task: "DatasetTask", link: MapBatches, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        if link.batch_format == "list":
            yield from map(link.function, lists_of(batch))
            continue
        import pyarrow

        for table in [batch] if is_table(batch) else map(table_of, lists_of(batch)):
            result = link.function(pyarrow.table(table))
            yield from result.to_batches() if isinstance(result, pyarrow.Table) else [result]
