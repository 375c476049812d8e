from libc.stdint cimport int64_t, uint8_t, uint64_t

from peermr.core.compiled.memory cimport (
    Arena,
    Span,
    bytes_below,
    first_word,
    leading_zeros,
    put_byte,
    put_word,
    reserve,
    write_word,
)


cdef enum KeyTag:
    END = 1
    NONE, MINUS_INFINITY, NEGATIVE, POSITIVE, INFINITY, NAN
    STR, BYTES, DATE, NAIVE, AWARE, TUPLE
    MORE = 0xFF


cdef enum Outcome:  # of encoding an item; a tuple's is the highest of its items'
    EXACT  # the bytes give it back
    INEXACT  # they may not
    RARE  # it is not for this module
    UNORDERED  # it is a dict, and the bytes stop before it


cdef int put_key(Arena* arena, key) except -1
cdef int put_form(Arena* arena, key) except -1
cdef bint put_order(Arena* arena, item) except -1
cdef int put_escaped(Arena* arena, KeyTag tag, Span text) except -1
cdef int put_float(Arena* arena, double number) except -1
cdef take_key(Span* rest, int depth)
cdef decode_key(Span key, Span form)


cdef inline int put_integer(Arena* arena, int64_t number) except -1:
    cdef uint64_t magnitude = -<uint64_t>number if number < 0 else <uint64_t>number
    cdef uint64_t inverter = ~0ULL if number < 0 else 0
    cdef size_t size = 8 - (leading_zeros(magnitude) >> 3) if magnitude else 0
    put_byte(arena, NEGATIVE if number < 0 else POSITIVE)
    put_byte(arena, size ^ inverter)
    return put_word(arena, magnitude ^ inverter, size) if size else 0


cdef inline bint put_short_text(Arena* arena, KeyTag tag, Span text) except -1:
    """False unless it has 1 to 16 bytes, none of them zero. It must be a str's or a bytes' own.

    A branch on a word's length would be mispredicted every other time. So this reads two words,
    which may overlap each other and the object's header, and shifts out what is not text.
    """
    if not 0 < text.size <= 16:
        return False
    cdef size_t in_first = min(text.size, <size_t>8), unused_bits = 64 - 8 * in_first
    cdef uint64_t first = first_word(text.data + in_first - 8, 8) << unused_bits
    cdef uint64_t last = first_word(text.data + text.size - 8, 8) << unused_bits
    cdef uint64_t padding = (1ULL << unused_bits) - 1
    if bytes_below(first | padding, 1) | bytes_below(last | padding, 1):
        return False
    cdef uint8_t* to = reserve(arena, 18)
    to[0] = tag
    write_word(to + 1, first)
    write_word(to + 1 + text.size - in_first, last)
    to[1 + text.size] = 0
    arena.size += text.size + 2
    return True
