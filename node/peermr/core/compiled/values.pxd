from cpython.datetime cimport (
    date_day,
    date_month,
    date_year,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_second,
)
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t

from peermr.core.compiled.memory cimport Arena, Span, write_varint


cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text) noexcept
    void* PyUnicode_DATA(object text) noexcept
    Py_ssize_t PyUnicode_GET_LENGTH(object text) noexcept


cdef enum ValueTag:
    NONE, FALSE, TRUE, INT, BIG_INT, FLOAT, STR, BYTES, DECIMAL
    TUPLE, LIST, DICT, DATE, DATETIME, PICKLE, SET, FROZENSET, NAMED_TUPLE, INSTANCE, ENUM


cdef enum:
    MAX_INT_BYTES = 11  # a tag and a varint


cdef int put_value(Arena* arena, value) except -1
cdef take_value(Span* rest)
cdef utf8_of(text, Span* span)
cdef unpacked_date(uint64_t day)
cdef unpacked_datetime(uint64_t day, uint64_t microseconds)


cdef inline bint as_int64(number, int64_t* result) except -1:
    """False for an int that does not fit."""
    cdef int overflow
    result[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow


cdef inline size_t write_int(uint8_t* to, int64_t number) noexcept:
    to[0] = INT
    return 1 + write_varint(to + 1, (<uint64_t>number << 1) ^ <uint64_t>(number >> 63))


cdef inline uint64_t packed_date(day) noexcept:
    return date_year(day) << 9 | date_month(day) << 5 | date_day(day)


cdef inline uint64_t microseconds_of_day(at) noexcept:
    cdef uint64_t minutes = datetime_hour(at) * 60 + datetime_minute(at)
    return (minutes * 60 + datetime_second(at)) * 1_000_000 + datetime_microsecond(at)


cdef inline text_of(Span utf8):
    return PyUnicode_DecodeUTF8(<const char*>utf8.data, utf8.size, "surrogatepass")
