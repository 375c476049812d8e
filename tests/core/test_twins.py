"""The compiled core against its twin: the same bytes, runs and spill points."""

import math
import random
from fractions import Fraction
from functools import cmp_to_key
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.core.keys import plain_key, rank
from peermr.core.plain.text_writing import text_lines
from tests.core.halves import (
    COMPILED,
    EDGES,
    PLAIN,
    Land,
    Point,
    each_half,
    keys,
    merger,
    reduce,
    scalars,
    spill,
    values,
)
from tests.support.engine import each, listed, summed


def in_both(work):
    plain, compiled = work(PLAIN), work(COMPILED)
    assert repr(compiled) == repr(plain)
    return compiled


def order_of(a, b):
    return (a > b) - (a < b)


def check_order(a, b):
    first, second = in_both(lambda core: (core.encode_key(a), core.encode_key(b)))
    assert order_of(first, second) == order_of(rank(plain_key(a)), rank(plain_key(b))), (a, b)


@given(keys, keys)
def test_encoded_keys_sort_as_the_keys_do(a, b):
    check_order(a, b)


def test_so_do_the_keys_at_each_edge_of_the_encoding():
    for a in EDGES:
        for b in EDGES:
            check_order(a, b)
            check_order((a, "z"), (b, None))


@given(st.lists(values, max_size=4))
def test_values_have_the_same_bytes_and_come_back_as_they_were(items):
    data = in_both(lambda core: core.encode_pairs(items, items))
    assert repr(in_both(lambda core: core.decode_pairs(data))) == repr((items, items))


@pytest.mark.parametrize("size", range(-12, 1, 3))
def test_both_turn_to_pickle_at_the_same_size_and_depth(size):
    deep = []
    for _ in range(33 + size // 3):
        deep = [deep]
    items = [deep, ["x" * ((1 << 20) + size)]]
    data = in_both(lambda core: core.encode_pairs(items, items))
    assert COMPILED.decode_pairs(data) == (items, items)


@settings(max_examples=60)
@given(st.lists(st.tuples(keys, values), max_size=12), st.booleans())
def test_batches_end_at_the_same_pairs(pairs, shuffled):
    def batches(core):
        found = []
        batcher = core.PairBatcher(lambda *batch: found.append(batch), shuffled)
        batcher.feed(pairs)
        batcher.flush()
        return found

    with patch("peermr.core.rules.BATCH_BYTES", 40):
        assert sum(len(keys) for keys, _ in in_both(batches)) == len(pairs)


@st.composite
def pairs_of(draw, values):
    """Enough to pass through the compiled buffer's queue, with keys that repeat."""
    some_keys, some_values = (draw(st.lists(of, min_size=1, max_size=8)) for of in (keys, values))
    seeded = random.Random(draw(st.integers(0, 9)))
    count = draw(st.sampled_from([5, 150]))
    return [(seeded.choice(some_keys), seeded.choice(some_values)) for _ in range(count)]


limits = st.sampled_from([300, 1500, 1 << 30])
partitions = st.one_of(
    st.tuples(st.integers(1, 7), st.none(), st.none()),
    st.just((3, lambda key, reducers: len(repr(key)) % reducers, None)),
    st.lists(keys.map(PLAIN.encode_key), max_size=2).map(lambda cuts: (3, None, sorted(cuts))),
)


@patch("peermr.core.rules.CHUNK_BYTES", 50)
@settings(max_examples=80)
@given(pairs_of(values), limits, partitions, st.sampled_from([None, each, lambda *_: None]))
def test_runs_and_their_merges_are_the_same(pairs, limit, to, combiner):
    in_both(lambda core: spill(core, pairs, limit=limit, to=to, combiner=combiner))
    runs = spill(COMPILED, pairs, limit=limit)
    in_both(lambda core: list(merger(core, runs).chunks()))
    in_both(lambda core: list(merger(core, runs).batches()))
    groups = in_both(lambda core: reduce(core, runs, listed))
    assert sum(len(group) for _, group in groups) == len(pairs)


@settings(max_examples=60)
@given(pairs_of(st.sampled_from([1, -7, True, 0.5, 2**62, -(2**63), 2**64])), limits)
def test_sums_are_folded_at_the_same_points(pairs, limit):
    runs = in_both(lambda core: spill(core, pairs, limit=limit, sums=True, combiner=summed))
    if not any(type(value) is float for _, value in pairs):
        assert repr(reduce(PLAIN, runs, summed)) == repr(reduce(PLAIN, spill(PLAIN, pairs), summed))


partly_keys = st.tuples(st.integers(0, 2), st.integers(0, 2).map(bytearray), scalars.map(repr))
fractions = st.integers(-2, 2) | st.fractions(-2, 2, max_denominator=3) | st.just(0.5)


@settings(max_examples=80)
@given(
    pairs_of(keys) | pairs_of(partly_keys) | pairs_of(fractions),
    limits,
    st.sampled_from([True, lambda value: (value,)]),
)
def test_sorted_values_are_the_same(pairs, limit, by):
    runs = in_both(lambda core: spill(core, pairs, sort_values=by, limit=limit))
    groups = in_both(lambda core: reduce(core, runs, listed, by))
    assert repr(groups) == repr(
        reduce(COMPILED, spill(COMPILED, pairs, sort_values=by), listed, by)
    )


class Backwards(str):
    def __lt__(self, other):
        return str.__gt__(self, other)


@each_half
@pytest.mark.parametrize(
    ("make", "by"),
    [
        (lambda n: (n, {"n": n}), True),
        (lambda n: (n % 3, bytearray(n % 7), n), True),
        (lambda n: Fraction(n, 3) if n % 2 else n / 4, True),
        (lambda n: Backwards(n), True),
        (lambda n: {"n": n}, cmp_to_key(lambda a, b: b["n"] % 5 - a["n"] % 5)),
    ],
)
def test_values_that_are_no_keys_sort_as_python_sorts_them(core, make, by):
    items = [make(n) for n in random.Random(1).choices(range(50), k=200)]
    runs = spill(core, [("k", item) for item in items], sort_values=by, limit=9000)
    expected = sorted(items, key=None if by is True else by)
    assert len(runs) > 2
    assert repr(reduce(core, runs, listed, by)) == repr([("k", expected)])


@pytest.mark.parametrize("sort_values", [False, True])
def test_many_keys_with_long_common_starts_are_sorted(sort_values):
    seeded = random.Random(1)
    makers = [
        lambda n: n,
        lambda n: math.sin(n),
        lambda n: "x" * (n % 70) + "\0" * (n % 3),
        lambda n: ("a long common start", n % 40, str(n)),
    ]
    pairs = [(seeded.choice(makers)(seeded.randrange(-999, 999)), n % 2) for n in range(6000)]
    in_both(lambda core: spill(core, pairs, sort_values=sort_values, to=(2, None, None)))


def test_a_spill_comes_before_the_mapper_goes_on():
    """Otherwise a mapper and a combiner that share a seeded generator would draw other numbers."""

    def moments(core):
        yielded, found = [], []

        def pairs():
            for n in range(15_000):
                yielded.append(n)
                yield n, "x" * (n % 400)

        core.SortBuffer(False, False, 2 << 20, lambda run: found.append(len(yielded))).feed(pairs())
        return found

    assert len(in_both(moments)) > 2


def doubled(levels):
    return [doubled(levels - 1)] * 2 if levels else "x" * 1000


def test_a_sorted_value_may_hold_one_part_many_times():
    pairs = [(0, (2, doubled(30))), (0, [1, doubled(11), 1]), (0, [1, doubled(11), 0]), (0, (1,))]
    runs = spill(COMPILED, pairs, sort_values=True)
    assert runs == spill(PLAIN, pairs, sort_values=True)
    ends = reduce(COMPILED, runs, lambda _, values: [(v[0], v[2:]) for v in values], True)
    assert ends == [(1, ()), (1, [0]), (1, [1]), (2, ())]


def run_of(core, pairs, *, sums=False, combiner=None, least_bytes=0):
    buffer = core.SortBuffer(False, sums, 1 << 30, None)
    buffer.feed(pairs)
    run = buffer.take()
    if combiner:
        run.combine(combiner, least_bytes)
    return run


def absorbed(core, runs):
    """The chunks of one run that is made of these, with its weight and its number of pairs."""
    buffer = core.SortBuffer(False, False, 0, None)
    for run in runs:
        buffer.absorb(run)
    weight, whole = buffer.weight, buffer.take()
    whole.partition(1, None, None)
    return list(whole.chunks()), weight, whole.pairs


@patch("peermr.core.rules.CHUNK_BYTES", 50)
@settings(max_examples=40)
@given(pairs_of(values), st.integers(0, 150), st.sampled_from([None, each, lambda *_: None]))
def test_absorbed_runs_give_what_their_merge_gives(pairs, cut, combiner):
    def runs(core):
        return [run_of(core, some, combiner=combiner) for some in (pairs[:cut], pairs[cut:])]

    in_both(lambda core: [run.checksum() for run in runs(core)])
    chunks, _, count = in_both(lambda core: absorbed(core, runs(core)))
    apart = [spill(COMPILED, some, combiner=combiner)[0] for some in (pairs[:cut], pairs[cut:])]
    assert repr(reduce(COMPILED, [chunks], listed)) == repr(reduce(COMPILED, apart, listed))
    assert count == len(pairs)


@each_half
@pytest.mark.parametrize("sums", [False, True])
def test_values_of_few_bytes_may_be_left_uncombined(core, sums):
    pairs = [("few", 1), ("many", 1), ("few", 0.5), ("one", 1), ("many", 0.5), ("many", 0.5)]
    run = run_of(core, pairs, sums=sums, combiner=summed, least_bytes=23)
    groups = reduce(core, [absorbed(core, [run])[0]], listed)
    assert groups == [("few", [1, 0.5]), ("many", [2.0]), ("one", [1])]


@each_half
def test_a_checksum_tells_keys_forms_values_and_their_order_apart(core):
    variants = [[(1, 2), (3, 4)], [(3, 4), (1, 2)], [(1.0, 2), (3, 4)], [(1, 2), (3, 5)], []]
    assert len({run_of(core, pairs).checksum() for pairs in variants * 2}) == len(variants)


addends = st.lists(st.sampled_from([1, -7, True, 0.1, 2.0**53, 2**62, -(2**63), 2**64]), min_size=1)


def reduced_as(core, runs, idiom):
    found = []
    output = core.PairBatcher(lambda _, values: found.extend(values), False)
    merger(core, runs).reduce(summed, output, False, idiom)
    output.flush()
    return found


@settings(max_examples=60)
@given(addends, st.sampled_from([120, 1 << 30]))
def test_a_reducer_that_is_known_to_sum_gives_what_sum_gives(numbers, limit):
    runs = spill(COMPILED, [("key", number) for number in numbers], limit=limit)
    assert repr(in_both(lambda core: reduced_as(core, runs, "sum"))) == repr([sum(numbers)])


@each_half
def test_a_buffer_calls_back_once_soon_after_a_weight(core):
    yielded, calls = [], []
    buffer = core.SortBuffer(False, False, 1 << 30, None)
    buffer.call_at(100 * 120, lambda: calls.append(len(yielded)))
    buffer.feed((yielded.append(number) or number, None) for number in range(1000))
    [call] = calls
    assert 100 <= call <= 170


@each_half
def test_texts_of_each_length_with_an_odd_byte_in_each_place(core):
    texts = [
        ("abcdefghijklmnopqrstuvwxyz"[:place] + odd).ljust(size, "z")
        for size in range(20)
        for place in range(size + 1)
        for odd in ("", "\0", "\1", "é")
    ]
    pairs = [(key, key) for key in (*texts, *map(str.encode, texts))]
    runs = spill(core, pairs, limit=20_000)
    assert runs == spill(PLAIN, pairs, limit=20_000)
    assert reduce(core, runs, each) == sorted(pairs, key=lambda pair: rank(pair[0]))


@each_half
@pytest.mark.parametrize("size", [4092, 4093, 4094])
def test_a_large_first_value_keeps_its_place(core, size):
    pairs = [("alone", "x" * size), ("first", "y" * size), ("first", 1), ("last", 2)]
    assert reduce(core, spill(core, pairs, combiner=each), each) == pairs


@each_half
@pytest.mark.parametrize(
    "holder",
    [tuple, iter, lambda pairs: dict(pairs).items(), lambda pairs: map(list, pairs)],
)
def test_pairs_come_from_any_iterable(core, holder):
    pairs, found = [("a", 1), Point("b", 2)], []
    batcher = core.PairBatcher(lambda *batch: found.extend(zip(*batch, strict=True)), False)
    batcher.feed(zip("z", [0], strict=True))
    batcher.map(holder, [(pairs,), (pairs,)])
    batcher.flush()
    assert found == [("z", 0), *pairs, *pairs]


@each_half
def test_a_batch_holds_each_value_as_it_was_when_it_was_yielded(core):
    def pairs():
        inner = []
        deep = shallow = {"a": (1, inner), "b": [inner, {2: inner}]}
        for number in range(12):
            inner.append(number)
            deep = [deep]
            expected.extend([repr(shallow), repr(deep)])
            yield from [(None, shallow), (None, deep)]

    expected, found = [], []
    batcher = core.PairBatcher(lambda _, values: found.extend(values), False)
    batcher.feed(pairs())
    batcher.flush()
    assert list(map(repr, found)) == expected


@each_half
def test_a_batch_holds_a_value_that_holds_itself_or_one_part_many_times(core):
    loop, wide = [], [""] * 100
    loop.append(loop)
    for _ in range(6):
        wide = [wide] * 100
    found = []
    batcher = core.PairBatcher(lambda keys, values: found.extend(keys + values), False)
    batcher.feed([(loop, wide)])
    batcher.flush()
    assert found[0][0] is found[0] is not loop
    assert found[1][0] is found[1][1] is not wide[0]


@given(st.lists(values, max_size=6), st.integers(0, 7), st.integers(0, 7))
def test_a_share_of_the_pairs_is_decoded(items, start, stop):
    data = COMPILED.encode_pairs(items, items)
    found = in_both(lambda core: core.decode_pairs(data, share=lambda n: slice(start, n - stop)))
    assert repr(found) == repr((items[start : len(items) - stop],) * 2)


fields = st.text('ab\t\n\r"\0é\ud800\ud7ff', max_size=2) | st.text("ab", max_size=20)


@patch("peermr.core.rules.CHUNK_BYTES", 10)
@given(
    st.lists(
        st.tuples(fields | st.just(Land.US), fields | st.none() | st.integers() | st.just(0.5))
    )
)
def test_the_first_pairs_of_a_merge_may_be_taken_as_lines(pairs):
    runs = spill(COMPILED, pairs, limit=500)
    expected, rest = reduce(PLAIN, runs, each), []
    merging = merger(COMPILED, runs)
    pieces = list(merging.lines())
    output = COMPILED.PairBatcher(lambda *batch: rest.extend(zip(*batch, strict=True)), False)
    merging.reduce(each, output, False, "identity")
    output.flush()
    count = sum(count for _, count in pieces)
    assert rest == expected[count:]
    lines = [text_lines([key], [value]) for key, value in expected[:count]]
    assert b"".join(data for data, _ in pieces) == b"".join(lines)


def test_usual_pairs_are_all_taken_as_lines():
    runs = spill(COMPILED, [("b", -1), ("a\tb", None), ("é", "x\ty"), ("b", "")])
    assert list(merger(COMPILED, runs).lines()) == [("a\tb\nb\t-1\nb\t\né\tx\ty\n".encode(), 4)]


def test_a_long_key_with_many_values_is_taken_in_small_pieces():
    pieces = list(merger(COMPILED, spill(COMPILED, [("k" * 999, None)] * 5000)).lines())
    assert sum(count for _, count in pieces) == 5000
    assert max(len(data) for data, _ in pieces) < 1 << 20


@each_half
def test_a_merge_says_how_far_it_has_come(core):
    pairs = [(key, "x" * 99) for key in "abbbc" * 2]
    merge, seen = merger(core, spill(core, pairs) * 2), []

    def reducer(key, values):
        seen.extend((merge.unread_bytes, merge.values_read, merge.fullest) for _ in values)

    assert (merge.unread_bytes, merge.values_read, merge.fullest) == (0, 0, (0, None))
    merge.reduce(reducer, core.PairBatcher(None, False), False)
    unread, read, fullest = zip(*seen, strict=True)
    assert [round(size / 102) for size in unread] == list(range(19, -1, -1))
    assert read == tuple(range(1, 21))
    assert fullest[7:9] == ((4, "a"), (5, "b"))
    assert (merge.unread_bytes, merge.values_read, merge.fullest) == (0, 20, (12, "b"))

    merge = merger(core, spill(core, [(key, 1) for key, _ in pairs]))
    merge.reduce(lambda k, values: [(k, sum(values))], core.PairBatcher(None, False), False, "sum")
    assert (merge.values_read, merge.fullest) == (10, (6, "b"))
