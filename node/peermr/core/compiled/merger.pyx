"""Merging sorted runs, with one chunk of each in memory.

The runs play a tournament. Each match keeps its loser, so when the winner moves on to its next
entry, it need only play again those on its way to the final.
"""

cimport cython
from cpython.ref cimport Py_REFCNT
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from peermr.core.compiled cimport values as value_tags
from peermr.core.compiled.entries cimport (
    Entry,
    Values,
    finish_chunk,
    put_piece,
    sorted_by,
    take_entry,
    take_next,
)
from peermr.core.compiled.intake cimport Intake
from peermr.core.compiled.keys cimport decode_key
from peermr.core.compiled.memory cimport (
    Arena,
    Span,
    add_overflows,
    compare,
    extend,
    first_word,
    padded_word,
    prefetch,
    release,
    span_of,
    take_sized,
    unlikely,
)
from peermr.core.compiled.text_writing cimport put_line, put_text_line
from peermr.core.compiled.values cimport read_int, take_after_key, take_value

from itertools import chain

from peermr.core import rules
from peermr.core.ordering import precedes
from peermr.core.pairs import with_plain_key


cdef enum:
    WORDS_BYTES = 16


cdef struct Head:  # where a run has got to
    # The key's first 15 bytes and then its size, up to 16. These decide most matches.
    uint64_t[2] words
    Entry entry
    Span rest  # of its chunk
    bint has_ended


@cython.final
cdef class Merger:
    cdef readonly object key
    cdef object sort_values
    cdef list runs, held_chunks, compared  # for each run
    cdef Arena memory, chunk
    cdef Head* heads
    cdef size_t* losers  # match n is between the winners of 2n and 2n + 1; run r plays as count + r
    cdef size_t count, winner
    cdef bint has_played, is_in_use
    cdef MergedValues current  # the values of `key`, until `end_key` has counted them
    cdef size_t counted, most
    cdef object fullest_key

    def __cinit__(self, runs, sort_values):
        self.runs = list(map(iter, runs)) or [iter(())]
        self.sort_values, self.count = sort_values, len(self.runs)
        self.held_chunks, self.compared = [None] * len(self.runs), [None] * len(self.runs)
        self.heads = <Head*>extend(&self.memory, self.count * (sizeof(Head) + sizeof(size_t)))
        memset(self.heads, 0, self.memory.size)
        self.losers = <size_t*>(self.heads + self.count)

    def __dealloc__(self):
        release(&self.memory)
        release(&self.chunk)

    @property
    def unread_bytes(self):
        cdef size_t run, size = 0
        for run in range(self.count):
            size += self.heads[run].rest.size
            if run == self.winner and self.current is not None and self.current.merger is self:
                size += self.current.rest.size
            else:
                size += self.heads[run].entry.values.size
        return size

    @property
    def values_read(self):
        return self.counted + (0 if self.current is None else self.current.taken)

    @property
    def fullest(self):
        if self.current is not None and self.current.taken > self.most:
            return self.current.taken, self.key
        return self.most, self.fullest_key

    def reduce(self, reducer, Intake output not None, bint plain_keys, idiom=None):
        cdef bint is_identity = idiom == "identity", is_sum = idiom == "sum"
        cdef Span form
        cdef MergedValues values = None
        self.start()
        try:
            while not self.heads[self.winner].has_ended:
                # Where most keys have one value, a new iterator for each is a seventh of this loop.
                # So it is used again, unless it is held by more than `values` and `current`.
                if values is None or Py_REFCNT(values) > 2:
                    values = MergedValues.__new__(MergedValues)
                form = self.heads[self.winner].entry.form
                key = self.begin_key(values)
                if plain_keys and may_hold_subclass(form):
                    output.add_pairs(with_plain_key(reducer(key, values), key))
                elif is_identity:
                    while values.rest.size or values.refill():
                        output.add_guarded(key, take_next(values))
                    continue
                elif is_sum:
                    add_sum(reducer, key, values, output)
                else:
                    output.add_pairs(reducer(key, values))
                values.close()
        finally:
            self.end_key()

    def groups(self):
        cdef MergedValues values
        self.start()
        try:
            while not self.heads[self.winner].has_ended:
                values = MergedValues.__new__(MergedValues)
                yield self.begin_key(values), values
                values.close()
        finally:
            self.end_key()

    def totals(self):
        cdef MergedValues values = MergedValues.__new__(MergedValues)
        self.start()
        try:
            while not self.heads[self.winner].has_ended:
                key, total = self.begin_key(values), <object>0
                while values.rest.size or values.refill():
                    total = total + take_next(values)
                yield key, total
        finally:
            self.end_key()

    def lines(self, bint of_values=False):
        cdef size_t size, count = 0, chunk_bytes = rules.CHUNK_BYTES
        cdef Span value, rest
        cdef Entry* entry
        self.start()
        while not self.heads[self.winner].has_ended:
            entry = &self.heads[self.winner].entry
            rest, size = entry.values, self.chunk.size
            take_sized(&rest, &value)
            if not (
                put_text_line(&self.chunk, value)
                if of_values
                else not entry.form.size and put_line(&self.chunk, entry.key, value)
            ):
                self.chunk.size = size
                break
            entry.values, count = rest, count + 1
            self.counted += 1
            if self.chunk.size >= 4 * chunk_bytes:
                yield finish_chunk(&self.chunk), count
                count = 0
            if not rest.size:
                self.advance()
        if count:
            yield finish_chunk(&self.chunk), count
        self.is_in_use = False

    def batches(self):
        cdef size_t most_pairs = rules.BATCH_PAIRS, most_bytes = rules.BATCH_BYTES, weight = 0
        cdef list keys = [], values = []
        cdef Entry entry
        cdef Span value
        self.start()
        while not self.heads[self.winner].has_ended:
            entry = self.heads[self.winner].entry
            key = decode_key(entry.key, entry.form)
            while entry.values.size:
                take_sized(&entry.values, &value)
                weight += entry.key.size + value.size
                keys.append(key)
                self.counted += 1
                if value.size and value.data[0] >= value_tags.AFTER_KEY:
                    bare_key = decode_key(entry.key, Span(NULL, 0)) if entry.form.size else key
                    values.append(take_after_key(value, bare_key))
                else:
                    values.append(take_value(&value))
                if <size_t>len(keys) >= most_pairs or weight >= most_bytes:
                    yield keys, values
                    keys, values, weight = [], [], 0
            self.advance()
        if keys:
            yield keys, values

    def chunks(self):
        cdef size_t chunk_bytes = rules.CHUNK_BYTES
        cdef Entry entry
        self.start()
        while not self.heads[self.winner].has_ended:
            entry = self.heads[self.winner].entry
            while entry.values.size:
                put_piece(&self.chunk, &entry, chunk_bytes, False)
                if self.chunk.size >= chunk_bytes:
                    yield finish_chunk(&self.chunk)
            self.advance()
        if self.chunk.size:
            yield finish_chunk(&self.chunk)

    cdef inline begin_key(self, MergedValues values):
        """Point `values` at the winner's, and return its key."""
        cdef Head* head = &self.heads[self.winner]
        self.end_key()
        values.was_cut_short, values.first_code, values.taken = False, None, 0
        values.merger, values.key, values.rest = self, head.entry.key, head.entry.values
        values.words[0], values.words[1] = head.words[0], head.words[1]
        values.owner = values.key_owner = self.held_chunks[self.winner]
        self.key = decode_key(values.key, head.entry.form)
        values.bare_key = None if head.entry.form.size else self.key
        self.current = values
        return self.key

    cdef inline void end_key(self) noexcept:
        if self.current is not None:
            self.counted += self.current.taken
            if self.current.taken > self.most:
                self.most, self.fullest_key = self.current.taken, self.key
            self.current = None

    cdef int start(self) except -1:
        cdef size_t run
        if self.is_in_use:
            raise rules.in_use("a merge's pairs")
        self.is_in_use = True
        if self.has_played:
            return 0
        self.has_played = True
        for run in range(self.count):
            self.read_entry(run)
        self.winner = self.play(1)
        return 0

    cdef Py_ssize_t play(self, size_t match) except -1:
        """Play a match and all that lead to it, and return its winner."""
        if match >= self.count:
            return match - self.count
        cdef size_t winner = self.play(2 * match), loser = self.play(2 * match + 1)
        if self.beats(loser, winner):
            winner, loser = loser, winner
        self.losers[match] = loser
        return winner

    cdef int advance(self) except -1:
        cdef size_t winner = self.winner, match = (self.count + winner) >> 1
        cdef size_t other, is_beaten, swap
        cdef uint64_t first, second, other_first, other_second
        self.read_entry(winner)
        first, second = self.heads[winner].words[0], self.heads[winner].words[1]
        while match:
            other = self.losers[match]
            other_first, other_second = self.heads[other].words[0], self.heads[other].words[1]
            # Who wins cannot be predicted, so that is worked out with no branch.
            is_beaten = (other_second < second) | (other_second == second) & (other < winner)
            is_beaten = (other_first < first) | (other_first == first) & is_beaten
            if unlikely(not (other_first ^ first | other_second ^ second | self.is_whole(second))):
                is_beaten = self.beats(other, winner)
            swap = (other ^ winner) & -is_beaten
            winner, self.losers[match] = winner ^ swap, other ^ swap
            first ^= (first ^ other_first) & -<uint64_t>is_beaten
            second ^= (second ^ other_second) & -<uint64_t>is_beaten
            match >>= 1
        self.winner = winner
        return 0

    cdef inline uint64_t is_whole(self, uint64_t second_word) noexcept:
        """Whether a head's words are all that it is sorted by."""
        return (<uint8_t>second_word < WORDS_BYTES) & (self.sort_values is False)

    cdef inline int read_entry(self, size_t run) except -1:
        cdef Head* head = &self.heads[run]
        head.entry.values.size = 0  # for `unread_bytes`
        while not head.rest.size:
            chunk = self.held_chunks[run] = next(self.runs[run], None)
            if chunk is None:
                head.has_ended, head.words[0], head.words[1] = True, ~0ULL, ~0ULL
                return 0
            head.rest = span_of(<bytes?>chunk)
        take_entry(&head.rest, &head.entry)
        cdef Span key = head.entry.key
        if key.data + WORDS_BYTES <= head.rest.data + head.rest.size:
            head.words[0] = padded_word(key.data, key.size)
            head.words[1] = padded_word(key.data + 8, key.size - 8)
        else:
            head.words[0] = first_word(key.data, key.size)
            head.words[1] = first_word(key.data + 8, key.size - 8) if key.size > 8 else 0
        head.words[1] = head.words[1] & ~0xFFULL | min(key.size, <size_t>WORDS_BYTES)
        prefetch(head.rest.data + 64)  # the processor cannot follow so many runs by itself
        prefetch(head.rest.data + 128)
        if self.sort_values is not False:
            self.compared[run] = None
        return 0

    cdef bint beats(self, size_t run, size_t other) except -1:
        cdef Head* a = &self.heads[run]
        cdef Head* b = &self.heads[other]
        if a.words[0] != b.words[0]:
            return a.words[0] < b.words[0]
        if a.words[1] != b.words[1]:
            return a.words[1] < b.words[1]
        if a.has_ended or b.has_ended:
            return b.has_ended
        cdef int order = 0
        if a.entry.key.size >= WORDS_BYTES:
            order = compare(a.entry.key, b.entry.key)
        if order == 0 and self.sort_values is not False:
            if (a.entry.is_partial or b.entry.is_partial) and is_tied(a.entry.order, b.entry.order):
                if run < other:
                    return not precedes(self.head_value(other), self.head_value(run))
                return precedes(self.head_value(run), self.head_value(other))
            order = compare(a.entry.order, b.entry.order)
        return order < 0 or (order == 0 and run < other)

    cdef head_value(self, size_t run):
        if self.compared[run] is None:
            self.compared[run] = sorted_by(self.heads[run].entry.values, self.sort_values)
        return self.compared[run]


@cython.final
@cython.internal
cdef class MergedValues(Values):
    """One key's values, which may go on through any number of entries and chunks."""

    cdef Merger merger  # None once the key has ended
    cdef uint64_t[2] words
    cdef object error
    cdef bint busy

    cdef bint refill(self) except -1:
        if self.error is not None:  # user code has swallowed it, and took some values for all
            raise self.error
        if self.busy:
            raise rules.in_use("a key's values")
        if self.merger is None:
            return False
        self.busy = True
        try:
            self.merger.advance()
        except BaseException as error:
            self.error = error
            raise
        finally:
            self.busy = False
        cdef Head* head = &self.merger.heads[self.merger.winner]
        if head.words[0] ^ self.words[0] | head.words[1] ^ self.words[1] or (
            self.key.size >= WORDS_BYTES and compare(head.entry.key, self.key) != 0
        ):
            self.merger = None
            return False
        self.rest, self.owner = head.entry.values, self.merger.held_chunks[self.merger.winner]
        return True


cdef int add_sum(reducer, key, MergedValues values, Intake output) except -1:
    """Add up the first values while they are ints of 64 bits. The reducer is for any others."""
    cdef int64_t number, more, total = 0
    cdef Span rest, value
    while values.rest.size or values.refill():
        rest = values.rest
        take_sized(&rest, &value)
        if not read_int(value, &number) or add_overflows(total, number, &more):
            return output.add_pairs(reducer(key, chain([total], values)))
        total, values.rest = more, rest
        values.taken += 1
    return output.add_guarded(key, total)


cdef inline bint may_hold_subclass(Span form) noexcept:
    return form.size > 0 and form.data[0] >= value_tags.TUPLE


cdef inline bint is_tied(Span a, Span b) noexcept:
    return memcmp(a.data, b.data, min(a.size, b.size)) == 0
