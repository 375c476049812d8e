import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.engine.sort.idioms import is_identity, is_sum
from peermr.job.definition import Job
from tests.support.engine import each, listed, run, summed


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


@pytest.mark.parametrize(
    ("body", "expected"),
    [("yield key, x", True), ("yield x, key", False), ("yield key, x; break", False)],
)
def test_only_a_plain_loop_is_taken_for_identity(body, expected):
    assert is_identity(defined(f"def f(key, xs):\n  for x in xs:\n    {body}")) is expected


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


@settings(max_examples=40)
@given(pairs_of(["a", "z", 1, 1.0, ("t",)], [1, "x", [1], None]), st.integers(1, 3))
def test_identity_gives_what_calling_it_gives(pairs, reducers):
    short, long = (
        run(Job(reducer=reducer), pairs, pairs * 6, reducers=reducers).pairs
        for reducer in (each, called(each))
    )
    assert repr(short) == repr(long)


@pytest.mark.parametrize("odd", [{}, {"x" * 99_999: 1}, {"x": 0.5}, {1: 1}, {"x": 10**30}])
def test_a_returned_counter_gives_what_yielding_it_gives(odd):
    def counted(offsets, lines):
        return ({f"w{n}": n for n in range(5000)} | odd).items()

    def yielded(offsets, lines):
        yield from counted(offsets, lines)

    def first():
        yield "w1", -1

    short, long = (
        run(Job(mapper_init=first, batch_mapper=each, reducer=listed, batch_size=1), "a\nb\n").pairs
        for each in (counted, yielded)
    )
    assert short == long
    assert ("w1", [-1, 1, 1]) in short
