"""From what a batch's function returns to a dataset's batches.

Columns stay a table if pyarrow is installed and can hold each of them unchanged. Otherwise they
become rows. No batch shares memory with the result, since a model may use its buffers again.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from itertools import chain
from typing import Any

from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.formats.given import ColumnsBefore
from peermr.errors import InputError
from peermr.formats.arrow import frames
from peermr.formats.arrow.kinds import classes_in
from peermr.formats.arrow.rows import are_same, rows_from
from peermr.showing import show

_NOTHING: Any = object()
_WHAT_TO_RETURN = "a list of items, a dict of columns, or a table of Arrow, pandas or Polars"


def batches_in(result: Any, before: ColumnsBefore) -> Iterator[Batch]:
    """Lists and tables. An iterator yields batches, or else items if its first is no batch."""
    if _is_batch(result):
        yield from _batches_of(result, before)
    elif not isinstance(result, Iterable) or isinstance(result, Mapping | str | bytes):
        raise InputError(f"expected {_WHAT_TO_RETURN}, but {show(result)} was returned")
    elif (first := next(rest := iter(result), _NOTHING)) is _NOTHING:
        return
    elif not isinstance(result, Iterator) or isinstance(first, tuple) or not _is_batch(first):
        yield from lists_of(chain([first], rest))
    else:
        for each in chain([first], rest):
            if not _is_batch(each):
                raise InputError(f"expected {_WHAT_TO_RETURN}, but {show(each)} was yielded")
            yield from _batches_of(each, before)


def _is_batch(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_column, value.values()))
    is_frame = _is_a(value, "pandas.DataFrame") or _is_a(value, "polars.LazyFrame")
    return is_frame or _is_column(value) or hasattr(value, "__arrow_c_stream__")


def _is_column(value: Any) -> bool:
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", None) != 0
    return isinstance(value, list | tuple | range) or is_array


def _is_a(value: Any, name: str) -> bool:
    """Without importing the class's library."""
    library, _, own = name.partition(".")
    return isinstance(value, getattr(sys.modules.get(library), own, ()))


def _is_arrow_column(value: Any) -> bool:
    return _is_a(value, "pyarrow.Array") or _is_a(value, "pyarrow.ChunkedArray")


@cache
def _has_pyarrow() -> bool:
    return find_spec("pyarrow") is not None


def _batches_of(batch: Any, before: ColumnsBefore) -> Iterator[Batch]:
    if _is_a(batch, "polars.LazyFrame"):
        batch = batch.collect()
    if _is_a(batch, "pandas.Series"):
        frame = batch.to_frame("value" if batch.name is None else batch.name)
        batch = frame if len(frames.pandas_columns(frame)) > 1 else batch  # its index has values
    if isinstance(batch, list | tuple | range):
        yield list(batch)
    elif isinstance(batch, Mapping):
        yield _of_columns(batch, before)
    elif _is_a(batch, "pandas.DataFrame"):
        columns = frames.pandas_columns(batch)
        yield _of_columns(columns, before) if columns else [{} for _ in range(len(batch))]
    elif _is_a(batch, "polars.DataFrame"):
        yield from _of_polars(batch, before)
    elif _is_one_column(batch):
        name = getattr(batch, "name", None) or "value"
        yield _cells("value", _with_nulls(name, batch, before))
    else:
        yield from map(_own_copy, _arrow_batches(batch))


def _is_one_column(value: Any) -> bool:
    is_series = _is_a(value, "pandas.Series") or _is_a(value, "polars.Series")
    return is_series or _is_arrow_column(value) or not hasattr(value, "__arrow_c_stream__")


def _arrow_batches(table: Any) -> Iterator[Table]:
    """Of Arrow's own classes, or of a library's that can stream itself, as DuckDB's relations."""
    import pyarrow

    from peermr.formats.arrow.batches import batches_of

    if is_table(table):
        yield table
    elif isinstance(table, pyarrow.Table):
        yield from batches_of(table)
    else:
        reader = pyarrow.RecordBatchReader.from_stream(table)
        yield from chain(reader, batches_of(reader.schema.empty_table()))


def _own_copy(table: Table) -> Batch:
    from peermr.formats.arrow.batches import joined
    from peermr.formats.arrow.from_frames import portable

    frames.check_names(table.schema.names)
    if (plain := portable(table)) is None:
        return list(chain.from_iterable(lists_of(table)))
    return joined([plain])


def _of_polars(frame: Any, before: ColumnsBefore) -> Iterator[Batch]:
    kinds = repr(frame.dtypes)
    if not (frame.width and _has_pyarrow()) or "Object" in kinds or "Int128" in kinds:
        yield frames.polars_rows(frame)
        return
    for table in _arrow_batches(frame.to_arrow()):
        yield _table(dict(zip(table.schema.names, table.columns, strict=True)), before)


def _of_columns(columns: Mapping[Any, Any], before: ColumnsBefore) -> Batch:
    columns = {name: _with_nulls(name, column, before) for name, column in columns.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns that were returned differ in length: {show(lengths)}")
    if columns and _has_pyarrow() and all(isinstance(name, str) for name in columns):
        arrays = {}
        for name, column in columns.items():
            if (array := _array(name, column, before)) is None:
                break
            arrays[name] = array
        else:
            return _table(arrays, before)
    cells = [_cells(name, each, as_lists=name in before.lists) for name, each in columns.items()]
    return rows_from(list(columns), cells, max(lengths.values(), default=0))


def _with_nulls(name: Any, column: Any, before: ColumnsBefore) -> Any:
    """pandas marks a gap with NaN. So that is a null, unless the column came with NaN in it."""
    if not _is_a(column, "pandas.Series") or column.dtype.name not in ("float32", "float64"):
        return column
    if not column.hasnans or before.had_nan(name):
        return column
    import pandas

    gaps = column.isna().to_numpy()
    if gaps.all():  # other batches may have another type there
        return pandas.Series([None] * len(column), dtype=object)
    return pandas.Series(pandas.arrays.FloatingArray(column.to_numpy(), gaps))


def _table(arrays: dict[str, Any], before: ColumnsBefore) -> Batch:
    import pyarrow

    kept = {name: _as_before(array, before.types.get(name)) for name, array in arrays.items()}
    return _own_copy(pyarrow.record_batch(kept))


def _as_before(array: Any, like: Any) -> Any:
    """In its earlier type, if a library has only laid out the same strings or lists its own way."""
    from peermr.formats.arrow.column_types import FAULTS

    if like is None or array.type.equals(like, check_metadata=True):
        return array
    if _layout_aside(like) == _layout_aside(array.type):
        with suppress(*FAULTS):
            return array.cast(like).view(like)  # a cast to an equal type would not bring its marks
    return array


def _layout_aside(kind: Any) -> Any:
    from pyarrow import types

    from peermr.formats.arrow.column_types import is_list, is_text

    if is_list(kind):
        return [_layout_aside(kind.value_type)]
    if types.is_dictionary(kind) and not kind.ordered:
        return _layout_aside(kind.value_type)
    return "text" if is_text(kind) else str(kind)


def _array(name: str, column: Any, before: ColumnsBefore) -> Any | None:
    """None if Arrow would change a value."""
    import pyarrow

    from peermr.formats.arrow.column_types import FAULTS
    from peermr.formats.arrow.from_frames import pandas_array

    if _is_arrow_column(column):
        return column.combine_chunks() if _is_a(column, "pyarrow.ChunkedArray") else column
    if not len(column) and str(getattr(column, "dtype", "")) == "float64":
        # NumPy and pandas give that to a column of no values. Other tasks may have ints.
        was_floats = before.types.get(name) == pyarrow.float64()
        return pyarrow.nulls(0, pyarrow.float64() if was_floats else pyarrow.null())
    with suppress(InputError, *FAULTS):
        if _is_a(column, "pandas.Series"):
            with suppress(TypeError):
                return pandas_array(column)
        elif _is_tensor(column) and (array := _of_numpy(name, column, before)) is not None:
            return array
        return _of_cells(name, _cells(name, column), before)
    return None


def _is_tensor(column: Any) -> bool:
    """An array of NumPy, or of a library such as PyTorch."""
    is_series = _is_a(column, "pandas.Series") or _is_a(column, "polars.Series")
    return hasattr(column, "__array__") and not is_series and not _is_arrow_column(column)


def _of_numpy(name: str, column: Any, before: ColumnsBefore) -> Any | None:
    import numpy
    import pyarrow

    from peermr.formats.arrow.numpy_columns import array_of_numpy

    column = numpy.asanyarray(column)
    if isinstance(before.types.get(name), pyarrow.FixedShapeTensorType) and column.ndim > 1:
        return pyarrow.FixedShapeTensorArray.from_numpy_ndarray(numpy.ascontiguousarray(column))
    return array_of_numpy(column, as_lists=name in before.lists)


def _of_cells(name: str, cells: list[Any], before: ColumnsBefore) -> Any | None:
    from peermr.formats.arrow.column_types import NULL, settle
    from peermr.formats.arrow.from_python import convert, to_array
    from peermr.formats.arrow.to_python import to_values

    like, classes = before.types.get(name, NULL), classes_in(cells) - {type(None)}
    if getattr(sys.modules.get("numpy"), "ndarray", None) in classes:
        from peermr.formats.arrow.numpy_columns import stacked

        if (vectors := stacked(cells)) is not None:
            return _of_numpy(name, vectors, before)
        if name not in before.lists:
            return None
        cells, classes = _as_lists(cells), {list}
    array = to_array(name, cells, like)
    array = convert(name, array, settle(array.type, like))
    if classes in (set(), {str}, {bytes}, {bool}, {int}, {float}):
        return array
    kept = to_values(name, array)
    is_same = repr(kept) == repr(cells) if datetime in classes else are_same(kept, cells)
    return array if is_same and classes_in(kept) - {type(None)} == classes else None


def _cells(name: Any, column: Any, *, as_lists: bool = False) -> list[Any]:
    if _is_a(column, "pandas.Series"):
        cells = frames.pandas_cells(column)
    elif _is_a(column, "polars.Series"):
        cells = frames.polars_cells(column)
    elif _is_arrow_column(column):
        from peermr.formats.arrow.to_python import to_values

        cells = to_values(name, column)
    elif _is_tensor(column):
        import numpy

        from peermr.formats.arrow.numpy_columns import cells_of_numpy

        cells = cells_of_numpy(numpy.asanyarray(column))
    else:
        cells = list(column)
    return _as_lists(cells) if as_lists else cells


def _as_lists(cells: list[Any]) -> list[Any]:
    return [cell.tolist() if _is_a(cell, "numpy.ndarray") else cell for cell in cells]
