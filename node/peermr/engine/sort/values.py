"""Values: keeping each as it was when it was yielded, and guessing the memory that it takes.

An immutable value is kept as it is. Any other is *frozen*: pickled at once, into a bytearray.
A user's own bytearray is mutable and gets frozen too, so the type alone marks a frozen value.

Weights come from content alone, never from `sys.getsizeof` or the process's size. They decide when
a buffer spills, so what a combiner sees, so how floats round: all of which must be the same in
every attempt.
"""

import pickle
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from peermr.errors import InputError
from peermr.formats.chunks import Encoder
from peermr.showing import show

OBJECT_BYTES = 64  # an object's header, and a pointer to it
NUMBER_BYTES = 40
WIDE_CHARACTER_BYTES = 5  # beyond ASCII: the character, and the UTF-8 that pickling leaves cached
MUTABLE = -1

_FIXED_WEIGHTS = {
    type(None): 8,
    bool: 8,
    float: NUMBER_BYTES,
    date: OBJECT_BYTES,
    datetime: OBJECT_BYTES,
    Decimal: 2 * OBJECT_BYTES,
}


def weigh(value: Any) -> int:
    """About how many bytes an immutable value takes; MUTABLE for any other."""
    kind = type(value)
    if kind is tuple:
        weights = list(map(weigh, value))
        return MUTABLE if MUTABLE in weights else OBJECT_BYTES + sum(weights)
    if kind is str:
        return OBJECT_BYTES + len(value) * (1 if value.isascii() else WIDE_CHARACTER_BYTES)
    if kind is bytes:
        return OBJECT_BYTES + len(value)
    if kind is int:
        return NUMBER_BYTES + int.bit_length(value) // 7
    return _FIXED_WEIGHTS.get(kind, MUTABLE)


def weigh_flat(items: tuple[Any, ...]) -> int:
    """A quick `weigh` for the usual tuple, of ASCII strings and numbers. 0 for others, or a NaN."""
    total = OBJECT_BYTES
    for item in items:
        if type(item) is str and item.isascii():
            total += OBJECT_BYTES + len(item)
        elif item.bit_length() < 64 if type(item) is int else type(item) is float and item == item:
            total += NUMBER_BYTES
        else:
            return 0
    return total


def freeze(value: object, encoder: Encoder) -> bytearray:
    if type(value) is not dict and type(value) is not list and isinstance(value, Iterator):
        raise InputError(f"an iterator ({type(value).__name__}) was yielded; make a list of it")
    try:
        return bytearray(encoder.encode(value))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"{show(value)} was yielded, but cannot be pickled: {error}") from None


def thaw(value: Any) -> Any:
    return pickle.loads(value) if type(value) is bytearray else value
