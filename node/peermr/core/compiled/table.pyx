"""A buffer's groups, the hash table that finds them, and their values.

Values are only appended to a log. They are sorted into their groups once, at the spill, which costs
fewer cache misses than keeping a list for each group.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memcpy, memset

from peermr.core.compiled.memory cimport (
    extend,
    prefetch,
    put,
    put_sized,
    release,
    reserve,
    take,
    take_sized,
)
from peermr.core.compiled.values cimport MAX_INT_BYTES, write_int

cdef enum:
    FIRST_SLOTS = 256
    SCATTERED_VALUES = 64


cdef class Table:
    def __cinit__(self):
        extend(&self.groups, 8 * FIRST_PLACE)
        self.slots, self.mask = new_slots(FIRST_SLOTS), FIRST_SLOTS - 1

    def __dealloc__(self):
        release(&self.groups)
        release(&self.log)
        PyMem_RawFree(self.slots)

    cdef GroupPlace add_group(self, Entry* entry) except 0:
        cdef size_t place = self.groups.size // 8
        cdef size_t words = words_of(entry.key.size + entry.order.size + entry.form.size)
        if place + words > <GroupPlace>-1:
            raise MemoryError
        cdef Group* group = <Group*>extend(&self.groups, 8 * words)
        memset(group, 0, sizeof(Group))
        group.key_size, group.order_size = entry.key.size, entry.order.size
        group.form_size, group.is_partial = entry.form.size, entry.is_partial
        cdef uint8_t* to = <uint8_t*>(group + 1)
        memcpy(to, entry.key.data, entry.key.size)
        if entry.order.size:
            memcpy(to + entry.key.size, entry.order.data, entry.order.size)
        if entry.form.size:
            memcpy(to + entry.key.size + entry.order.size, entry.form.data, entry.form.size)
        self.count += 1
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
        cdef size_t start = self.log.size + sizeof(GroupPlace)
        reserve(&self.log, sizeof(GroupPlace) + 10 + value.size)  # so that it is all or nothing
        put(&self.log, &place, sizeof(GroupPlace))
        put_sized(&self.log, value)
        group.values_size += self.log.size - start
        group.count = min(group.count + 1, 2)
        return 0

    cdef bytes gather_values(self):
        """All values, each group's together. Nothing can be added after this."""
        cdef uint8_t[1 + MAX_INT_BYTES] total
        cdef size_t _, size = 0
        cdef GroupPlace place = FIRST_PLACE
        cdef Group* group
        PyMem_RawFree(self.slots)
        self.slots = NULL
        for _ in range(self.count):
            group = group_at(self, place)
            group.values_start = size
            size += group.values_size + write_total(group, total)
            place = next_place(self, place)

        gathered = PyBytes_FromStringAndSize(NULL, size)
        cdef uint8_t* data = <uint8_t*>PyBytes_AS_STRING(gathered)
        place = FIRST_PLACE
        for _ in range(self.count):
            group = group_at(self, place)
            group.values_size = write_total(group, data + group.values_start)
            place = next_place(self, place)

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
            memcpy(targets[index], values[index].data, values[index].size)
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


cdef inline size_t write_total(Group* group, uint8_t* to) noexcept:
    """The group's total, if it has one, as a sized value."""
    if not group.has_total:
        return 0
    to[0] = write_int(to + 1, group.total)
    return 1 + to[0]
