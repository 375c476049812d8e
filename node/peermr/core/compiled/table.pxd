from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from peermr.core.compiled.entries cimport Entry
from peermr.core.compiled.memory cimport Arena, Span


cdef struct Group:  # its key, order, form and first value follow it in memory
    size_t values_start  # once they are gathered
    size_t values_size  # of those in the log, and then of those that are gathered
    int64_t total
    uint32_t key_size
    uint32_t order_size
    uint32_t form_size
    uint16_t first_size  # 0 unless its first value is kept here, sized
    uint8_t state  # see GroupState
    uint8_t has_several  # values, the total among them


cdef enum GroupState:
    HAS_TOTAL = 1
    IS_PARTIAL = 2
    IS_RARE = 4  # its key's bytes cannot be decoded


# Where a group is in the arena of groups, in words. At 32 bits, slots and sorted items stay small.
ctypedef uint32_t GroupPlace


cdef struct Slot:
    uint32_t hash
    GroupPlace place  # 0 if the slot is free


cdef class Table:
    cdef Arena groups
    cdef Arena log  # each other value as it came: its group's place, and its sized bytes
    cdef Slot* slots
    cdef size_t mask, count
    cdef size_t pairs  # that its buffer was given
    cdef size_t gathered_bytes  # room for all values but those that are a group's only one

    cdef GroupPlace add_group(self, Entry* entry, bint is_rare) except 0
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


cdef inline Span first_value_of(Group* group) noexcept:
    return Span(form_of_group(group).data + group.form_size, group.first_size)


cdef inline bint holds_only_value(Group* group) noexcept:
    return group.first_size and not group.has_several


cdef enum:
    FIRST_PLACE = 1


cdef inline GroupPlace next_place(Table table, GroupPlace place) noexcept:
    cdef Span last = first_value_of(group_at(table, place))
    return (last.data + last.size - table.groups.data + 7) // 8
