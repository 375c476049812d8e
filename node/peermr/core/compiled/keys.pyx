"""Keys as bytes that sort as the keys do. The layout is described in plain/keys.py.

The usual kinds are encoded here, and the rare ones, such as Decimal, are left to the twin.
"""

from cpython.datetime cimport (
    datetime_fold,
    datetime_tzinfo,
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_seconds,
)
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport Py_TYPE, PyTypeObject
from libc.math cimport floor
from libc.stdint cimport SIZE_MAX, int64_t
from libc.string cimport memchr, memcpy

from peermr.core.compiled.arrays cimport may_be_numpys, plain_numbers
from peermr.core.compiled.memory cimport (
    bytes_of,
    corrupt,
    has_below,
    put,
    put_byte,
    put_word,
    release,
    span_of,
    take,
)
from peermr.core.compiled.objects cimport as_int64, text_of, utf8_of
from peermr.core.compiled.values cimport (
    microseconds_of_day,
    packed_date,
    put_value,
    take_value,
    unpacked_date,
    unpacked_datetime,
)

import datetime as datetimes
import math

from peermr.core import rules
from peermr.core.keys import plain_key
from peermr.core.plain.keys import encode_order, encode_plain, is_exact
from peermr.core.subclasses import key_from_stored, key_to_store

import_datetime()

cdef object date = datetimes.date, datetime = datetimes.datetime
cdef object EPOCH = datetime(1970, 1, 1, tzinfo=datetimes.UTC)
cdef int MAX_KEY_DEPTH = rules.MAX_KEY_DEPTH
cdef size_t MAX_KEY_ITEMS = rules.MAX_KEY_ITEMS
cdef size_t MAX_TREE_BYTES = rules.MAX_TREE_BYTES
cdef uint64_t SIGN_BIT = 1ULL << 63


def encode_key(key):
    cdef Arena arena = Arena(NULL, 0, 0)
    try:
        put_key(&arena, key)
        return bytes_of(Span(arena.data, arena.size))
    finally:
        release(&arena)


cdef int put_key(Arena* arena, key) except -1:
    """Returns an outcome. RARE is for bytes that `hash_encoded` may not be able to read."""
    cdef size_t start = arena.size
    # An item takes at least a byte, so only a longer key needs `plain_key` to count its items.
    cdef int outcome = put_item(arena, key, 0, start + MAX_KEY_ITEMS)
    if outcome < RARE:
        return outcome
    arena.size = start
    key = plain_key(key)
    if put_item(arena, key, 0, SIZE_MAX) < RARE:
        return INEXACT
    arena.size = start
    put_all(arena, encode_plain(key))
    return RARE


cdef int put_form(Arena* arena, key) except -1:
    stored = key_to_store(key)
    return 0 if is_exact(stored) else put_value(arena, stored)


cdef bint put_order(Arena* arena, item) except -1:
    """What SORT_VALUES sorts an item by. True if that is only its start."""
    cdef size_t start = arena.size
    cdef int outcome = put_item(arena, item, 0, start + MAX_TREE_BYTES)
    if outcome != RARE:
        return outcome == UNORDERED
    arena.size = start
    data, is_partial = encode_order(item)
    put_all(arena, data)
    return is_partial


cdef decode_key(Span key, Span form):
    return key_from_stored(take_value(&form)) if form.size else take_key(&key, 0)


cdef int put_all(Arena* arena, bytes data) except -1:
    return put(arena, <const char*>data, len(data))


cdef inline int put_item(Arena* arena, item, int depth, size_t limit) except -1:
    cdef int64_t number
    cdef Span text
    if type(item) is str:
        _owner = utf8_of(item, &text, "surrogatepass")
        put_terminated(arena, STR, text)
        return EXACT
    if type(item) is int and as_int64(item, &number):
        put_integer(arena, number)
        return EXACT
    if type(item) is tuple:
        return put_tuple(arena, <tuple>item, depth, limit)
    return put_other_item(arena, item, depth, limit)


cdef int put_other_item(Arena* arena, item, int depth, size_t limit) except -1:
    cdef int64_t number
    cdef Span text
    if item is None:
        put_byte(arena, NONE)
    elif type(item) is float:
        return put_float(arena, PyFloat_AS_DOUBLE(item))
    elif type(item) is bytes:
        put_terminated(arena, BYTES, span_of(item))
    elif type(item) is list:
        return put_copy(arena, item, depth, limit)
    elif type(item) is date:
        put_word(arena, <uint64_t>DATE << 24 | packed_date(item), 4)
    elif type(item) is datetime and datetime_tzinfo(item) is None:
        put_word(arena, <uint64_t>NAIVE << 24 | packed_date(item), 4)
        put_word(arena, microseconds_of_day(item), 5)
        return INEXACT if datetime_fold(item) else EXACT
    elif type(item) is datetime and item.utcoffset() is not None:
        put_byte(arena, AWARE)
        put_word(arena, <uint64_t>microseconds_in(item - EPOCH) ^ SIGN_BIT, 8)
        return INEXACT
    elif isinstance(item, int) and orders_as(item, int) and as_int64(item, &number):
        put_integer(arena, number)
        return INEXACT
    elif isinstance(item, str) and orders_as(item, str):
        _owner = utf8_of(item, &text, "surrogatepass")
        put_terminated(arena, STR, text)
        return INEXACT
    elif isinstance(item, tuple) and orders_as(item, tuple):
        return max(put_copy(arena, item, depth, limit), <int>INEXACT)
    elif may_be_numpys(item):  # a number becomes Python's for good
        plain = plain_numbers(item, False)
        return RARE if plain is item else put_item(arena, plain, depth, limit)
    else:
        return UNORDERED if type(item) is dict else RARE
    return EXACT


cdef inline int64_t microseconds_in(duration) noexcept:
    cdef int64_t seconds = timedelta_days(duration) * 86_400LL + timedelta_seconds(duration)
    return seconds * 1_000_000 + timedelta_microseconds(duration)


cdef inline bint orders_as(item, type base) noexcept:
    return Py_TYPE(item).tp_richcompare == (<PyTypeObject*>base).tp_richcompare


cdef int put_copy(Arena* arena, items, int depth, size_t limit) except -1:
    # A long list that holds itself would be copied at every depth.
    if <size_t>len(items) * depth > MAX_KEY_ITEMS:
        return RARE
    return put_tuple(arena, tuple(items), depth, limit)


cdef int put_tuple(Arena* arena, tuple items, int depth, size_t limit) except -1:
    cdef int outcome = EXACT
    if depth == MAX_KEY_DEPTH:
        return RARE
    put_byte(arena, TUPLE)
    for item in items:
        outcome = max(outcome, put_item(arena, item, depth + 1, limit))
        if outcome >= RARE:
            return outcome
        if arena.size > limit:
            return RARE
    put_byte(arena, END)
    return outcome


cdef inline int put_terminated(Arena* arena, KeyTag tag, Span text) except -1:
    return 0 if put_short_text(arena, tag, text) else put_escaped(arena, tag, text)


cdef int put_escaped(Arena* arena, KeyTag tag, Span text) except -1:
    cdef size_t index
    put_byte(arena, tag)
    if has_below(text, 1):
        for index in range(text.size):
            put_byte(arena, text.data[index])
            if text.data[index] == 0:
                put_byte(arena, MORE)
    else:
        put(arena, text.data, text.size)
    return put_byte(arena, 0)


cdef int put_float(Arena* arena, double number) except -1:
    cdef uint64_t bits
    if number != number:
        put_byte(arena, NAN)
        return EXACT
    if not -9e18 < number < 9e18:  # its floor may not fit 64 bits
        return RARE
    put_integer(arena, <int64_t>floor(number))
    if number == floor(number):
        return INEXACT
    memcpy(&bits, &number, 8)
    put_byte(arena, MORE)
    put_word(arena, ~bits if bits & SIGN_BIT else bits | SIGN_BIT, 8)
    return EXACT


cdef take_key(Span* rest, int depth):
    cdef uint8_t tag = take(rest, 1)[0]
    cdef uint64_t day
    cdef list items
    if tag == STR or tag == BYTES:
        return take_terminated(rest, tag == STR)
    if tag == NEGATIVE or tag == POSITIVE:
        return take_number(rest, tag == NEGATIVE)
    if tag == TUPLE and depth < MAX_KEY_DEPTH:
        items = []
        while not take_if(rest, END):
            items.append(take_key(rest, depth + 1))
        return tuple(items)
    if tag == NONE:
        return None
    if tag == DATE:
        return unpacked_date(take_word(rest, 3))
    if tag == NAIVE:
        day = take_word(rest, 3)
        return unpacked_datetime(day, take_word(rest, 5))
    if tag == MINUS_INFINITY or tag == INFINITY or tag == NAN:
        return math.nan if tag == NAN else math.inf if tag == INFINITY else -math.inf
    corrupt("a key is of no known kind")


cdef inline bint take_if(Span* rest, KeyTag tag) except -1:
    return rest.size > 0 and rest.data[0] == tag and take(rest, 1) != NULL


cdef inline uint64_t take_word(Span* rest, size_t size) except? 0:
    return first_word(take(rest, size), size) >> 8 * (8 - size) if size else 0


cdef inline int take_to_zero(Span* rest, Span* taken) except -1:
    cdef const uint8_t* zero = <const uint8_t*>memchr(rest.data, 0, rest.size)
    taken[0] = Span(rest.data, zero - rest.data if zero else rest.size)
    take(rest, taken.size + 1)
    return 0


cdef take_terminated(Span* rest, bint is_text):
    cdef Span piece
    take_to_zero(rest, &piece)
    if not rest.size or rest.data[0] != MORE:
        return text_of(piece, "surrogatepass") if is_text else bytes_of(piece)
    pieces = [bytes_of(piece)]
    while take_if(rest, MORE):
        take_to_zero(rest, &piece)
        pieces.append(bytes_of(piece))
    data = b"\0".join(pieces)
    return text_of(span_of(data), "surrogatepass") if is_text else data


cdef take_number(Span* rest, bint is_negative):
    cdef object number
    cdef size_t size = take(rest, 1)[0] ^ (0xFF if is_negative else 0)
    cdef uint64_t bits
    cdef double fraction
    if size < 8:
        bits = take_word(rest, size)
        number = <int64_t>bits + 1 - (1LL << 8 * size) if is_negative else <int64_t>bits
    else:
        number = int.from_bytes(bytes_of(Span(take(rest, size), size)))
        if is_negative:
            number += 1 - (<object>1 << <object>(8 * size))
    if not take_if(rest, MORE):
        return number
    bits = take_word(rest, 8)
    bits = bits ^ SIGN_BIT if bits & SIGN_BIT else ~bits
    memcpy(&fraction, &bits, 8)
    return fraction
