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
    """An item that only the join gets, and that is no row."""

    names: tuple[Any, ...]


def showing_columns(task: "DatasetTask", links: Chain, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Run the last links of a side, and then show what they would have made of the first row."""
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

    yield from chained(task, (replace(links[0], shows_columns=False), *links[1:]), watched())
    if names:
        yield [ShownColumns(tuple(columns_after(links, names)))]
