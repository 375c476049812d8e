"""Between Python values and the columns of pandas and Polars, which both work without pyarrow."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.util import find_spec
from itertools import compress, count
from types import NoneType
from typing import Any

from peermr.errors import InputError
from peermr.formats.arrow.kinds import (
    classes_of,
    is_numpy_scalar,
    kind_of,
    kinds_in,
    without_nan_gaps,
)
from peermr.formats.arrow.rows import are_same, index_columns, rows_from

_MAX_EXACT_FLOAT = 2**53


def pandas_rows(frame: Any, at_once: int) -> Iterator[dict[Any, Any]]:
    index = frame.index

    def is_copy(level: int) -> bool:
        both = index.get_level_values(level), frame[index.names[level]]
        return are_same(*map(_pandas_cells, both))

    added = index_columns(
        index.names, list(frame.columns), is_whole_numbers=index.dtype.kind in "iu", is_copy=is_copy
    )
    for start in range(0, len(frame), at_once):
        piece = frame.iloc[start : start + at_once]
        levels = map(piece.index.get_level_values, added.values())
        columns = list(map(_pandas_cells, [*levels, *(cells for _, cells in piece.items())]))
        yield from rows_from([*added, *frame.columns], columns, len(piece))


def _pandas_cells(column: Any) -> list[Any]:
    """pandas marks a gap with NaT, NA or NaN. Only among floats is NaN a value of the column."""
    cells: list[Any] = column.tolist()
    if numpys := set(filter(_is_numpy_number, set(map(type, cells)))):
        cells = [cell.item() if type(cell) in numpys else cell for cell in cells]
    if column.hasnans:
        keeps_nan = column.dtype.kind == "f"
        for at in compress(count(), column.isna().tolist()):
            if not (keeps_nan and isinstance(cells[at], float)):
                cells[at] = None
    return cells


def _is_numpy_number(given: type) -> bool:
    return is_numpy_scalar(given) and kind_of(given) in (bool, int, float)


def polars_rows(frame: Any, at_once: int) -> Iterator[dict[str, Any]]:
    for piece in frame.iter_slices(at_once):
        yield from rows_from(piece.columns, list(map(polars_cells, piece)), len(piece))


def polars_cells(column: Any) -> list[Any]:
    """Polars cuts nanoseconds off, so a column that has some goes through Arrow."""
    cells: list[Any] = column.to_list()
    kind = repr(column.dtype)
    if ("'ns'" in kind or "Time" in kind) and not column.equals(
        type(column)(cells, dtype=column.dtype)
    ):
        if find_spec("pyarrow") is None:
            raise InputError(
                f"the nanoseconds in the column {column.name!r} need pyarrow and pandas"
            )
        from peermr.formats.arrow.to_python import to_values

        return to_values(column.name, column.to_arrow())
    return cells


def to_series(values: list[Any]) -> Any:
    """pandas chooses the type only for values of one kind: it would round or convert others."""
    import pandas

    cells = without_nan_gaps(values)
    kinds = kinds_in(cells)
    if has_gaps := NoneType in kinds:
        gaps = classes_of(NoneType, cells)
        cells = [None if type(cell) in gaps else cell for cell in cells]
    kinds.discard(NoneType)
    dtype: Any = None if len(kinds) == 1 else object
    if kinds == {int, float}:
        ints = classes_of(int, cells)
        whole = (int(cell) for cell in cells if type(cell) in ints)
        dtype = float if all(abs(number) <= _MAX_EXACT_FLOAT for number in whole) else object
    elif kinds == {int} and len(set(map(type, cells))) > 1:
        cells = [None if cell is None else int(cell) for cell in cells]
        dtype = _nullable_type([cell or 0 for cell in cells]) if has_gaps else None
    elif kinds & {datetime, timedelta} and any(map(_has_unit_that_pandas_lacks, cells)):
        dtype = object
    series = pandas.Series(cells, dtype=dtype)
    return pandas.Series(values, dtype=object) if series.dtype == object else series


def _has_unit_that_pandas_lacks(cell: Any) -> bool:
    return hasattr(cell, "dtype") and cell.dtype.str.endswith(("[ps]", "[fs]", "[as]"))


def _nullable_type(numbers: list[int]) -> str:
    low, high = min(numbers), max(numbers)
    if low >= -(2**63) and high < 2**63:
        return "Int64"
    return "UInt64" if low >= 0 and high < 2**64 else "object"
