"""Keys that are enums, named tuples and other subclasses."""

import enum
import threading
from collections import namedtuple
from datetime import UTC, date, datetime

import numpy as np
import pytest

from peermr.job.definition import Job, Step
from tests.support.engine import each, listed, run

Point = namedtuple("Point", "x y")
Land = enum.StrEnum("Land", "US DE")
Level = enum.IntEnum("Level", "LOW HIGH")


class Day(date):
    pass


def shown(key, values):
    yield repr(key), list(values)


def yielding(*keys):
    return lambda *_: [(key, n) for n, key in enumerate(keys)]


@pytest.mark.parametrize("how", [{}, {"combiner": each}, {"sort_values": True}])
@pytest.mark.parametrize("skips", [0, 1])
@pytest.mark.parametrize(
    ("key", "plain"),
    [
        (Land.US, "us"),
        (Level.HIGH, 2.0),
        (Point(1, "a"), (1, "a")),
        ((Land.DE, Point(0.5, None)), ["de", [0.5, None]]),
        (Day(2020, 1, 2), date(2020, 1, 2)),
    ],
)
def test_the_reducer_gets_a_key_as_it_was_first_yielded(key, plain, how, skips):
    job = Job(mapper=yielding(key, plain), reducer=shown, **how)
    assert run(job, "x", reducers=3, skip_bad_records=skips).pairs == [(repr(key), [0, 1])]


def test_so_do_the_combiner_and_the_partitioner():
    job = Job(
        mapper=yielding(Point(1, 2), (1, 2)),
        combiner=lambda key, values: [(key, key.y)],
        partitioner=lambda key, reducers: key.x,
        reducer=listed,
    )
    assert run(job, "x", reducers=2).parts == [[], [((1, 2), [2])]]


def test_a_class_need_not_be_importable():
    Local = enum.StrEnum("Local", "A")
    Pair = namedtuple("Renamed", "x y")
    job = Job(mapper=yielding(Pair(Local.A, 2)), reducer=lambda key, _: [(key.x is Local.A, key.y)])
    assert run(job, "x").pairs == [(True, 2)]

    first = Step(mapper=yielding(Pair(Local.A, 2)), reducer=lambda key, _: [(key, {"key": key})])
    second = Step(mapper=lambda key, value: [(key.x is Local.A, value["key"].y)])
    assert run(Job(steps=[first, second]), "x").pairs == [(True, 2)]


def test_a_key_that_does_not_survive_pickling_arrives_as_its_plain_value():
    class Locked(str):
        def __init__(self, text):
            self.lock = threading.Lock()

    class Prefixed(str):
        def __new__(cls, text):
            return super().__new__(cls, f"id-{text}")

    class Joined(str):
        def __new__(cls, first, second):
            return super().__new__(cls, first + second)

    job = Job(mapper=yielding(Locked("a"), Prefixed(1), Joined("x", "y")), reducer=shown)
    assert run(job, "x").pairs == [("'a'", [0]), ("'id-1'", [1]), ("'xy'", [2])]


class Spelled(str):
    def __new__(cls, number):
        return super().__new__(cls, {1: "one"}[number])


class Sealed(str):
    def __getstate__(self):
        raise RuntimeError("not to be pickled")


class Labelled(int, enum.Enum):
    def __new__(cls, number):
        member = int.__new__(cls, number)
        member._value_ = Exception("equal to nothing else")
        return member

    ONE = 1


@pytest.mark.parametrize(
    ("key", "plain"),
    [(Spelled(1), "one"), (Sealed("a"), "a"), (Labelled.ONE, 1)],
    ids=["new", "getstate", "enum"],
)
def test_whatever_the_class_raises_on_the_way(key, plain):
    assert run(Job(mapper=yielding(key), reducer=shown), "x").pairs == [(repr(plain), [0])]


class Text(str):
    pass


@pytest.mark.parametrize(("size", "kind"), [(1, "Text"), (50_000, "str")])
def test_a_key_does_not_drag_its_document_along(size, kind):
    key = Text("a")
    key.parent = "p" * size
    job = Job(mapper=yielding(key), reducer=lambda key, _: [(type(key).__name__, 0)])
    assert run(job, "x").pairs == [(kind, 0)]


def test_a_class_that_the_mapper_makes_is_never_taken_for_another():
    kinds = []

    def rows():
        kinds.extend(namedtuple("Row", header) for header in ("low high", "high low"))
        return [kind(low=1, high=2) for kind in kinds[-2:]]

    as_keys = Job(mapper=lambda *_: [(row, 0) for row in rows()], reducer=shown)
    assert run(as_keys, "x").pairs == [("(1, 2)", [0]), ("(2, 1)", [0])]
    as_values = Job(mapper=lambda *_: [(0, row) for row in rows()], reducer=listed)
    assert "cannot be pickled" in run(as_values, "x").failure.message


def test_lists_and_numpy_scalars_arrive_as_their_plain_values():
    job = Job(mapper=yielding(np.uint8(200), [np.str_("a")], Point([1], 2)), reducer=shown)
    assert [key for key, _ in run(job, "x").pairs] == ["200", "('a',)", "Point(x=(1,), y=2)"]


def test_the_next_step_gets_the_key_too():
    steps = [Step(mapper=yielding(Land.US), reducer=each), Step(reducer=shown)]
    assert run(Job(steps=steps), "x").pairs == [(repr(Land.US), [0])]


@pytest.mark.parametrize("reducer", [each, listed])
@pytest.mark.parametrize("last", [Land.US, datetime(2020, 1, 2, tzinfo=UTC)])
def test_the_output_has_the_plain_value(reducer, last):
    [(key, _)] = run(Job(mapper=yielding(Point(1, last)), reducer=reducer), "x").pairs
    assert (type(key), type(key[1]) in (str, datetime), key) == (tuple, True, (1, last))
