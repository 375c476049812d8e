"""Between the columns of NumPy, Arrow and Python. Only the functions for Arrow need pyarrow.

Numbers with gaps are a masked array, and times have NaT. Vectors and matrices of one shape are an
array with more dimensions. All else is an array of objects.
"""

from contextlib import suppress
from datetime import date, datetime, timedelta
from types import NoneType
from typing import Any

import numpy

from peermr.formats.arrow.kinds import classes_in, is_numpy_scalar

_MAX_EXACT_FLOAT = 2**53
_MAX_DAYS = 10**8  # whose microseconds fit in 64 bits
_NUMBERS = "biuf"  # NumPy's kinds


def objects(cells: list[Any]) -> Any:
    return numpy.fromiter(cells, object, len(cells))


def numpy_of_cells(cells: list[Any]) -> Any:
    classes = classes_in(cells)
    present = [cell for cell in cells if cell is not None] if NoneType in classes else cells
    classes.discard(NoneType)
    if classes and classes <= {list, numpy.ndarray}:
        return _vectors(cells)
    if (unit := _unit_of_times(classes, present)) is not None:
        return numpy.array(cells, unit)
    is_numbers = classes in ({bool}, {int}, {float}, {int, float}) or (
        len(classes) == 1 and is_numpy_scalar(*classes)
    )
    if not is_numbers or (numbers := _numbers(present)) is None:
        return objects(cells)
    if present is cells:
        return numbers
    data, gaps = numpy.empty(len(cells), numbers.dtype), numpy.array([c is None for c in cells])
    data[~gaps] = numbers
    return _masked(data, gaps)


def _unit_of_times(classes: set[type], present: list[Any]) -> str | None:
    if classes == {datetime} and not any(cell.tzinfo for cell in present):
        return "M8[us]"
    if classes == {timedelta} and all(abs(cell.days) < _MAX_DAYS for cell in present):
        return "m8[us]"
    return "M8[D]" if classes == {date} else None


def _numbers(values: list[Any]) -> Any | None:
    """An array of a list of numbers, or of such lists. None if it would change one."""
    with suppress(ValueError, OverflowError):
        array = numpy.array(values)
        if array.dtype.kind in _NUMBERS:
            may_round = array.dtype == float and (abs(array) >= _MAX_EXACT_FLOAT).any()
            if not may_round or repr(array.tolist()) == repr(values):
                return array
            if classes_in(values) == {int} and min(values) >= 0:
                return numpy.array(values, "uint64")
    return None


def _vectors(cells: list[Any]) -> Any:
    arrays = [_numbers(cell) if type(cell) is list else cell for cell in cells]
    if any(array is None and cell is not None for array, cell in zip(arrays, cells, strict=True)):
        return objects(cells)
    whole = _numbers(cells) if classes_in(cells) == {list} else stacked(arrays)
    return objects(arrays) if whole is None else whole


def stacked(cells: list[Any]) -> Any | None:
    """One array of arrays of numbers that have one shape and type, or else None."""
    if classes_in(cells) != {numpy.ndarray} or cells[0].dtype.kind not in _NUMBERS:
        return None
    return numpy.stack(cells) if len({(cell.shape, cell.dtype) for cell in cells}) == 1 else None


def _masked(data: Any, gaps: Any) -> Any:
    data[gaps] = numpy.nan if data.dtype.kind == "f" else 0
    return numpy.ma.MaskedArray(data, gaps)


def cells_of_numpy(column: Any) -> list[Any]:
    """Python's values, and a copy of each vector or matrix."""
    if column.ndim > 1:
        return list(column.copy())
    if column.dtype.kind in "mM" and numpy.datetime_data(column.dtype)[0][0] in "npfa":
        coarse = column.astype(f"{column.dtype.kind}8[us]")  # `tolist` gives finer units as ints
        if not numpy.array_equal(coarse, column, equal_nan=True):
            return [None if numpy.isnat(cell) else cell for cell in column]
        column = coarse
    cells: list[Any] = column.tolist()
    return cells


def numpy_of_array(array: Any) -> Any | None:
    """A copy of an Arrow array of numbers, times with no zone, or lists of numbers; else None."""
    import pyarrow
    from pyarrow import types

    from peermr.formats.arrow.column_types import is_list

    kind = array.type
    if isinstance(kind, pyarrow.FixedShapeTensorType) and not array.null_count:
        return array.to_numpy_ndarray().copy()
    if is_list(kind):
        return _vectors_of_array(array)
    if types.is_boolean(kind):
        return _from_buffer(array.cast(pyarrow.uint8()), "u1").astype(bool)
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return _from_buffer(array, f"{letter}{kind.byte_width}")
    if types.is_date32(kind):
        unit = "M8[D]"
    elif types.is_duration(kind) or (types.is_timestamp(kind) and kind.tz is None):
        unit = f"{'m' if types.is_duration(kind) else 'M'}8[{kind.unit}]"
    else:
        return None
    times = _from_buffer(array, f"i{kind.byte_width}").astype(unit)
    return times.filled(numpy.array("NaT", unit)) if array.null_count else times


def _from_buffer(array: Any, code: str) -> Any:
    """Arrow's own way makes floats of ints that have nulls."""
    dtype = numpy.dtype(code)
    if not len(array):
        return numpy.empty(0, dtype)
    data = numpy.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return (
        _masked(data.copy(), numpy_of_array(array.is_null())) if array.null_count else data.copy()
    )


def _vectors_of_array(array: Any) -> Any | None:
    flat = numpy_of_array(array.flatten())  # which leaves out the nulls
    if flat is None or flat.dtype.kind not in _NUMBERS or array.null_count == len(array):
        return None
    present = array.drop_null() if array.null_count else array
    if (size := getattr(array.type, "list_size", None)) is None:
        lengths: Any = numpy_of_array(present.value_lengths())
        size = lengths[0] if (lengths == lengths[0]).all() else None
    if size is None:
        vectors = numpy.split(flat, lengths.cumsum()[:-1])
    else:
        vectors = flat.reshape(len(present), size, *flat.shape[1:])
        if present is array:
            return vectors
    rest = iter(vectors)
    return objects([next(rest) if is_valid else None for is_valid in array.is_valid().to_pylist()])


def array_of_numpy(column: Any, *, as_lists: bool = False) -> Any | None:
    """An Arrow array of numbers or times, which may share the column's memory. Else None.

    Vectors become NumPy's again in a row, unless they are wanted `as_lists`.
    """
    import pyarrow

    from peermr.formats.arrow.scalars import from_buffers, numpy_array
    from peermr.formats.arrow.to_python import VECTOR_MARK

    is_masked = hasattr(column, "mask")
    if column.dtype.kind in "mM" and column.ndim == 1:
        return numpy_array(column.filled(numpy.array("NaT", column.dtype)) if is_masked else column)
    if column.dtype.kind not in _NUMBERS or column.itemsize > 8 or 0 in column.shape[1:]:
        return None
    array = numpy_array(numpy.asarray(column).reshape(-1))
    if is_masked and column.mask.any():
        is_valid = pyarrow.py_buffer(numpy.packbits(~column.mask.reshape(-1), bitorder="little"))
        array = pyarrow.Array.from_buffers(array.type, len(array), [is_valid, array.buffers()[1]])
    for size in reversed(column.shape[1:]):
        item = pyarrow.field("item", array.type, metadata=None if as_lists else VECTOR_MARK)
        array = from_buffers(pyarrow.list_(item, size), len(array) // size, children=[array])
    return array
