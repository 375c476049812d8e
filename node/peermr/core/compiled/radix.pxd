from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef struct Item:
    uint64_t word  # 8 of its bytes, so that most steps need not fetch them
    uint32_t place  # its bytes are this many words into the arena
    uint32_t size


cdef void sort_items(Item* items, Item* spare, size_t count, const uint8_t* arena) noexcept
