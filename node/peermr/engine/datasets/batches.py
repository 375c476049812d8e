"""A batch of a dataset's items: a `pyarrow.RecordBatch` of rows, or any iterable of items.

The iterable may be a lazy iterator, whose functions run as it is read. So a batch is read once, and
to its end before the next is asked for. A table with no rows is passed on, for its columns.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from peermr.core import rules
from peermr.core.items import take_items
from peermr.errors import InputError
from peermr.formats.arrow.kinds import CannotHold
from peermr.formats.arrow.rows import columns_from
from peermr.showing import show

Table = Any  # pyarrow.RecordBatch
Batch = Any  # an iterable or a Table, as `is_table` tells


def is_table(batch: Batch) -> bool:
    """Whether it is a table. This does not import pyarrow."""
    return isinstance(batch, getattr(sys.modules.get("pyarrow"), "RecordBatch", ()))


def rows_of(batch: Batch) -> Iterable[Any]:
    """Its items. A table's rows are made a few at a time."""
    rows: Iterable[Any] = chain.from_iterable(lists_of(batch)) if is_table(batch) else batch
    return rows


def lists_of(batch: Batch) -> Iterator[list[Any]]:
    """Its items, in lists that are not empty and are quick to hold."""
    if type(batch) is list:
        yield from filter(None, [batch])
    elif is_table(batch):
        from peermr.formats.arrow.batches import in_slices
        from peermr.formats.arrow.to_python import to_rows

        yield from map(to_rows, in_slices(batch, rules.BATCH_BYTES, rules.BATCH_PAIRS))
    else:
        items = iter(batch)
        while few := take_items(items, rules.BATCH_PAIRS, rules.BATCH_BYTES)[0]:
            yield few


def with_small_tables_joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small neighbouring tables, since each costs as much as thousands of its rows."""
    held: list[Table] = []
    rows = size = 0

    def taken() -> Iterator[Table]:
        nonlocal held, rows, size
        if tables := held:
            from peermr.formats.arrow.batches import joined

            held, rows, size = [], 0, 0
            yield joined(tables) if len(tables) > 1 else tables[0]

    for batch in batches:
        if not is_table(batch) or (held and batch.schema != held[0].schema):
            yield from taken()
        if not is_table(batch):
            yield batch
            continue
        held.append(batch)
        rows, size = rows + max(len(batch), 1), size + batch.nbytes
        if rows >= rules.BATCH_PAIRS or size >= rules.BATCH_BYTES:
            yield from taken()
    yield from taken()


def table_of(rows: Sequence[Any], like: Any = None) -> Table:
    """Rows as a table, in the types of the schema `like` where they fit. Raises CannotHold."""
    import pyarrow

    from peermr.formats.arrow.column_types import NULL, fields_of, settle
    from peermr.formats.arrow.from_python import convert, to_array

    likes, arrays = fields_of(like), {}
    for name, cells in columns_of(rows).items():
        if (array := vectors_of(cells)) is None:
            array = to_array(name, cells, likes.get(name, NULL))
        arrays[name] = convert(name, array, settle(array.type, likes.get(name, NULL)))
    if rows and not arrays:
        return pyarrow.RecordBatch.from_struct_array(pyarrow.nulls(len(rows), pyarrow.struct([])))
    return pyarrow.record_batch(arrays)


def is_numpy_array(cell: Any) -> bool:
    return type(cell) is getattr(sys.modules.get("numpy"), "ndarray", None)


def vectors_of(cells: list[Any]) -> Any | None:
    """An Arrow array of NumPy's vectors or matrices, if they have one type and shape."""
    if not (is_numpy_array(cells[0]) and cells[0].ndim):
        return None
    from peermr.formats.arrow.numpy_columns import array_of_numpy, stacked

    return None if (vectors := stacked(cells)) is None else array_of_numpy(vectors)


def columns_of(rows: Sequence[Any]) -> dict[str, list[Any]]:
    """A column for each name in any of the rows, with None where one lacks it."""
    if not all(issubclass(kind, dict) for kind in set(map(type, rows))):
        raise NotRows(next(row for row in rows if not isinstance(row, dict)))
    columns = columns_from(rows)
    for name in columns:
        if not isinstance(name, str):
            raise CannotHold(name, "values, since its name is no str")
    return columns


class NotRows(CannotHold):
    """An item has no columns."""

    def __init__(self, item: Any) -> None:
        InputError.__init__(self, f"a table's rows are dicts, and {show(item)} is none")
