"""Bad data and unruly user code end in an exception, and leave nothing behind."""

import enum
import gc
import itertools
import resource
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.core.classes import class_names
from peermr.core.rules import CorruptData
from peermr.errors import InputError
from tests.core.halves import COMPILED, PLAIN, Box, Land, Point, each_half, merger, reduce, spill
from tests.core.leaks import held_bytes
from tests.support.engine import each, listed, summed

SAMPLE = [
    (("é", 1.5, None), {"name": [1, 2.0, b"b"], 3: (Decimal(1), datetime(2020, 1, 1))}),
    (Point(Land.US, [-(2**70)]), {1j}),
    (0, [Box({1}), Point(frozenset(), 2)]),
    ("word", 10**30),
    ("word", "x" * 300),
]


def nested(depth):
    item = ()
    for _ in range(depth):
        item = (item,)
    return item


@each_half
@pytest.mark.parametrize("pair", [(nested(200_000), 0), (0, nested(200_000))], ids=["key", "value"])
def test_a_pair_that_is_nested_too_deep_is_refused(core, pair):
    with pytest.raises(InputError, match=r"nested more than 200 deep|cannot be pickled"):
        spill(core, [pair])


def doubled(key, levels):
    for _ in range(levels):
        key = (key, key)
    return key


@each_half
def test_a_key_that_holds_one_part_too_often_is_refused(core):
    loop = [0] * 400_000
    loop[0] = loop
    for key in (doubled(0, 30), loop):
        with pytest.raises(InputError, match="more than 1,000,000 items"):
            spill(core, [(key, 1)])
    with pytest.raises(InputError, match="may take 1 GiB"):
        spill(core, [(doubled("a" * 100_000, 17), 1)])


@each_half
def test_a_long_key_comes_back(core):
    pair = doubled("a" * 2000, 10), 1
    assert reduce(core, spill(core, [pair], to=(2, None, None)), each) == [pair]


@each_half
def test_the_deepest_key_comes_back(core):
    pair = nested(199), nested(199)
    assert reduce(core, spill(core, [pair], to=(2, None, None)), each) == [pair]


@each_half
def test_stored_bytes_that_are_nested_too_deep_are_corrupt(core):
    with pytest.raises(CorruptData):
        core.decode_pairs(b"\x09\x01" * 200_000)
    with pytest.raises(CorruptData):
        list(core.Merger([[b"\xff\x7f" + b"\x0d" * 16_383 + b"\0\0\2\1\0"]], False).batches())


def outcome(decode):
    try:
        return repr(decode())
    except (CorruptData, ValueError, TypeError, ArithmeticError):
        return "refused"


@given(st.integers(0, 999), st.integers(0, 255), st.integers(0, 999))
def test_both_halves_read_damaged_bytes_alike(place, byte, end):
    pairs = [SAMPLE[0], *SAMPLE[3:]]  # none that is pickled, as damaged pickles may do anything
    [[(_, chunk)]] = spill(PLAIN, pairs)
    for data, decode in (
        (chunk, lambda core, data: list(core.Merger([[data]], False).batches())),
        (
            PLAIN.encode_pairs(*map(list, zip(*pairs, strict=True))),
            lambda core, data: core.decode_pairs(data),
        ),
    ):
        damaged = bytearray(data)
        damaged[place % 90] = 0 if byte in (14, 17, 18, 19) else byte  # tags that unpickle
        plain, compiled = (
            outcome(lambda: decode(core, bytes(damaged[:end])))  # noqa: B023
            for core in (PLAIN, COMPILED)
        )
        assert compiled == plain


@each_half
@pytest.mark.parametrize("role", ["reducer", "combiner"])
def test_values_that_are_kept_past_their_call_cannot_be_read(core, role):
    kept = {}

    def keep(key, values):
        kept[key] = values
        yield key, sum(values) if key == "drained" else next(values)

    pairs = [(key, 1) for key in ("drained", "begun")] * 3
    if role == "reducer":
        reduce(core, spill(core, pairs), keep)
    else:
        spill(core, pairs, combiner=keep)
    gc.collect()
    with pytest.raises(InputError, match="second pass"):
        list(kept["drained"])
    with pytest.raises(InputError, match="make a list of them"):
        next(kept["begun"])


@each_half
def test_code_that_runs_while_a_pair_is_copied_cannot_add_another(core):
    buffer = core.SortBuffer(False, False, 1 << 30, None)

    class Meddler:
        def __reduce__(self):
            buffer.feed([("k", "x" * 99_999)])

    with pytest.raises(RuntimeError, match="in use"):
        buffer.feed([("k", Meddler())])
    buffer.feed([("k", 1)])
    run = buffer.take()
    run.partition(1, None, None)
    assert reduce(core, [list(run.chunks())], listed) == [("k", [1])]


@each_half
def test_code_that_runs_while_values_are_fetched_cannot_fetch_more(core):
    current = []

    def chunks():
        for _, chunk in spill(core, [("k", "x" * 99_999)] * 3)[0]:
            yield chunk
            next(current[0])

    def reducer(key, values):
        current.append(values)
        yield key, list(values)

    with pytest.raises(RuntimeError, match="in use"):
        core.Merger([chunks()], False).reduce(reducer, core.PairBatcher(None, False), False)


def test_a_signal_stops_pairs_that_no_python_code_makes():
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            spill(COMPILED, itertools.repeat(("k", 1)), sums=True)
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_running_out_of_memory_is_an_exception():
    script = f"""
import itertools, resource
from peermr.core.compiled.buffer import SortBuffer
resource.setrlimit({resource.RLIMIT_AS}, (200 << 20, 200 << 20))
big = "x" * 100_000
for pairs in (itertools.repeat(("k", big)), ((big + str(n), 0) for n in itertools.count())):
    try:
        SortBuffer(False, False, 1 << 40, None).feed(pairs)
    except MemoryError:
        print("refused")
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"refused"] * 2


def failing(key, values):
    yield key, next(values)
    raise ValueError


def returning(key, values):
    yield key, 0
    return [(key, 1)]


def test_the_compiled_core_leaks_nothing_whether_it_ends_well_or_not():
    def work():
        runs = spill(COMPILED, SAMPLE * 3, combiner=each, limit=900, to=(3, None, None))
        reduce(COMPILED, runs, listed)
        list(merger(COMPILED, runs).batches()), list(merger(COMPILED, runs).chunks())
        spill(COMPILED, ((n % 3, n + 999) for n in range(70)), sums=True, combiner=summed)
        by = {"sort_values": lambda value: (0, {})}
        reduce(COMPILED, spill(COMPILED, SAMPLE * 2, limit=900, **by), each, **by)
        COMPILED.decode_pairs(COMPILED.encode_pairs(SAMPLE, SAMPLE))
        for fail in (
            lambda: reduce(COMPILED, runs, failing),
            lambda: reduce(COMPILED, runs, returning),
            lambda: spill(COMPILED, SAMPLE, combiner=failing),
            lambda: spill(COMPILED, [*SAMPLE, ({}, 0)]),
            lambda: spill(COMPILED, SAMPLE, to=(2, lambda *_: 2, None)),
            lambda: COMPILED.decode_pairs(COMPILED.encode_pairs(SAMPLE, SAMPLE)[:-5]),
        ):
            with suppress(ValueError, InputError, CorruptData):
                fail()
                pytest.fail("it should have failed")

    def held_after(rounds):
        for _ in range(rounds):
            work()
        return held_bytes(), [sys.getrefcount(x) for x in own]

    # Other threads use such objects as None and the small ints too.
    own = [x for pair in SAMPLE for x in pair if sys.getrefcount(x) < 10]
    assert len(own) > len(SAMPLE)

    tracemalloc.start()
    try:
        (before_bytes, before), (after_bytes, after) = held_after(20), held_after(100)
    finally:
        tracemalloc.stop()
    assert after == before
    assert after_bytes - before_bytes < 100 * 28  # less than the smallest object for each round


@each_half
@pytest.mark.parametrize("change", [list.append, lambda items, _: items.pop()])
def test_a_list_that_changes_while_it_is_encoded_is_an_error(core, change):
    changes = []

    class Meddling(enum.Enum):
        ONLY = 1

        def __getattribute__(self, name):
            if name == "_value_" and changes:
                changes.pop()(items, 0)
            return super().__getattribute__(name)

    items = [Meddling.ONLY, 1, 2]
    with mock.patch.dict(class_names, {Meddling: b"name"}):
        changes.append(change)
        with pytest.raises(RuntimeError, match="a list changed size"):
            core.encode_pairs([0], [items])


def test_a_heap_profiler_sees_no_container_that_is_half_decoded():
    script = """
import gc
from peermr.core.compiled.values import decode_pairs, encode_pairs
def look(phase, _):
    for each in gc.get_objects(0):
        if type(each) in (tuple, list):
            [type(item) for item in each]
data = encode_pairs([0] * 20, [({1}, [{2}, {3}, [4]], {5})] * 20)
gc.callbacks.append(look)
gc.set_threshold(1)
print(decode_pairs(data)[1][-1])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "({1}, [{2}, {3}, [4]], {5})\n"


@each_half
def test_a_runs_steps_can_neither_overlap_nor_be_left_out(core):
    def new_run():
        buffer = core.SortBuffer(False, False, 1 << 30, None)
        buffer.feed([("a", 1), ("a", 2), ("b", 3)])
        return buffer.take()

    for misuse in (
        lambda run: run.combine(lambda *_: run.partition(1, None, None)),
        lambda run: run.partition(2, lambda *_: list(run.chunks()), None),
        lambda run: list(run.chunks()),
        lambda run: (run.partition(1, None, None), run.combine(summed)),
    ):
        with pytest.raises(RuntimeError, match="one step at a time"):
            misuse(new_run())
