"""A mapper's pairs between spills: encoded, grouped by key and weighed.

A large table is mostly out of the processor's cache. So encoded pairs wait in a short queue while
first their slots and then their groups are fetched. They are then added one by one, in order. In a
buffer that is nearly full none waits, so it spills at the very same moment as its twin.
"""

cimport cython
from libc.stdint cimport SIZE_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from peermr.core.compiled.entries cimport Entry
from peermr.core.compiled.intake cimport Intake
from peermr.core.compiled.keys cimport (
    EXACT,
    RARE,
    STR,
    put_form,
    put_key,
    put_order,
    put_short_text,
)
from peermr.core.compiled.memory cimport (
    Arena,
    Span,
    add_overflows,
    padded_word,
    prefetch,
    release,
    take_sized,
    unlikely,
)
from peermr.core.compiled.objects cimport PyUnicode_IS_COMPACT_ASCII, as_int64, ascii_of
from peermr.core.compiled.run cimport COMBINED, UnsortedRun
from peermr.core.compiled.table cimport (
    FIRST_PLACE,
    HAS_TOTAL,
    IS_RARE,
    Group,
    GroupPlace,
    Table,
    form_of_group,
    group_at,
    key_of,
    next_place,
)
from peermr.core.compiled.values cimport MAX_INT_BYTES, put_value, put_value_of, write_int

from peermr.core import rules


cdef enum:
    QUEUED_PAIRS = 64
    QUEUED_BYTES = 64 << 10
    FETCH_PAIRS = 16  # how many pairs go by while a slot or a group is fetched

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
    uint64_t[2] words  # the start of the key, which for most keys is all of it
    uint32_t hash
    GroupPlace likely_place
    bint is_partial
    bint is_rare


@cython.final
cdef class SortBuffer(Intake):
    cdef object sort_values, spill, alarm
    cdef bint groups_keys, sums
    cdef size_t limit_bytes, held_bytes, alarm_bytes
    cdef Table table
    cdef Arena queued_bytes, form
    cdef QueuedPair[QUEUED_PAIRS] queue
    cdef size_t queued
    cdef size_t with_slot, with_group  # how many of those have had each fetched

    def __cinit__(self, sort_values, bint sums, size_t limit_bytes, spill):
        self.sort_values, self.groups_keys = sort_values, not sort_values
        self.sums = sums and self.groups_keys
        self.limit_bytes, self.spill = limit_bytes, spill
        self.table, self.alarm_bytes = Table(), SIZE_MAX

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

    def call_at(self, size_t weight, callback):
        self.alarm_bytes, self.alarm = weight, callback

    def absorb(self, UnsortedRun run not None):
        if self.sums or self.sort_values or run.sort_values:
            raise rules.cannot_absorb()
        self.catch_up()
        run.begin(run.progress <= COMBINED)
        cdef GroupPlace place = FIRST_PLACE
        cdef size_t index, count = run.table.count
        cdef const uint8_t* arena = run.table.groups.data
        cdef QueuedPair* pair
        cdef Group* group
        for index in range(count + 2 * FETCH_PAIRS):  # the queue serves as a ring
            if index < count:
                pair, group = &self.queue[index % QUEUED_PAIRS], group_at(run.table, place)
                pair.start, pair.key_size = key_of(group).data - arena, group.key_size
                fetch_slot(self.table, pair, arena)
                place = next_place(run.table, place)
            if FETCH_PAIRS <= index < count + FETCH_PAIRS:
                fetch_group(self.table, &self.queue[(index - FETCH_PAIRS) % QUEUED_PAIRS])
            if index >= 2 * FETCH_PAIRS:
                pair = &self.queue[(index - 2 * FETCH_PAIRS) % QUEUED_PAIRS]
                group = <Group*>(arena + pair.start) - 1
                self.absorb_group(pair, group, run.values_of(group))
        self.table.pairs += run.table.pairs

    cdef inline int absorb_group(self, QueuedPair* pair, Group* group, Span values) except -1:
        cdef Entry entry
        entry.key, entry.form = key_of(group), form_of_group(group)
        entry.order, entry.is_partial = Span(entry.key.data, 0), False
        pair.is_rare, pair.is_partial = group.state & IS_RARE != 0, False
        cdef GroupPlace place = find_group(self.table, pair, entry.key.data)
        while values.size:
            take_sized(&values, &entry.values)
            if place:
                self.add_value(place, pair, entry.values)
            else:
                place = self.add_group(pair, &entry)
        return 0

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
        cdef int outcome = EXACT
        cdef bint is_ascii = type(key) is str and PyUnicode_IS_COMPACT_ASCII(key)
        if not (is_ascii and put_short_text(arena, STR, ascii_of(key))):
            outcome = put_key(arena, key)
        pair.is_rare = outcome == RARE
        pair.key_size = arena.size - pair.start
        if self.groups_keys and (type(value) is tuple or type(value) is list):
            put_value_of(arena, key, value)
        elif not (self.sums and type(value) is int and as_int64(value, &pair.number)):
            put_value(arena, value)
        pair.value_size = arena.size - pair.start - pair.key_size
        if not self.groups_keys:
            by = self.sort_values
            pair.is_partial = put_order(arena, value if by is True else by(value))
            pair.order_size = arena.size - pair.start - pair.key_size - pair.value_size
        self.queued += 1
        if self.groups_keys and self.queued % FETCH_PAIRS == 0:
            self.fetch(self.queued)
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
            self.fetch(count)
            self.fetch(count)
            self.with_slot = self.with_group = 0
        for index in range(count):
            self.insert(&self.queue[index], inexact_key if index == count - 1 else None)
        if self.queued_bytes.size > 16 * QUEUED_BYTES:
            release(&self.queued_bytes)  # a huge value is not held twice
        self.queued_bytes.size = 0
        self.table.pairs += count
        if count and self.held_bytes >= self.alarm_bytes:
            alarm, self.alarm, self.alarm_bytes = self.alarm, None, SIZE_MAX
            alarm()
        if count and self.held_bytes >= self.limit_bytes:
            self.spill(self.take_table())
        return 0

    cdef void fetch(self, size_t count) noexcept:
        """The groups of the pairs whose slots were fetched last time, and the others' slots."""
        cdef size_t index
        for index in range(self.with_group, self.with_slot):
            fetch_group(self.table, &self.queue[index])
        for index in range(self.with_slot, count):
            fetch_slot(self.table, &self.queue[index], self.queued_bytes.data)
        self.with_group, self.with_slot = self.with_slot, count

    cdef inline int insert(self, QueuedPair* pair, inexact_key) except -1:
        cdef Span key = Span(self.queued_bytes.data + pair.start, pair.key_size)
        cdef Span value = Span(key.data + key.size, pair.value_size)
        cdef GroupPlace place = find_group(self.table, pair, key.data) if self.groups_keys else 0
        if place:
            return self.add_value(place, pair, value)
        cdef Entry entry
        self.form.size = 0
        if inexact_key is not None:
            put_form(&self.form, inexact_key)
        entry.key, entry.values, entry.is_partial = key, value, pair.is_partial
        entry.form = Span(self.form.data, self.form.size)
        entry.order = Span(value.data + value.size, pair.order_size)
        self.add_group(pair, &entry)
        return 0

    cdef inline int add_value(self, GroupPlace place, QueuedPair* pair, Span value) except -1:
        """An empty value stands for the pair's number, here and in `add_group`."""
        cdef uint8_t[MAX_INT_BYTES] number
        if not value.size:
            if add_to_total(group_at(self.table, place), pair.number):
                return 0
            value.data, value.size = number, write_int(number, pair.number)
        self.table.add_value(place, value)
        self.held_bytes += weight_of(pair, value)
        return 0

    cdef GroupPlace add_group(self, QueuedPair* pair, Entry* entry) except 0:
        cdef size_t size = entry.key.size + entry.form.size + entry.order.size
        if size > MAX_KEY_BYTES:
            raise rules.key_too_long()
        cdef GroupPlace place = self.table.add_group(entry, pair.is_rare)
        if self.groups_keys:
            self.table.index_group(pair.hash, place)
        self.held_bytes += GROUP_WEIGHT + size
        if entry.values.size:
            self.held_bytes += weight_of(pair, entry.values)
        else:
            group_at(self.table, place).total = pair.number
        return place


cdef inline size_t weight_of(QueuedPair* pair, Span value) noexcept:
    return VALUE_WEIGHT + (DECODED_COPIES if pair.is_partial else VALUE_COPIES) * value.size


cdef inline void fetch_slot(Table table, QueuedPair* pair, const uint8_t* arena) noexcept:
    """Also sets the pair's words, and a hash that is for the table alone."""
    cdef const uint8_t* key = arena + pair.start
    cdef size_t at = 16
    pair.words[0] = padded_word(key, pair.key_size)
    pair.words[1] = padded_word(key + 8, pair.key_size - 8)
    cdef uint64_t hash = mix(pair.words[0]) ^ pair.words[1]
    while at < pair.key_size:
        hash = mix(hash) ^ padded_word(key + at, pair.key_size - at)
        at += 8
    pair.hash = mix(hash) >> 32
    prefetch(&table.slots[pair.hash & table.mask])


cdef inline void fetch_group(Table table, QueuedPair* pair) noexcept:
    # Most groups are in one of two slots, and to choose between those takes no branch.
    cdef bint is_later = table.slots[pair.hash & table.mask].hash != pair.hash
    pair.likely_place = table.slots[(pair.hash + is_later) & table.mask].place
    cdef Group* group = group_at(table, pair.likely_place)
    prefetch(&group.values_size)
    prefetch(<uint8_t*>(group + 1) + 15)


cdef inline uint64_t mix(uint64_t word) noexcept:
    return (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL


cdef inline GroupPlace find_group(Table table, QueuedPair* pair, const uint8_t* key) noexcept:
    """0 if there is none."""
    if pair.likely_place and has_key(group_at(table, pair.likely_place), pair, key):
        return pair.likely_place
    cdef size_t index = pair.hash & table.mask
    while table.slots[index].place:
        if table.slots[index].hash == pair.hash:
            if has_key(group_at(table, table.slots[index].place), pair, key):
                break
        index = (index + 1) & table.mask
    return table.slots[index].place


cdef inline bint has_key(Group* group, QueuedPair* pair, const uint8_t* key) noexcept:
    cdef const uint8_t* held = <const uint8_t*>(group + 1)
    cdef size_t size = pair.key_size
    if (
        (padded_word(held, size) ^ pair.words[0])
        | (padded_word(held + 8, size - 8) ^ pair.words[1])
        | (group.key_size ^ size)
    ):
        return False
    return size <= 16 or memcmp(held + 16, key + 16, size - 16) == 0


cdef inline bint add_to_total(Group* group, int64_t number) noexcept:
    cdef int64_t total
    if unlikely(not group.state & HAS_TOTAL or group.has_several):
        return False
    if add_overflows(group.total, number, &total):
        return False
    group.total = total
    return True
