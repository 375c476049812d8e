import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.engine.sort.idioms import is_sum
from peermr.job.definition import Job
from tests.support.engine import run, summed


def defined(source):
    names = {}
    exec(source, names)
    return names["f"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(word, counts):\n  'Add up.'\n  yield word, sum(counts)", True),
        ("f = lambda k, v: [(k, sum(v))]", True),
        ("def f(k, v):\n  yield k, max(v)", False),
        ("def f(k, v):\n  yield k, sum(v, 1)", False),
        ("def f(k, v):\n  yield v, sum(k)", False),
        ("def f(k, v):\n  print(k)\n  yield k, sum(v)", False),
        ("sum = max\ndef f(k, v):\n  yield k, sum(v)", False),
        ("def f(k, v, sum=max):\n  yield k, sum(v)", False),
    ],
)
def test_only_a_plain_sum_is_taken_for_one(source, expected):
    assert is_sum(defined(source)) is expected


def called(function):
    return lambda key, values: function(key, values)


def pairs_of(keys, values):
    """Long enough for several batches, with the odd ones late, after a shortcut has begun."""
    usual = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([1, 1, 1, 7])), max_size=4)
    odd = st.lists(st.tuples(st.sampled_from(keys), st.sampled_from(values)), max_size=6)
    return st.builds(lambda a, b, c: a * 1500 + b + c * 700, usual, odd, usual)


@settings(max_examples=40)
@given(pairs_of(["a", "z" * 99, 1, 1.0, None], [1, True, 2, 0.5, 10**30]), st.integers(1, 3))
def test_a_sum_gives_what_calling_it_gives(pairs, reducers):
    short, long = (
        run(Job(combiner=combiner, reducer=summed), pairs, reducers=reducers).pairs
        for combiner in (summed, called(summed))
    )
    assert repr(short) == repr(long)
