cimport cython
from libc.stdint cimport uint32_t

from peermr.core.compiled.entries cimport Entry
from peermr.core.compiled.intake cimport Intake
from peermr.core.compiled.memory cimport Arena, Span
from peermr.core.compiled.partitions cimport Ranges
from peermr.core.compiled.radix cimport Item
from peermr.core.compiled.table cimport Group, Table


# Each step holds pointers that another would move. One that fails leaves the run BUSY for good.
cdef enum Progress:
    GATHERED, COMBINED, PARTITIONED, BUSY


@cython.final
cdef class Combined(Intake):
    cdef object key
    cdef Arena values, value


@cython.final
cdef class UnsortedRun:
    cdef readonly object key
    cdef object sort_values
    cdef Table table
    cdef bytes gathered
    cdef Combined combined  # None unless it holds the values of each group that had several
    cdef Arena items, spare, chunk
    cdef Arena choices  # each item's reducer, until the items are in the reducers' order
    cdef Arena region_ends  # of `items`, for each reducer
    cdef Progress progress

    cdef int begin(self, bint is_due) except -1
    cdef Py_ssize_t choose(
        self, Group* group, uint32_t reducers, partitioner, Ranges ranges
    ) except -1
    cdef int sort(self, Item* items, size_t count) except -1
    cdef bint starts_with(self, Item item, Item start) noexcept
    cdef int sort_in_python(self, Item* items, size_t count) except -1
    cdef void fetch(self, Item* item) noexcept
    cdef key_in(self, Group* group)
    cdef Span values_of(self, Group* group) noexcept
    cdef Entry entry_of(self, Group* group) noexcept
