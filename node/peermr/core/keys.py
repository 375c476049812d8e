"""Keys: which there are, the plain value that each stands for, and their order."""

import math
import sys
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any

from peermr.core.rules import MAX_KEY_BYTES, MAX_KEY_DEPTH, MAX_KEY_ITEMS, key_too_long
from peermr.errors import InputError
from peermr.showing import show

KEY_BASES = (tuple, str, int, float, bytes, Decimal, datetime, date)  # a key may be of a subclass

_NONE, _NUMBER, _NAN, _STR, _BYTES, _DATE, _NAIVE, _AWARE, _TUPLE, _OTHER = range(10)
_ALWAYS_PLAIN = frozenset({str, int, bytes, bool, type(None), date})
_RANKS = {str: _STR, int: _NUMBER, bool: _NUMBER, bytes: _BYTES, date: _DATE}


class NotAKey(Exception):
    pass


def plain_key(key: Any) -> Any:
    """The key as an immutable value of the exact built-in types, with `math.nan` for any NaN."""
    try:
        if isinstance(key, tuple | list):
            return _plain_tuple(key, MAX_KEY_DEPTH, [MAX_KEY_ITEMS, MAX_KEY_BYTES])
        return plain_scalar(key)
    except NotAKey as error:
        raise InputError(
            f"{show(key)} cannot be a key: keys are None, bool, int, float, str, bytes, Decimal, "
            f"date, datetime and tuples of these, not {error}"
        ) from None


def _plain_tuple(key: Any, levels: int, room: list[int]) -> tuple[Any, ...]:
    """`room` is the items and the bytes of text that the whole key may still take."""
    if not levels:
        raise NotAKey(f"tuples nested more than {MAX_KEY_DEPTH} deep")
    room[0] -= len(key)
    if room[0] < 0:
        raise NotAKey(f"tuples with more than {MAX_KEY_ITEMS:,} items in all")
    items = []
    for item in key:
        if isinstance(item, tuple | list):
            item = _plain_tuple(item, levels - 1, room)
        elif type(item := plain_scalar(item)) in (str, bytes):
            room[1] -= len(item)
            if room[1] < 0:
                raise key_too_long()
        items.append(item)
    return tuple(items)


def plain_scalar(key: Any) -> Any:
    """Like `plain_key`, for what is no tuple or list. Raises NotAKey."""
    if type(key) in _ALWAYS_PLAIN:
        return key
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
            return plain_scalar(item)
    raise NotAKey(type(key).__name__)


def _plain_datetime(key: datetime) -> datetime:
    if key != key or getattr(key, "nanosecond", None):  # pandas can hold what a datetime cannot
        raise NotAKey(type(key).__name__)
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
        key = plain_scalar(key)
    except NotAKey:
        return _OTHER, key
    if type(key) is datetime:
        return _AWARE if key.tzinfo else _NAIVE, key
    return (_NAN,) if key is math.nan else (_RANKS.get(type(key), _NUMBER), key)
