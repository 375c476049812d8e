from libc.stdint cimport int64_t, uint8_t, uint32_t

from peermr.core.compiled.entries cimport Entry
from peermr.core.compiled.memory cimport Arena, Span


cdef struct Group:  # its key, order and form follow it in memory
    size_t values_start  # once they are gathered
    size_t values_size
    uint32_t form_size
    uint32_t order_size
    int64_t total
    uint32_t key_size
    uint8_t count  # of its values, the total among them; it stops at 2
    uint8_t has_total
    uint8_t is_partial
    uint8_t is_rare  # its key's bytes cannot be decoded


# Where a group is in the arena of groups, in words. At 32 bits, slots and sorted items stay small.
ctypedef uint32_t GroupPlace


cdef struct Slot:
    uint32_t hash
    GroupPlace place  # 0 if the slot is free


cdef class Table:
    cdef Arena groups
    cdef Arena log  # each value as it came: its group's place, and its sized bytes
    cdef Slot* slots
    cdef size_t mask, count

    cdef GroupPlace add_group(self, Entry* entry) except 0
    cdef int index_group(self, uint32_t hash, GroupPlace place) except -1
    cdef int add_value(self, GroupPlace place, Span value) except -1
    cdef bytes gather_values(self)
    cdef int scatter_some(self, Span* log, uint8_t* gathered) except -1


cdef inline Group* group_at(Table table, GroupPlace place) noexcept:
    return <Group*>(table.groups.data + 8 * <size_t>place)


cdef inline Span key_of(Group* group) noexcept:
    return Span(<uint8_t*>(group + 1), group.key_size)


cdef inline Span form_of_group(Group* group) noexcept:
    return Span(<uint8_t*>(group + 1) + group.key_size + group.order_size, group.form_size)


cdef inline size_t words_of(size_t key_order_and_form) noexcept:
    return (sizeof(Group) + key_order_and_form + 7) // 8


cdef enum:
    FIRST_PLACE = 1


cdef inline GroupPlace next_place(Table table, GroupPlace place) noexcept:
    cdef Group* group = group_at(table, place)
    return place + words_of(<size_t>group.key_size + group.order_size + group.form_size)
