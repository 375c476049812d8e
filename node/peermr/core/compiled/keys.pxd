from peermr.core.compiled.memory cimport Arena, Span


cdef enum KeyTag:
    END = 1
    NONE, MINUS_INFINITY, NEGATIVE, POSITIVE, INFINITY, NAN
    STR, BYTES, DATE, NAIVE, AWARE, TUPLE
    MORE = 0xFF


cdef bint put_key(Arena* arena, key) except -1
cdef bint put_order(Arena* arena, item) except -1
cdef take_key(Span* rest, int depth)
cdef decode_key(Span key, Span form)
