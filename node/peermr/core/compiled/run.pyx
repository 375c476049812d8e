"""What a buffer held, on its way to disk: combined, partitioned, sorted and cut into chunks."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcmp, memset

from peermr.core.compiled.entries cimport Entry, Values, finish_chunk, put_piece, sorted_by
from peermr.core.compiled.intake cimport Intake
from peermr.core.compiled.keys cimport decode_key
from peermr.core.compiled.memory cimport (
    Span,
    extend,
    padded_word,
    prefetch,
    put,
    put_sized,
    release,
    span_of,
)
from peermr.core.compiled.partitions cimport Ranges, hash_encoded
from peermr.core.compiled.radix cimport Item, sort_items
from peermr.core.compiled.table cimport (
    FIRST_PLACE,
    IS_PARTIAL,
    IS_RARE,
    Group,
    GroupPlace,
    Table,
    first_value_of,
    form_of_group,
    group_at,
    holds_only_value,
    key_of,
    next_place,
)
from peermr.core.compiled.values cimport put_value_of

from peermr.core import rules
from peermr.core.keys import plain_key
from peermr.core.ordering import sorted_places
from peermr.core.pairs import check_same_key
from peermr.core.partitions import checked_partition, hash_key
from peermr.core.plain.run import chunk_checksum

cdef enum:
    AHEAD = 8  # how many groups early one's values are fetched; the group itself, twice as early


@cython.final
cdef class Combined(Intake):
    """The values that a combiner yields."""

    def __dealloc__(self):
        release(&self.values)
        release(&self.value)

    cdef int add(self, key, value) except -1:
        if key is not self.key:
            check_same_key(self.key, key)
        self.value.size = 0
        put_value_of(&self.value, key, value)
        return put_sized(&self.values, Span(self.value.data, self.value.size))


@cython.final
cdef class UnsortedRun:
    def __cinit__(self, Table table not None, sort_values):
        self.table, self.sort_values = table, sort_values
        self.gathered = table.gather_values()

    def __dealloc__(self):
        release(&self.items)
        release(&self.spare)
        release(&self.chunk)
        release(&self.choices)
        release(&self.region_ends)

    def __len__(self):
        return self.table.count

    @property
    def pairs(self):
        return self.table.pairs

    cdef int begin(self, bint is_due) except -1:
        if not is_due:
            raise rules.out_of_order()
        self.progress = BUSY
        return 0

    def combine(self, combiner, size_t least_bytes=0):
        cdef GroupPlace place = FIRST_PLACE
        cdef Group* group
        cdef Values values
        cdef Span held
        cdef size_t _, start
        cdef Combined combined = Combined()
        self.begin(self.progress == GATHERED)
        for _ in range(self.table.count):
            group = group_at(self.table, place)
            place = next_place(self.table, place)
            if not group.has_several:
                continue
            start, held = combined.values.size, self.values_of(group)
            if held.size < least_bytes:
                put(&combined.values, held.data, held.size)
            else:
                self.key = combined.key = self.key_in(group)
                values = Values.__new__(Values)
                values.owner, values.rest, values.key = self.gathered, held, key_of(group)
                values.key_owner = self.table
                values.bare_key = None if form_of_group(group).size else self.key
                combined.add_pairs(combiner(self.key, values))
                values.close()
            group.values_start, group.values_size = start, combined.values.size - start
        self.combined, self.progress = combined, COMBINED

    def checksum(self):
        cdef Progress before = self.progress
        self.begin(before <= COMBINED)
        cdef size_t _, chunk_bytes = rules.CHUNK_BYTES
        cdef GroupPlace place = FIRST_PLACE
        cdef Entry entry
        sums = []
        for _ in range(self.table.count):
            entry = self.entry_of(group_at(self.table, place))
            place = next_place(self.table, place)
            while entry.values.size:
                put_piece(&self.chunk, &entry, chunk_bytes, True)
                if self.chunk.size >= chunk_bytes:
                    sums.append(chunk_checksum(finish_chunk(&self.chunk)))
        if self.chunk.size:
            sums.append(chunk_checksum(finish_chunk(&self.chunk)))
        self.progress = before
        return b"".join(sums)

    def partition(self, uint32_t reducers, partitioner, list boundaries):
        self.begin(self.progress <= COMBINED)
        cdef Ranges ranges = None if boundaries is None else Ranges(tuple(boundaries))
        if reducers < 1 + (len(ranges.boundaries) if ranges else 0):
            raise ValueError("there are more ranges than reducers")
        cdef Item* found = <Item*>extend(&self.spare, self.table.count * sizeof(Item))
        cdef Item* items = <Item*>extend(&self.items, self.table.count * sizeof(Item))
        cdef uint32_t* chosen = <uint32_t*>extend(&self.choices, 4 * self.table.count)
        cdef uint32_t* ends = <uint32_t*>extend(&self.region_ends, 4 * <size_t>reducers)
        cdef GroupPlace place = FIRST_PLACE
        cdef Group* group
        cdef size_t _, index, size, count = 0
        memset(ends, 0, 4 * <size_t>reducers)
        for _ in range(self.table.count):
            group = group_at(self.table, place)
            if self.values_of(group).size:
                size = group.key_size + group.order_size
                found[count] = Item(padded_word(key_of(group).data, size), place, size)
                chosen[count] = self.choose(group, reducers, partitioner, ranges)
                ends[chosen[count]] += 1
                count += 1
            place = next_place(self.table, place)

        size = 0
        for index in range(reducers):  # for now, each reducer's items end where they start
            ends[index], size = size, size + ends[index]
        for index in range(count):
            items[ends[chosen[index]]] = found[index]
            ends[chosen[index]] += 1
        release(&self.choices)
        self.progress = PARTITIONED

    cdef Py_ssize_t choose(
        self, Group* group, uint32_t reducers, partitioner, Ranges ranges
    ) except -1:
        if ranges is not None:
            return ranges.find(key_of(group))
        if partitioner is None:
            if reducers == 1:
                return 0
            if group.state & IS_RARE:
                return hash_key(plain_key(self.key_in(group))) % reducers
            return <uint32_t>hash_encoded(key_of(group)) % reducers
        self.key = self.key_in(group)
        return checked_partition(partitioner(self.key, reducers), reducers)

    def chunks(self):
        self.begin(self.progress == PARTITIONED)
        cdef size_t chunk_bytes = rules.CHUNK_BYTES
        cdef Item* items = <Item*>self.items.data
        cdef uint32_t* ends = <uint32_t*>self.region_ends.data
        cdef size_t reducer, index, end, start = 0
        cdef Entry entry
        for reducer in range(self.region_ends.size // 4):
            end = ends[reducer]
            self.sort(items + start, end - start)
            for index in range(start, end):
                if index + 2 * AHEAD < end:
                    self.fetch(items + index)
                entry = self.entry_of(group_at(self.table, items[index].place))
                while entry.values.size:
                    put_piece(&self.chunk, &entry, chunk_bytes, True)
                    if self.chunk.size >= chunk_bytes:
                        yield reducer, finish_chunk(&self.chunk)
            if self.chunk.size:
                yield reducer, finish_chunk(&self.chunk)
            start = end

    cdef int sort(self, Item* items, size_t count) except -1:
        cdef size_t end, start = 0
        sort_items(items, <Item*>self.spare.data, count, self.table.groups.data + sizeof(Group))
        while self.sort_values and start < count:
            end = start + 1
            if group_at(self.table, items[start].place).state & IS_PARTIAL:
                while end < count and self.starts_with(items[end], items[start]):
                    end += 1
                if end > start + 1:
                    self.sort_in_python(items + start, end - start)
            start = end
        return 0

    cdef bint starts_with(self, Item item, Item start) noexcept:
        """Whether `item` has the key of `start`, and an order that begins with its order."""
        cdef Group* group = group_at(self.table, item.place)
        cdef Group* other = group_at(self.table, start.place)
        if group.key_size != other.key_size or item.size < start.size:
            return False
        return memcmp(group + 1, other + 1, start.size) == 0

    cdef int sort_in_python(self, Item* items, size_t count) except -1:
        cdef size_t index
        cdef Span values
        cdef list places = [], compared = []
        for index in range(count):
            places.append(items[index].place)
        places.sort()  # as yielded
        for place in places:
            values = self.values_of(group_at(self.table, place))
            compared.append(sorted_by(values, self.sort_values))
        for index, chosen in enumerate(sorted_places(compared)):
            items[index].place = places[chosen]
        return 0

    cdef void fetch(self, Item* item) noexcept:
        cdef Group* later = group_at(self.table, item[2 * AHEAD].place)
        prefetch(later)
        prefetch(<uint8_t*>(later + 1) + item[2 * AHEAD].size // 2)
        prefetch(<uint8_t*>(later + 1) + item[2 * AHEAD].size)
        cdef Span values = self.values_of(group_at(self.table, item[AHEAD].place))
        prefetch(values.data)
        prefetch(values.data + values.size // 2)
        prefetch(values.data + values.size)

    cdef key_in(self, Group* group):
        return decode_key(key_of(group), form_of_group(group))

    cdef Span values_of(self, Group* group) noexcept:
        if holds_only_value(group):
            return first_value_of(group)
        if group.has_several and self.combined is not None:
            return Span(self.combined.values.data + group.values_start, group.values_size)
        return Span(span_of(self.gathered).data + group.values_start, group.values_size)

    cdef Entry entry_of(self, Group* group) noexcept:
        cdef Entry entry
        entry.key, entry.form = key_of(group), form_of_group(group)
        entry.order = Span(entry.key.data + entry.key.size, group.order_size)
        entry.is_partial, entry.values = group.state & IS_PARTIAL != 0, self.values_of(group)
        return entry
