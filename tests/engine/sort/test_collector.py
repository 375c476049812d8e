import threading
from collections import Counter, OrderedDict
from decimal import Decimal

import numpy as np
import pytest

from peermr.job.definition import Job
from tests.support.engine import each, listed, run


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
