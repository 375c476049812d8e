"""A stable radix sort of byte strings, from their first byte on.

Strings that differ must still differ when they are padded with zeros, as encoded keys do.
"""

from libc.string cimport memcpy, memset

from peermr.core.compiled.memory cimport leading_zeros, padded_word, prefetch

cdef enum:
    FEW = 32  # below this, an insertion sort is quicker than counting 256 digits
    AHEAD = 8  # how many items early a string is fetched


cdef void sort_items(Item* items, Item* spare, size_t count, const uint8_t* arena) noexcept:
    """Each item's `word` holds its first bytes. `spare` is room for as many items."""
    sort_from(items, spare, count, arena, 0)


cdef void sort_from(
    Item* items, Item* spare, size_t count, const uint8_t* arena, size_t depth
) noexcept:
    """The items agree in their first `depth` bytes, and `word` holds those that follow."""
    cdef uint32_t[257] starts
    cdef uint64_t differences
    cdef size_t index, digit, largest
    while count > 1:
        differences = 0
        for index in range(count):
            differences |= items[index].word ^ items[0].word
        if not differences:
            depth += 8
            if not load_words(items, count, arena, depth):
                return
            continue
        if count < FEW:
            sort_few(items, spare, count, arena, depth)
            return
        # The digit is the 8 bits from the first in which any two differ.
        distribute(items, spare, count, max(56 - leading_zeros(differences), 0), starts)
        largest = 0
        for digit in range(256):
            if starts[digit + 1] - starts[digit] > starts[largest + 1] - starts[largest]:
                largest = digit
        # The largest pile is left to this loop, so that the recursion stays shallow.
        for digit in range(256):
            count = starts[digit + 1] - starts[digit]
            if count > 1 and digit != largest:
                sort_from(items + starts[digit], spare, count, arena, depth)
        items, count = items + starts[largest], starts[largest + 1] - starts[largest]


cdef void distribute(Item* items, Item* spare, size_t count, int shift, uint32_t* starts) noexcept:
    """Sort by one digit, and leave where each digit's pile starts, and where the last one ends."""
    cdef uint32_t[256] ends
    cdef size_t index
    cdef uint8_t digit
    memset(ends, 0, sizeof(ends))
    for index in range(count):
        ends[<uint8_t>(items[index].word >> shift)] += 1
    starts[0] = 0
    for index in range(256):
        starts[index + 1] = starts[index] + ends[index]
        ends[index] = starts[index]
    for index in range(count):
        digit = <uint8_t>(items[index].word >> shift)
        spare[ends[digit]] = items[index]
        ends[digit] += 1
    memcpy(items, spare, count * sizeof(Item))


cdef bint load_words(Item* items, size_t count, const uint8_t* arena, size_t depth) noexcept:
    """False if every string has ended."""
    cdef bint any_left = False
    cdef size_t index
    cdef Item* item
    for index in range(count):
        if index + AHEAD < count:
            prefetch(bytes_at(items[index + AHEAD], arena) + depth)
        item = &items[index]
        item.word = 0
        if item.size > depth:
            item.word = padded_word(bytes_at(item[0], arena) + depth, item.size - depth)
            any_left = True
    return any_left


cdef void sort_few(
    Item* items, Item* spare, size_t count, const uint8_t* arena, size_t depth
) noexcept:
    """An insertion sort by the words, which are not all equal; then those that are, by the rest."""
    cdef size_t index, to, start = 0
    cdef Item item
    for index in range(1, count):
        item, to = items[index], index
        while to and item.word < items[to - 1].word:
            items[to] = items[to - 1]
            to -= 1
        items[to] = item
    for index in range(1, count + 1):
        if index == count or items[index].word != items[start].word:
            if index - start > 1:
                sort_from(items + start, spare, index - start, arena, depth)
            start = index


cdef inline const uint8_t* bytes_at(Item item, const uint8_t* arena) noexcept:
    return arena + 8 * <size_t>item.place
