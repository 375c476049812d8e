"""Arrays of single values that are all of one kind. Only `usual_array` takes None among them.

Numbers, strings and times are laid out here, because `pyarrow.array` imports pandas if it is
installed, which takes each worker longer than a small job does.
"""

import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, reduce
from itertools import accumulate, repeat
from numbers import Integral
from operator import attrgetter, floordiv, sub
from typing import Any
from uuid import UUID

import pyarrow
from pyarrow import types

from peermr.core.items import laid_out
from peermr.formats.arrow.column_types import FAULTS, NULL, SMALL_UINT64, are_one_kind, merge
from peermr.formats.arrow.kinds import CannotHold, is_numpy_scalar, kind_of
from peermr.formats.arrow.to_python import EPOCH
from peermr.showing import show

_USUAL_TYPES = {int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
_MAX_SMALL_OFFSET = 2**31 - 1
_DECIMAL_DIGITS = 38
_PROBED_STRINGS = 32  # a column that is not all ASCII mostly shows it in these
# NumPy's units that Arrow lacks, and one that holds the same times.
_NEXT_UNIT = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}


def from_buffers(kind: Any, count: int, *buffers: Any, children: Any = None) -> Any:
    """An array with no nulls."""
    wrapped = [None, *map(pyarrow.py_buffer, buffers)]
    return pyarrow.Array.from_buffers(kind, count, wrapped, null_count=0, children=children)


def _packed(code: str, count: int, numbers: Iterable[Any]) -> bytes:
    return struct.Struct(f"{count}{code}").pack(*numbers)  # thrice as quick as `array.array`


def offsets_of(values: Sequence[Any], *, large: bool = False) -> bytes:
    return _packed("q" if large else "i", len(values) + 1, accumulate(map(len, values), initial=0))


def usual_array(values: Sequence[Any]) -> Any | None:
    """Ints, floats or strings, with or without Nones, in one pass. None for any other column."""
    if type(values) is not list or (found := laid_out(values)) is None:
        return None
    buffers = [None if each is None else pyarrow.py_buffer(each) for each in found[1]]
    return pyarrow.Array.from_buffers(_USUAL_TYPES[found[0]], len(values), buffers)


def scalar_array(name: str, values: Sequence[Any], like: Any = NULL) -> Any:
    """In the type that the values themselves call for, or for decimals in `like` if they fit it."""
    first = values[0]
    kind = kind_of(type(first))
    try:
        if is_numpy_scalar(type(first)):
            return numpy_array(sys.modules["numpy"].asarray(values))
        if kind is bool:
            return from_buffers(pyarrow.uint8(), len(values), bytes(values)).cast(pyarrow.bool_())
        if kind is int:
            return _whole_numbers(name, values)
        if kind is float:
            return from_buffers(pyarrow.float64(), len(values), _packed("d", len(values), values))
        if kind in (str, bytes):
            return _strings(values)
        if isinstance(first, UUID):
            data = b"".join(value.bytes for value in values)
            return pyarrow.uuid().wrap_array(from_buffers(pyarrow.binary(16), len(values), data))
        if kind in (datetime, timedelta):
            return _times(values, _type_of_times(name, values))
        if kind is date:
            days = map(sub, map(date.toordinal, values), repeat(EPOCH.toordinal()))
            return from_buffers(pyarrow.date32(), len(values), _packed("i", len(values), days))
        if kind is time and (zoned := [value for value in values if value.tzinfo]):
            raise CannotHold(name, f"{show(zoned[0])} (a time of day can have no zone there)")
        if kind is Decimal and types.is_decimal(like):
            with suppress(*FAULTS):  # finding their own type takes far longer than converting them
                return pyarrow.array(values, like)
        array = pyarrow.array(values)
    except FAULTS as error:
        cause = type(first).__name__ if kind is object else str(error)
        raise CannotHold(name, f"values such as {show(first)} ({cause})") from None
    is_exact = kind in (Decimal, time) or isinstance(first, pyarrow.Scalar)
    if not is_exact and (types.is_nested(array.type) or array.to_pylist() != list(values)):
        raise CannotHold(name, f"{show(first)} ({type(first).__name__})")
    return array


def numpy_array(flat: Any) -> Any:
    """From one dimension of NumPy's bools, real numbers or times."""
    numpy = sys.modules["numpy"]
    if flat.dtype.kind == "b":
        return numpy_array(flat.astype("uint8")).cast(pyarrow.bool_())
    if flat.dtype.kind in "iuf":
        flat = numpy.ascontiguousarray(flat, flat.dtype.newbyteorder("="))
        return from_buffers(pyarrow.from_numpy_dtype(flat.dtype), len(flat), flat)
    if numpy.isnat(flat).all():
        return pyarrow.nulls(len(flat))
    unit, _ = numpy.datetime_data(flat.dtype)
    unit = "s" if flat.dtype.kind == "m" and unit in ("W", "D") else _NEXT_UNIT.get(unit, unit)
    return pyarrow.array(flat.astype(f"{flat.dtype.kind}8[{unit}]", casting="safe"))


def decimals_of_text(cells: Any) -> Any:
    """Raises ValueError unless all have as many decimal places, since a column has one number."""
    if cells.null_count == len(cells):
        return pyarrow.nulls(len(cells))
    places = len(cells.drop_null()[0].as_py().partition(".")[2])
    numbers = cells.cast(pyarrow.decimal128(_DECIMAL_DIGITS, places))
    if not numbers.cast(pyarrow.string()).equals(cells):
        raise ValueError("a number is written in another way")
    return numbers


def _whole_numbers(name: str, values: Sequence[int]) -> Any:
    for kind, code in ((pyarrow.int64(), "q"), (pyarrow.uint64(), "Q")):
        with suppress(struct.error):
            return from_buffers(kind, len(values), _packed(code, len(values), values))
    ends = dict.fromkeys([min(values), max(values)])
    raise CannotHold(name, f"{' and '.join(map(show, ends))} in 64 bits")


def _strings(values: Sequence[Any]) -> Any:
    if isinstance(values[0], str):
        small, large = pyarrow.string(), pyarrow.large_string()
        if all(map(str.isascii, values[:_PROBED_STRINGS])) and (text := "".join(values)).isascii():
            data = text.encode()
        else:
            values = list(map(str.encode, values))
            data = b"".join(values)
    else:
        small, large = pyarrow.binary(), pyarrow.large_binary()
        data = b"".join(values)
    is_large = len(data) > _MAX_SMALL_OFFSET
    offsets = offsets_of(values, large=is_large)
    return from_buffers(large if is_large else small, len(values), offsets, data)


def _times(values: Sequence[Any], kind: Any) -> Any:
    if not set(map(type, values)) <= {datetime, timedelta}:
        return pyarrow.array(values, kind)
    spans: Iterable[timedelta] = values
    if types.is_timestamp(kind):
        spans = map(sub, values, repeat(EPOCH.replace(tzinfo=UTC) if kind.tz else EPOCH))
    try:
        counts = _packed("q", len(values), map(floordiv, spans, repeat(timedelta.resolution)))
    except struct.error:
        raise OverflowError("its microseconds do not fit in 64 bits") from None
    return from_buffers(kind, len(values), counts)


def _type_of_times(name: str, values: Sequence[Any]) -> Any:
    is_duration = isinstance(values[0], timedelta)
    unit = "us"
    if not set(map(type, values)) <= {datetime, timedelta}:  # pandas' classes hold more
        nanoseconds = "nanoseconds" if is_duration else "nanosecond"
        unit = "ns" if any(getattr(value, nanoseconds, 0) for value in values) else unit
        if not is_duration and not all(MINYEAR <= value.year <= MAXYEAR for value in values):
            raise ValueError(f"a year is not from {MINYEAR} to {MAXYEAR}")
    if is_duration:
        return pyarrow.duration(unit)
    zones = list(map(attrgetter("tzinfo"), values))
    if zones.count(zones[0]) == len(zones):
        zones = zones[:1]
    zones = list({id(zone): zone for zone in zones}.values())  # some cannot be hashed
    names = map(_name_of_zone, {repr(zone): zone for zone in zones}.values())
    kinds = (pyarrow.timestamp(unit, zone) for zone in names)
    return reduce(lambda one, other: merge(name, one, other), kinds)


def _name_of_zone(zone: Any) -> str | None:
    """UTC for a zone that has no name by which it could be read back."""
    try:
        return None if zone is None else _usual_name(pyarrow.lib.tzinfo_to_string(zone))
    except (*FAULTS, LookupError):
        return "UTC"


@lru_cache(maxsize=64)
def _usual_name(zone: str) -> str:
    """The name of the zone that times get when they are read from a column with this one."""
    return str(pyarrow.lib.tzinfo_to_string(pyarrow.lib.string_to_tzinfo(zone)))


def marked_if_small(array: Any) -> Any:
    """An array of uint64 as SMALL_UINT64, if that is true of it. Any other array as it is."""
    if array.type == pyarrow.uint64():
        with suppress(pyarrow.ArrowInvalid):
            array.cast(pyarrow.int64())
            return SMALL_UINT64.wrap_array(array)
    return array


def narrowed(array: Any, like: Any) -> Any:
    """In the type `like`, if that is of the same kind and zone and changes no value."""
    kind = array.type
    if kind == SMALL_UINT64 and types.is_integer(like):
        fitted = narrowed(array.storage, like)
        return fitted if fitted.type == like else array
    if kind == like or types.is_null(like) or not are_one_kind(kind, like):
        return array
    if types.is_timestamp(like) and like.tz and _usual_name(like.tz) != kind.tz:
        return array
    if (types.is_integer(kind) or types.is_floating(kind)) and like.bit_width > kind.bit_width:
        return array  # the job has chosen a smaller type of NumPy's
    try:
        cast = array.cast(like)
    except FAULTS:
        return array
    if types.is_floating(kind):  # the one cast that rounds; by their bits, NaNs are equal too
        bits = pyarrow.binary(kind.byte_width)
        return cast if cast.cast(kind).view(bits).equals(array.view(bits)) else array
    return cast


def scalar_array_as(name: str, values: Sequence[Any], kind: Any) -> Any:
    """In a type that the user chose. Only a float may be rounded, to a smaller float."""
    try:
        try:
            own = scalar_array(name, values, kind)
        except CannotHold:
            own = None
        if own is not None and (types.is_null(own.type) or are_one_kind(own.type, kind)):
            return checked_cast(own, kind)
        array = pyarrow.array(values, kind)
        if types.is_integer(kind) or types.is_temporal(kind):
            for value, kept in zip(values, array.to_pylist(), strict=True):
                if type(kept) is date and isinstance(value, datetime):
                    kept = datetime.combine(kept, time(), value.tzinfo)
                # An integer in a column of times counts their units.
                if value != kept and not isinstance(value, Integral):
                    raise CannotHold(name, f"{show(value)} as {kind}")
    except FAULTS as error:
        raise CannotHold(name, f"its values as {kind} ({error})") from None
    return array


def checked_cast(array: Any, kind: Any) -> Any:
    """Arrow's own cast checks all but that a float stays finite."""
    cast = array.cast(kind)
    if types.is_floating(kind) and _count_infinite(cast) != _count_infinite(array):
        raise OverflowError("a number is too large")
    return cast


def _count_infinite(floats: Any) -> int:
    import pyarrow.compute

    return int(pyarrow.compute.is_inf(floats.cast(pyarrow.float64())).true_count)
