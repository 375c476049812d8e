from peermr.core.compiled.memory cimport Arena, Span


cdef bint put_line(Arena* out, Span key, Span value) except -1
cdef bint put_text_line(Arena* out, Span value) except -1
