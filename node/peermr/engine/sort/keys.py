"""Keys: which there are, and their order.

Wherever Python can compare two keys, `rank` agrees with it. So keys are sorted natively, and
ranked only once Python has refused, or when there is a NaN, which it gets wrong without refusing.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timezone
from decimal import Decimal
from itertools import chain, compress
from numbers import Number
from operator import ne
from typing import Any

from peermr.errors import InputError
from peermr.showing import show

_NONE, _NUMBER, _NAN, _STR, _BYTES, _DATE, _NAIVE, _AWARE, _TUPLE, _OTHER = range(10)
_ALWAYS_PLAIN = frozenset({str, int, bytes, bool, type(None), date})
_RANKS = {str: _STR, int: _NUMBER, bool: _NUMBER, bytes: _BYTES, date: _DATE}


class _NotAKey(Exception):
    pass


def is_plain(key: Any) -> bool:
    """A quick test for the usual keys, which need no `plain_key` and hold no NaN."""
    if type(key) is not tuple:
        return type(key) in _ALWAYS_PLAIN
    for item in key:  # noqa: SIM110 - twice as fast as all()
        if type(item) not in _ALWAYS_PLAIN:
            return False
    return True


def plain_key(key: Any) -> Any:
    """The key as an immutable value of the exact built-in types, with `math.nan` for any NaN."""
    try:
        return _plain(key)
    except _NotAKey as error:
        raise InputError(
            f"{show(key)} cannot be a key: keys are None, bool, int, float, str, bytes, Decimal, "
            f"date, datetime and tuples of these, not {error}"
        ) from None


def _plain(key: Any) -> Any:
    if type(key) in _ALWAYS_PLAIN:
        return key
    if isinstance(key, tuple | list):
        return tuple(map(_plain, key))
    # The base classes' own methods, since an Enum's say something else.
    if isinstance(key, float):
        return math.nan if math.isnan(key) else float.__float__(key)
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int):
        return int.__int__(key)
    if isinstance(key, bytes):
        return bytes.__bytes__(key)
    if isinstance(key, Decimal):
        return math.nan if key.is_nan() else Decimal(key)
    if isinstance(key, datetime):
        return _plain_datetime(key)
    if isinstance(key, date):
        return date(key.year, key.month, key.day)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.generic) and key.dtype.kind in "biufM":
        item = key.item()
        if key.dtype.kind == "M" and isinstance(item, int):  # finer than microseconds
            coarse = key.astype("datetime64[us]")
            item = coarse.item() if coarse == key else key
        if not isinstance(item, numpy.generic):
            return _plain(item)
    raise _NotAKey(type(key).__name__)


def _plain_datetime(key: datetime) -> datetime:
    if key != key or getattr(key, "nanosecond", None):  # pandas can hold what a datetime cannot
        raise _NotAKey(type(key).__name__)
    if type(key) is not datetime:
        key = datetime.combine(key.date(), key.timetz())
    if key.tzinfo is None:
        return key
    offset = key.utcoffset()
    if offset is None:
        return key.replace(tzinfo=None)
    # Around a change of the clocks, Python's answer depends on whether two times share one tzinfo
    # object. With a fixed offset they are simply instants.
    if offset != key.replace(fold=1 - key.fold).utcoffset():
        return key.replace(tzinfo=timezone(offset), fold=0)
    return key


def rank(key: Any) -> tuple[Any, ...]:
    """A stand-in that compares with that of any other key, and is equal only for the same key.

    What is no key (SORT_VALUES may meet anything) comes last, in its own order.
    """
    kind = type(key)
    if kind in _RANKS:
        return _RANKS[kind], key
    if key is None:
        return (_NONE,)
    if isinstance(key, tuple | list):
        return _TUPLE, *map(rank, key)
    try:
        key = _plain(key)
    except _NotAKey:
        return _OTHER, key
    if type(key) is datetime:
        return _AWARE if key.tzinfo else _NAIVE, key
    return (_NAN,) if key is math.nan else (_RANKS.get(type(key), _NUMBER), key)


def has_nan(column: Sequence[Any]) -> bool:
    """Whether a NaN lies anywhere in the column, found without a Python-level step per key."""
    kinds = set(map(type, column))

    def those(wanted: set[type]) -> Iterator[Any]:
        if wanted == kinds:
            return iter(column)
        return compress(column, map(wanted.__contains__, map(type, column)))

    numbers = {kind for kind in kinds - _ALWAYS_PLAIN if issubclass(kind, Number)}
    if numbers and any(map(ne, those(numbers), those(numbers))):
        return True
    nested = {kind for kind in kinds if issubclass(kind, tuple | list)}
    return bool(nested) and has_nan(list(chain.from_iterable(those(nested))))
