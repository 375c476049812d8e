"""A key's values can be gone through once, and a second pass is an error."""

import collections
import functools
import heapq
import itertools
import statistics
import textwrap

import pytest

from peermr.errors import InputError
from peermr.job.definition import Job
from tests.core.halves import each_half, reduce, spill
from tests.support.engine import listed, run

NUMBERS = [1, 5, 3, 4, 2]
NAMES = {
    **vars(itertools),
    "take": itertools.islice,
    "total": lambda numbers: sum(numbers),
    **{each.__name__: each for each in (collections, functools, heapq, itertools, statistics)},
}


def results(core, role, body):
    """What a function with this body yields for each of two keys."""
    names = dict(NAMES)
    exec("def body(values):\n" + textwrap.indent(body, "    "), names)

    def function(key, values):
        yield key, list(names["body"](values))

    pairs = [(key, number) for number in NUMBERS for key in "ab"]
    if role == "reducer":
        found = reduce(core, spill(core, pairs, limit=300), function)
    else:
        found = [(k, v) for k, [v] in reduce(core, spill(core, pairs, combiner=function), listed)]
    return [value for _, value in found], list(names["body"](iter(NUMBERS)))


@each_half
@pytest.mark.parametrize("role", ["reducer", "combiner"])
def test_a_second_pass_is_an_error_that_gives_both_cures(core, role):
    for body in (
        "yield sum(values) / len(list(values))",
        "yield total(values), total(values)",
        "for a in values:\n  for b in values: yield a, b",
        "for limit in (1, 2): yield sum(v > limit for v in values)",
        "for wanted in (5, 1): yield wanted in values",
        "yield any(values), list(values)",
        "odd, even = (v for v in values if v % 2), (v for v in values)\nyield [*odd], [*even]",
        "yield sum(values), list(islice(values, 3))",
        "yield list(islice(values, 3)), sum(values)",
        "yield list(islice(map(str, values), 3)), list(islice(values, 3))",
        "yield heapq.nlargest(2, values), statistics.mean(values)",
        "yield sum(iter(values)), sum(values)",
        "yield statistics.harmonic_mean(values), sum(values)",
        "yield max(values) is None, sum(values)",
        "assert (it := iter(values)) is not None\nyield sum(it), sum(values)",
        "a, _ = iter(values), total is take\nyield sum(a), sum(values)",
        "yield list(product(values, values))",
        "yield list(zip(values, islice(values, 1, None)))",
    ):
        with pytest.raises(InputError, match=r"second pass.*list\(values\).*iter\(values\)"):
            results(core, role, body)


@each_half
@pytest.mark.parametrize("role", ["reducer", "combiner"])
def test_one_pass_gives_what_any_iterator_gives(core, role):
    for body in (
        "yield next(values), next(values), sum(values), next(values, None)",
        "for v in values: yield v, next(values, None)",
        "while batch := list(islice(values, 2)): yield batch",
        "while batch := list(take(values, 9)): yield batch",
        "yield from iter(lambda: tuple(itertools.islice(values, 2)), ())",
        "b = [*islice(values, 2)]\nwhile b:\n  yield b\n  b = [*islice(\n    values, 2)]",
        "from itertools import islice\nfor _ in 'ab':\n  for v in islice(values, 2): yield v",
        "values = list(values)\nyield min(values), max(values)",
        "values = iter(values)\nyield any(values), list(zip(values, values))",
        "a, b = tee(values)\nyield sum(a), max(b)",
        "iter(values)  # as a library asks whether it is iterable\nyield sorted(values)",
        "yield list(chain([next(values)], values))",
        "for odd, group in groupby(values, lambda v: v % 2): yield odd, list(group)",
        "yield dict(collections.Counter(values))",
        "yield statistics.variance(values)",
        "yield statistics.harmonic_mean(values)",
        "if iter(values) is values: values = list(values)\nyield min(values), len(values)",
        "yield values is iter(values), iter(values) is not values, sum(values)",
        "first, *rest = values\nyield first, rest",
        "yield list(pairwise(values))",
        "yield heapq.nsmallest(2, values)",
        "yield list(heapq.merge(values, [0]))",
    ):
        found, expected = results(core, role, body)
        assert found == [expected, expected], body


def mean(key, values):
    yield key, sum(values) / len(list(values))


@pytest.mark.parametrize(
    "step",
    [
        {"reducer": mean},
        {"combiner": mean, "reducer": listed},
        {"combiner": mean, "reducer": listed, "sort_values": True},
    ],
)
def test_a_job_fails_with_the_line_and_the_key(step):
    failure = run(Job(**step), [("k", 1), ("k", 3)]).failure
    assert (failure.blame, failure.record) == ("input", "key 'k'")
    assert "second pass" in failure.message
    assert "sum(values) / len(list(values))" in failure.traceback
