cdef class Intake:
    cdef bint busy
    cdef unsigned int pairs

    cdef add_pairs(self, result)
    cdef int add_pair(self, pair) except -1
    cdef int add(self, key, value) except -1
