from libc.stdint cimport int64_t, uint32_t

from peermr.core.compiled.memory cimport Arena, Span


cdef int64_t hash_encoded(Span key) except -1
cdef uint32_t crc_of(Span text) noexcept


cdef class Ranges:
    cdef tuple boundaries
    cdef Arena words  # the first word of each boundary

    cdef size_t find(self, Span key) noexcept
