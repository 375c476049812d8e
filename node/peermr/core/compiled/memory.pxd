from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept
    int leading_zeros "__builtin_clzll"(uint64_t word) noexcept
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t word) noexcept
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* sum) noexcept
    const bint LITTLE_ENDIAN "PY_LITTLE_ENDIAN"
    bint unlikely(bint condition) noexcept


cdef enum:
    SPARE_BYTES = 16  # always allocated past an arena's end, so that two words can be read there
    MAX_VARINT_BYTES = 10


cdef struct Arena:  # bytes that grow at their end; all zero when empty
    uint8_t* data
    size_t size
    size_t capacity


cdef struct Span:  # bytes that someone else owns
    const uint8_t* data
    size_t size


cdef int grow(Arena* arena, size_t more) except -1
cdef void release(Arena* arena) noexcept
cdef int corrupt(str what) except -1


cdef inline uint8_t* reserve(Arena* arena, size_t more) except NULL:
    """Room at the arena's end. Pointers into the arena are void after this."""
    if unlikely(more + SPARE_BYTES > arena.capacity - arena.size):
        grow(arena, more)
    return arena.data + arena.size


cdef inline uint8_t* extend(Arena* arena, size_t more) except NULL:
    """Like `reserve`, and counts the room as used."""
    cdef uint8_t* start = reserve(arena, more)
    arena.size += more
    return start


cdef inline uint8_t* copy(uint8_t* to, const uint8_t* data, size_t size) noexcept:
    """Returns the copy's end. A few bytes take two moves that overlap, and no call."""
    if size > 16:
        memcpy(to, data, size)
    elif size >= 8:
        memcpy(to, data, 8)
        memcpy(to + size - 8, data + size - 8, 8)
    elif size >= 4:
        memcpy(to, data, 4)
        memcpy(to + size - 4, data + size - 4, 4)
    elif size:
        to[0], to[size >> 1], to[size - 1] = data[0], data[size >> 1], data[size - 1]
    return to + size


cdef inline uint8_t* copy_padded(uint8_t* to, Span span) noexcept:
    """A quicker `copy`, from where 16 bytes can be read to where they may be written."""
    if span.size > 16:
        memcpy(to, span.data, span.size)
    else:
        memcpy(to, span.data, 16)
    return to + span.size


cdef inline int put(Arena* arena, const void* data, size_t size) except -1:
    copy(extend(arena, size), <const uint8_t*>data, size)
    return 0


cdef inline int put_byte(Arena* arena, uint8_t byte) except -1:
    extend(arena, 1)[0] = byte
    return 0


cdef inline size_t write_varint(uint8_t* to, uint64_t number) noexcept:
    cdef size_t size = 0
    while number >= 0x80:
        to[size] = <uint8_t>number | 0x80
        number >>= 7
        size += 1
    to[size] = <uint8_t>number
    return size + 1


cdef inline int put_varint(Arena* arena, uint64_t number) except -1:
    cdef size_t size = write_varint(reserve(arena, MAX_VARINT_BYTES), number)
    arena.size += size
    return 0


cdef inline uint8_t* write_sized(uint8_t* to, Span span) noexcept:
    """Returns the end of what was written."""
    return copy(to + write_varint(to, span.size), span.data, span.size)


cdef inline uint8_t* write_padded(uint8_t* to, Span span) noexcept:
    """The same for `write_sized`."""
    return copy_padded(to + write_varint(to, span.size), span)


cdef inline int put_sized(Arena* arena, Span span) except -1:
    cdef uint8_t* end = write_sized(reserve(arena, MAX_VARINT_BYTES + span.size), span)
    arena.size = end - arena.data
    return 0


cdef inline void write_word(uint8_t* to, uint64_t word) noexcept:
    """Big-endian."""
    if LITTLE_ENDIAN:
        word = swap_bytes(word)
    memcpy(to, &word, 8)


cdef inline int put_word(Arena* arena, uint64_t word, size_t size) except -1:
    """The word's last `size` bytes, from 1 to 8."""
    write_word(extend(arena, size), word << 8 * (8 - size))
    return 0


cdef inline Span span_of(bytes data) noexcept:
    return Span(<const uint8_t*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline bytes bytes_of(Span span):
    return (<const char*>span.data)[:span.size] if span.size else b""


cdef inline const uint8_t* take(Span* rest, uint64_t size) except NULL:
    """The next bytes of a span that is being read."""
    if unlikely(size > rest.size):
        corrupt("it is cut short")
    rest.data += size
    rest.size -= size
    return rest.data - size


cdef inline uint64_t take_varint(Span* rest) except? 0xFFFFFFFFFFFFFFFF:
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int shift
    if rest.size and rest.data[0] < 0x80:
        return take(rest, 1)[0]
    for shift in range(0, 64, 7):
        byte = take(rest, 1)[0]
        number |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return number
    return corrupt("a number is too long")


cdef inline int take_sized(Span* rest, Span* taken) except -1:
    taken.size = take_varint(rest)
    taken.data = take(rest, taken.size)
    return 0


cdef inline uint64_t first_word(const uint8_t* data, size_t size) noexcept:
    """Up to 8 bytes, padded with zeros, as a number that sorts as they do."""
    cdef uint64_t word = 0
    cdef size_t i
    if size >= 8:
        memcpy(&word, data, 8)
        return swap_bytes(word) if LITTLE_ENDIAN else word
    for i in range(size):
        word |= <uint64_t>data[i] << (56 - 8 * i)
    return word


cdef inline uint64_t padded_word(const uint8_t* data, Py_ssize_t size) noexcept:
    """A quicker `first_word`, for where 8 bytes can be read, as in an arena. It has no branch."""
    cdef size_t half = 4 * min(max(size, 0), 8)  # C cannot shift by 64 at once
    return first_word(data, 8) & ~(~0ULL >> half >> half)


cdef inline uint64_t word_at(const uint8_t* data) noexcept:
    """In the processor's own byte order."""
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline uint64_t last_word(Span span) noexcept:
    """A word that holds the last 8 bytes, or each of 1 to 7, in any order and with no others."""
    cdef const uint8_t* data = span.data
    cdef uint32_t first, last
    if span.size >= 8:
        return word_at(data + span.size - 8)
    if span.size >= 4:
        memcpy(&first, data, 4)
        memcpy(&last, data + span.size - 4, 4)
    else:
        first = last = data[0] * 0x0101U | data[span.size >> 1] << 16 | (
            <uint32_t>data[span.size - 1] << 24
        )
    return <uint64_t>first << 32 | last


cdef inline uint64_t bytes_below(uint64_t word, uint8_t limit) noexcept:
    """Not zero if one of the word's bytes is below the limit, which is at most 128."""
    return (word - 0x0101010101010101ULL * limit) & ~word & 0x8080808080808080ULL


cdef inline bint has_below(Span span, uint8_t limit) noexcept:
    cdef uint64_t found = bytes_below(last_word(span), limit) if span.size else 0
    cdef size_t index
    for index in range(span.size >> 3):
        found |= bytes_below(word_at(span.data + 8 * index), limit)
    return found != 0


cdef inline bint is_ascii(Span span) noexcept:
    cdef uint64_t bits = last_word(span) if span.size else 0
    cdef size_t index
    for index in range(span.size >> 3):
        bits |= word_at(span.data + 8 * index)
    return not bits & 0x8080808080808080ULL


cdef inline int compare(Span a, Span b) noexcept:
    """Below, at or above zero, as Python compares bytes."""
    cdef int order = memcmp(a.data, b.data, min(a.size, b.size))
    return order if order else (a.size > b.size) - (a.size < b.size)
