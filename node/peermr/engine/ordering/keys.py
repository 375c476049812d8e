"""What items are sorted by: any key, and paths.

The order is that of a job's keys, in which NaN is the largest number, except that None comes last
in both directions, also inside a tuple. Times are ordered as their numbers of nanoseconds.
"""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import PurePath
from types import NoneType
from typing import Any, Self

from peermr.core.keys import nanoseconds_of
from peermr.engine.sort import encode_key, plain_key
from peermr.engine.tables.keys import ColumnKey, KeyBytes, column_of
from peermr.formats.arrow.kinds import classes_in, is_numpy_scalar, kind_of

OWN_ORDER = frozenset({str, int, float, bool, Decimal})  # as keys, all are below any bytes

_PLAIN = OWN_ORDER | {bytes}
_PLAIN_OR_NULL = _PLAIN | {NoneType}
_OPEN, _END = encode_key(())[:1], encode_key(())[1:]
_LAST = b"\xfe"  # as `ColumnKey` encodes a null
_INVERTED = bytes(range(255, -1, -1))


def ascending_key(value: Any) -> Any:
    """A key that the pair sort puts in the value's place."""
    if type(value) is tuple and _PLAIN.issuperset(map(type, value)):
        return encode_key(value)
    value = _as_key(value)
    return value if type(value) in OWN_ORDER else _with_nulls_last(value)


def descending_key(value: Any) -> bytes:
    return (size_of(value) + _END).translate(_INVERTED)


def size_of(value: Any) -> bytes:
    """Bytes that are larger for a larger value, and least for None."""
    kind = type(value)
    is_plain = kind in _PLAIN or (kind is tuple and _PLAIN_OR_NULL.issuperset(map(type, value)))
    return encode_key(value if is_plain else _as_key(value))


def _with_nulls_last(key: Any) -> bytes:
    if type(key) is tuple:
        return _OPEN + b"".join(map(_with_nulls_last, key)) + _END
    return _LAST if key is None else encode_key(key)


def _as_key(value: Any) -> Any:
    if type(value) in _PLAIN_OR_NULL:
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_as_key, value))
    if is_numpy_scalar(type(value)):
        return _as_key(plain_key(value))
    if kind_of(type(value)) is NoneType:  # pandas' NA and NaT
        return None
    if isinstance(value, datetime | time | timedelta):
        return nanoseconds_of(value)
    return value.parts if isinstance(value, PurePath) else plain_key(value)


def listed(keys: KeyBytes) -> list[bytes]:
    """As `list`, and several times as fast."""
    ends, data = keys.offsets.cast("q").tolist(), bytes(keys.data)
    return [data[start:end] for start, end in pairwise(ends)]


class SortKey(ColumnKey):
    """Columns to sort by."""

    @classmethod
    def by(cls, columns: str | Sequence[str], descending: bool | Sequence[bool]) -> Self:
        names = (columns,) if isinstance(columns, str) else tuple(columns)
        each = (descending,) * len(names) if isinstance(descending, bool) else tuple(descending)
        return cls(names, len(names) > 1, each)

    def encoded(self, batch: Any) -> KeyBytes:
        if not isinstance(batch, list) and (table := self._with_numbers(batch)) is not None:
            return super().encoded(table)
        columns = {name: ColumnKey.of(name).of_batch(batch) for name in self.names}
        if isinstance(batch, list) and all(
            classes_in(c) <= _PLAIN_OR_NULL for c in columns.values()
        ):
            return super().encoded(batch)
        cells = zip(*(map(_as_key, column) for column in columns.values()), strict=True)
        return super().encoded([dict(zip(columns, row, strict=True)) for row in cells])

    def _with_numbers(self, table: Any) -> Any:
        """The key's columns, with times as numbers. None if Arrow cannot convert them."""
        import pyarrow
        from pyarrow import types

        from peermr.engine.tables.pieces import plain_array

        columns = {}
        for name in self.names:
            column = columns[name] = plain_array(column_of(table, name))
            if types.is_timestamp(kind := column.type):
                finest = pyarrow.timestamp("ns", kind.tz)
            elif types.is_duration(kind) or types.is_time(kind):
                finest = pyarrow.time64("ns") if types.is_time(kind) else pyarrow.duration("ns")
            elif kind == pyarrow.uuid():
                continue
            elif kind.num_fields or isinstance(kind, pyarrow.BaseExtensionType):
                return None
            else:
                continue
            try:
                columns[name] = column.cast(finest).view(pyarrow.int64())
            except pyarrow.ArrowInvalid:  # more than 292 years
                return None
        return pyarrow.record_batch(columns)
