"""Entries, of which the chunks of a run are made. The layout is described in plain/entries.py."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t

from peermr.core.compiled.memory cimport (
    MAX_VARINT_BYTES,
    bytes_of,
    copy,
    release,
    reserve,
    write_padded,
    write_sized,
    write_varint,
)

from peermr.core import rules
from peermr.core.passes import check_further_pass, only_compares


cdef extern from *:
    """
    /* The public way makes a frame object, which adds a fifth to the time for a key of one value.
       So it serves only the versions whose frames are not known here. */
    #if PY_VERSION_HEX < 0x030C0000
    #include "internal/pycore_frame.h"
    #define calling_frame() PyThreadState_Get()->cframe->current_frame
    #define code_in(frame) Py_NewRef(((_PyInterpreterFrame*)frame)->f_code)
    #define offset_in(frame) (2 * _PyInterpreterFrame_LASTI((_PyInterpreterFrame*)frame))
    #elif PY_VERSION_HEX < 0x030F0000
    #if PY_VERSION_HEX < 0x030D0000
    #define calling_frame() PyThreadState_Get()->cframe->current_frame
    #else
    #define calling_frame() PyThreadState_Get()->current_frame
    #endif
    #define code_in PyUnstable_InterpreterFrame_GetCode
    #define offset_in PyUnstable_InterpreterFrame_GetLasti
    #else
    #define calling_frame PyEval_GetFrame
    #define code_in (PyObject*)PyFrame_GetCode
    #define offset_in PyFrame_GetLasti
    #endif
    """
    void* calling_frame() noexcept
    object code_in(void* frame)
    int offset_in(void* frame) noexcept
    PyObject* PyEval_GetGlobals() noexcept

cdef size_t LARGEST_KEPT_ARENA = 1 << 20

# Where the last pass was asked for. Most reducers have one such place, which is looked at once.
cdef object ordinary_code = None
cdef int ordinary_offset = 0


cdef class Values:
    """The iterator that a reducer or combiner gets. It is good until `close`."""

    def __iter__(self):
        global ordinary_code, ordinary_offset
        cdef PyObject* names = PyEval_GetGlobals()
        if names == NULL:
            raise RuntimeError("a key's values are read by no Python code")
        cdef void* caller = calling_frame()
        cdef int offset = offset_in(caller)
        code = code_in(caller)
        if code is not ordinary_code or offset != ordinary_offset:
            if only_compares(code, offset):
                return self
            ordinary_code, ordinary_offset = code, offset
        cdef Pass started = Pass.__new__(Pass)
        started.values, started.names = self, <object>names
        started.code, started.offset = code, offset
        return started

    def __next__(self):
        if not has_next(self):
            raise StopIteration
        return take_next(self)

    cdef bint refill(self) except -1:
        """Point `rest` at more values, if there are any."""
        return False

    cdef int close(self) except -1:
        while self.rest.size or self.refill():
            self.rest.size, self.was_cut_short = 0, True
        self.owner = None
        return 0


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(4)
cdef class Pass:
    """What `iter(values)` gives: an ordinary iterator, which counts as a pass once it is read."""

    cdef Values values
    cdef object code, names
    cdef int offset
    cdef bint has_begun

    def __iter__(self):
        return self

    def __next__(self):
        if not self.has_begun:
            self.begin()
        if not has_next(self.values):
            raise StopIteration
        return take_next(self.values)

    cdef int begin(self) except -1:
        cdef Values values = self.values
        if values.first_code is None:
            values.first_code, values.first_offset = self.code, self.offset
            values.first_names = self.names
        else:
            check_further_pass(
                (values.first_code, values.first_offset, values.first_names),
                (self.code, self.offset, self.names),
            )
        self.has_begun = True
        return 0


cdef inline bint has_next(Values values) except -1:
    if values.was_cut_short:
        raise rules.values_kept()
    return values.rest.size > 0 or values.refill()


cdef int put_piece(Arena* chunk, Entry* entry, size_t chunk_bytes, bint is_padded) except -1:
    """Write the entry with about a chunk of its values at most, and leave it the others.

    `is_padded` says that its bytes are in arenas.
    """
    cdef Span value, piece = entry.values
    if piece.size <= chunk_bytes:
        entry.values.size = 0
    while entry.values.size and piece.size - entry.values.size < chunk_bytes:
        take_sized(&entry.values, &value)
    piece.size -= entry.values.size
    cdef size_t size = entry.key.size + entry.form.size + entry.order.size + piece.size
    cdef uint8_t* to = reserve(chunk, size + 4 * MAX_VARINT_BYTES)
    to = write_padded(to, entry.key) if is_padded else write_sized(to, entry.key)
    to = write_sized(to, entry.form)
    to += write_varint(to, 2 * entry.order.size + entry.is_partial)
    to = copy(to, entry.order.data, entry.order.size)
    chunk.size = (write_padded(to, piece) if is_padded else write_sized(to, piece)) - chunk.data
    return 0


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
