"""A column's Arrow buffers, held and checked so that C may read them. See the .pxd."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport UINT32_MAX, uint8_t


@cython.final
cdef class View:
    """An object's bytes, which stay in place for as long as this lives."""

    def __cinit__(self, owner):
        PyObject_GetBuffer(owner, &self.buffer, PyBUF_SIMPLE)
        self.span = Span(<const uint8_t*>self.buffer.buf, self.buffer.len)

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)


@cython.final
cdef class Column:
    """Cells whose buffers are known to be long enough."""

    def __cinit__(self, cells, size_t count):
        self.kind, self.first, self.descending = cells.kind, cells.first, cells.descending
        self.nulls_last = cells.nulls_last and not self.descending
        cdef size_t end = self.first + count
        if max(self.first, count) > UINT32_MAX:
            corrupt("a column is too long")
        self.views = []
        self.validity, self.offsets = self.held(cells.validity), self.held(cells.offsets)
        if self.kind == OBJECTS:
            self.objects = cells.data
        else:
            self.data = self.held(cells.data)
        if count and (
            0 < self.validity.size < (end + 7) // 8
            or (self.kind < TEXT and self.data.size < 8 * end)
            or (TEXT <= self.kind != OBJECTS and self.offsets.size < 8 * end + 8)
        ):
            corrupt("a column is cut short")

    cdef Span held(self, owner):
        cdef View view = View(owner)
        self.views.append(view)
        return view.span
