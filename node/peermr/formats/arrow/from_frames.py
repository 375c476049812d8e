"""From pandas and Polars to Arrow, for as many columns as that changes no value of.

The rows of each result equal those that frames.py makes. Where they might not, there is no result.
"""

from contextlib import suppress
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import pyarrow
from pyarrow import types

from peermr.errors import InputError
from peermr.formats.arrow.batches import batches_of
from peermr.formats.arrow.column_types import FAULTS, is_bytes, is_text
from peermr.formats.arrow.frames import pandas_cells
from peermr.formats.arrow.from_python import to_array
from peermr.formats.arrow.kinds import PLAIN_CLASSES, classes_in
from peermr.formats.arrow.scalars import decimals_of_text
from peermr.formats.arrow.to_python import types_in

_MOST_CATEGORIES = 1 << 15  # each batch may hold them all


def pandas_batch(columns: dict[Any, Any], rows: range) -> Any | None:
    """Some rows of what `pandas_columns` gives. Their times equal pandas', but are plain."""
    if columns and all(type(name) is str for name in columns):
        with suppress(InputError, *FAULTS):
            arrays = [_any_array(each.iloc[rows.start : rows.stop]) for each in columns.values()]
            return pyarrow.record_batch(arrays, list(columns))
    return None


def _any_array(column: Any) -> Any:
    """As `pandas_array`, but it also takes decimals, lists of plain values, and NumPy's vectors."""
    from peermr.formats.arrow.numpy_columns import array_of_numpy, stacked

    with suppress(TypeError):
        return pandas_array(column)
    cells = pandas_cells(column)
    classes = classes_in(cells) - {NoneType}
    if classes == {Decimal}:
        return decimals_of_text(to_array("", [c if c is None else str(c) for c in cells]))
    if classes == {list}:
        inner = set(map(type, chain.from_iterable(filter(None, cells)))) - {NoneType}
        if inner in PLAIN_CLASSES:
            return to_array("", cells)
    vectors = stacked(cells)
    if vectors is None or vectors.ndim == 1 or (array := array_of_numpy(vectors)) is None:
        raise TypeError("a column would change these cells")
    return array


def has_pandas_times(column: Any) -> bool:
    """Whether its cells are Timestamps or Timedeltas."""
    return column.dtype.kind in "mM" and not hasattr(column.dtype, "pyarrow_dtype")


def pandas_array(column: Any) -> Any:
    """Raises TypeError unless its cells are single values of one plain kind."""
    dtype = column.dtype
    if dtype.name == "category":
        if has_pandas_times(dtype.categories):
            raise TypeError("the categories are times")
        codes = column.cat.codes.to_numpy()
        places = pyarrow.array(codes, mask=codes < 0)
        words = pandas_array(dtype.categories.to_series())
        if is_text(words.type) and len(words) <= _MOST_CATEGORIES:
            return pyarrow.DictionaryArray.from_arrays(places, words, ordered=dtype.ordered)
        return words.take(places)
    is_numpys = type(dtype).__module__.startswith("numpy")
    if has_pandas_times(column):
        return pyarrow.array(column)
    if is_numpys and dtype.kind in "biuf" and dtype.name != "float16":
        return pyarrow.array(column.to_numpy(), from_pandas=False)  # NaN is a value
    if hasattr(column.array, "__arrow_array__"):
        array = pyarrow.array(column.array)
        array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
        if _is_plain(array.type):
            return array
    cells = pandas_cells(column)
    if classes_in(cells) - {NoneType} not in PLAIN_CLASSES:
        raise TypeError("a column would change these cells")
    return to_array("", cells)


def _is_plain(kind: Any) -> bool:
    tests = (
        types.is_boolean,
        types.is_integer,
        types.is_float32,
        types.is_float64,
        types.is_date32,
    )
    return any(is_kind(kind) for is_kind in (*tests, is_text, is_bytes))


def polars_batches(frame: Any) -> list[Any] | None:
    kinds = repr(frame.dtypes)
    if not frame.width or any(name in kinds for name in ("Object", "Int128", "Extension")):
        return None
    with suppress(*FAULTS):
        table = frame.to_arrow()
        for at, field in enumerate(table.schema):
            if (kind := _in_microseconds(field.type)) != field.type:
                table = table.set_column(at, field.name, table[at].cast(kind))  # or it raises
        inner = [each for kind in table.schema.types for each in types_in(kind)]
        if all(_in_microseconds(kind) == kind and not types.is_map(kind) for kind in inner):
            return batches_of(table)
    return None


def _in_microseconds(kind: Any) -> Any:
    """Polars gives Python's classes for times in nanoseconds, and pyarrow gives those of pandas."""
    if getattr(kind, "unit", None) != "ns":
        return kind
    if types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.duration("us") if types.is_duration(kind) else pyarrow.time64("us")


def portable(batch: Any) -> Any | None:
    """The batch as any process reads it back. None if that takes a class that this one has."""
    inner = [each for kind in batch.schema.types for each in types_in(kind)]
    if not inner or any(isinstance(kind, pyarrow.ExtensionType) for kind in inner):
        return None
    # Each slice of a view would be stored with all its text.
    whole = {
        pyarrow.string_view(): pyarrow.large_string(),
        pyarrow.binary_view(): pyarrow.large_binary(),
    }
    for at, field in enumerate(batch.schema):
        if field.type in whole:
            batch = batch.set_column(at, field.name, batch[at].cast(whole[field.type]))
    return batch.replace_schema_metadata()
