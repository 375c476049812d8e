"""Keys: which there are, the plain value that each stands for, and their order."""

import math
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from peermr.core.rules import MAX_KEY_BYTES, MAX_KEY_DEPTH, MAX_KEY_ITEMS, key_too_long
from peermr.errors import InputError
from peermr.showing import show

KEY_BASES = (tuple, str, int, float, bytes, Decimal, datetime, date)  # a key may be of a subclass

_NONE, _NUMBER, _NAN, _STR, _BYTES, _DATE, _NAIVE, _AWARE, _TUPLE = range(9)
_TIME, _AWARE_TIME, _DURATION, _UUID, _OTHER = range(9, 14)
_ALWAYS_PLAIN = frozenset({str, int, bytes, bool, type(None), date})
_RANKS = {str: _STR, int: _NUMBER, bool: _NUMBER, bytes: _BYTES, date: _DATE}
_EPOCHS = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


class NotAKey(Exception):
    pass


def plain_key(key: Any) -> Any:
    """The key as an immutable value of the exact built-in types, with `math.nan` for any NaN.

    A time that has nanoseconds stays in pandas' class, since no built-in one holds them.
    """
    try:
        if isinstance(key, tuple | list):
            return _plain_tuple(key, MAX_KEY_DEPTH, [MAX_KEY_ITEMS, MAX_KEY_BYTES])
        return plain_scalar(key)
    except NotAKey as error:
        raise InputError(
            f"{show(key)} cannot be a key: keys are None, bool, int, float, str, bytes, Decimal, "
            f"date, datetime, time, timedelta, UUID and tuples of these, not {error}"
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
    pandas = sys.modules.get("pandas")
    if pandas and (key is pandas.NA or key is pandas.NaT):
        return None
    if isinstance(key, datetime):
        return key if odd_nanoseconds(key) else plain_datetime(key)
    if isinstance(key, date):
        return date(key.year, key.month, key.day)
    if isinstance(key, timedelta):
        return key if odd_nanoseconds(key) else timedelta(key.days, key.seconds, key.microseconds)
    if isinstance(key, time):
        zone = None if key.utcoffset() is None else key.tzinfo
        return time(key.hour, key.minute, key.second, key.microsecond, zone)
    if is_uuid(key):
        return key
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.generic) and key.dtype.kind in "biufM":
        item = key.item()
        if key.dtype.kind == "M" and isinstance(item, int):  # finer than microseconds
            coarse = key.astype("datetime64[us]")
            item = coarse.item() if coarse == key else key
        if not isinstance(item, numpy.generic):
            return plain_scalar(item)
    raise NotAKey(type(key).__name__)


def is_uuid(key: Any) -> bool:
    """It does not import their module."""
    return isinstance(key, getattr(sys.modules.get("uuid"), "UUID", ()))


def odd_nanoseconds(key: datetime | time | timedelta) -> int:
    """Those beyond its microseconds, which only pandas' classes have."""
    return getattr(key, "nanosecond", 0) or getattr(key, "nanoseconds", 0)


def nanoseconds_of(key: datetime | time | timedelta) -> int:
    """Since 1970, since midnight, or in all."""
    odd = odd_nanoseconds(key)
    if isinstance(key, time):
        key = datetime.combine(_EPOCHS[0], key)
    if isinstance(key, datetime):
        key = datetime.__sub__(key, _EPOCHS[key.utcoffset() is not None])
    return ((key.days * 86400 + key.seconds) * 10**6 + key.microseconds) * 1000 + odd


def plain_datetime(key: datetime) -> datetime:
    """To the microsecond."""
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
    if key is None:
        return (_NONE,)
    if isinstance(key, datetime):
        return _AWARE if key.tzinfo else _NAIVE, key
    if isinstance(key, time):
        return _AWARE_TIME if key.tzinfo else _TIME, key
    if isinstance(key, timedelta) or is_uuid(key):
        return _UUID if is_uuid(key) else _DURATION, key
    return (_NAN,) if key is math.nan else (_RANKS.get(type(key), _NUMBER), key)
