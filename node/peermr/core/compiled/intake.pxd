cdef class Intake:
    cdef bint busy
    cdef unsigned int pairs
    cdef object usual_kind  # of the last result that `as_pairs` let through

    cdef int add_pairs(self, result) except -1
    cdef int add_guarded(self, key, value) except -1
    cdef int add(self, key, value) except -1
