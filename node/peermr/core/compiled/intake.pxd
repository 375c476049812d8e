cdef class Intake:
    cdef bint busy
    cdef unsigned int pairs

    cpdef feed(self, result)
    cdef int add_pair(self, pair) except -1
    cdef int add(self, key, value) except -1
