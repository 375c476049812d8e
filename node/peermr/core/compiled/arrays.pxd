from cpython.object cimport Py_TYPE
from libc.stdint cimport uint8_t
from libc.string cimport strncmp

from peermr.core.compiled.memory cimport Arena, Span


cdef bint put_numpy(Arena* arena, item, uint8_t scalar_tag, uint8_t array_tag) except -1
cdef take_scalar(Span* rest)
cdef take_array(Span* rest)
cdef plain_numbers(item, bint of_arrays)


cdef inline bint may_be_numpys(item) noexcept:
    return Py_TYPE(item).tp_name[0] == c'n' and strncmp(Py_TYPE(item).tp_name, "numpy.", 6) == 0
