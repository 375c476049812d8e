from libc.stdint cimport int64_t

from peermr.core.compiled.memory cimport Span


cdef int64_t hash_encoded(Span key) except -1
cdef Py_ssize_t find_range(Span key, list boundaries) except -1
