"""Entries, of which the chunks of a run are made. The layout is described in plain/entries.py."""

from cpython.exc cimport PyErr_CheckSignals

from peermr.core.compiled.memory cimport bytes_of, put, put_sized, put_varint, release
from peermr.core.compiled.values cimport take_value

from peermr.core import rules

cdef size_t LARGEST_KEPT_ARENA = 1 << 20


cdef class Values:
    """The iterator that a reducer or combiner gets. It is good until `close`."""

    def __iter__(self):
        return self

    def __next__(self):
        cdef Span value
        if self.was_cut_short:
            raise rules.values_kept()
        if not self.rest.size and not self.refill():
            raise StopIteration
        # Decoding may run other code, which may move this iterator on to another chunk.
        _owner = self.owner
        take_sized(&self.rest, &value)
        return take_value(&value)

    cdef bint refill(self) except -1:
        """Point `rest` at more values, if there are any."""
        return False

    cdef int close(self) except -1:
        while self.rest.size or self.refill():
            self.rest.size, self.was_cut_short = 0, True
        self.owner = None
        return 0


cdef int put_piece(Arena* chunk, Entry* entry, size_t chunk_bytes) except -1:
    """Write the entry with about a chunk of its values at most, and leave it the others."""
    cdef Span value, piece = entry.values
    if piece.size <= chunk_bytes:
        entry.values.size = 0
    while entry.values.size and piece.size - entry.values.size < chunk_bytes:
        take_sized(&entry.values, &value)
    piece.size -= entry.values.size
    put_sized(chunk, entry.key)
    put_sized(chunk, entry.form)
    put_varint(chunk, 2 * entry.order.size + entry.is_partial)
    put(chunk, entry.order.data, entry.order.size)
    return put_sized(chunk, piece)


cdef bytes finish_chunk(Arena* chunk):
    PyErr_CheckSignals()
    data = bytes_of(Span(chunk.data, chunk.size))
    chunk.size = 0
    if chunk.capacity > LARGEST_KEPT_ARENA:
        release(chunk)
    return data


cdef sorted_by(Span values, sort_values):
    """What Python compares an entry's first value by."""
    cdef Span value
    take_sized(&values, &value)
    item = take_value(&value)
    return item if sort_values is True else sort_values(item)
