"""Columns of the values that jobs yield, and what it means for one to come back equal."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from hypothesis import strategies as st

ZONES = [UTC, ZoneInfo("Europe/Oslo"), ZoneInfo("America/Lima"), timezone(timedelta(hours=5.5))]
_TIMES = st.datetimes(datetime(1, 1, 3), datetime(9999, 12, 29))
_RECENT = st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1))
_NANOSECONDS = st.integers(0, 2**61)


def _numpy(dtype, values):
    return values.map(np.dtype(dtype).type)


def _arrays(dtype, *shape):
    size = math.prod(shape)
    cells = st.lists(st.integers(0, 100), min_size=size, max_size=size)
    return cells.map(lambda each: np.array(each, dtype).reshape(shape))


# Any column of one of these, with gaps or without, must be kept.
KEPT = [
    st.booleans() | _numpy(bool, st.booleans()),
    st.integers(-(2**63), 2**63 - 1) | _numpy("int8", st.integers(-128, 127)),
    st.integers(-9, 9) | _numpy("uint64", st.integers(0, 2**63 - 1)),
    st.integers(0, 2**64 - 1) | _numpy("uint64", st.integers(0, 2**64 - 1)),
    st.floats() | _numpy("float32", st.floats(width=32)) | st.integers(-(2**53), 2**53),
    st.decimals(-(10**9), 10**9, places=3) | st.integers(-(2**63), 2**63 - 1),
    st.text(max_size=4) | st.text("ab", max_size=2).map(np.str_),
    st.binary(max_size=4) | st.binary(max_size=2).map(bytearray),
    st.dates() | st.dates().map(np.datetime64),
    st.times(),
    _TIMES | _TIMES.map(np.datetime64),
    _RECENT | _NANOSECONDS.map(pd.Timestamp) | _NANOSECONDS.map(lambda n: np.datetime64(n, "ns")),
    st.builds(lambda at, zone: at.replace(tzinfo=zone), _TIMES, st.sampled_from(ZONES)),
    st.builds(pd.Timestamp, _NANOSECONDS, tz=st.sampled_from(ZONES)),
    st.timedeltas(timedelta(-9999), timedelta(9999)) | _NANOSECONDS.map(pd.Timedelta),
    st.tuples(st.text(max_size=2), st.integers(0, 9)),
    st.dictionaries(st.sampled_from("abc"), st.integers(0, 9)),
    st.dictionaries(st.integers(0, 9), st.text(max_size=2), max_size=2),
    _arrays("float32", 3) | _arrays("uint8", 2) | st.lists(st.floats(), max_size=2),
    _arrays("int64", 2, 2) | _arrays("float64", 1, 3),
]
_ODD = st.one_of(
    st.integers(),
    st.decimals(),
    st.timedeltas(),
    st.sampled_from(
        [
            *(2**53 + 1, 2**63, 2**64, -(2**63) - 1, np.int64(2**62 + 1), math.nan, "\ud800"),
            *((), [], {}, {None: 1}, {1}, 1j, Fraction(1, 3), time(1, tzinfo=UTC), np.array(3)),
            *(np.datetime64("9999-12"), np.timedelta64(3, "D"), np.datetime64(1, "ps")),
            *(np.ma.array([1, 2], mask=[0, 1]), np.array(["a", 1], object), np.array([], "int8")),
        ]
    ),
)
_GAPS = st.sampled_from([None, None, pd.NA, pd.NaT])


def _nested(cells):
    few = st.lists(cells | _GAPS, max_size=2)
    return few | few.map(tuple) | st.dictionaries(st.sampled_from("ab"), cells | _GAPS)


def _columns(cells):
    return st.lists(st.one_of(cells, cells.map(lambda cell: cell), _GAPS), min_size=1, max_size=6)


def _at_some_depth(cells):
    in_lists = st.lists(cells | _GAPS, max_size=2)
    return st.sampled_from([cells, cells, in_lists, st.dictionaries(st.sampled_from("ab"), cells)])


kept_columns = st.sampled_from(KEPT).flatmap(_at_some_depth).flatmap(_columns)
_mixed = st.lists(st.sampled_from([*KEPT, _ODD, _ODD, _ODD]), min_size=1, max_size=2).map(st.one_of)
any_columns = _mixed.flatmap(
    lambda cells: st.sampled_from([cells, cells, _nested(cells), _nested(_nested(cells))])
).flatmap(_columns)


def meaning(value):
    """Equal for two values only if they are equal and of one kind.

    A sequence may change its class, a dict may gain keys with None, and a dict whose keys are no
    strings may become a list of pairs.
    """
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return None
    if isinstance(value, np.ndarray):
        return list(map(meaning, value)) if value.ndim else meaning(value[()])
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            return meaning(list(value.items()))
        cells = {key: meaning(cell) for key, cell in value.items()}
        return {key: cell for key, cell in cells.items() if cell is not None} or []
    if isinstance(value, list | tuple):
        return list(map(meaning, value))
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        unit, _ = np.datetime_data(value.dtype)
        in_pandas = pd.Timestamp if isinstance(value, np.datetime64) else pd.Timedelta
        return meaning(in_pandas(value)) if unit == "ns" else repr(value)
    if isinstance(value, np.generic):
        return meaning(value.item())
    return _meaning_of_single(value)


def _meaning_of_single(value):
    if isinstance(value, datetime):
        wall = datetime.combine(value.date(), value.time()) - datetime.min
        offset = value.utcoffset()
        return (
            "time",
            offset is None,
            wall - (offset or timedelta()),
            getattr(value, "nanosecond", 0),
        )
    if isinstance(value, timedelta):
        parts = value.days, value.seconds, value.microseconds
        return "duration", *parts, getattr(value, "nanoseconds", 0)
    if isinstance(value, bool | date):
        return repr(value)
    if isinstance(value, float | Decimal) and str(value).lower().lstrip("-s").startswith("nan"):
        return "number", "nan"
    return bytes(value) if isinstance(value, bytearray) else value
