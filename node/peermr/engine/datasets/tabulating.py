"""Making tables of a task's rows, for `to_pandas` and `to_arrow`, and to keep vectors' shapes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from importlib.util import find_spec
from itertools import chain, islice
from types import NoneType
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from peermr.core.items import transposed
from peermr.engine.datasets.batches import (
    Batch,
    Table,
    is_numpy_array,
    is_table,
    lists_of,
    vectors_of,
)
from peermr.formats.arrow.kinds import PLAIN_CLASSES, CannotHold, classes_in
from peermr.job.operations.chain import Tabulate

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask


def tabulate(task: "DatasetTask", operation: Tabulate, batches: Iterator[Batch]) -> Iterator[Batch]:
    has_pyarrow = find_spec("pyarrow") is not None
    for batch in batches:
        if is_table(batch) or not has_pyarrow:
            yield batch
        else:
            for items in lists_of(batch):
                table = exact_table(items)
                yield items if table is None else table


def with_vectors_in_tables(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Make tables of rows that hold NumPy arrays, so that Parquet keeps their shapes."""
    for batch in batches:
        if is_table(batch):
            yield batch
            continue
        first = list(islice(rest := iter(batch), 1))
        cells = first[0].values() if first and type(first[0]) is dict else ()
        if not any(map(is_numpy_array, cells)):
            yield first
            yield rest
            continue
        for items in lists_of(chain(first, rest)):
            table = exact_table(items)
            yield items if table is None else table


def exact_table(items: list[Any]) -> Table | None:
    """The items as a table, or None if that might change them.

    They must be dicts with the same names. A column's cells must be of one plain class, or be
    vectors or matrices of one type and shape.
    """
    if not (columns := transposed(items)):
        return None
    import pyarrow

    from peermr.formats.arrow.from_python import to_array
    from peermr.formats.arrow.scalars import usual_array

    arrays = []
    with suppress(CannotHold):
        for name, cells in columns.items():
            array = vectors_of(cells) if is_numpy_array(cells[0]) else usual_array(cells)
            if array is None and not _is_plain(cells):
                return None
            arrays.append(to_array(name, cells) if array is None else array)
        return pyarrow.record_batch(arrays, list(columns))
    return None


def _is_plain(cells: list[Any]) -> bool:
    classes = classes_in(cells) - {NoneType}
    if classes in PLAIN_CLASSES:
        return True
    if not all(kind is datetime or _is_pandas_time(kind) for kind in classes):
        return False
    zone, *others = {id(cell.tzinfo): cell.tzinfo for cell in cells if cell is not None}.values()
    return not others and isinstance(zone, timezone | ZoneInfo | None)


def _is_pandas_time(kind: type) -> bool:
    return (kind.__module__.partition(".")[0], kind.__name__) == ("pandas", "Timestamp")
