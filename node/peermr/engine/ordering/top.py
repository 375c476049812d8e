"""`top`: the first items of a descending sort, without sorting the others."""

from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from peermr.core.items import keyed, take_items
from peermr.engine.datasets.batches import Batch, Table, is_table
from peermr.engine.ordering.keys import SortKey, size_of
from peermr.engine.tables.keys import KeyBytes, key_function
from peermr.engine.tables.presence import expecting_columns
from peermr.job.operations.chain import Top
from peermr.job.operations.origins import Function, ItemKey, key_columns

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask


def top(task: "DatasetTask", operation: Top, batches: Iterator[Batch]) -> Iterator[Batch]:
    """The largest items of one task, as one batch."""
    if columns := key_columns(operation.key):
        batches = expecting_columns(task, operation, columns, batches)
        batches = _contenders(batches, operation.count, SortKey.by(columns, True))
    size, faults = _measure(operation.key), task.faults
    pairs = (
        p for b in batches for p in keyed(size, faults.items_of(b), faults.on_error(operation))
    )
    largest = _largest(pairs, operation.count)
    yield [item for _, item in largest]


def _measure(key: ItemKey | None) -> Function:
    if key is None:
        return size_of
    function = key_function(key)
    return lambda item: size_of(function(item))


def _largest(pairs: Iterator[tuple[bytes, Any]], count: int) -> list[tuple[bytes, Any]]:
    kept: list[tuple[bytes, Any]] = []
    least = b""  # an item must be larger than this

    def cut() -> None:
        kept.sort(key=itemgetter(0), reverse=True)
        del kept[count:]

    for size, item in pairs if count else ():
        if size > least:
            # A generator may change what it has yielded.
            kept.append((size, take_items(iter([item]), 1, 1)[0][0]))
            if len(kept) >= 2 * count:
                cut()
                least = kept[-1][0]
    cut()
    return kept


def _contenders(batches: Iterator[Batch], count: int, key: SortKey) -> Iterator[Batch]:
    """Of each table, only the rows that are among the largest of the tables so far."""
    best: Table = None  # their keys, in order
    for batch in batches:
        if not is_table(batch):
            yield batch
        elif len(batch) and count:
            import pyarrow
            from pyarrow import compute

            from peermr.engine.tables.pieces import plain

            keys, earlier = key.encoded(batch).array(), [] if best is None else [best]
            rows = pyarrow.arange(0, len(batch))
            if best is not None and len(best) == count:
                rows = compute.indices_nonzero(compute.less(keys, best[-1]))
            rows = rows.take(KeyBytes.of_array(keys.take(rows)).order()[:count])
            best = pyarrow.concat_arrays([*earlier, keys.take(rows)])
            best = best.take(KeyBytes.of_array(best).order()[:count])
            yield plain(batch).take(rows)
