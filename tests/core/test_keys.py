import enum
import math
import os
import subprocess
import sys
from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import pairwise
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.core.keys import plain_key, rank
from peermr.core.partitions import hash_key
from peermr.job.definition import Job
from tests.support.engine import listed, run, summed

scalars = st.one_of(
    st.sampled_from([None, 0, 1, True, 1.0, -0.0, Decimal(1), "", "\ud800", math.nan]),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(max_size=2),
    st.binary(max_size=2),
    st.dates(),
    st.times(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=2))])),
    st.timedeltas(),
    st.uuids(),
    st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=2))])),
)
keys = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2), max_leaves=3).map(plain_key)
GROUP = Job(reducer=listed)


@given(keys, keys)
def test_rank_agrees_with_python_wherever_python_has_an_answer(a, b):
    assert [rank(a) < rank(b), rank(a) == rank(b), rank(a) > rank(b)].count(True) == 1
    if rank(a) == rank(b):
        assert hash_key(a) == hash_key(b)
    if "nan" not in repr((a, b)):
        assert (rank(a) == rank(b)) == (a == b)
        try:
            less = a < b
        except TypeError:
            return
        assert (rank(a) < rank(b)) == less


def test_the_hash_is_the_same_in_every_process():
    text = "('k', b'k', None, 1.5, date(2020, 1, 2), datetime(2020, 1, 2), float('nan'))"
    script = (
        "from datetime import *; from peermr.core.partitions import hash_key;"
        f"print(hash_key({text}))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert int(printed) == hash_key(eval(text))


def test_keys_go_to_the_parts_that_the_first_release_chose():
    some = [
        "word",
        "é\0",
        b"b",
        -1,
        2**70,
        0.5,
        None,
        ("a", (1, 2.0)),
        Decimal("1.5"),
        date(2020, 1, 2),
    ]
    parts = run(GROUP, [(key, index) for index, key in enumerate(some)], reducers=13).parts
    found = {index: number for number, part in enumerate(parts) for _, [index] in part}
    assert [found[index] for index in range(len(some))] == [12, 1, 2, 12, 12, 8, 0, 11, 5, 10]


@pytest.mark.parametrize("reducers", [2, 8, 10])
def test_round_numbers_are_spread(reducers):
    numbers = [hash_key(n * 86_400) % reducers for n in range(4000)]
    assert max(map(numbers.count, range(reducers))) < 1.2 * 4000 / reducers


@pytest.mark.parametrize("reducers", [1, 7])
def test_equal_keys_are_one_group_under_the_first(reducers):
    inputs = [(1.0, "a"), (True, "b")], [(1, "c"), (Decimal(1), "d")]
    assert repr(run(GROUP, *inputs, reducers=reducers).pairs) == "[(1.0, ['a', 'b', 'c', 'd'])]"


@pytest.mark.parametrize("combiner", [None, summed])
@pytest.mark.parametrize("skips", [0, 1])
def test_all_nans_are_one_key(combiner, skips):
    def mapper(key, value):
        for _ in range(3000):
            for nan in (float("nan"), Decimal("NaN")):
                yield from [(nan, 1), ((nan, 0), 1), (2.0, 1)]

    job = Job(mapper=mapper, combiner=combiner, reducer=summed)
    ran = run(job, "x", "y", skip_bad_records=skips)
    assert repr(ran.pairs) == "[(2.0, 12000), (nan, 12000), ((nan, 0), 12000)]"


def test_the_order_of_mixed_keys():
    ordered = [None, -math.inf, False, Decimal("0.5"), 9, 10, math.nan, "10", "a", b"a"]
    ordered += [date(2030, 1, 1), datetime(1970, 1, 1), pd.Timestamp(1), pd.Timestamp(256)]
    ordered += [datetime(1970, 1, 1, microsecond=1), pd.Timestamp(-1, tz="Europe/Berlin")]
    ordered += [datetime(2010, 1, 1, tzinfo=UTC), (), (1,), (1, None), (1, "x"), ("a",)]
    ordered += [time(2), time(1, tzinfo=UTC), timedelta.min, timedelta(0), pd.Timedelta(1)]
    ordered += [timedelta.max, UUID(int=0), UUID(int=1)]
    assert all(rank(a) < rank(b) for a, b in pairwise(ordered))
    pairs = [(key, 0) for key in reversed(ordered)]
    for inputs in ([pairs], [[pair] for pair in pairs]):
        assert repr([key for key, _ in run(GROUP, *inputs).pairs]) == repr(ordered)


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


@pytest.mark.parametrize(
    ("key", "plain"),
    [
        ([1, ["a"]], (1, ("a",))),
        (namedtuple("Point", "x y")(1, 2), (1, 2)),
        (Colour.RED, "red"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (np.int32(3), 3),
        (np.float32(0.5), 0.5),
        (np.float64(0.5), 0.5),
        (np.True_, True),
        (pd.Timedelta(days=1), timedelta(1)),
        ((pd.NA, pd.NaT), (None, None)),
        (np.str_("a"), "a"),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02", "ns"), datetime(2020, 1, 2)),
        (type("Stamp", (datetime,), {})(2020, 1, 2), datetime(2020, 1, 2)),
    ],
)
def test_subclasses_and_numpy_scalars_count_as_plain(key, plain):
    assert repr(plain_key(key)) == repr(plain)


def test_a_repeated_hour_holds_two_keys():
    class Autumn(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=2 - moment.fold)

    early = datetime(2020, 10, 25, 2, 30, tzinfo=Autumn())
    assert plain_key(early) < plain_key(early.replace(fold=1))
    assert plain_key(early) == datetime(2020, 10, 25, 0, 30, tzinfo=UTC)


@pytest.mark.parametrize("key", [{"a": 1}, frozenset({1}), (1, {2}), 1j, np.datetime64(1, "ns")])
def test_any_other_key_fails_the_job_and_is_shown(key):
    failure = run(Job(mapper=lambda *_: [(key, 1)], reducer=listed), "line").failure
    assert failure.blame == "input"
    assert failure.message.startswith(f"{key!r} cannot be a key")
    assert (failure.offset, failure.record) == (0, "'line'")
