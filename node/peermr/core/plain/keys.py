"""Keys as bytes that sort as the keys do, and are equal only for the same key.

A key is a tag of one byte, and then:

    NONE, MINUS_INFINITY, INFINITY, NAN    nothing
    NEGATIVE, POSITIVE    the number's floor: its size and its bytes, inverted if it is negative.
                          For a fraction, MORE and the nearest float that is not above it. If that
                          is still not exact, MORE and the number's decimal digits.
    STR, BYTES            the bytes, with MORE after each zero, and then a zero
    DATE, NAIVE, AWARE    big-endian numbers of fixed sizes. For nanoseconds, MORE and their number.
    TUPLE                 the items, and END
    TIME, AWARE_TIME, DURATION    their nanoseconds, as a number with its own tag
    UUID                  its bytes, as for BYTES

MORE is above every tag, so a key sorts before those that it is the start of, whatever follows it.
No tag is zero, so keys that differ still do so when they are padded with zeros.

Equal keys of different types, such as 1 and 1.0, have the same bytes. Where the bytes do not give a
key back, it has a *form* as well: the key, encoded as a value.
"""

import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import FunctionType
from typing import Any

from peermr.core.keys import (
    NotAKey,
    is_uuid,
    nanoseconds_of,
    odd_nanoseconds,
    plain_datetime,
    plain_key,
    plain_scalar,
)
from peermr.core.plain.memory import ByteReader
from peermr.core.plain.values import TUPLE as FIRST_COMPOUND_TAG
from peermr.core.plain.values import (
    decode_value,
    encode_value,
    microseconds_of_day,
    packed_date,
    unpacked_datetime,
)
from peermr.core.rules import MAX_KEY_DEPTH, MAX_TREE_BYTES, CorruptData
from peermr.core.subclasses import key_from_stored, key_to_store

END, NONE, MINUS_INFINITY, NEGATIVE, POSITIVE, INFINITY, NAN = (bytes([n]) for n in range(1, 8))
STR, BYTES, DATE, NAIVE, AWARE, TUPLE = (bytes([n]) for n in range(8, 14))
TIME, AWARE_TIME, DURATION, UUID = (bytes([n]) for n in range(14, 18))
MORE = b"\xff"

_GIANT = 10**600  # above every float; from here on, a size would not fit its byte
_GIANT_DECIMAL = Decimal(_GIANT)
_INVERTED = bytes(range(255, -1, -1))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def encode_key(key: Any) -> bytes:
    return encode_plain(plain_key(key))


def encode_plain(key: Any) -> bytes:
    kind = type(key)
    if kind is str:
        return STR + _terminated(key.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return BYTES + _terminated(key)
    if kind is tuple:
        return TUPLE + b"".join(map(encode_plain, key)) + END
    if key is None:
        return NONE
    if kind is date:
        return DATE + packed_date(key).to_bytes(3)
    if kind is datetime and key.tzinfo is None:
        return NAIVE + packed_date(key).to_bytes(3) + microseconds_of_day(key).to_bytes(5)
    if kind is datetime:
        microseconds: int = (key - _EPOCH) // timedelta.resolution
        return AWARE + (microseconds + (1 << 63)).to_bytes(8)
    if isinstance(key, datetime):
        return encode_plain(plain_datetime(key)) + MORE + odd_nanoseconds(key).to_bytes(2)
    if kind is time:
        return (AWARE_TIME if key.tzinfo else TIME) + _number(nanoseconds_of(key))
    if isinstance(key, timedelta):
        return DURATION + _number(nanoseconds_of(key))
    return UUID + _terminated(key.bytes) if is_uuid(key) else _number(key)


def form_of(key: Any) -> bytes:
    """Empty if the key's bytes give it back."""
    stored = key_to_store(key)
    return b"" if is_exact(stored) else encode_value(stored)


def decode_key(data: bytes, form: bytes) -> Any:
    return key_from_stored(decode_value(form)) if form else _take(ByteReader(data), 0)


def may_hold_subclass(form: bytes) -> bool:
    return bool(form) and form[0] >= FIRST_COMPOUND_TAG


def encode_order(item: Any) -> tuple[bytes, bool]:
    """For SORT_VALUES: the bytes that `item` sorts by, and whether they are only their start.

    They stop before the first thing that is no key, or that has an order of its own; and in a
    tuple or list that has grown long, as it may hold one part many times. Where such a start
    cannot tell two items apart, Python must compare them.
    """
    data = bytearray()
    is_whole = _put_order(data, item, 0)
    return bytes(data), not is_whole


def _put_order(data: bytearray, item: Any, depth: int) -> bool:
    if isinstance(type(item).__lt__, FunctionType):
        return False
    if not isinstance(item, tuple | list):
        try:
            data += encode_plain(plain_scalar(item))
        except NotAKey:
            return False
        return True
    if depth == MAX_KEY_DEPTH:
        return False
    data += TUPLE
    for each in item:
        if not _put_order(data, each, depth + 1) or len(data) > MAX_TREE_BYTES:
            return False
    data += END
    return True


def _terminated(data: bytes) -> bytes:
    return data.replace(b"\0", b"\0" + MORE) + b"\0"


def _number(number: Any) -> bytes:
    if number != number:
        return NAN
    if number in (-math.inf, math.inf):
        return INFINITY if number > 0 else MINUS_INFINITY
    # To compare a Decimal with so large an int would take longer than all the rest.
    if number.copy_abs() >= _GIANT_DECIMAL if type(number) is Decimal else abs(number) >= _GIANT:
        return (POSITIVE + b"\xff" if number > 0 else NEGATIVE + b"\0") + _digits(Decimal(number))
    floor: int = math.floor(number)
    size = (floor.bit_length() + 7) // 8
    data = bytes([size]) + abs(floor).to_bytes(size)
    data = POSITIVE + data if floor >= 0 else NEGATIVE + data.translate(_INVERTED)
    if number == floor:
        return data
    lower = float(number)
    if lower == number:
        return data + MORE + _ordered_float(lower)
    if Decimal.from_float(lower) > number:
        lower = math.nextafter(lower, -math.inf)
    return data + MORE + _ordered_float(lower) + MORE + _digits(number)


def _ordered_float(number: float) -> bytes:
    data = struct.pack(">d", number)
    return data.translate(_INVERTED) if data[0] & 0x80 else bytes([data[0] | 0x80]) + data[1:]


def _digits(number: Decimal) -> bytes:
    """In the order of the numbers of one sign."""
    digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
    data = (number.adjusted() + (1 << 63)).to_bytes(8) + digits + b"\0"
    return data.translate(_INVERTED) if number < 0 else data


def is_exact(key: Any) -> bool:
    kind = type(key)
    if kind is tuple:
        return all(map(is_exact, key))
    if kind is int:
        return bool(-_GIANT < key < _GIANT)
    if kind is float:
        return not key.is_integer()
    if kind is datetime:
        return key.tzinfo is None and not key.fold
    return key is None or kind in (str, bytes, date)


def _take(reader: ByteReader, depth: int) -> Any:
    tag = reader.take(1)
    if tag in (STR, BYTES):
        pieces = [reader.take_until(b"\0")]
        while reader.take_if(MORE):
            pieces.append(reader.take_until(b"\0"))
        data = b"\0".join(pieces)
        return data.decode("utf-8", "surrogatepass") if tag == STR else data
    if tag in (NEGATIVE, POSITIVE):
        table = _INVERTED if tag == NEGATIVE else None
        size = int.from_bytes(reader.take(1).translate(table))
        magnitude = int.from_bytes(reader.take(size).translate(table))
        if not reader.take_if(MORE):
            return -magnitude if tag == NEGATIVE else magnitude
        data = reader.take(8)
        data = bytes([data[0] & 0x7F]) + data[1:] if data[0] & 0x80 else data.translate(_INVERTED)
        return struct.unpack(">d", data)[0]
    if tag == TUPLE and depth < MAX_KEY_DEPTH:
        items = []
        while not reader.take_if(END):
            items.append(_take(reader, depth + 1))
        return tuple(items)
    if tag == DATE:
        return unpacked_datetime(int.from_bytes(reader.take(3))).date()
    if tag == NAIVE:
        return unpacked_datetime(int.from_bytes(reader.take(3)), int.from_bytes(reader.take(5)))
    if tag in (NONE, MINUS_INFINITY, INFINITY, NAN):
        return {NONE: None, MINUS_INFINITY: -math.inf, INFINITY: math.inf, NAN: math.nan}[tag]
    raise CorruptData("a key is of no known kind")
