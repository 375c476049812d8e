"""A buffer's groups, the hash table that finds them, and their values.

A group holds its first value itself, so a key that comes once costs no more than that. Later values
are only appended to a log. They are sorted into their groups once, at the spill, which costs fewer
cache misses than keeping a list for each group.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memcpy

from peermr.core.compiled.memory cimport (
    MAX_VARINT_BYTES,
    SPARE_BYTES,
    copy,
    copy_padded,
    extend,
    prefetch,
    release,
    reserve,
    take,
    take_sized,
    write_padded,
    write_sized,
)
from peermr.core.compiled.values cimport MAX_INT_BYTES, write_int

cdef enum:
    FIRST_SLOTS = 256
    SCATTERED_VALUES = 64
    LARGEST_FIRST_VALUE = 4 << 10
    MOST_FIRST_SLOTS = 256 << 10

# A worker's tables are much alike, and one that starts at the last one's size need not grow.
cdef size_t usual_slots = FIRST_SLOTS


cdef class Table:
    def __cinit__(self):
        extend(&self.groups, 8 * FIRST_PLACE)
        self.slots, self.mask = new_slots(usual_slots), usual_slots - 1

    def __dealloc__(self):
        release(&self.groups)
        release(&self.log)
        PyMem_RawFree(self.slots)

    cdef GroupPlace add_group(self, Entry* entry, bint is_rare) except 0:
        """`entry.values` is its first value, not sized; or empty, if it starts with a total.

        That and the key are in arenas.
        """
        cdef Span value = entry.values
        cdef bint holds_value = 0 < value.size <= LARGEST_FIRST_VALUE
        cdef size_t place = self.groups.size // 8
        cdef size_t room = sizeof(Group) + entry.key.size + entry.order.size + entry.form.size
        room += MAX_VARINT_BYTES + value.size * holds_value
        if place + room // 8 >= <GroupPlace>-1:
            raise MemoryError
        cdef Group* group = <Group*>reserve(&self.groups, room)
        cdef uint8_t* to = copy_padded(<uint8_t*>(group + 1), entry.key)
        to = copy(to, entry.order.data, entry.order.size)
        to = copy(to, entry.form.data, entry.form.size)
        group[0] = Group(
            values_start=0,
            values_size=0,
            total=0,
            key_size=entry.key.size,
            order_size=entry.order.size,
            form_size=entry.form.size,
            first_size=write_padded(to, value) - to if holds_value else 0,
            state=IS_PARTIAL * entry.is_partial | IS_RARE * is_rare,
            has_several=False,
        )
        self.groups.size = 8 * <size_t>next_place(self, place)
        self.count += 1
        if not value.size:
            group.state |= HAS_TOTAL
            self.gathered_bytes += 1 + MAX_INT_BYTES
        elif not holds_value:
            self.add_value(place, value)
        return place

    cdef int index_group(self, uint32_t hash, GroupPlace place) except -1:
        cdef Slot* slots
        cdef size_t index
        if 2 * self.count > self.mask:
            slots = new_slots(2 * (self.mask + 1))
            for index in range(self.mask + 1):
                if self.slots[index].place:
                    put_slot(slots, 2 * self.mask + 1, self.slots[index])
            PyMem_RawFree(self.slots)
            self.slots, self.mask = slots, 2 * self.mask + 1
        put_slot(self.slots, self.mask, Slot(hash, place))
        return 0

    cdef int add_value(self, GroupPlace place, Span value) except -1:
        cdef Group* group = group_at(self, place)
        cdef uint8_t* to = reserve(&self.log, sizeof(GroupPlace) + MAX_VARINT_BYTES + value.size)
        memcpy(to, &place, sizeof(GroupPlace))
        to += sizeof(GroupPlace)
        cdef size_t size = write_sized(to, value) - to
        self.log.size += sizeof(GroupPlace) + size
        self.gathered_bytes += size + group.first_size * (not group.has_several)
        group.has_several = (group.first_size | group.values_size | group.state & HAS_TOTAL) != 0
        group.values_size += size
        return 0

    cdef bytes gather_values(self):
        """Each group's values together, unless it holds its only one. Add nothing after this."""
        cdef size_t _, logged, start = 0
        cdef GroupPlace place = FIRST_PLACE
        cdef Group* group
        global usual_slots
        usual_slots = FIRST_SLOTS
        while usual_slots <= min(2 * self.count, self.mask, <size_t>MOST_FIRST_SLOTS - 1):
            usual_slots *= 2
        PyMem_RawFree(self.slots)
        self.slots = NULL
        gathered = PyBytes_FromStringAndSize(NULL, self.gathered_bytes + SPARE_BYTES)
        cdef uint8_t* data = <uint8_t*>PyBytes_AS_STRING(gathered)
        for _ in range(self.count if self.gathered_bytes else 0):
            group = group_at(self, place)
            place = next_place(self, place)
            if not holds_only_value(group):
                group.values_start, logged = start, group.values_size
                group.values_size = write_first(group, data + start)
                start += group.values_size + logged

        cdef Span rest = Span(self.log.data, self.log.size)
        while rest.size:
            self.scatter_some(&rest, data)
        release(&self.log)
        return gathered

    cdef int scatter_some(self, Span* log, uint8_t* gathered) except -1:
        """In three passes, so that the processor waits for many cache misses at once."""
        cdef Group* groups[SCATTERED_VALUES]
        cdef Span[SCATTERED_VALUES] values
        cdef uint8_t* targets[SCATTERED_VALUES]
        cdef GroupPlace place
        cdef Span value
        cdef size_t index, count = 0
        while log.size and count < SCATTERED_VALUES:
            memcpy(&place, take(log, sizeof(GroupPlace)), sizeof(GroupPlace))
            groups[count], values[count].data = group_at(self, place), log.data
            take_sized(log, &value)
            values[count].size = log.data - values[count].data
            prefetch(groups[count])
            count += 1
        for index in range(count):
            targets[index] = gathered + groups[index].values_start + groups[index].values_size
            groups[index].values_size += values[index].size
            prefetch(targets[index])
        for index in range(count):
            copy(targets[index], values[index].data, values[index].size)
        return 0


cdef Slot* new_slots(size_t count) except NULL:
    cdef Slot* slots = <Slot*>PyMem_RawCalloc(count, sizeof(Slot))
    if slots == NULL:
        raise MemoryError
    return slots


cdef inline void put_slot(Slot* slots, size_t mask, Slot slot) noexcept:
    cdef size_t index = slot.hash & mask
    while slots[index].place:
        index = (index + 1) & mask
    slots[index] = slot


cdef inline size_t write_first(Group* group, uint8_t* to) noexcept:
    """The value that the group holds or its total, if it has either, sized."""
    if not group.state & HAS_TOTAL:
        return copy(to, first_value_of(group).data, group.first_size) - to
    to[0] = write_int(to + 1, group.total)
    return 1 + to[0]
