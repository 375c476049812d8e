"""From Arrow arrays to Python values."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from importlib.util import find_spec
from itertools import chain, repeat
from operator import add, mul
from typing import Any

import pyarrow
from pyarrow import types

from peermr.errors import InputError
from peermr.formats.arrow.column_types import EMPTY_DICTS, FAULTS, is_list, is_tuple
from peermr.formats.arrow.rows import rows_from

EPOCH = datetime(1970, 1, 1)
# Times in nanoseconds are left to pyarrow, which makes pandas' classes of them.
_UNITS = {"s": timedelta(seconds=1), "ms": timedelta(milliseconds=1), "us": timedelta.resolution}

_FINE_TIME = pyarrow.time64("ns")
# On the items of a list that was a NumPy array in a dataset, and is one again in a row.
VECTOR_MARK = {b"peermr": b"numpy"}


def is_vector(kind: Any) -> bool:
    return is_list(kind) and VECTOR_MARK.items() <= (kind.value_field.metadata or {}).items()


def to_rows(table: Any) -> list[dict[str, Any]]:
    """The rows of a table or a record batch."""
    names = table.schema.names
    return rows_from(names, list(map(to_values, names, table.columns)), len(table))


def to_values(name: str, array: Any) -> list[Any]:
    """Raises InputError for a value that Python cannot hold, such as the year 10000."""
    inner_types = list(types_in(array.type))
    try:
        if _FINE_TIME in inner_types:  # pyarrow would cut its nanoseconds, which a cast refuses
            for leaf in leaves_of(array):
                if leaf.type == _FINE_TIME:
                    leaf.cast(pyarrow.time64("us"))
        values = _values_of(array)
    except FAULTS as error:
        raise InputError(f"a value in the column {name!r} has no Python form ({error})") from None
    if any(is_tuple(kind) or kind == EMPTY_DICTS for kind in inner_types):
        return [_as_written(value, array.type) for value in values]
    return values


def _values_of(array: Any) -> list[Any]:
    """What `to_pylist` gives. For these types it takes 3 to 30 times as long, or imports pandas."""
    kind = array.type
    if isinstance(array, pyarrow.ChunkedArray):
        return list(chain.from_iterable(map(_values_of, array.chunks)))
    if is_vector(kind) and find_spec("numpy"):
        from peermr.formats.arrow.numpy_columns import numpy_of_array

        if (vectors := numpy_of_array(array)) is not None:
            return list(vectors)
    if types.is_timestamp(kind) and kind.unit in _UNITS:
        return _converted(array.view(pyarrow.int64()), lambda counts: _times(counts, kind))
    if types.is_date32(kind):
        return _converted(array.view(pyarrow.int32()), _dates)
    if types.is_decimal(kind):
        return _converted(array.cast(pyarrow.string()), lambda texts: map(Decimal, texts))
    if types.is_dictionary(kind) and kind.value_type in (pyarrow.string(), pyarrow.large_string()):
        array = array.dictionary.cast(pyarrow.large_string()).take(array.indices)
    values: list[Any] = array.to_pylist()
    return values


def _converted(plain: Any, convert: Callable[[list[Any]], Iterable[Any]]) -> list[Any]:
    values = plain.to_pylist()
    if not plain.null_count:
        return list(convert(values))
    present = iter(convert([value for value in values if value is not None]))
    return [None if value is None else next(present) for value in values]


def _times(counts: list[int], kind: Any) -> Iterable[datetime]:
    zone = pyarrow.lib.string_to_tzinfo(kind.tz) if kind.tz else None
    times = map(
        add, repeat(EPOCH.replace(tzinfo=zone)), map(mul, repeat(_UNITS[kind.unit]), counts)
    )
    return map(zone.fromutc, times) if zone else times


def _dates(days: list[int]) -> Iterable[date]:
    return map(date.fromordinal, map(add, repeat(EPOCH.toordinal()), days))


def leaves_of(array: Any) -> Iterator[Any]:
    """The arrays of single values inside an array, however deep they lie."""
    if isinstance(array, pyarrow.ChunkedArray):
        inner = array.chunks
    elif types.is_struct(array.type):
        inner = array.flatten()
    elif types.is_map(array.type):
        start, end = array.offsets[0].as_py(), array.offsets[-1].as_py()
        inner = [array.values[start:end]]
    elif is_list(array.type):
        inner = [array.flatten()]
    else:
        yield array
        return
    for each in inner:
        yield from leaves_of(each)


def types_in(kind: Any) -> Iterator[Any]:
    yield kind
    for index in range(kind.num_fields):
        yield from types_in(kind.field(index).type)


def _as_written(value: Any, kind: Any) -> Any:
    """With the tuples and the empty dicts that `to_array` was given."""
    if value is None:
        return None
    if types.is_struct(kind):
        cells = {field.name: _as_written(value[field.name], field.type) for field in kind}
        return tuple(cells.values()) if is_tuple(kind) else cells
    if kind == EMPTY_DICTS and not value:
        return {}
    if types.is_map(kind):
        return [(_as_written(k, kind.key_type), _as_written(v, kind.item_type)) for k, v in value]
    return [_as_written(item, kind.value_type) for item in value] if is_list(kind) else value
