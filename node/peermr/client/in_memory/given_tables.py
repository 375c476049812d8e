"""The items of what `peermr.items` is given. A table's rows stay a table, if pyarrow is there."""

import pickle
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from peermr.errors import InputError, Refused

if TYPE_CHECKING:
    from peermr.formats.items.writing import Piece

_ROWS_AT_ONCE = 8192  # that are made into Python values
# So much of a frame is made into Arrow at a time, which may be a copy. Its first rows are weighed.
_TABLE_ROWS, _TABLE_BYTES, _WEIGHED_ROWS = 128 << 10, 64 << 20, 64


def pieces_of(given: Any) -> Iterator["Piece"]:
    """The items in pieces. Those of a table are its rows, though iterating may give columns."""
    try:
        if _is_a(given, "polars", "LazyFrame"):
            raise Refused("peermr.items takes a DataFrame; call .collect() on the LazyFrame")
        if _is_a(given, "pandas", "DataFrame"):
            yield from _of_pandas(given)
        elif _is_a(given, "polars", "DataFrame"):
            yield from _of_polars(given)
        elif _is_a(given, "pyarrow", "Table", "RecordBatch", "RecordBatchReader"):
            yield from _of_arrow(given)
        elif _is_a(given, "polars", "Series"):
            from peermr.formats.arrow.frames import polars_cells

            yield from map(polars_cells, _slices(given))
        elif _is_a(given, "pyarrow", "Array", "ChunkedArray"):
            from peermr.formats.arrow.to_python import to_values

            yield from (to_values("value", few) for few in _slices(given))
        else:
            yield given
    except InputError as error:
        raise Refused(error.message) from None


def _is_a(given: object, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, n) for n in names))


def _slices(given: Any, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
    """Slices of so many rows. There is at least one, which may be empty."""
    return (given[start : start + rows] for start in range(0, len(given) or 1, rows))


def _table_rows(weighed_bytes: float) -> int:
    return min(int(_TABLE_BYTES * _WEIGHED_ROWS / (weighed_bytes + 1)) + 1, _TABLE_ROWS)


def _of_pandas(frame: Any) -> Iterator["Piece"]:
    from peermr.formats.arrow.frames import pandas_columns, pandas_rows
    from peermr.formats.items import TableRows

    columns = pandas_columns(frame)
    at_once = _table_rows(frame.iloc[:_WEIGHED_ROWS].memory_usage(index=False, deep=True).sum())
    for rows in _slices(range(len(frame)), at_once):
        if find_spec("pyarrow"):
            from peermr.formats.arrow.from_frames import has_pandas_times, pandas_batch

            if (batch := pandas_batch(columns, rows)) is not None:
                times = {
                    name: pickle.dumps(each.dtype)
                    for name, each in columns.items()
                    if has_pandas_times(each)
                }
                yield TableRows(batch, times)
                continue
        yield from (pandas_rows(columns, few) for few in _slices(rows))


def _of_polars(frame: Any) -> Iterator["Piece"]:
    from peermr.formats.arrow.frames import polars_rows

    for some in _slices(frame, _table_rows(frame[:_WEIGHED_ROWS].estimated_size())):
        if find_spec("pyarrow"):
            from peermr.formats.arrow.from_frames import polars_batches

            if (batches := polars_batches(some)) is not None:
                yield from (piece for batch in batches for piece in _of_arrow(batch))
                continue
        yield from map(polars_rows, _slices(some))


def _of_arrow(given: Any) -> Iterator["Piece"]:
    from peermr.formats.arrow.batches import batches_of
    from peermr.formats.arrow.frames import check_names
    from peermr.formats.arrow.from_frames import portable
    from peermr.formats.arrow.to_python import to_rows
    from peermr.formats.items import TableRows

    check_names(given.schema.names)
    if _is_a(given, "pyarrow", "Table"):
        given = batches_of(given)
    for batch in [given] if _is_a(given, "pyarrow", "RecordBatch") else given:
        if (stored := portable(batch)) is not None:
            yield TableRows(stored, {})
        else:
            yield from map(to_rows, _slices(batch))
