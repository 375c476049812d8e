"""Between Python values and the columns of pandas and Polars, which both work without pyarrow."""

import sys
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from importlib.util import find_spec
from itertools import compress, count
from types import NoneType
from typing import Any

from peermr.errors import InputError
from peermr.formats.arrow.kinds import (
    is_numpy_scalar,
    kind_of,
    without_nan_gaps,
)
from peermr.formats.arrow.rows import are_same, index_columns, rows_from

_MAX_EXACT_FLOAT = 2**53


def check_names(names: Sequence[Any]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(
                f"the table has {times} columns named {name!r}, and a dict can hold one"
            )


def pandas_columns(frame: Any) -> dict[Any, Any]:
    """Those that its index adds, and then its own. Raises InputError if two have one name."""
    check_names(frame.columns)
    index = frame.index

    def is_copy(level: int) -> bool:
        both = index.get_level_values(level), frame[index.names[level]]
        return are_same(*map(pandas_cells, both))

    added = index_columns(
        index.names, list(frame.columns), is_whole_numbers=index.dtype.kind in "iu", is_copy=is_copy
    )
    levels = {name: index.get_level_values(level).to_series() for name, level in added.items()}
    return levels | dict(frame.items())


def pandas_rows(columns: dict[Any, Any], rows: range) -> list[dict[Any, Any]]:
    cells = [pandas_cells(column.iloc[rows.start : rows.stop]) for column in columns.values()]
    return rows_from(list(columns), cells, len(rows))


def pandas_cells(column: Any) -> list[Any]:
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


def polars_rows(frame: Any) -> list[dict[str, Any]]:
    return rows_from(frame.columns, list(map(polars_cells, frame)), len(frame))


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

    cells, classes = without_nan_gaps(values)
    gaps, ints = ({each for each in classes if kind_of(each) is kind} for kind in (NoneType, int))
    if gaps - {NoneType}:
        cells = [None if type(cell) in gaps else cell for cell in cells]
    kinds = set(map(kind_of, classes - gaps))
    dtype: Any = None if len(kinds) == 1 else object
    if kinds == {int, float}:
        whole = [int(cell) for cell in cells if type(cell) in ints]
        dtype = float if max(max(whole), -min(whole)) <= _MAX_EXACT_FLOAT else object
    elif kinds == {int} and (len(classes) > 1 or ints == {int}):
        if ints != {int}:
            cells = [None if cell is None else int(cell) for cell in cells]
        if (numbers := _whole_numbers(cells, has_gaps=bool(gaps))) is not None:
            return pandas.Series(numbers)
        dtype = object
    elif kinds & {datetime, timedelta} and any(map(is_numpy_scalar, classes)):
        dtype = object if any(map(_has_unit_that_pandas_lacks, cells)) else dtype
    series = pandas.Series(cells, dtype=dtype)
    if series.dtype == object and cells is not values:
        return pandas.Series(values, dtype=object)
    return series


def _has_unit_that_pandas_lacks(cell: Any) -> bool:
    return hasattr(cell, "dtype") and cell.dtype.str.endswith(("[ps]", "[fs]", "[as]"))


def _whole_numbers(cells: list[int | None], *, has_gaps: bool) -> Any | None:
    """An array of int64 or else of uint64, if one of them holds all."""
    import numpy
    import pandas

    filled: list[Any] = [cell or 0 for cell in cells] if has_gaps else cells
    for code, dtype in (("q", "int64"), ("Q", "uint64")):
        with suppress(OverflowError):
            numbers = numpy.frombuffer(array(code, filled), dtype)
            if not has_gaps:
                return numbers
            return pandas.arrays.IntegerArray(numbers, numpy.array([c is None for c in cells]))
    return None


def series_of_values(name: Any, values: list[Any]) -> Any:
    """What `to_series` gives. The usual columns get there four times as fast through Arrow."""
    if sys.modules.get("pyarrow") is not None:  # pandas imports it, if it is installed
        from peermr.formats.arrow.scalars import usual_array

        if (array := usual_array(values)) is not None:
            return series_of_arrays(name, [array])
    return to_series(values)


def series_of_arrays(name: str, arrays: list[Any], *, keeps_type: bool = False) -> Any:
    """What `to_series` makes of the values in a column's arrays, where possible without them.

    With `keeps_type`, numbers keep their width and categories stay such, if the arrays agree.
    Vectors and matrices become NumPy's.
    """
    import pyarrow

    from peermr.formats.arrow.from_python import convert
    from peermr.formats.arrow.to_python import to_values

    kinds = {array.type for array in arrays} - {pyarrow.null()}
    is_kept = keeps_type and len(kinds) == 1 and _has_a_dtype(*kinds)
    widest = kinds if is_kept else set(map(_widest, kinds))
    is_all_null = sum(array.null_count for array in arrays) == sum(map(len, arrays)) > 0
    if len(widest) == 1 and None not in widest and not is_all_null:
        kind = widest.pop()
        return _series_of(pyarrow.chunked_array([convert(name, a, kind) for a in arrays], kind))
    cells_of = _cells_with_vectors if keeps_type else to_values
    return to_series([cell for array in arrays for cell in cells_of(name, array)])


def _cells_with_vectors(name: str, array: Any) -> list[Any]:
    import pyarrow

    from peermr.formats.arrow.numpy_columns import numpy_of_array
    from peermr.formats.arrow.to_python import to_values

    has_shape = isinstance(array.type, pyarrow.FixedSizeListType | pyarrow.FixedShapeTensorType)
    vectors = numpy_of_array(array) if has_shape and len(array) else None
    return to_values(name, array) if vectors is None else list(vectors)


def _has_a_dtype(kind: Any) -> bool:
    from pyarrow import types

    from peermr.formats.arrow.column_types import is_text

    if types.is_dictionary(kind):
        return is_text(kind.value_type)
    return bool(types.is_integer(kind) or types.is_float32(kind))


def _widest(kind: Any) -> Any | None:
    """The type of which pandas makes what it would of such values, if there is one."""
    import pyarrow
    from pyarrow import types

    from peermr.formats.arrow.column_types import is_text

    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_integer(kind) and kind != pyarrow.uint64():
        return pyarrow.int64()
    if types.is_floating(kind):
        return pyarrow.float64()
    if types.is_timestamp(kind):
        return pyarrow.timestamp("ns" if kind.unit == "ns" else "us", kind.tz)
    if is_text(kind):
        return pyarrow.large_string()
    return kind if types.is_boolean(kind) or types.is_date32(kind) else None


def _series_of(column: Any) -> Any:
    import pandas
    import pyarrow

    kind, nullable = column.type, {}
    if column.null_count and pyarrow.types.is_integer(kind):
        nullable[kind] = pandas.api.types.pandas_dtype(str(kind).upper().replace("INT", "Int"))
    elif pyarrow.types.is_dictionary(kind):  # all the batches together may have more words
        from peermr.formats.arrow.batches import widened

        column = pyarrow.chunked_array(map(widened, column.chunks))
    # An array's own `to_pandas` makes an object of each string, and numbers that are read-only.
    return pyarrow.table([column], ["cells"]).to_pandas(types_mapper=nullable.get)["cells"]
