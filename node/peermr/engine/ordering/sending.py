"""A map's items as the shuffle of tables takes them, and a reducer's as it gives them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from peermr.engine.datasets.batches import Batch, is_table, lists_of
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.sort import Merge
from peermr.engine.tables import shuffle


def sendable(inputs: Iterable[ChainedInput]) -> Iterator[Any]:
    return chain.from_iterable(as_lists(each.batches(), each.given.carried) for each in inputs)


@dataclass
class ReceivedBatches:
    """The batches that were sent under one number. They can be read again."""

    merge: Merge
    number: int = 0

    def __iter__(self) -> Iterator[Any]:
        return (batch for _, batch in shuffle.receive(self.merge, self.number))


def as_lists(batches: Iterable[Batch], carried: tuple[str, ...] | None = None) -> Iterator[Any]:
    """Lists of items, and tables without the columns that nothing needs."""
    for batch in batches:
        if not is_table(batch):
            yield from lists_of(batch)
        elif carried is None:
            yield batch
        else:
            yield batch.select([n for n, name in enumerate(batch.schema.names) if name in carried])
