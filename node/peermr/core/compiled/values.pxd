from cpython.datetime cimport (
    date_day,
    date_month,
    date_year,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_second,
)
from libc.stdint cimport int64_t, uint8_t, uint64_t

from peermr.core.compiled.memory cimport Arena, Span, take_varint, write_varint


cdef enum ValueTag:
    NONE, FALSE, TRUE, INT, BIG_INT, FLOAT, STR, BYTES, DECIMAL
    TUPLE, LIST, DICT, DATE, DATETIME, PICKLE, SET, FROZENSET, NAMED_TUPLE, INSTANCE, ENUM
    GLOBAL, REDUCED, TIMEDELTA, ZONED, UTC, NUMPY_SCALAR, NUMPY_ARRAY, COUNTER
    AFTER_KEY, BESIDE_KEY


cdef enum:
    MAX_INT_BYTES = 11  # a tag and a varint


cdef int put_value(Arena* arena, value) except -1
cdef int put_value_of(Arena* arena, key, value) except -1
cdef take_value(Span* rest)
cdef take_after_key(Span value, key)
cdef unpacked_date(uint64_t day)
cdef unpacked_datetime(uint64_t day, uint64_t microseconds, zone=*, bint fold=*)


cdef inline size_t write_int(uint8_t* to, int64_t number) noexcept:
    to[0] = INT
    return 1 + write_varint(to + 1, unsigned_of(number))


cdef inline uint64_t unsigned_of(int64_t number) noexcept:
    return (<uint64_t>number << 1) ^ <uint64_t>(number >> 63)


cdef inline int64_t signed_of(uint64_t varint) noexcept:
    return <int64_t>(varint >> 1) ^ -<int64_t>(varint & 1)


cdef inline bint read_int(Span value, int64_t* number) except -1:
    """False unless the value is an int of 64 bits."""
    if not value.size or value.data[0] != INT:
        return False
    value.data, value.size = value.data + 1, value.size - 1
    number[0] = signed_of(take_varint(&value))
    return True


cdef inline uint64_t packed_date(day) noexcept:
    return date_year(day) << 9 | date_month(day) << 5 | date_day(day)


cdef inline uint64_t microseconds_of_day(at) noexcept:
    cdef uint64_t minutes = datetime_hour(at) * 60 + datetime_minute(at)
    return (minutes * 60 + datetime_second(at)) * 1_000_000 + datetime_microsecond(at)
