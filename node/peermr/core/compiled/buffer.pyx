"""A mapper's pairs between spills: encoded, grouped by key and weighed.

A large table is mostly out of the processor's cache. So encoded pairs wait in a short queue while
their slots and groups are fetched, all at once. They are then added one by one, in order. In a
buffer that is nearly full none waits, so it spills at the very same moment as its twin.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from peermr.core.compiled.entries cimport Entry
from peermr.core.compiled.intake cimport Intake
from peermr.core.compiled.keys cimport EXACT, RARE, put_form, put_key, put_order
from peermr.core.compiled.memory cimport Arena, Span, padded_word, prefetch, release
from peermr.core.compiled.table cimport Group, GroupPlace, Slot, Table, group_at
from peermr.core.compiled.values cimport MAX_INT_BYTES, as_int64, put_value, write_int

from peermr.core import rules
from peermr.core.compiled.run import UnsortedRun


cdef extern from *:
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* sum) noexcept


cdef enum:
    QUEUED_PAIRS = 64
    QUEUED_BYTES = 64 << 10

cdef size_t MAX_KEY_BYTES = rules.MAX_KEY_BYTES
cdef size_t GROUP_WEIGHT = rules.GROUP_WEIGHT
cdef size_t VALUE_WEIGHT = rules.VALUE_WEIGHT
cdef size_t VALUE_COPIES = rules.VALUE_COPIES
cdef size_t DECODED_COPIES = rules.DECODED_COPIES
cdef size_t MOST_QUEUED_WEIGHT = (
    QUEUED_PAIRS * (GROUP_WEIGHT + VALUE_WEIGHT + VALUE_COPIES * MAX_INT_BYTES)
    + QUEUED_BYTES * DECODED_COPIES
)


cdef struct QueuedPair:  # its bytes are the key, the value and the order, from `start`
    size_t start
    size_t key_size
    size_t value_size  # 0 for an int that may be added to a total, which is in `number`
    size_t order_size
    int64_t number
    uint32_t hash
    bint is_partial
    bint is_rare


@cython.final
cdef class SortBuffer(Intake):
    cdef object sort_values, spill
    cdef bint groups_keys, sums
    cdef size_t limit_bytes, held_bytes
    cdef Table table
    cdef Arena queued_bytes, form
    cdef QueuedPair[QUEUED_PAIRS] queue
    cdef size_t queued

    def __cinit__(self, sort_values, bint sums, size_t limit_bytes, spill):
        self.sort_values, self.groups_keys = sort_values, not sort_values
        self.sums = sums and self.groups_keys
        self.limit_bytes, self.spill = limit_bytes, spill
        self.table = Table()

    def __dealloc__(self):
        release(&self.queued_bytes)
        release(&self.form)

    @property
    def weight(self):
        self.catch_up()
        return self.held_bytes

    def take(self):
        self.catch_up()
        return self.take_table()

    cdef int catch_up(self) except -1:
        if self.busy:
            raise rules.in_use("a task's pairs")
        self.busy = True
        try:
            return self.drain_queue(None)
        finally:
            self.busy = False

    cdef take_table(self):
        table, self.table, self.held_bytes = self.table, Table(), 0
        return UnsortedRun(table, self.sort_values)

    cdef int add(self, key, value) except -1:
        cdef Arena* arena = &self.queued_bytes
        cdef QueuedPair* pair = &self.queue[self.queued]
        pair.start = arena.size
        cdef int outcome = put_key(arena, key)
        pair.is_rare = outcome == RARE
        pair.key_size = arena.size - pair.start
        if not (self.sums and type(value) is int and as_int64(value, &pair.number)):
            put_value(arena, value)
        pair.value_size = arena.size - pair.start - pair.key_size
        if not self.groups_keys:
            by = self.sort_values
            pair.is_partial = put_order(arena, value if by is True else by(value))
            pair.order_size = arena.size - pair.start - pair.key_size - pair.value_size
        self.queued += 1
        if outcome != EXACT:  # only a new group needs a form, but a key may change as it waits
            return self.drain_queue(key)
        if self.queued == QUEUED_PAIRS or arena.size > QUEUED_BYTES:
            return self.drain_queue(None)
        if self.held_bytes + MOST_QUEUED_WEIGHT >= self.limit_bytes:
            return self.drain_queue(None)
        return 0

    cdef int drain_queue(self, inexact_key) except -1:
        """`inexact_key` is the last pair's key, if that may need a form."""
        cdef size_t index, count = self.queued
        self.queued = 0
        if self.groups_keys:
            self.fetch_groups(count)
        for index in range(count):
            self.insert(&self.queue[index], inexact_key if index == count - 1 else None)
        if self.queued_bytes.size > 16 * QUEUED_BYTES:
            release(&self.queued_bytes)  # a huge value is not held twice
        self.queued_bytes.size = 0
        if count and self.held_bytes >= self.limit_bytes:
            self.spill(self.take_table())
        return 0

    cdef inline void fetch_groups(self, size_t count) noexcept:
        cdef Slot* slots = self.table.slots
        cdef size_t index, at, mask = self.table.mask
        cdef QueuedPair* pair
        cdef Group* group
        for index in range(count):
            pair = &self.queue[index]
            pair.hash = hash_bytes(self.queued_bytes.data + pair.start, pair.key_size)
            prefetch(&slots[pair.hash & mask])
        for index in range(count):
            pair = &self.queue[index]
            at = pair.hash & mask
            while slots[at].hash != pair.hash and slots[at].place:
                at = (at + 1) & mask
            group = group_at(self.table, slots[at].place)
            prefetch(&group.values_size)
            prefetch(<uint8_t*>(group + 1) + 16)

    cdef inline int insert(self, QueuedPair* pair, inexact_key) except -1:
        cdef Span key = Span(self.queued_bytes.data + pair.start, pair.key_size)
        cdef Span value = Span(key.data + key.size, pair.value_size)
        cdef GroupPlace place = find_group(self.table, key, pair.hash) if self.groups_keys else 0
        cdef uint8_t[MAX_INT_BYTES] number
        if not place:
            place = self.add_group(pair, key, inexact_key)
        if not value.size:
            if add_to_total(group_at(self.table, place), pair.number):
                return 0
            value.data, value.size = number, write_int(number, pair.number)
        self.table.add_value(place, value)
        self.held_bytes += VALUE_WEIGHT
        self.held_bytes += (DECODED_COPIES if pair.is_partial else VALUE_COPIES) * value.size
        return 0

    cdef GroupPlace add_group(self, QueuedPair* pair, Span key, inexact_key) except 0:
        cdef Entry entry
        self.form.size = 0
        if inexact_key is not None:
            put_form(&self.form, inexact_key)
        entry.key, entry.is_partial = key, pair.is_partial
        entry.form = Span(self.form.data, self.form.size)
        entry.order = Span(key.data + key.size + pair.value_size, pair.order_size)
        cdef size_t size = key.size + entry.form.size + entry.order.size
        if size > MAX_KEY_BYTES:
            raise rules.key_too_long()
        cdef GroupPlace place = self.table.add_group(&entry)
        group_at(self.table, place).is_rare = pair.is_rare
        if self.groups_keys:
            self.table.index_group(pair.hash, place)
        self.held_bytes += GROUP_WEIGHT + size
        return place


cdef inline uint32_t hash_bytes(const uint8_t* data, size_t size) noexcept:
    """For the table alone. `data` is in an arena."""
    cdef uint64_t hash = size
    cdef size_t at = 0
    while at < size:
        hash = (hash ^ padded_word(data + at, size - at)) * 0x9E3779B97F4A7C15ULL
        hash ^= hash >> 32
        at += 8
    return (hash * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline GroupPlace find_group(Table table, Span key, uint32_t hash) noexcept:
    """0 if there is none."""
    cdef size_t index = hash & table.mask
    cdef Group* group
    while table.slots[index].place:
        if table.slots[index].hash == hash:
            group = group_at(table, table.slots[index].place)
            if group.key_size == key.size and starts_with(<uint8_t*>(group + 1), key):
                break
        index = (index + 1) & table.mask
    return table.slots[index].place


cdef inline bint starts_with(const uint8_t* data, Span key) noexcept:
    """Both are in arenas. For a short key, this is quicker than a call of memcmp."""
    cdef size_t at = 0
    while at < key.size:
        if padded_word(data + at, key.size - at) != padded_word(key.data + at, key.size - at):
            return False
        at += 8
    return True


cdef inline bint add_to_total(Group* group, int64_t number) noexcept:
    cdef int64_t total
    if group.count > group.has_total or add_overflows(group.total, number, &total):
        return False
    group.total, group.has_total, group.count = total, True, 1
    return True
