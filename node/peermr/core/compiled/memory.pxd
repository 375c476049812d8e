from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept
    int leading_zeros "__builtin_clzll"(uint64_t word) noexcept
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t word) noexcept
    const bint LITTLE_ENDIAN "PY_LITTLE_ENDIAN"


cdef enum:
    SPARE_BYTES = 16  # always allocated past an arena's end, so that a whole word can be read there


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
    if more + SPARE_BYTES > arena.capacity - arena.size:
        grow(arena, more)
    return arena.data + arena.size


cdef inline uint8_t* extend(Arena* arena, size_t more) except NULL:
    """Like `reserve`, and counts the room as used."""
    cdef uint8_t* start = reserve(arena, more)
    arena.size += more
    return start


cdef inline int put(Arena* arena, const void* data, size_t size) except -1:
    if size:
        memcpy(extend(arena, size), data, size)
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
    cdef size_t size = write_varint(reserve(arena, 10), number)
    arena.size += size
    return 0


cdef inline int put_sized(Arena* arena, Span span) except -1:
    put_varint(arena, span.size)
    return put(arena, span.data, span.size)


cdef inline int put_word(Arena* arena, uint64_t word, size_t size) except -1:
    """The word's last `size` bytes, from 1 to 8, big-endian."""
    word <<= 8 * (8 - size)
    if LITTLE_ENDIAN:
        word = swap_bytes(word)
    memcpy(extend(arena, size), &word, 8)
    return 0


cdef inline Span span_of(bytes data) noexcept:
    return Span(<const uint8_t*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline bytes bytes_of(Span span):
    return (<const char*>span.data)[:span.size] if span.size else b""


cdef inline const uint8_t* take(Span* rest, uint64_t size) except NULL:
    """The next bytes of a span that is being read."""
    if size > rest.size:
        corrupt("it is cut short")
    rest.data += size
    rest.size -= size
    return rest.data - size


cdef inline uint64_t take_varint(Span* rest) except? 0xFFFFFFFFFFFFFFFF:
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int shift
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


cdef inline uint64_t padded_word(const uint8_t* data, size_t size) noexcept:
    """A quicker `first_word`, for at least one byte where 8 can be read, as in an arena."""
    cdef uint64_t word = first_word(data, 8)
    return word if size >= 8 else word & ~(~0ULL >> 8 * size)


cdef inline int compare(Span a, Span b) noexcept:
    """Below, at or above zero, as Python compares bytes."""
    cdef int order = memcmp(a.data, b.data, min(a.size, b.size))
    return order if order else (a.size > b.size) - (a.size < b.size)
