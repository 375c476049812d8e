"""A column's sum, least or greatest cell for each group. plain/column_totals.py has the rules."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from peermr.core.compiled.cells cimport (
    AHEAD,
    BINARY,
    FLOAT,
    INT,
    Column,
    Kind,
    View,
    are_all_below,
    as_float,
    is_null,
    number_at,
    span_at,
)
from peermr.core.compiled.memory cimport (
    Arena,
    Span,
    add_overflows,
    bytes_of,
    compare,
    extend,
    prefetch,
    release,
    span_of,
    word_at,
)


cdef enum Operation:
    SUM, MIN, MAX


cdef struct Total:
    int64_t value  # or a float's bits
    int64_t state  # 1 once it has had a cell, plus twice the number of 2**64 that a sum has lost


@cython.final
cdef class Accumulator:
    cdef Operation operation
    cdef Kind kind
    cdef Arena totals
    cdef list texts
    cdef readonly size_t text_bytes

    def __cinit__(self, operation, kind):
        self.operation = {"sum": SUM, "min": MIN, "max": MAX}[operation]
        self.kind, self.texts = kind, []

    def __dealloc__(self):
        release(&self.totals)

    def add(self, cells, numbers, size_t groups):
        cdef View view = View(numbers)
        cdef size_t row, at, group, count = view.span.size // 4
        cdef size_t held = self.totals.size // sizeof(Total)
        cdef Span group_numbers = view.span
        cdef Column column = Column(cells, count)
        cdef Total* totals
        if column.kind != self.kind or groups > UINT32_MAX:
            raise ValueError("these cells are not for this accumulator")
        if groups > held:
            totals = <Total*>extend(&self.totals, (groups - held) * sizeof(Total))
            for row in range(groups - held):
                totals[row] = Total(0, 0)
            if self.kind == BINARY:
                self.texts += [None] * <Py_ssize_t>(groups - held)
        if not are_all_below(group_numbers, groups):
            raise IndexError("there is no such group")
        # In locals, so that the compiler makes a loop for each kind.
        cdef Operation operation = self.operation
        cdef Kind kind = self.kind
        cdef const uint8_t* data = column.data.data
        cdef bint has_nulls = column.validity.size
        cdef size_t first = column.first
        totals = <Total*>self.totals.data
        for row in range(count):
            prefetch(totals + number_at(group_numbers, min(row + 2 * AHEAD, count - 1)))
            at, group = first + row, number_at(group_numbers, row)
            if has_nulls and is_null(column, at):
                continue
            if kind == INT:
                add_int(totals + group, operation, word_at(data + 8 * at))
            elif kind == FLOAT:
                add_float(totals + group, operation, word_at(data + 8 * at))
            else:
                self.add_text(group, column, at)

    cdef int add_text(self, size_t group, Column column, size_t at) except -1:
        cdef Span new, old = Span(NULL, 0)
        if self.kind != BINARY:
            raise ValueError("these cells are not for an accumulator")
        span_at(column.offsets, column.data, at, &new)
        if self.texts[group] is not None:
            old = span_of(<bytes>self.texts[group])
            if (compare(new, old) if self.operation == MIN else compare(old, new)) >= 0:
                return 0
        self.text_bytes += new.size - old.size
        self.texts[group] = bytes_of(new)
        return 0

    def values(self):
        if self.kind == BINARY:
            return list(self.texts)
        cdef Total total
        cdef list values = []
        for total in (<Total*>self.totals.data)[:self.totals.size // sizeof(Total)]:
            if not total.state & 1:
                values.append(None)
            elif self.kind == FLOAT:
                values.append(as_float(total.value))
            else:
                values.append(<object>total.value + (<object>(total.state >> 1) << 64))
        return values

    def buffers(self):
        cdef size_t group, count = self.totals.size // sizeof(Total)
        cdef Total* totals = <Total*>self.totals.data
        cdef bytes validity = PyBytes_FromStringAndSize(NULL, (count + 7) // 8)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, 8 * count)
        cdef uint8_t* bits = <uint8_t*>PyBytes_AS_STRING(validity)
        memset(bits, 0, len(validity))
        for group in range(count):
            if totals[group].state >> 1:
                raise OverflowError("a sum does not fit in 64 bits")
            bits[group >> 3] |= totals[group].state << (group & 7)
            (<int64_t*>PyBytes_AS_STRING(data))[group] = totals[group].value
        return validity, data


cdef inline void add_int(Total* total, Operation operation, int64_t number) noexcept:
    if operation == SUM:
        if add_overflows(total.value, number, &total.value):
            total.state += 2 if number > 0 else -2
    elif not total.state:
        total.value = number
    else:
        total.value = min(total.value, number) if operation == MIN else max(total.value, number)
    total.state |= 1


cdef inline void add_float(Total* total, Operation operation, uint64_t word) noexcept:
    cdef double old = as_float(total.value), new = as_float(word)
    cdef uint64_t wins
    if operation == SUM:
        new += old
        memcpy(&total.value, &new, 8)
    else:  # which wins cannot be predicted, so this has no branch
        wins = (total.state == 0) | (is_below(new, old) if operation == MIN else is_below(old, new))
        total.value ^= (total.value ^ word) & -wins
    total.state = 1


cdef inline bint is_below(double one, double other) noexcept:
    return (one < other) | (one == one) & (other != other)
