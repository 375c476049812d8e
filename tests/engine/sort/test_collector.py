import threading
import tracemalloc
from collections import Counter, OrderedDict
from decimal import Decimal

import numpy as np
import pytest

from peermr.job.definition import Job
from tests.support.engine import each, listed, run, summed


def reusing(key, value):
    items = [1]
    yield items, (items,)
    items.append(2)
    yield items, (items,)
    items.clear()


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (Job(mapper=reusing), [([1], ([1],)), ([1, 2], ([1, 2],))]),
        (Job(reducer=reusing), [([1], ([1],)), ([1, 2], ([1, 2],))]),
        (Job(mapper=reusing, reducer=each), [((1,), ([1],)), ((1, 2), ([1, 2],))]),
    ],
)
def test_pairs_are_kept_as_they_were_when_yielded(job, expected):
    assert run(job, "line").pairs == expected


@pytest.mark.parametrize("combiner", [None, each])
def test_values_keep_their_exact_types(combiner):
    values = [1, True, 1.0, -0.0, None, "é", b"b", bytearray(b"b"), (1, [2]), {1: (2,)}, {3}]
    values += [1 << 100, Decimal("1.0"), Counter("a"), OrderedDict(a=1), np.float32(1), np.ones(2)]
    job = Job(mapper=lambda *_: [("k", v) for v in values], combiner=combiner, reducer=listed)
    assert repr(run(job, "line").pairs) == repr([("k", values)])


def test_a_value_may_contain_itself():
    def mapper(key, value):
        loop = {}
        loop["self"] = loop
        yield "k", loop

    [(_, loop)] = run(Job(mapper=mapper, reducer=each), "line").pairs
    assert loop["self"] is loop


@pytest.mark.parametrize("result", [[("a", 1)], (["a", 1],), {"a": 1}.items(), iter([("a", 1)])])
def test_a_mapper_may_return_pairs_or_none(result):
    job = Job(mapper=lambda offset, line: result if line == "yes" else None)
    assert run(job, "no\nyes\nno").pairs == [("a", 1)]


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (["ab"], "expected a (key, value) pair, but got 'ab'"),
        ([{"a": 1, "b": 2}], "but got {'a': 1, 'b': 2}"),
        ([(1, 2, 3)], "but got (1, 2, 3)"),
        ([None], "but got None"),
        (("ab", "cd"), "return [(key, value)]"),
        ({("a", "b"): 1}, "return its .items()"),
        ("", "but '' was returned"),
        (0, "but 0 was returned"),
        ([(1, threading.Lock())], "cannot be pickled"),
        ([(1, iter([1]))], "make a list of it"),
    ],
)
def test_what_is_not_pairs_is_explained(result, complaint):
    job = Job(mapper=lambda offset, line: result if line == "bad" else None)
    failure = run(job, "good\nbad\ngood").failure
    assert complaint in failure.message
    assert (failure.blame, failure.offset, failure.record) == ("input", 5, "'bad'")


def both_ways(returned):
    def function(key, other=None):
        if not isinstance(key, str | int):  # a reader's file, or a batch
            key = "k"
        yield key, 1
        return returned

    return function


@pytest.mark.parametrize(
    "job",
    [
        *(
            Job(mapper=both_ways(returned))
            for returned in ([("k", 1)], ("k", 1), {"k": 1}, {"k": 1}.items(), iter([("k", 1)]))
        ),
        Job(batch_mapper=both_ways([("k", 1)])),
        Job(reader=both_ways([("k", 1)])),
        Job(reducer=both_ways([("k", 1)])),
        Job(mapper=lambda *_: [("k", 1)] * 2, combiner=both_ways([("k", 1)]), reducer=summed),
        Job(mapper_final=lambda: both_ways([("k", 1)])("k")),
    ],
)
def test_pairs_that_a_generator_returns_are_not_lost_in_silence(job):
    assert "a function that yields also returned" in run(job, "line").failure.message


@pytest.mark.parametrize("returned", [[], (), 0, True, "done"])
def test_a_generator_may_return_what_holds_no_pairs(returned):
    assert run(Job(mapper=both_ways(returned)), "line").pairs == [(0, 1)]


def with_parent_pointer():
    parent = {"text": "x" * (4 << 20)}
    parent["children"] = [{"parent": parent}]
    return parent


def doubled_30_times():
    item = ["leaf"]
    for _ in range(30):
        item = [item, item]
    return item


def is_whole(value):
    if isinstance(value, dict):
        return value["children"][0]["parent"] is value and len(value["text"]) == 4 << 20
    for _ in range(30):
        value = value[1]
    return value == ["leaf"]


@pytest.mark.parametrize("make", [with_parent_pointer, doubled_30_times])
def test_a_value_that_shares_its_parts_takes_memory_in_proportion(make):
    job = Job(mapper=lambda *_: [("k", make())], reducer=lambda k, v: [(k, is_whole(next(v)))])
    tracemalloc.start()
    try:
        assert run(job, "line").pairs == [("k", True)]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 32 << 20


def test_a_small_part_that_a_value_holds_twice_arrives_as_two():
    part = [{1}]
    job = Job(mapper=lambda *_: [("k", [part, part]), ("k", [[1]] * 2)], reducer=each)
    assert [first is second for _, (first, second) in run(job, "line").pairs] == [False, False]


@pytest.mark.parametrize(
    ("keys", "hot", "of_rare"), [(4000, 100, [2]), (5000, 100, [1, 1]), (5000, 6000, [2])]
)
def test_a_combiner_that_can_save_little_is_called_only_for_keys_with_much(keys, hot, of_rare):
    def mapper(offset, line):
        return [(key, 1) for key in ["rare"] * 2 + ["hot"] * hot + list(range(keys))]

    job = Job(mapper=mapper, combiner=lambda key, ones: [(key, len(list(ones)))], reducer=listed)
    assert run(job, "line").pairs[-2:] == [("hot", [hot]), ("rare", of_rare)]
