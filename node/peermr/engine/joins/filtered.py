"""The columns of a join's side of which a filter leaves no row. Unmatched rows get them too."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.chain import chained
from peermr.engine.datasets.columns import columns_after
from peermr.job.operations.chain import Chain

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask


@dataclass(frozen=True)
class ShownColumns:
    """A marker among a side's rows, which tells the join that side's columns."""

    names: tuple[Any, ...]


def showing_columns(
    task: "DatasetTask", operations: Chain, batches: Iterator[Batch]
) -> Iterator[Batch]:
    """Run a side's last operations, and then yield the columns that its first row would get."""
    names: list[Any] = []

    def watched() -> Iterator[Batch]:
        for batch in batches:
            if is_table(batch):
                names[:] = names or batch.schema.names
            elif not names:
                first = list(islice(rest := iter(batch), 1))
                names.extend(first[0] if first and isinstance(first[0], dict) else ())
                batch = chain(first, rest)
            yield batch

    yield from chained(
        task, (replace(operations[0], shows_columns=False), *operations[1:]), watched()
    )
    if names:
        yield [ShownColumns(tuple(columns_after(operations, names)))]
