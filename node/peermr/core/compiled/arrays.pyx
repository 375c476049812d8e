"""NumPy's scalars and arrays, by the buffer protocol. plain/values.py describes the layout."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.number cimport PyNumber_Float, PyNumber_Index
from cpython.sequence cimport PySequence_GetItem
from libc.stdint cimport uint64_t

from peermr.core.compiled.memory cimport (
    bytes_of,
    compare,
    copy,
    corrupt,
    put_byte,
    put_sized,
    put_varint,
    span_of,
    take_sized,
    take_varint,
)

from peermr.core.arrays import (
    array_of,
    dtype_named,
    in_one_piece,
    is_array,
    is_numpys,
    name_of_dtype,
)


cdef extern from *:
    bint mul_overflows "__builtin_mul_overflow"(size_t a, uint64_t b, size_t* product) noexcept


cdef enum:
    FORTRAN = 1
    READ_ONLY = 2
    KNOWN_DTYPES = 32
    SLOT_BYTES = 16


@cython.final
@cython.internal
cdef class Encoding:
    """How the items of one class and one dtype are encoded."""

    cdef object item_type, dtype
    cdef bytes name  # None if they are not
    cdef bint is_array
    cdef Py_UCS4 kind

    def __cinit__(self, item):
        self.item_type, self.dtype = type(item), item.dtype
        self.name, self.kind = name_of_dtype(self.dtype), self.dtype.kind
        self.is_array = is_array(item)


@cython.final
@cython.internal
cdef class Decoding:
    """A dtype, with an array of one item from which to take its scalars if they are small."""

    cdef bytes name
    cdef object dtype, empty, slot
    cdef bytearray slot_bytes
    cdef size_t item_bytes

    def __cinit__(self, bytes name):
        self.name, self.dtype = name, dtype_named(name)
        self.item_bytes = self.dtype.itemsize
        import numpy

        self.empty = numpy.empty
        if self.item_bytes <= SLOT_BYTES:
            self.slot_bytes = bytearray(self.item_bytes)
            self.slot = array_of(self.dtype, self.slot_bytes)


# A job has few dtypes. Each of these is emptied when it is full.
cdef list encodings = [], decodings = []


cdef Encoding encoding_of(item, bint any_unit=False):
    """None unless it is NumPy's. With `any_unit`, a scalar may get that of another dtype."""
    cdef Encoding known
    dtype = None
    for known in encodings:
        if known.item_type is type(item):
            if any_unit and not known.is_array:
                return known
            dtype = item.dtype if dtype is None else dtype
            if known.dtype is dtype:
                return known
    if dtype is None and not is_numpys(type(item)):
        return None
    known = Encoding(item)
    # A scalar of a time or a string has a dtype object of its own, which will not come again.
    if dtype is None or item.dtype is dtype:
        remember(encodings, known)
    return known


cdef Decoding take_dtype(Span* rest):
    cdef Decoding known
    cdef Span name
    take_sized(rest, &name)
    for known in decodings:
        if compare(span_of(known.name), name) == 0:
            return known
    known = Decoding(bytes_of(name))
    remember(decodings, known)
    return known


cdef int remember(list known, item) except -1:
    if len(known) >= KNOWN_DTYPES:
        del known[:]
    known.append(item)
    return 0


cdef bint put_numpy(Arena* arena, item, uint8_t scalar_tag, uint8_t array_tag) except -1:
    """False, with nothing written, if it is left to its `__reduce__`."""
    cdef Encoding encoding = encoding_of(item)
    cdef Py_buffer view
    cdef int axis, flags
    if encoding is None or encoding.name is None:
        return False
    PyObject_GetBuffer(item, &view, PyBUF_STRIDES if encoding.is_array else PyBUF_SIMPLE)
    if encoding.is_array and (encoding.kind in "mM" or not PyBuffer_IsContiguous(&view, c'A')):
        PyBuffer_Release(&view)
        item = in_one_piece(item)
        if item is None:
            return False
        PyObject_GetBuffer(item, &view, PyBUF_STRIDES)
    try:
        put_byte(arena, array_tag if encoding.is_array else scalar_tag)
        put_sized(arena, span_of(encoding.name))
        if encoding.is_array:
            flags = 0 if PyBuffer_IsContiguous(&view, c'C') else FORTRAN
            put_varint(arena, flags | READ_ONLY if view.readonly else flags)
            put_varint(arena, view.ndim)
            for axis in range(view.ndim):
                put_varint(arena, view.shape[axis])
        put_sized(arena, Span(<const uint8_t*>view.buf, view.len))
    finally:
        PyBuffer_Release(&view)
    return True


cdef take_scalar(Span* rest):
    cdef Decoding decoding = take_dtype(rest)
    cdef Span data
    take_sized(rest, &data)
    if data.size != decoding.item_bytes:
        corrupt("a value has the wrong size")
    if decoding.slot is None:
        return array_of(decoding.dtype, bytes_of(data))[0]
    copy(<uint8_t*>decoding.slot_bytes, data.data, data.size)
    return PySequence_GetItem(decoding.slot, 0)


cdef take_array(Span* rest):
    cdef Decoding decoding = take_dtype(rest)
    cdef uint64_t _, length, flags = take_varint(rest), axes = take_varint(rest)
    cdef size_t size = decoding.item_bytes
    cdef bint is_too_large = False
    cdef list shape = []
    cdef Span data
    cdef Py_buffer view
    for _ in range(axes):
        length = take_varint(rest)
        is_too_large |= mul_overflows(size, length, &size)
        shape.append(length)
    take_sized(rest, &data)
    if is_too_large or data.size != size:
        corrupt("a value has the wrong size")
    if flags & FORTRAN:
        array = decoding.empty(shape, decoding.dtype, "F")
    else:
        array = decoding.empty(shape[0] if axes == 1 else shape, decoding.dtype)
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES | PyBUF_WRITABLE)
    copy(<uint8_t*>view.buf, data.data, min(data.size, <size_t>view.len))
    PyBuffer_Release(&view)
    if flags & READ_ONLY:
        array.setflags(False)
    return array


cdef plain_numbers(item, bint of_arrays):
    """As in ../arrays.py. Without `of_arrays`, an array is left as it is."""
    cdef Encoding encoding = encoding_of(item, True)
    if encoding is None or encoding.name is None or encoding.kind not in "biuf":
        return item
    if encoding.is_array:
        return item.tolist() if of_arrays else item
    if encoding.kind == "b":
        return bool(item)
    return PyNumber_Float(item) if encoding.kind == "f" else PyNumber_Index(item)
