from peermr.core.compiled.memory cimport Arena, Span


cdef bint put_line(Arena* out, Span key, Span value) except -1
