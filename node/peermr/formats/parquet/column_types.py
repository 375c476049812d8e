"""The Arrow type of a column of Python values, and the type that holds two others.

pyarrow would choose by itself, but it makes dates of times, bytes of strings and microseconds of
nanoseconds when they meet in one column. Here such a column is an error.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import chain
from numbers import Integral
from types import NoneType
from typing import Any

import pyarrow
from pyarrow import types

from peermr.errors import InputError
from peermr.showing import show

FAULTS = (pyarrow.ArrowException, TypeError, ValueError, OverflowError, RecursionError)

_PLAIN = {
    NoneType: pyarrow.null(),
    bool: pyarrow.bool_(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    str: pyarrow.string(),
    bytes: pyarrow.binary(),
}
# Two types that are both in one of these families have a type that holds them both.
_FAMILIES: tuple[Callable[[Any], bool], ...] = (
    lambda kind: types.is_integer(kind) or types.is_floating(kind),
    lambda kind: types.is_integer(kind) or types.is_decimal(kind),
    lambda kind: types.is_string(kind) or types.is_large_string(kind),
    lambda kind: "binary" in str(kind) and not types.is_nested(kind),
    lambda kind: types.is_timestamp(kind) and kind.tz is None,
    types.is_date,
    types.is_time,
    types.is_duration,
)


def to_array(name: str, values: list[Any], earlier: Any | None) -> Any:
    """`earlier` is the type of the input's column of this name, kept if it changes nothing."""
    if earlier is not None and types.is_dictionary(earlier):
        earlier = earlier.value_type
    if earlier is not None and not types.is_null(earlier):
        try:
            array = pyarrow.array(values, earlier)
            if _surely_keeps(earlier, values) or _are_same(array.to_pylist(), values):
                return array
        except FAULTS:
            pass  # the job has changed what the column holds
    return to_array_of(name, values, type_of(name, values))


def to_array_of(name: str, values: list[Any], kind: Any) -> Any:
    try:
        return pyarrow.array(values, kind)
    except FAULTS as error:
        raise _cannot_hold(name, f"as {kind} ({error})") from None


def _surely_keeps(kind: Any, values: list[Any]) -> bool:
    """Whether pyarrow either converts these values exactly or refuses, so none need be compared."""
    classes = set(map(type, values)) - {NoneType}
    if classes == {datetime} and types.is_timestamp(kind) and kind.unit in ("us", "ns"):
        return {value.tzinfo is None for value in values if value} == {kind.tz is None}
    exact = {int: types.is_integer, Decimal: types.is_decimal, date: types.is_date}
    return all(
        _PLAIN.get(each) == kind or (each in exact and exact[each](kind)) for each in classes
    )


def _are_same(these: list[Any], those: list[Any]) -> bool:
    # NaN equals nothing, but looks the same.
    return these == those or repr(these) == repr(those)


def type_of(name: str, values: list[Any]) -> Any:
    classes = sorted(set(map(type, values)) - {NoneType}, key=str)
    found = [pyarrow.null()]
    for each in classes:
        if each in _PLAIN:
            found.append(_PLAIN[each])
        else:
            found.append(_type_of_one_class(name, [v for v in values if type(v) is each]))
    return reduce(lambda one, other: merge(name, one, other), found)


def _type_of_one_class(name: str, values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, dict):
        fields = dict.fromkeys(chain.from_iterable(values))
        if all(isinstance(field, str) for field in fields):
            columns = ((f, type_of(f"{name}.{f}", [v.get(f) for v in values])) for f in fields)
            return pyarrow.struct(list(columns))
        items = [item for value in values for item in value.values()]
        keys = [key for value in values for key in value]
        return pyarrow.map_(type_of(name, keys), type_of(name, items))
    if isinstance(first, list | tuple):
        return pyarrow.list_(type_of(name, list(chain.from_iterable(values))))
    if isinstance(first, set | frozenset | Mapping) or hasattr(first, "keys"):
        raise _cannot_hold(name, f"{show(first)} ({type(first).__name__})")
    if type(first).__name__ in ("NaTType", "NAType"):
        raise _cannot_hold(name, f"{show(first)} (write None for a missing value)")
    if isinstance(first, time) and (zoned := [value for value in values if value.tzinfo]):
        raise _cannot_hold(name, f"{show(zoned[0])} (a time of day has no zone in Parquet)")
    try:
        if isinstance(first, datetime | timedelta):
            return _type_of_times(name, values)
        return pyarrow.infer_type(values)
    except FAULTS:
        raise _cannot_hold(name, f"{show(first)} ({type(first).__name__})") from None


def _type_of_times(name: str, values: list[Any]) -> Any:
    attribute = "nanosecond" if isinstance(values[0], datetime) else "nanoseconds"  # pandas' own
    unit = "ns" if any(getattr(value, attribute, 0) for value in values) else "us"
    if isinstance(values[0], timedelta):
        return pyarrow.duration(unit)
    by_zone = {repr(value.tzinfo): value for value in values}
    kinds = (pyarrow.timestamp(unit, pyarrow.infer_type([value]).tz) for value in by_zone.values())
    return reduce(lambda one, other: merge(name, one, other), kinds)


def merge(name: str, one: Any, other: Any) -> Any:
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    both = (one, other)
    if all(map(types.is_struct, both)):
        return pyarrow.struct(list(merge_fields(f"{name}.", *map(fields_of, both)).items()))
    if all(map(types.is_map, both)):
        keys = merge(name, one.key_type, other.key_type)
        return pyarrow.map_(keys, merge(name, one.item_type, other.item_type))
    if all(_is_list(kind) for kind in both):
        return pyarrow.list_(merge(name, one.value_type, other.value_type))
    if all(types.is_timestamp(kind) and kind.tz for kind in both):
        unit = max((kind.unit for kind in both), key=["s", "ms", "us", "ns"].index)
        return pyarrow.timestamp(unit, one.tz if one.tz == other.tz else "UTC")
    if any(all(map(family, both)) for family in _FAMILIES):
        if any(map(types.is_decimal, both)):  # pyarrow leaves an integer too few digits
            both = tuple(k if types.is_decimal(k) else pyarrow.decimal128(20, 0) for k in both)
        schemas = [pyarrow.schema([(name, kind)]) for kind in both]
        try:
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except FAULTS:
            pass
    raise _cannot_hold(name, f"both {one} and {other}")


def fields_of(fields: Any) -> dict[str, Any]:
    """Of a struct or a schema."""
    return {field.name: field.type for field in fields}


def merge_fields(prefix: str, these: dict[str, Any], those: dict[str, Any]) -> dict[str, Any]:
    null = pyarrow.null()
    return {
        name: merge(prefix + name, these.get(name, null), those.get(name, null))
        for name in these | those
    }


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def check_nothing_is_dropped(name: str, values: list[Any], kind: Any) -> None:
    """For a type that the user chose.

    pyarrow silently drops the fields that a struct does not have, fractions, times of day and
    zones, and makes a list of a string's letters.
    """
    if types.is_struct(kind):
        dicts, fields = [value for value in values if isinstance(value, dict)], fields_of(kind)
        for field in dict.fromkeys(chain.from_iterable(dicts)):
            if field not in fields:
                raise InputError(f"OUTPUT_SCHEMA has no field {field!r} in the column {name!r}")
            inner = [value.get(field) for value in dicts]
            check_nothing_is_dropped(f"{name}.{field}", inner, fields[field])
    elif _is_list(kind):
        for value in values:
            if isinstance(value, str | bytes):
                raise _cannot_hold(name, f"{show(value)} as {kind}")
        items = [item for value in values if isinstance(value, Iterable) for item in value]
        check_nothing_is_dropped(name, items, kind.value_type)
    elif (types.is_integer(kind) or types.is_temporal(kind)) and not _surely_keeps(kind, values):
        for value, kept in zip(values, to_array_of(name, values, kind).to_pylist(), strict=True):
            if type(kept) is date and isinstance(value, datetime):
                kept = datetime.combine(kept, time(), value.tzinfo)
            # An integer in a column of times counts their units.
            if kept is not None and not isinstance(value, Integral) and value != kept:
                raise _cannot_hold(name, f"{show(value)} as {kind}")


def _cannot_hold(name: str, what: str) -> InputError:
    what = f"its values {what}" if what.startswith("as ") else what
    return InputError(
        f"the Parquet column {name!r} cannot hold {what}; give all of a column's values one type "
        "in the job, or keep them as they are with --output-format records"
    )
