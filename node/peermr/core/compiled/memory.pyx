"""Bytes in C: arenas to write to, and spans to read with their bounds checked. See the .pxd."""

from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.pyport cimport PY_SSIZE_T_MAX

from peermr.core.rules import CorruptData


cdef int grow(Arena* arena, size_t more) except -1:
    if more > <size_t>PY_SSIZE_T_MAX // 4 or arena.size > <size_t>PY_SSIZE_T_MAX // 4:
        raise MemoryError
    cdef size_t capacity = max(arena.size + more, arena.size + arena.size // 2) + 256
    cdef void* data = PyMem_RawRealloc(arena.data, capacity)
    if data == NULL:
        raise MemoryError
    arena.data, arena.capacity = <uint8_t*>data, capacity
    return 0


cdef void release(Arena* arena) noexcept:
    PyMem_RawFree(arena.data)
    arena[0] = Arena(NULL, 0, 0)


cdef int corrupt(str what) except -1:
    raise CorruptData(what)
