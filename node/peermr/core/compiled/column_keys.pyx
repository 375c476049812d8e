"""The keys of a table's rows. plain/column_keys.py says what each function gives."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.math cimport floor
from libc.stdint cimport INT64_MAX, UINT32_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from peermr.core.compiled cimport keys
from peermr.core.compiled.cells cimport (
    AHEAD,
    AWARE_MICROSECONDS,
    DAYS,
    FLOAT,
    INT,
    OBJECTS,
    TEXT,
    UNSIGNED,
    UUID,
    Column,
    View,
    as_float,
    is_null,
    new_numbers,
    number_at,
    numbers_in,
    span_at,
)
from peermr.core.compiled.memory cimport (
    Arena,
    Span,
    bytes_of,
    copy,
    corrupt,
    extend,
    first_word,
    has_below,
    padded_word,
    prefetch,
    put,
    put_byte,
    put_word,
    release,
    reserve,
    word_at,
)
from peermr.core.compiled.partitions cimport Ranges, crc_of, hash_encoded
from peermr.core.compiled.radix cimport Item, sort_items

from itertools import repeat
from math import prod
from operator import add

from peermr.core import partitions as hashing
from peermr.core.keys import plain_key


# As constants, so that a remainder takes no division.
cdef extern from *:
    const uint64_t PRIME "1073741789ULL"
    const uint64_t MULTIPLIER "663608943ULL"
    const int64_t DAY_MICROSECONDS "86400000000LL"

assert (PRIME, MULTIPLIER) == (hashing.PRIME, hashing.MULTIPLIER)

cdef enum:
    EPOCH_ORDINAL = 719_163
    LAST_ORDINAL = 3_652_059
    UUID_TAG = 17
    LAST = 0xFE
    BLOCK = 64  # rows whose slots are fetched together


@cython.final
@cython.internal
cdef class Keys:
    """Encoded keys that lie end to end in `data`, between `offsets`."""

    cdef View offsets_view, data_view
    cdef Span offsets, data
    cdef size_t count

    def __cinit__(self, offsets, data):
        self.offsets_view, self.data_view = View(offsets), View(data)
        self.offsets, self.data = self.offsets_view.span, self.data_view.span
        self.count = self.offsets.size // 8 - 1
        if self.count >= UINT32_MAX:
            corrupt("a column's offsets are wrong")

    cdef inline int get(self, size_t row, Span* key) except -1:
        return span_at(self.offsets, self.data, row, key)

    cdef inline bint has_word_at(self, Span key) noexcept:
        return key.data + 8 <= self.data.data + self.data.size

    cdef inline uint64_t word_of(self, Span key) noexcept:
        if self.has_word_at(key):
            return padded_word(key.data, key.size)
        return first_word(key.data, key.size)


cdef struct Slot:
    uint64_t word  # a key of up to 8 bytes, or else a hash that starts with 0, as no key does
    uint32_t number  # plus 1; 0 if the slot is free


@cython.final
cdef class KeyTable:
    cdef Arena slots, offsets, data
    cdef size_t count, bits

    def __cinit__(self):
        memset(extend(&self.offsets, 8), 0, 8)
        reserve(&self.data, 0)
        self.resize(8)

    def __dealloc__(self):
        release(&self.slots)
        release(&self.offsets)
        release(&self.data)

    def __len__(self):
        return self.count

    @property
    def key_bytes(self):
        return self.data.size

    def add(self, offsets, data):
        cdef Keys given = Keys(offsets, data)
        cdef size_t before = self.count
        cdef bytes new = new_numbers(given.count)
        numbers = self.look_up(given, numbers_in(new))
        return numbers, new[:4 * (self.count - before)]

    def find(self, offsets, data):
        return self.look_up(Keys(offsets, data), NULL)

    cdef bytes look_up(self, Keys given, uint32_t* new_rows):
        """Each key's number. With `new_rows`, it adds unknown keys, and lists their rows there."""
        cdef bytes result = new_numbers(given.count)
        cdef Span[BLOCK] block
        cdef uint64_t[BLOCK] words
        cdef size_t index, size, first = 0
        cdef Slot* slot
        while first < given.count:
            size = min(<size_t>BLOCK, given.count - first)
            if new_rows and 2 * (self.count + size) > 1ULL << self.bits:
                self.resize(self.bits + 1)
            for index in range(size):
                given.get(first + index, &block[index])
                words[index] = (
                    given.word_of(block[index]) if block[index].size <= 8 else hash_of(block[index])
                )
                prefetch(<Slot*>self.slots.data + self.home_of(words[index]))
            for index in range(size):
                slot = self.slot_of(words[index], block[index])
                if new_rows and not slot.number:
                    self.fill(slot, words[index], block[index])
                    new_rows[0], new_rows = first + index, new_rows + 1
                numbers_in(result)[first + index] = slot.number - 1 if slot.number else self.count
            first += size
        return result

    cdef inline size_t home_of(self, uint64_t word) noexcept:
        return mixed(mixed(word)) & (1ULL << self.bits) - 1

    cdef inline Slot* slot_of(self, uint64_t word, Span key) noexcept:
        """The key's slot, or the free one that it would get."""
        cdef size_t index = self.home_of(word)
        cdef Slot* slot = <Slot*>self.slots.data + index
        while slot.number and not (
            slot.word == word and (key.size <= 8 or self.is_key(slot.number - 1, key))
        ):
            index = index + 1 & (1ULL << self.bits) - 1
            slot = <Slot*>self.slots.data + index
        return slot

    cdef inline bint is_key(self, size_t number, Span key) noexcept:
        cdef uint64_t* ends = <uint64_t*>self.offsets.data + number
        if ends[1] - ends[0] != key.size:
            return False
        return not memcmp(self.data.data + ends[0], key.data, key.size)

    cdef inline int fill(self, Slot* slot, uint64_t word, Span key) except -1:
        if self.count + 1 == UINT32_MAX:
            raise MemoryError
        reserve(&self.offsets, 8)
        put(&self.data, key.data, key.size)
        (<uint64_t*>extend(&self.offsets, 8))[0] = self.data.size
        self.count += 1
        slot[0] = Slot(word, self.count)
        return 0

    cdef int resize(self, size_t bits) except -1:
        cdef Arena old = self.slots, new = Arena(NULL, 0, 0)
        cdef size_t at, index
        memset(extend(&new, sizeof(Slot) << bits), 0, sizeof(Slot) << bits)
        self.slots, self.bits = new, bits
        for at in range(old.size // sizeof(Slot)):
            if (<Slot*>old.data)[at].number:
                index = self.home_of((<Slot*>old.data)[at].word)
                while (<Slot*>new.data)[index].number:
                    index = index + 1 & (1ULL << bits) - 1
                (<Slot*>new.data)[index] = (<Slot*>old.data)[at]
        release(&old)
        return 0


@cython.final
cdef class CodeTable:
    """A slot for each possible row of codes, holding its number plus 1. A null is the last code."""

    cdef Arena slots
    cdef list sizes

    def __cinit__(self, sizes):
        self.sizes = list(sizes)
        cdef uint32_t count = prod(map(add, self.sizes, repeat(1)))
        memset(extend(&self.slots, 4 * <size_t>count), 0, 4 * <size_t>count)

    def __dealloc__(self):
        release(&self.slots)

    def find(self, columns, size_t count, ask):
        cdef bytes result = new_numbers(count), new = new_numbers(count)
        cdef uint32_t* places = numbers_in(result)
        cdef uint32_t* slots = <uint32_t*>self.slots.data
        cdef size_t row, size, found = 0
        cdef uint64_t code
        cdef Column column
        cdef View asked
        memset(places, 0, 4 * count)
        for cells, size in zip(columns, self.sizes, strict=True):
            column = Column(cells, count)
            if column.kind != INT:
                raise ValueError("these cells are no codes")
            for row in range(count):
                code = word_at(column.data.data + 8 * (column.first + row))
                if is_null(column, column.first + row):
                    code = size
                elif code >= size:
                    corrupt("a code is not in its dictionary")
                places[row] = places[row] * (size + 1) + code
        for row in range(count):
            if not slots[places[row]]:
                slots[places[row]], numbers_in(new)[found] = 1, row
                found += 1
        if found:
            asked = View(ask(new[:4 * found]))
            if asked.span.size != 4 * found:
                raise ValueError("each new code needs a number")
            for row in range(found):
                slots[places[numbers_in(new)[row]]] = number_at(asked.span, row) + 1
        for row in range(count):
            places[row] = slots[places[row]] - 1
        return result


def encode_rows(columns, size_t count, bint is_tuple):
    cdef list checked = list(map(Column, columns, repeat(count)))
    cdef Column column
    cdef Arena arena = Arena(NULL, 0, 0)
    cdef size_t row, start, at
    cdef bytes offsets = PyBytes_FromStringAndSize(NULL, 8 * (count + 1))
    cdef int64_t* ends = <int64_t*>PyBytes_AS_STRING(offsets)
    ends[0] = 0
    try:
        reserve(&arena, 8 * count * len(checked))
        for row in range(count):
            if is_tuple:
                put_byte(&arena, keys.TUPLE)
            for column in checked:
                start = arena.size
                put_cell(&arena, column, column.first + row)
                if column.descending:
                    put_byte(&arena, keys.END)
                    for at in range(start, arena.size):
                        arena.data[at] ^= 0xFF
            if is_tuple:
                put_byte(&arena, keys.END)
            ends[row + 1] = arena.size
        return offsets, bytes_of(Span(arena.data, arena.size))
    finally:
        release(&arena)


@cython.cdivision(True)
def hash_partitions(columns, size_t count, bint is_tuple, uint32_t reducers):
    cdef Column column
    cdef Arena spare = Arena(NULL, 0, 0)
    cdef size_t row
    cdef uint64_t hashed
    cdef bytes result = new_numbers(count)
    cdef uint32_t* numbers = numbers_in(result)
    if not reducers:
        raise ZeroDivisionError
    memset(numbers, 0, 4 * count)
    try:
        for column in map(Column, columns, repeat(count)):
            for row in range(count):
                hashed = hash_cell(column, column.first + row, &spare)
                numbers[row] = (numbers[row] * MULTIPLIER + hashed) % PRIME if is_tuple else hashed
    finally:
        release(&spare)
    for row in range(count):
        numbers[row] %= reducers
    return result


def range_partitions(offsets, data, boundaries):
    cdef Keys given = Keys(offsets, data)
    cdef Ranges ranges = Ranges(tuple(boundaries))
    cdef bytes result = new_numbers(given.count)
    cdef uint8_t[8] padded
    cdef size_t row
    cdef Span key
    for row in range(given.count):
        given.get(row, &key)
        if not given.has_word_at(key):  # which `find` reads
            memset(padded, 0, 8)
            memcpy(padded, key.data, key.size)
            key.data = padded
        numbers_in(result)[row] = ranges.find(key)
    return result


def sorted_rows(offsets, data):
    # If all keys fit in 8 bytes, an item's `place` is its row. Otherwise each key is copied to
    # `copies`, just after its row's number, and `place` says where.
    cdef Keys given = Keys(offsets, data)
    cdef size_t row, size = 0, count = given.count
    cdef bytes result = new_numbers(count)
    cdef Arena memory = Arena(NULL, 0, 0), copies = Arena(NULL, 0, 0)
    cdef Span key
    cdef bint all_fit = True
    cdef Item* items
    cdef uint8_t* to
    try:
        items = <Item*>extend(&memory, 2 * count * sizeof(Item))
        for row in range(count):
            given.get(row, &key)
            items[row] = Item(given.word_of(key), row, key.size)
            all_fit &= key.size <= 8
            size += key.size
        if max(size, size // 8 + 2 * count) >= UINT32_MAX:
            raise MemoryError
        reserve(&copies, 0 if all_fit else size + 12 * count + 8)
        for row in range(0 if all_fit else count):
            given.get(row, &key)
            items[row].place = (copies.size + 11) // 8
            extend(&copies, 8 * <size_t>items[row].place - copies.size + key.size)
            to = copies.data + 8 * <size_t>items[row].place
            (<uint32_t*>to)[-1] = row
            copy(to, key.data, key.size)
        sort_items(items, items + count, count, copies.data)
        for row in range(count):
            if all_fit:
                numbers_in(result)[row] = items[row].place
                continue
            if row + AHEAD < count:
                prefetch(copies.data + 8 * <size_t>items[row + AHEAD].place - 4)
            numbers_in(result)[row] = (<uint32_t*>(copies.data + 8 * <size_t>items[row].place))[-1]
        return result
    finally:
        release(&memory)
        release(&copies)


def number_runs(offsets, data):
    cdef Keys given = Keys(offsets, data)
    cdef size_t row, found = 0, count = given.count
    cdef bytes result = new_numbers(count), numbers = new_numbers(count)
    cdef Span key, last = Span(NULL, 0)
    cdef uint64_t word, last_word = 0
    for row in range(count):
        given.get(row, &key)
        word = given.word_of(key)
        numbers_in(result)[found] = row
        found += (
            not row
            or word != last_word
            or key.size != last.size
            or (key.size > 8 and memcmp(key.data, last.data, key.size) != 0)
        )
        numbers_in(numbers)[row], last, last_word = found - 1, key, word
    return numbers, result[:4 * found]


cdef inline int put_cell(Arena* arena, Column column, size_t at) except -1:
    cdef Span text
    cdef uint64_t word
    cdef int64_t days
    if is_null(column, at) or (column.kind == OBJECTS and column.objects[at] is None):
        return put_byte(arena, LAST if column.nulls_last else keys.NONE)
    if column.kind == OBJECTS:
        return keys.put_key(arena, column.objects[at])
    if column.kind >= TEXT:
        span_at(column.offsets, column.data, at, &text)
        if column.kind == UUID:
            return put_text(arena, <keys.KeyTag>UUID_TAG, text)
        return put_text(arena, keys.STR if column.kind == TEXT else keys.BYTES, text)
    word = word_at(column.data.data + 8 * at)
    if column.kind == INT or (column.kind == UNSIGNED and word <= <uint64_t>INT64_MAX):
        return keys.put_integer(arena, <int64_t>word)
    if column.kind == UNSIGNED:
        return keys.put_key(arena, word)
    if column.kind == FLOAT:
        if keys.put_float(arena, as_float(word)) == keys.RARE:
            keys.put_key(arena, as_float(word))
        return 0
    days = ordinal_of(column, <int64_t>word)
    if column.kind == AWARE_MICROSECONDS:
        put_byte(arena, keys.AWARE)
        return put_word(arena, word ^ 1ULL << 63, 8)
    if column.kind == DAYS:
        return put_word(arena, <uint64_t>keys.DATE << 24 | packed_ordinal(days), 4)
    put_word(arena, <uint64_t>keys.NAIVE << 24 | packed_ordinal(days), 4)
    return put_word(arena, <int64_t>word % DAY_MICROSECONDS, 5)


cdef inline int64_t hash_cell(Column column, size_t at, Arena* spare) except -1:
    cdef Span text
    cdef uint64_t word
    cdef double number
    if is_null(column, at):
        return 0
    if column.kind == OBJECTS:
        spare.size, key = 0, column.objects[at]
        if keys.put_key(spare, key) == keys.RARE:
            return hashing.hash_key(plain_key(key))
        return hash_encoded(Span(spare.data, spare.size))
    if column.kind >= TEXT:
        span_at(column.offsets, column.data, at, &text)
        return crc_of(text)
    word = word_at(column.data.data + 8 * at)
    if column.kind == INT:
        return hash_int(<int64_t>word)
    if column.kind == UNSIGNED:
        return spread(hash(word))
    if column.kind == FLOAT:
        number = as_float(word)
        if -9e18 < number < 9e18 and number == floor(number):
            return hash_int(<int64_t>number)
        return spread(hash(number)) if number == number else 0
    cdef int64_t days = ordinal_of(column, <int64_t>word)
    return hash_int(days if column.kind == DAYS else <int64_t>word)


cdef inline int64_t ordinal_of(Column column, int64_t count) except -1:
    cdef int64_t days = count if column.kind == DAYS else count // DAY_MICROSECONDS
    if not -EPOCH_ORDINAL < days <= LAST_ORDINAL - EPOCH_ORDINAL:
        raise OverflowError("date value out of range")
    return days + EPOCH_ORDINAL


cdef inline uint64_t mixed(uint64_t word) noexcept:
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    return word ^ word >> 29


cdef inline uint64_t hash_of(Span key) noexcept:
    """The hash of a key with more than 8 bytes."""
    cdef uint64_t word = key.size
    cdef size_t index
    for index in range((key.size - 1) >> 3):
        word = mixed(word ^ word_at(key.data + 8 * index))
    return mixed(word ^ word_at(key.data + key.size - 8)) >> 8


cdef inline int put_text(Arena* arena, keys.KeyTag tag, Span text) except -1:
    """Unlike `put_short_text`, it reads nothing before the text."""
    if has_below(text, 1):
        return keys.put_escaped(arena, tag, text)
    cdef uint8_t* to = extend(arena, text.size + 2)
    to[0] = tag
    copy(to + 1, text.data, text.size)[0] = 0
    return 0


@cython.cdivision(True)
cdef inline uint64_t packed_ordinal(uint64_t ordinal) noexcept:
    """`packed_date` of that day. Years begin in March here, so that a leap day comes last."""
    cdef uint64_t days = ordinal + 305  # since 1 March of the year 0
    cdef uint64_t centuries = (4 * days + 3) // 146_097
    days -= 146_097 * centuries // 4
    cdef uint64_t years = (4 * days + 3) // 1461
    days -= 1461 * years // 4
    cdef uint64_t months = (5 * days + 2) // 153
    days -= (153 * months + 2) // 5
    years += 100 * centuries + (months >= 10)
    return years << 9 | (months + 2) % 12 + 1 << 5 | days + 1


cdef inline int64_t hash_int(int64_t number) except -1:
    """Python's hash of an int below 2**61 - 1 is that int, and of -1 it is -2."""
    if -(1LL << 60) < number < 1LL << 60:
        return spread(number - (number == -1))
    return spread(hash(number))


@cython.cdivision(True)
cdef inline int64_t spread(int64_t hashed) noexcept:
    cdef int64_t rest = hashed % <int64_t>PRIME
    return <uint64_t>(rest + <int64_t>PRIME * (rest < 0)) * MULTIPLIER % PRIME
