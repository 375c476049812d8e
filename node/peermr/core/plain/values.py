"""Values as bytes: a value's copy, its weight and its stored form, all at once.

A value is a tag of one byte, and then:

    NONE, FALSE, TRUE      nothing
    INT                    a varint of 2n, or of -2n - 1 if n is negative; for 64 bits
    BIG_INT                sized: two's complement, big-endian
    FLOAT                  8 bytes, big-endian
    STR, BYTES, DECIMAL    sized; text is UTF-8 that may hold lone surrogates
    TUPLE, LIST, SET, FROZENSET    a varint of the length, and the items
    DICT, COUNTER          a varint of the length, and each key with its value
    DATE                   a varint: see `packed_date`
    DATETIME               that, and a varint of the day's microseconds; with no time zone
    NAMED_TUPLE, INSTANCE  its class's name, sized: see ../classes.py; and a tuple or dict of fields
    ENUM                   the same, and the member's value
    GLOBAL                 the name of a class or a function, sized
    REDUCED                a tuple, of what the object's `__reduce__` gives: see ../classes.py
    TIMEDELTA              its days as for INT, and a varint of its other microseconds
    ZONED                  as DATETIME; then its `fold` as a varint, and its `tzinfo` as a value
    UTC                    nothing
    NUMPY_SCALAR           its dtype's name, sized: see ../arrays.py; and its bytes, sized
    NUMPY_ARRAY            that name; varints of its flags, its number of axes and each one's
                           length; and its bytes, sized
    PICKLE                 sized; only ever a whole value, so that its cycles stay whole
    AFTER_KEY              a TUPLE or LIST that began with its pair's key, without that
    BESIDE_KEY             of a tuple of that key and one more item, that item. These two are only
                           ever a whole value, in a sort.

"Sized" is a varint of the size, and then that many bytes. These types count only if they are exact.
"""

import math
import pickle
import struct
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC as _UTC
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from peermr.core import arrays
from peermr.core.classes import (
    ClassFinder,
    class_finder,
    class_names,
    global_names,
    instance_of,
    is_global,
    rebuilt,
    reduced,
)
from peermr.core.pickling import pickled
from peermr.core.plain.memory import ByteReader, sized, varint
from peermr.core.rules import MAX_TREE_BYTES, MAX_TREE_DEPTH, CorruptData, changed_size

NONE, FALSE, TRUE, INT, BIG_INT, FLOAT, STR, BYTES, DECIMAL = range(9)
TUPLE, LIST, DICT, DATE, DATETIME, PICKLE, SET, FROZENSET, NAMED_TUPLE, INSTANCE = range(9, 19)
ENUM, GLOBAL, REDUCED, TIMEDELTA, ZONED, UTC, NUMPY_SCALAR, NUMPY_ARRAY, COUNTER = range(19, 28)
AFTER_KEY, BESIDE_KEY = 28, 29
_FORTRAN, _READ_ONLY = 1, 2  # an array's flags
_CONTAINERS: dict[type, int] = {
    tuple: TUPLE,
    list: LIST,
    dict: DICT,
    Counter: COUNTER,
    set: SET,
    frozenset: FROZENSET,
}
_KINDS = {tag: kind for kind, tag in _CONTAINERS.items()}

Loads = Callable[[bytes], Any]


class _NeedsPickle(Exception):
    pass


def encode_value(value: Any) -> bytes:
    data = bytearray()
    try:
        _put(data, value, 0)
    except _NeedsPickle:
        return bytes([PICKLE]) + sized(pickled(value))
    return bytes(data)


def encode_value_of(key: Any, value: Any) -> bytes:
    """A dataset's item is sorted whole, and mostly begins with its key."""
    is_sequence = type(value) in (tuple, list) and value
    if is_sequence and _is_simple(key) and _is_simple(value[0]) and value[0] == key:
        with suppress(_NeedsPickle):
            if type(value) is tuple and len(value) == 2:
                _put(data := bytearray([BESIDE_KEY]), value[1], 1)
            else:
                _put(data := bytearray([AFTER_KEY]), value[1:], 0)
            return bytes(data)
        return bytes([PICKLE]) + sized(pickled(value))
    return encode_value(value)


def _is_simple(key: Any) -> bool:
    """Whether it is of a common kind that its bytes as a key give back."""
    if type(key) is not tuple:
        return type(key) is str
    return all(type(each) is str or (type(each) is int and fits_64_bits(each)) for each in key)


def decode_after_key(key: Any, data: bytes) -> Any:
    if data[0] == BESIDE_KEY:
        return key, _take(ByteReader(data[1:]), 1, class_finder)
    if data[0] != AFTER_KEY or data[1:2] not in (bytes([TUPLE]), bytes([LIST])):
        raise CorruptData("it has an unknown tag")
    rest = decode_value(data[1:])
    return type(rest)([key, *rest])


def decode_value(data: bytes) -> Any:
    return _take(ByteReader(data), 0, class_finder)


def encode_pair(key: Any, value: Any) -> bytes:
    return encode_value(key) + encode_value(value)


def encode_pairs(keys: list[Any], values: list[Any]) -> bytes:
    """Each key and then its value, all encoded as values."""
    return b"".join(encode_value(item) for pair in zip(keys, values, strict=True) for item in pair)


def decode_pairs(
    data: bytes, loads: Loads = pickle.loads, share: Callable[[int], slice] | None = None
) -> tuple[list[Any], list[Any]]:
    """`share` says which are wanted, given how many there are. The others need not be decoded."""
    reader, classes, keys, values = ByteReader(data), ClassFinder(loads), [], []
    while reader:
        keys.append(_take(reader, 0, classes))
        values.append(_take(reader, 0, classes))
    wanted = share(len(keys)) if share else slice(None)
    return keys[wanted], values[wanted]


def fits_64_bits(number: int) -> bool:
    return -(1 << 63) <= number < 1 << 63


def packed_date(day: date) -> int:
    return day.year << 9 | day.month << 5 | day.day


def microseconds_of_day(at: datetime) -> int:
    return ((at.hour * 60 + at.minute) * 60 + at.second) * 1_000_000 + at.microsecond


def unpacked_datetime(day: int, microseconds: int = 0) -> datetime:
    if day >> 9 > 9999 or microseconds >= 86_400_000_000:
        raise CorruptData("a time is out of range")
    return datetime(day >> 9, day >> 5 & 15, day & 31) + timedelta(microseconds=microseconds)


def unpacked_timedelta(days: int, microseconds: int) -> timedelta:
    if abs(days) > timedelta.max.days or microseconds >= 86_400_000_000:
        raise CorruptData("a time is out of range")
    return timedelta(days, microseconds=microseconds)


def _put(data: bytearray, value: Any, depth: int) -> None:
    kind = type(value)
    if (whole := _scalar(value) or _numpy(value)) is not None:
        data += whole
    elif depth == MAX_TREE_DEPTH:
        raise _NeedsPickle
    elif kind in _CONTAINERS:
        left = len(value)
        data += bytes([_CONTAINERS[kind]]) + varint(left)
        for items in value.items() if isinstance(value, dict) else zip(value):
            left -= 1
            for item in items:
                _put(data, item, depth + 1)
        if left:
            raise changed_size(value)
    elif kind is datetime:
        data += bytes([ZONED]) + _moment(value) + varint(value.fold)
        _put(data, value.tzinfo, depth + 1)
    elif name := class_names[kind]:
        if isinstance(value, Enum):
            tag, content = ENUM, value._value_
        elif isinstance(value, tuple):
            tag, content = NAMED_TUPLE, tuple(value)
        else:
            tag, content = INSTANCE, value.__dict__
        data += bytes([tag]) + sized(name)
        _put(data, content, depth + 1)
    elif is_global(value):
        if (name := global_names[value]) is None:
            raise _NeedsPickle
        data += bytes([GLOBAL]) + sized(name)
    elif parts := reduced(value):
        data.append(REDUCED)
        _put(data, parts, depth + 1)
    else:
        raise _NeedsPickle
    if depth and len(data) > MAX_TREE_BYTES:
        raise _NeedsPickle


def _scalar(value: Any) -> bytes | None:
    kind = type(value)
    if value is None or kind is bool:
        return bytes([NONE if value is None else TRUE if value else FALSE])
    if kind is int and fits_64_bits(value):
        return bytes([INT]) + _signed(value)
    if kind is int:
        return bytes([BIG_INT]) + sized(value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind is float:
        return struct.pack(">Bd", FLOAT, value)
    if kind is str:
        return bytes([STR]) + sized(value.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return bytes([BYTES]) + sized(value)
    if kind is Decimal:
        return bytes([DECIMAL]) + sized(str(value).encode())
    if kind is date:
        return bytes([DATE]) + varint(packed_date(value))
    if kind is datetime and value.tzinfo is None and not value.fold:
        return bytes([DATETIME]) + _moment(value)
    if kind is timedelta:
        microseconds = value.seconds * 1_000_000 + value.microseconds
        return bytes([TIMEDELTA]) + _signed(value.days) + varint(microseconds)
    return bytes([UTC]) if value is _UTC else None


def _signed(number: int) -> bytes:
    return varint(2 * number if number >= 0 else -2 * number - 1)


def _moment(at: datetime) -> bytes:
    return varint(packed_date(at)) + varint(microseconds_of_day(at))


def _numpy(value: Any) -> bytes | None:
    if not arrays.is_numpys(type(value)) or not (name := arrays.name_of_dtype(value.dtype)):
        return None
    if not arrays.is_array(value):
        return bytes([NUMPY_SCALAR]) + sized(name) + sized(value.tobytes())
    if (array := arrays.in_one_piece(value)) is None:
        return None
    _, is_read_only = array.__array_interface__["data"]  # as its buffer is, and a pickle's
    flags = _FORTRAN * array.flags.fnc | _READ_ONLY * is_read_only
    layout = b"".join(map(varint, (flags, array.ndim, *array.shape)))
    return bytes([NUMPY_ARRAY]) + sized(name) + layout + sized(array.tobytes("A"))


def _take_signed(reader: ByteReader) -> int:
    half, is_negative = divmod(reader.take_varint(), 2)
    return -half - 1 if is_negative else half


def _take_numpy(reader: ByteReader, tag: int) -> Any:
    dtype, flags, shape = arrays.dtype_named(reader.take_sized()), 0, []
    if tag == NUMPY_ARRAY:
        flags, axes = reader.take_varint(), reader.take_varint()
        shape = [reader.take_varint() for _ in range(axes)]
    if len(data := reader.take_sized()) != math.prod(shape) * dtype.itemsize:
        raise CorruptData("a value has the wrong size")
    if tag == NUMPY_SCALAR:
        return arrays.array_of(dtype, data)[0]
    order = "F" if flags & _FORTRAN else "C"
    array = arrays.array_of(dtype, data).reshape(shape, order=order).copy(order)
    array.setflags(write=not flags & _READ_ONLY)
    return array


def _take(reader: ByteReader, depth: int, classes: ClassFinder) -> Any:
    [tag] = reader.take(1)
    if tag in (NONE, FALSE, TRUE):
        return None if tag == NONE else tag == TRUE
    if tag == INT:
        return _take_signed(reader)
    if tag == BIG_INT:
        return int.from_bytes(reader.take_sized(), signed=True)
    if tag == FLOAT:
        return struct.unpack(">d", reader.take(8))[0]
    if tag == STR:
        return reader.take_sized().decode("utf-8", "surrogatepass")
    if tag == BYTES:
        return reader.take_sized()
    if tag == DECIMAL:
        return Decimal(reader.take_sized().decode())
    if tag == DATE:
        return unpacked_datetime(reader.take_varint()).date()
    if tag == DATETIME:
        return unpacked_datetime(reader.take_varint(), reader.take_varint())
    if tag == TIMEDELTA:
        return unpacked_timedelta(_take_signed(reader), reader.take_varint())
    if tag == UTC:
        return _UTC
    if tag in (NUMPY_SCALAR, NUMPY_ARRAY):
        return _take_numpy(reader, tag)
    if tag == ZONED and depth < MAX_TREE_DEPTH:
        at = unpacked_datetime(reader.take_varint(), reader.take_varint())
        return at.replace(fold=reader.take_varint() & 1, tzinfo=_take(reader, depth + 1, classes))
    if tag == GLOBAL and depth < MAX_TREE_DEPTH:
        return classes[reader.take_sized()]
    if tag == REDUCED and depth < MAX_TREE_DEPTH:
        return rebuilt(*_take(reader, depth + 1, classes))
    if tag == PICKLE and not depth:
        return classes.loads(reader.take_sized())
    if tag in (NAMED_TUPLE, INSTANCE, ENUM) and depth < MAX_TREE_DEPTH:
        kind, content = classes[reader.take_sized()], _take(reader, depth + 1, classes)
        if tag == NAMED_TUPLE:
            return kind.__new__(kind, *content)
        return kind(content) if tag == ENUM else instance_of(kind, content)
    if tag not in _KINDS or depth == MAX_TREE_DEPTH:
        raise CorruptData("a value is of no known kind")
    is_mapping = tag in (DICT, COUNTER)
    items = [_take(reader, depth + 1, classes) for _ in range(reader.take_varint() << is_mapping)]
    return _KINDS[tag](dict(zip(items[::2], items[1::2], strict=True)) if is_mapping else items)
