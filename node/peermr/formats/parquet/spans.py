"""Spans of time or numbers, which pyarrow gives only as the ints or bytes that store them.

These are the periods and intervals of pandas, and Parquet's own INTERVAL, which DuckDB writes. Only
a column's field says what it is, so a batch that has one travels as rows.
"""

import json
import struct
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from importlib.util import find_spec
from typing import Any

import pyarrow

from peermr.errors import InputError

INTERVAL_MARK = {b"peermr": b"interval"}  # on the field of a column that is or holds INTERVALs

_OF_PANDAS = "pandas.period", "pandas.interval"


def is_span(field: Any) -> bool:
    return field.metadata == INTERVAL_MARK or _extension_of(field)[0] in _OF_PANDAS


def to_spans(field: Any, stored: list[Any]) -> list[Any]:
    """The values of a column that `is_span`. Raises InputError for one that Python cannot hold."""
    make = _maker(field)
    return [None if value is None else make(value) for value in stored]


def _extension_of(field: Any) -> tuple[str, bytes]:
    """Its name and settings. pyarrow makes a type of them only once pandas has registered one."""
    if isinstance(field.type, pyarrow.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    found = field.metadata or {}
    name = found.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, found.get(b"ARROW:extension:metadata", b"")


def _maker(field: Any) -> Callable[[Any], Any]:
    if field.metadata == INTERVAL_MARK:
        return partial(_duration, field.name)
    kind, described = _extension_of(field)
    if not find_spec("pandas"):
        raise InputError(f"the column {field.name!r} is a {kind}, and this Python lacks pandas")
    import pandas

    settings = json.loads(described)
    if kind == "pandas.period":
        freq = pandas.PeriodDtype(settings["freq"]).freq
        return lambda ordinal: pandas.Period(ordinal=ordinal, freq=freq)

    def end(value: Any) -> Any:
        if isinstance(value, datetime):
            return pandas.Timestamp(value)
        return pandas.Timedelta(value) if isinstance(value, timedelta) else value

    return lambda ends: pandas.Interval(end(ends["left"]), end(ends["right"]), settings["closed"])


def _duration(column: str, stored: Any) -> timedelta:
    if not isinstance(stored, bytes):
        raise InputError(f"the column {column!r} has intervals inside lists, maps or structs")
    months, days, milliseconds = struct.unpack("<3I", stored)
    if months or days >= timedelta.max.days:
        raise InputError(
            f"the column {column!r} has an interval of {months} months and {days} days, "
            "which no timedelta can hold"
        )
    return timedelta(days, milliseconds=milliseconds)
