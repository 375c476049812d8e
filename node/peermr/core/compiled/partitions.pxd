from libc.stdint cimport int64_t

from peermr.core.compiled.memory cimport Arena, Span


cdef int64_t hash_encoded(Span key) except -1


cdef class Ranges:
    cdef tuple boundaries
    cdef Arena words  # the first word of each boundary

    cdef size_t find(self, Span key) noexcept
