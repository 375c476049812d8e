"""A map's items as the shuffle of tables takes them, and a reducer's as it gives them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from types import NoneType
from typing import Any

from peermr.engine.datasets.batches import Batch, is_table, lists_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.sort import Merge
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import key_function
from peermr.job.operations.origins import Function, ItemKey

_ALWAYS_KEYS = frozenset({str, int, float, bool, bytes, NoneType})


def sendable(
    inputs: Iterable[ChainedInput], check: Callable[[Batch], Batch] | None = None
) -> Iterator[Any]:
    """The inputs' items as tables and lists. `check` wraps each batch that is no table."""
    for each in inputs:
        batches = (b if check is None or is_table(b) else check(b) for b in each.batches())
        yield from as_lists(batches, each.given.carried)


def checked_key(key: ItemKey, convert: Function) -> Function:
    """The function that gives an item's key. `convert` gets all but the plainest, and may raise."""
    find = key_function(key)
    return lambda item: found if type(found := find(item)) in _ALWAYS_KEYS else convert(found)


def with_good_keys(exchange: Exchange[Any], key_of: Function) -> Callable[[Batch], Batch]:
    """A check of each item's key, which names a bad item before its whole list is encoded."""
    return lambda items: map(itemgetter(1), exchange.pairs_of(items, key_of))


@dataclass
class ReceivedBatches:
    """The batches that were sent under one number. They can be read again."""

    merge: Merge
    number: int = 0
    items: int = 0  # that the last reading has given

    def __iter__(self) -> Iterator[Any]:
        self.items = 0
        for _, data in self.merge.pieces(self.number):
            self.items += len(batch := shuffle.batch_in(data))
            yield batch


def as_lists(batches: Iterable[Batch], carried: tuple[str, ...] | None = None) -> Iterator[Any]:
    """Lists of items, and tables without the columns that nothing needs."""
    for batch in batches:
        if not is_table(batch):
            yield from lists_of(batch)
        elif carried is None:
            yield batch
        else:
            yield batch.select([n for n, name in enumerate(batch.schema.names) if name in carried])
