"""Which reducer gets an encoded key. The hash is `hash_key`, of ../partitions.py."""

from libc.stdint cimport uint8_t, uint64_t

from peermr.core.compiled cimport keys
from peermr.core.compiled.memory cimport (
    compare,
    first_word,
    padded_word,
    put,
    release,
    span_of,
    take,
    unlikely,
)

from peermr.core import partitions

cdef int64_t PRIME = partitions.PRIME
cdef int64_t MULTIPLIER = partitions.MULTIPLIER

cdef uint32_t[256] crc_table


cdef void fill_crc_table() noexcept:
    """For the CRC-32 of zlib, which is not linked since users may lack its headers."""
    cdef uint32_t byte, crc
    for byte in range(256):
        crc = byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xEDB88320U if crc & 1 else 0)
        crc_table[byte] = crc


fill_crc_table()


cdef int64_t hash_encoded(Span key) except -1:
    """Only for keys that this process has encoded, which are whole, and that are not rare."""
    return hash_item(&key)


cdef uint32_t crc_of(Span text) noexcept:
    cdef uint32_t crc = 0xFFFFFFFFU
    cdef size_t at
    for at in range(text.size):
        crc = crc_table[<uint8_t>crc ^ text.data[at]] ^ crc >> 8
    return crc ^ 0xFFFFFFFFU


cdef class Ranges:
    """The ranges of a step in total order, which begin at these encoded keys."""

    def __cinit__(self, tuple boundaries not None):
        cdef uint64_t word
        cdef Span key
        self.boundaries = boundaries
        for boundary in boundaries:
            key = span_of(<bytes?>boundary)
            word = first_word(key.data, key.size)
            put(&self.words, &word, 8)

    def __dealloc__(self):
        release(&self.words)

    cdef size_t find(self, Span key) noexcept:
        """The key is in an arena."""
        cdef size_t half, at, low = 0, count = self.words.size // 8 + 1
        cdef uint64_t* words = <uint64_t*>self.words.data
        cdef uint64_t word = padded_word(key.data, key.size)
        cdef size_t is_past
        while count > 1:
            half = count >> 1
            at = low + half - 1
            is_past = word > words[at]
            if unlikely(word == words[at]):
                is_past = compare(key, span_of(<bytes>self.boundaries[at])) >= 0
            low += half & -is_past  # a branch here would be mispredicted every other time
            count -= half
        return low


cdef int64_t hash_item(Span* rest) except -1:
    cdef uint8_t tag = rest.data[0]
    cdef int64_t total = 0
    cdef object item
    if tag == keys.STR or tag == keys.BYTES:
        return hash_terminated(rest)
    if tag == keys.TUPLE:
        take(rest, 1)
        while rest.data[0] != keys.END:
            total = (total * MULTIPLIER + hash_item(rest)) % PRIME
        take(rest, 1)
        return total
    if tag == keys.AWARE:
        item = <int64_t>(first_word(take(rest, 9) + 1, 8) ^ 1ULL << 63)
    else:
        item = keys.take_key(rest, 0)
    if tag == keys.NEGATIVE or tag == keys.POSITIVE or tag == keys.AWARE:
        return <int64_t>hash(item) % PRIME * MULTIPLIER % PRIME
    return partitions.hash_key(item)


cdef int64_t hash_terminated(Span* rest) except -1:
    cdef uint32_t crc = 0xFFFFFFFFU
    cdef size_t at = 1
    while rest.data[at] or (at + 1 < rest.size and rest.data[at + 1] == keys.MORE):
        crc = crc_table[<uint8_t>crc ^ rest.data[at]] ^ crc >> 8
        at += 1 if rest.data[at] else 2
    take(rest, at + 1)
    return crc ^ 0xFFFFFFFFU
