"""Putting a table's rows in another order. plain/gathering.py says what each function gives."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from peermr.core.compiled.cells cimport (
    AHEAD,
    View,
    are_all_below,
    new_numbers,
    number_at,
    numbers_in,
)
from peermr.core.compiled.memory cimport Span, copy, corrupt, prefetch, span_of, word_at


def rows_by_partition(partitions, size_t reducers):
    cdef View view = View(partitions)
    cdef size_t row, partition, count = view.span.size // 4
    cdef Span numbers = view.span
    cdef bytes result = new_numbers(count), places = new_numbers(reducers)
    cdef uint32_t* ends = numbers_in(places)
    cdef uint32_t start = 0
    memset(ends, 0, 4 * reducers)
    for row in range(count):
        partition = number_at(numbers, row)
        if partition >= reducers:
            raise IndexError("there is no such partition")
        ends[partition] += 1
    counts = []
    for partition in range(reducers):
        counts.append(ends[partition])
        ends[partition], start = start, start + ends[partition]
    for row in range(count):
        partition = number_at(numbers, row)
        numbers_in(result)[ends[partition]] = row
        ends[partition] += 1
    return result, counts


def take_cells(data, size_t width, rows):
    cdef View source = View(data), view = View(rows)
    cdef Span numbers = checked_rows(view, source.span.size // width)
    cdef const uint8_t* cells = source.span.data
    cdef size_t row, count = view.span.size // 4
    cdef bytes result = PyBytes_FromStringAndSize(NULL, width * count)
    cdef uint8_t* to = <uint8_t*>PyBytes_AS_STRING(result)
    for row in range(count):
        prefetch(cells + width * number_at(numbers, min(row + 4 * AHEAD, count - 1)))
        to = copy(to, cells + width * number_at(numbers, row), width)
    return result


def take_texts(offsets, size_t width, data, rows):
    cdef View source = View(data), ends = View(offsets), view = View(rows)
    cdef Span numbers = checked_rows(view, max(ends.span.size, width) // width - 1)
    cdef Span old = ends.span
    cdef size_t row, count = view.span.size // 4
    cdef uint64_t start, end, size = 0
    cdef bytes new_offsets = PyBytes_FromStringAndSize(NULL, width * (count + 1))
    cdef bytes spare = PyBytes_FromStringAndSize(NULL, 8 * count)
    cdef uint8_t* new = <uint8_t*>PyBytes_AS_STRING(new_offsets)
    cdef uint64_t* starts = <uint64_t*>PyBytes_AS_STRING(spare)
    if width != 4 and width != 8:
        raise ValueError("an offset has 4 or 8 bytes")
    memset(new, 0, width)
    for row in range(count):
        prefetch(old.data + width * number_at(numbers, min(row + 4 * AHEAD, count - 1)))
        start = offset_at(old, width, number_at(numbers, row))
        end = offset_at(old, width, <size_t>number_at(numbers, row) + 1)
        if not start <= end <= source.span.size:
            corrupt("a column's offsets are wrong")
        starts[row], size = start, size + end - start
        if width == 4:
            (<uint32_t*>new)[row + 1] = size
        else:
            (<uint64_t*>new)[row + 1] = size
    if size >> (8 * width - 1):
        raise OverflowError("the texts are too long for their offsets")
    cdef bytes result = PyBytes_FromStringAndSize(NULL, size)
    cdef uint8_t* to = <uint8_t*>PyBytes_AS_STRING(result)
    cdef Span written = span_of(new_offsets)
    cdef const uint8_t* texts = source.span.data
    for row in range(count):
        prefetch(texts + starts[min(row + 2 * AHEAD, count - 1)])
        size = offset_at(written, width, row + 1) - offset_at(written, width, row)
        to = copy(to, texts + starts[row], size)
    return new_offsets, result


cdef Span checked_rows(View rows, size_t limit) except *:
    if not are_all_below(rows.span, limit):
        raise IndexError("there is no such row")
    return rows.span


cdef inline uint64_t offset_at(Span offsets, size_t width, size_t at) noexcept:
    return word_at(offsets.data + 8 * at) if width == 8 else number_at(offsets, at)
