"""Values as bytes. The layout is described in plain/values.py."""

cimport cython
from cpython.datetime cimport (
    date_new,
    datetime_fold,
    datetime_new,
    datetime_tzinfo,
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_new,
    timedelta_seconds,
)
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Update
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcmp, memcpy

from peermr.core.compiled.arrays cimport may_be_numpys, put_numpy, take_array, take_scalar
from peermr.core.compiled.memory cimport (
    MAX_VARINT_BYTES,
    bytes_of,
    corrupt,
    first_word,
    put_byte,
    put_varint,
    put_word,
    release,
    reserve,
    span_of,
    take,
    take_sized,
    take_varint,
    write_sized,
)
from peermr.core.compiled.objects cimport (
    PyUnicode_DATA,
    PyUnicode_GET_LENGTH,
    PyUnicode_IS_COMPACT_ASCII,
    as_int64,
    ascii_of,
    text_of,
    utf8_of,
)

import collections
import datetime as datetimes
import decimal
import pickle

from peermr.core import rules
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


cdef extern from "Python.h":
    bint PyType_IS_GC(PyTypeObject* kind) noexcept
    void PyObject_GC_Track(PyObject* item) noexcept
    void PyObject_GC_UnTrack(PyObject* item) noexcept


import_datetime()

cdef int MAX_TREE_DEPTH = rules.MAX_TREE_DEPTH
cdef size_t MAX_TREE_BYTES = rules.MAX_TREE_BYTES
cdef object task_classes = class_finder
# As C variables, these need not be looked up for each value.
cdef object Decimal = decimal.Decimal, date = datetimes.date, datetime = datetimes.datetime
cdef object timedelta = datetimes.timedelta, utc = datetimes.UTC, Counter = collections.Counter

# Dicts mostly have the same few keys. Decoding each just once saves making and hashing it again.
cdef enum:
    KNOWN_KEYS = 256
    LONGEST_KNOWN_KEY = 64
cdef list known_keys = [""] * KNOWN_KEYS


def encode_pair(key, value):
    cdef Arena arena = Arena(NULL, 0, 0)
    try:
        put_value(&arena, key)
        put_value(&arena, value)
        return bytes_of(Span(arena.data, arena.size))
    finally:
        release(&arena)


def encode_pairs(list keys not None, list values not None):
    cdef Arena arena = Arena(NULL, 0, 0)
    try:
        for key, value in zip(keys, values, strict=True):
            put_value(&arena, key)
            put_value(&arena, value)
        return bytes_of(Span(arena.data, arena.size))
    finally:
        release(&arena)


def decode_pairs(bytes data not None, loads=pickle.loads, share=None):
    cdef Span rest = span_of(data) if share is None else share_of(span_of(data), share)
    cdef list keys = [], values = []
    classes = ClassFinder(loads)
    while rest.size:
        keys.append(take_item(&rest, 0, classes))
        values.append(take_item(&rest, 0, classes))
    return keys, values


cdef Span share_of(Span pairs, share) except *:
    cdef Span rest = pairs
    cdef size_t count = 0, start, stop
    while rest.size:
        skip_items(&rest, 2)
        count += 1
    start, stop, _ = share(count).indices(count)
    skip_items(&pairs, 2 * start)
    rest = pairs
    skip_items(&rest, 2 * (max(start, stop) - start))
    return Span(pairs.data, pairs.size - rest.size)


cdef int skip_items(Span* rest, uint64_t left) except -1:
    cdef uint8_t tag
    cdef uint64_t _
    cdef Span sized
    while left:
        tag = take(rest, 1)[0]
        left += (tag in (NAMED_TUPLE, INSTANCE, ENUM, REDUCED, ZONED)) - 1
        if tag in (TUPLE, LIST, SET, FROZENSET, DICT, COUNTER):
            left += min(take_varint(rest), <uint64_t>rest.size + 1) << (tag in (DICT, COUNTER))
        elif tag in (INT, DATE, DATETIME, TIMEDELTA, ZONED):
            for _ in range(<uint64_t>(1 if tag in (INT, DATE) else 3 if tag == ZONED else 2)):
                take_varint(rest)
        elif tag == FLOAT:
            take(rest, 8)
        elif tag not in (NONE, FALSE, TRUE, UTC, REDUCED):
            take_sized(rest, &sized)
            if tag == NUMPY_ARRAY:
                take_varint(rest)
                for _ in range(take_varint(rest)):
                    take_varint(rest)
            if tag in (NUMPY_SCALAR, NUMPY_ARRAY):
                take_sized(rest, &sized)
    return 0


cdef int put_value(Arena* arena, value) except -1:
    cdef size_t start = arena.size
    if not put_item(arena, value, 0, start + MAX_TREE_BYTES):
        arena.size = start
        data = pickled(value)
        put_tagged(arena, PICKLE, span_of(data))
    return 0


cdef int put_value_of(Arena* arena, key, value) except -1:
    if type(value) is not tuple and type(value) is not list or not len(value):
        return put_value(arena, value)
    first = (<tuple>value)[0] if type(value) is tuple else (<list>value)[0]
    if not (is_simple(key) and (first is key or is_simple(first) and first == key)):
        return put_value(arena, value)
    cdef tuple items = <tuple>value if type(value) is tuple else tuple(<list>value)
    cdef size_t start = arena.size
    cdef Py_ssize_t index
    if type(value) is tuple and len(items) == 2:
        put_byte(arena, BESIDE_KEY)
    else:
        put_byte(arena, AFTER_KEY)
        put_counted(arena, TUPLE if type(value) is tuple else LIST, len(items) - 1)
    for index in range(1, len(items)):
        if not put_item(arena, items[index], 1, start + MAX_TREE_BYTES):
            arena.size = start
            data = pickled(value)
            return put_tagged(arena, PICKLE, span_of(data))
    return 0


cdef inline bint is_simple(key) except -1:
    cdef int64_t number
    if type(key) is not tuple:
        return type(key) is str
    for each in <tuple>key:
        if type(each) is not str and not (type(each) is int and as_int64(each, &number)):
            return False
    return True


cdef take_after_key(Span value, key):
    cdef uint8_t kind = take(&value, 1)[0]
    if kind == BESIDE_KEY:
        return key, take_item(&value, 1, task_classes)
    cdef uint8_t tag = take(&value, 1)[0]
    if kind != AFTER_KEY or tag != TUPLE and tag != LIST:
        corrupt("it has an unknown tag")
    return take_container(&value, tag, 1, task_classes, key)


cdef take_value(Span* rest):
    return take_item(rest, 0, task_classes)


cdef inline bint put_item(Arena* arena, item, int depth, size_t limit) except -1:
    """False if the whole value must be pickled instead."""
    cdef int64_t number
    cdef size_t size
    if type(item) is int and as_int64(item, &number):
        size = write_int(reserve(arena, MAX_INT_BYTES), number)
        arena.size += size
    elif type(item) is str and PyUnicode_IS_COMPACT_ASCII(item):
        put_tagged(arena, STR, ascii_of(item))
    elif not put_other_item(arena, item, depth, limit):
        return False
    return depth == 0 or arena.size <= limit


cdef bint put_other_item(Arena* arena, item, int depth, size_t limit) except -1:
    cdef double fraction
    cdef uint64_t bits
    cdef Span text
    if type(item) is str:
        _owner = utf8_of(item, &text, "surrogatepass")
        put_tagged(arena, STR, text)
    elif item is None or type(item) is bool:
        put_byte(arena, NONE if item is None else TRUE if item is True else FALSE)
    elif type(item) is float:
        fraction = item
        memcpy(&bits, &fraction, 8)
        put_byte(arena, FLOAT)
        put_word(arena, bits, 8)
    elif type(item) is tuple or type(item) is list or type(item) is dict:
        return depth < MAX_TREE_DEPTH and put_container(arena, item, depth + 1, limit)
    elif not put_rarer_item(arena, item):
        return depth < MAX_TREE_DEPTH and put_object(arena, item, depth + 1, limit)
    return True


cdef inline bint put_container(Arena* arena, container, int depth, size_t limit) except -1:
    cdef Py_ssize_t left = 0
    if type(container) is tuple:
        put_counted(arena, TUPLE, len(<tuple>container))
        for item in <tuple>container:
            if not put_item(arena, item, depth, limit):
                return False
    elif type(container) is list:
        left = len(<list>container)
        put_counted(arena, LIST, left)
        for item in <list>container:
            left -= 1
            if not put_item(arena, item, depth, limit):
                return False
    elif isinstance(container, dict):
        left = len(<dict>container)
        put_counted(arena, DICT if type(container) is dict else COUNTER, left)
        for key, item in (<dict>container).items():
            left -= 1
            if not (put_item(arena, key, depth, limit) and put_item(arena, item, depth, limit)):
                return False
    else:
        left = len(container)
        put_counted(arena, SET if type(container) is set else FROZENSET, left)
        for item in container:
            left -= 1
            if not put_item(arena, item, depth, limit):
                return False
    if left:  # encoding an item may run other code
        raise rules.changed_size(container)
    return True


cdef bint put_object(Arena* arena, item, int depth, size_t limit) except -1:
    if type(item) is set or type(item) is frozenset or type(item) is Counter:
        return put_container(arena, item, depth, limit)
    if type(item) is datetime:
        put_counted(arena, ZONED, packed_date(item))
        put_varint(arena, microseconds_of_day(item))
        put_varint(arena, datetime_fold(item))
        return put_item(arena, datetime_tzinfo(item), depth, limit)
    name = cached(class_names, type(item))
    if name is None:
        return put_as_pickle_would(arena, item, depth, limit)
    cdef ValueTag tag
    if type(type(item)) is not type:  # of the classes with a name, only enums have a metaclass
        tag, content = ENUM, item._value_
    elif isinstance(item, tuple):
        tag, content = NAMED_TUPLE, tuple(item)
    else:
        tag, content = INSTANCE, item.__dict__
    put_tagged(arena, tag, span_of(name))
    return put_item(arena, content, depth, limit)


cdef bint put_as_pickle_would(Arena* arena, item, int depth, size_t limit) except -1:
    if type(item) is type or (callable(item) and is_global(item)):
        name = cached(global_names, item)
        if name is not None:
            put_tagged(arena, GLOBAL, span_of(name))
        return name is not None
    parts = reduced(item)
    put_byte(arena, REDUCED)
    return parts is not None and put_item(arena, parts, depth, limit)


cdef inline cached(cache, key):
    """`cache[key]` of a dict's subclass, which Python looks up by way of a method."""
    cdef PyObject* found = PyDict_GetItemWithError(cache, key)
    return <object>found if found else cache[key]


cdef bint put_rarer_item(Arena* arena, item) except -1:
    if type(item) is bytes:
        put_tagged(arena, BYTES, span_of(item))
    elif type(item) is int:
        data = item.to_bytes(item.bit_length() // 8 + 1, signed=True)
        put_tagged(arena, BIG_INT, span_of(data))
    elif type(item) is Decimal:
        data = str(item).encode()
        put_tagged(arena, DECIMAL, span_of(data))
    elif type(item) is date:
        put_counted(arena, DATE, packed_date(item))
    elif type(item) is datetime and datetime_tzinfo(item) is None and not datetime_fold(item):
        put_counted(arena, DATETIME, packed_date(item))
        put_varint(arena, microseconds_of_day(item))
    elif type(item) is timedelta:
        put_counted(arena, TIMEDELTA, unsigned_of(timedelta_days(item)))
        put_varint(arena, timedelta_seconds(item) * 1_000_000ULL + timedelta_microseconds(item))
    elif item is utc:
        put_byte(arena, UTC)
    else:
        return may_be_numpys(item) and put_numpy(arena, item, NUMPY_SCALAR, NUMPY_ARRAY)
    return True


cdef inline int put_counted(Arena* arena, ValueTag tag, uint64_t count) except -1:
    put_byte(arena, tag)
    return put_varint(arena, count)


cdef inline int put_tagged(Arena* arena, ValueTag tag, Span data) except -1:
    cdef uint8_t* to = reserve(arena, 1 + MAX_VARINT_BYTES + data.size)
    to[0] = tag
    arena.size = write_sized(to + 1, data) - arena.data
    return 0


cdef inline take_item(Span* rest, int depth, classes):
    cdef uint8_t tag = take(rest, 1)[0]
    cdef Span text
    if tag == INT:
        return signed_of(take_varint(rest))
    if tag == STR:
        take_sized(rest, &text)
        return text_of(text, "surrogatepass")
    return take_other_item(rest, tag, depth, classes)


cdef take_other_item(Span* rest, uint8_t tag, int depth, classes):
    cdef uint64_t bits
    cdef double fraction
    if tag == NONE:
        return None
    if tag == FALSE or tag == TRUE:
        return tag == TRUE
    if tag == FLOAT:
        bits = first_word(take(rest, 8), 8)
        memcpy(&fraction, &bits, 8)
        return fraction
    if (tag == TUPLE or tag == LIST or tag == DICT) and depth < MAX_TREE_DEPTH:
        return take_container(rest, tag, depth + 1, classes, None)
    if tag == PICKLE and depth == 0:
        return classes.loads(take_bytes(rest))
    if (SET <= tag <= REDUCED or tag == ZONED or tag == COUNTER) and depth < MAX_TREE_DEPTH:
        return take_object(rest, tag, depth + 1, classes)
    return take_rarer_item(rest, tag)


cdef inline take_container(Span* rest, uint8_t tag, int depth, classes, first):
    """Unless it is None, `first` comes before the items of a tuple or list."""
    cdef uint64_t count = take_varint(rest)
    cdef size_t _, index
    cdef dict mapping
    cdef bint may_be_in_cycle = tag != TUPLE
    if count > rest.size:
        corrupt("it is cut short")
    if tag == DICT:
        mapping = {}
        for _ in range(count):
            key = take_dict_key(rest, depth, classes)
            mapping[key] = take_item(rest, depth, classes)
        return mapping
    count += first is not None
    items = PyTuple_New(count) if tag == TUPLE else PyList_New(count)
    if not count:
        return items
    # Decoding may run other code, and the collector must not show that code the empty slots.
    PyObject_GC_UnTrack(<PyObject*>items)
    for index in range(count):
        item = first if index == 0 and first is not None else take_item(rest, depth, classes)
        Py_INCREF(item)  # the container takes this reference over
        if tag == TUPLE:
            PyTuple_SET_ITEM(items, index, item)
            may_be_in_cycle |= PyType_IS_GC(Py_TYPE(item))
        else:
            PyList_SET_ITEM(items, index, item)
    if may_be_in_cycle:
        PyObject_GC_Track(<PyObject*>items)
    return items


@cython.wraparound(False)
cdef inline take_dict_key(Span* rest, int depth, classes):
    if rest.size < 2 or rest.data[0] != STR or not 0 < rest.data[1] <= LONGEST_KNOWN_KEY:
        return take_item(rest, depth, classes)
    cdef Span text
    take(rest, 1)
    take_sized(rest, &text)
    cdef size_t index, place = 0
    for index in range(text.size):
        place = place * 31 + text.data[index]
    place %= KNOWN_KEYS
    key = known_keys[place]
    if <size_t>PyUnicode_GET_LENGTH(key) == text.size:
        if memcmp(PyUnicode_DATA(key), text.data, text.size) == 0:
            return key
    key = text_of(text, "surrogatepass")
    if PyUnicode_IS_COMPACT_ASCII(key):
        known_keys[place] = key
    return key


cdef take_object(Span* rest, uint8_t tag, int depth, classes):
    if tag == SET or tag == FROZENSET:
        members = take_container(rest, LIST, depth, classes, None)
        return set(members) if tag == SET else frozenset(members)
    if tag == COUNTER:  # its own `__init__` would take several times as long
        counter = Counter.__new__(Counter)
        PyDict_Update(counter, take_container(rest, DICT, depth, classes, None))
        return counter
    if tag == ZONED:
        return take_zoned(rest, depth, classes)
    if tag == REDUCED:
        return rebuilt(*take_item(rest, depth, classes))
    kind = cached(classes, take_bytes(rest))
    if tag == GLOBAL:
        return kind
    content = take_item(rest, depth, classes)
    if tag == NAMED_TUPLE:
        return kind.__new__(kind, *content)
    return kind(content) if tag == ENUM else instance_of(kind, content)


cdef take_zoned(Span* rest, int depth, classes):
    cdef uint64_t day = take_varint(rest), microseconds = take_varint(rest)
    cdef bint fold = take_varint(rest) & 1
    return unpacked_datetime(day, microseconds, take_item(rest, depth, classes), fold)


cdef take_timedelta(Span* rest):
    cdef int64_t days = signed_of(take_varint(rest))
    cdef uint64_t microseconds = take_varint(rest)
    if not -999_999_999 <= days <= 999_999_999 or microseconds >= 86_400_000_000ULL:
        corrupt("a time is out of range")
    return timedelta_new(days, microseconds // 1_000_000, microseconds % 1_000_000)


cdef take_rarer_item(Span* rest, uint8_t tag):
    cdef uint64_t day
    if tag == NUMPY_SCALAR:
        return take_scalar(rest)
    if tag == NUMPY_ARRAY:
        return take_array(rest)
    if tag == TIMEDELTA:
        return take_timedelta(rest)
    if tag == UTC:
        return utc
    if tag == BYTES:
        return take_bytes(rest)
    if tag == BIG_INT:
        return int.from_bytes(take_bytes(rest), signed=True)
    if tag == DECIMAL:
        return Decimal(take_bytes(rest).decode())
    if tag == DATE:
        return unpacked_date(take_varint(rest))
    if tag == DATETIME:
        day = take_varint(rest)
        return unpacked_datetime(day, take_varint(rest))
    corrupt("a value is of no known kind")


cdef bytes take_bytes(Span* rest):
    cdef Span data
    take_sized(rest, &data)
    return bytes_of(data)


cdef unpacked_date(uint64_t day):
    if day >> 9 > 9999:
        corrupt("a time is out of range")
    return date_new(day >> 9, day >> 5 & 15, day & 31)


cdef unpacked_datetime(uint64_t day, uint64_t microseconds, zone=None, bint fold=False):
    if day >> 9 > 9999 or microseconds >= 86_400_000_000ULL:
        corrupt("a time is out of range")
    cdef int seconds = microseconds // 1_000_000
    return datetime_new(
        day >> 9, day >> 5 & 15, day & 31,
        seconds // 3600, seconds // 60 % 60, seconds % 60, microseconds % 1_000_000, zone, fold,
    )
