from libc.stdint cimport uint64_t

from peermr.core.compiled.keys cimport decode_key
from peermr.core.compiled.memory cimport Arena, Span, corrupt, take, take_sized, take_varint
from peermr.core.compiled.values cimport AFTER_KEY, take_after_key, take_value


cdef struct Entry:
    Span key
    Span form
    Span order
    bint is_partial
    Span values


cdef class Values:
    cdef object owner  # keeps the bytes of `rest` alive
    cdef Span rest
    cdef Span key
    cdef object key_owner
    cdef object bare_key  # as its bytes give it, with no form; None until that is known
    cdef size_t taken  # how many have been handed on
    cdef bint was_cut_short
    cdef object first_code, first_names  # the site of the first pass; None until there is one
    cdef int first_offset

    cdef bint refill(self) except -1
    cdef int close(self) except -1


cdef int put_piece(Arena* chunk, Entry* entry, size_t chunk_bytes, bint is_padded) except -1
cdef bytes finish_chunk(Arena* chunk)
cdef sorted_by(Span values, sort_values)


cdef inline int take_entry(Span* rest, Entry* entry) except -1:
    take_sized(rest, &entry.key)
    take_sized(rest, &entry.form)
    cdef uint64_t order = take_varint(rest)
    entry.order, entry.is_partial = Span(take(rest, order >> 1), order >> 1), order & 1
    take_sized(rest, &entry.values)
    return 0 if entry.values.size else corrupt("it is cut short")


cdef inline take_next(Values values):
    """`values.rest` must not be empty."""
    cdef Span value
    # Decoding may run other code, which may move this iterator on to another chunk.
    _owner = values.owner
    take_sized(&values.rest, &value)
    values.taken += 1
    if not value.size or value.data[0] < AFTER_KEY:
        return take_value(&value)
    if values.bare_key is None:
        values.bare_key = decode_key(values.key, Span(NULL, 0))
    return take_after_key(value, values.bare_key)
