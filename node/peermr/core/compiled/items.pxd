cdef class keyed:
    cdef object function, items, on_error, given
    cdef object key, value  # of the pair that `advance` has made

    cdef bint advance(self) except -1
