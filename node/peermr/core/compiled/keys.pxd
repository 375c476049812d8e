from peermr.core.compiled.memory cimport Arena, Span


cdef enum KeyTag:
    END = 1
    NONE, MINUS_INFINITY, NEGATIVE, POSITIVE, INFINITY, NAN
    STR, BYTES, DATE, NAIVE, AWARE, TUPLE
    MORE = 0xFF


cdef enum Outcome:  # of encoding an item; a tuple's is the highest of its items'
    EXACT  # the bytes give it back
    INEXACT  # they may not
    RARE  # it is not for this module
    UNORDERED  # it is a dict, and the bytes stop before it


cdef int put_key(Arena* arena, key) except -1
cdef int put_form(Arena* arena, key) except -1
cdef bint put_order(Arena* arena, item) except -1
cdef take_key(Span* rest, int depth)
cdef decode_key(Span key, Span form)
