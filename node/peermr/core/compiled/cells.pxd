cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from peermr.core.compiled.memory cimport Span, corrupt, word_at


cdef enum Kind:  # CellKind, of ../cells.py
    INT, UNSIGNED, FLOAT, DAYS, NAIVE_MICROSECONDS, AWARE_MICROSECONDS, TEXT, BINARY, UUID, OBJECTS


cdef enum:
    AHEAD = 16  # how many rows early a cell is fetched


@cython.final
cdef class View:
    cdef Py_buffer buffer
    cdef Span span


@cython.final
cdef class Column:
    cdef Kind kind
    cdef Span data, offsets, validity
    cdef size_t first
    cdef bint descending, nulls_last
    cdef list objects, views

    cdef Span held(self, owner)


cdef inline bint is_null(Column column, size_t at) noexcept:
    return column.validity.size and not column.validity.data[at >> 3] >> (at & 7) & 1


cdef inline int span_at(Span offsets, Span data, size_t at, Span* found) except -1:
    cdef uint64_t start = word_at(offsets.data + 8 * at), end = word_at(offsets.data + 8 * at + 8)
    if not start <= end <= data.size:
        corrupt("a column's offsets are wrong")
    found[0] = Span(data.data + start, end - start)
    return 0


cdef inline uint32_t number_at(Span numbers, size_t at) noexcept:
    """An Arrow buffer may start at any address, so it is not read through a typed pointer."""
    cdef uint32_t number
    memcpy(&number, numbers.data + 4 * at, 4)
    return number


cdef inline bint are_all_below(Span numbers, size_t limit) noexcept:
    cdef uint32_t largest = 0
    cdef size_t at
    for at in range(numbers.size // 4):
        largest = max(largest, number_at(numbers, at))
    return numbers.size < 4 or largest < limit


cdef inline bytes new_numbers(size_t count):
    return PyBytes_FromStringAndSize(NULL, 4 * count)


cdef inline uint32_t* numbers_in(bytes numbers) noexcept:
    return <uint32_t*>PyBytes_AS_STRING(numbers)


cdef inline double as_float(uint64_t word) noexcept:
    cdef double number
    memcpy(&number, &word, 8)
    return number
