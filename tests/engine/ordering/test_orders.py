import math
from collections import Counter
from datetime import UTC, datetime
from functools import cmp_to_key
from http import HTTPMethod
from operator import itemgetter

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.job.operations.chain import Top
from peermr.job.operations.exchanges import Repartition, Shuffle, Sort
from peermr.job.operations.steps import DatasetStep
from tests.engine.ordering.steps import (
    HERE,
    KEY_TYPES,
    MEMORIES,
    as_rows,
    columns,
    reading,
    rows_in,
    run_steps,
    shown,
)

NUMBERS = [pa.int32(), pa.int64(), pa.uint64(), pa.float64()]
ALIKE = [[kind] for kind in KEY_TYPES] + [NUMBERS, [pa.timestamp("ns"), pa.timestamp("us")]]


def run(operation, batches, **settings):
    step = DatasetStep(inputs=(reading("all"),), exchange=operation)
    return run_steps([step], all=batches, **settings)


def sort(batches, key=None, descending=False, **settings):
    return run(Sort(origin=HERE, key=key, descending=descending), batches, **settings)


def top(batches, count, key):
    link = Top(origin=HERE, count=count, key=key)
    gathering = Repartition(origin=HERE, partitions=1)
    step = DatasetStep(inputs=(reading("all", chain=(link,)),), exchange=gathering, after=(link,))
    return run_steps([step], all=batches).items


def plainly_sorted(rows, names, descending):
    def compare(one, other):
        for name, is_descending in zip(names, descending, strict=True):
            a, b = one[name], other[name]
            if a is None or b is None:
                order = (a is None) - (b is None)
            else:
                if getattr(a, "tzinfo", None):
                    a, b = a.astimezone(UTC), b.astimezone(UTC)
                order = (a != a) - (b != b) if a != a or b != b else (a > b) - (a < b)
                order = -order if is_descending else order
            if order:
                return order
        return 0

    return sorted(rows, key=cmp_to_key(compare))


@st.composite
def tables(draw):
    kinds, made, first = st.sampled_from(draw(st.sampled_from(ALIKE))), [], 0
    for count in draw(st.lists(st.integers(0, 12), min_size=1, max_size=4)):
        kind = draw(kinds)
        cells = {
            "k": draw(columns(kind, count)),
            "j": draw(columns(pa.string(), count, ["a", "ab"])),
            "n": pa.array(range(first, first := first + count), pa.int16()),
        }
        made.append(pa.record_batch(cells))
    return made


@settings(max_examples=40)
@given(tables(), st.permutations("kj"), st.lists(st.booleans(), min_size=1, max_size=2), st.data())
def test_rows_and_tables_sort_as_plain_python_does(batches, names, descending, data):
    names, rows = tuple(names[: len(descending)]), rows_in(batches)
    options = {"reducers": data.draw(st.sampled_from([1, 4])), "memory": data.draw(MEMORIES)}
    mixed = [data.draw(st.sampled_from([*as_rows([each]), each])) for each in batches]
    expected = shown(plainly_sorted(rows, names, descending))
    for form in (batches, mixed):
        assert shown(sort(form, names, tuple(descending), **options).items) == expected
    by_function = sort(mixed, itemgetter(*names), descending[0], **options).items
    assert shown(by_function) == shown(plainly_sorted(rows, names, descending[:1] * len(names)))


@settings(max_examples=20)
@given(tables(), st.sampled_from(["k", "kj"]), st.sampled_from([0, 1, 3, 100]))
def test_top_is_the_start_of_a_descending_sort(batches, names, count):
    expected = shown(plainly_sorted(rows_in(batches), names, [True] * len(names))[:count])
    assert shown(top(batches, count, tuple(names))) == expected
    assert shown(top(as_rows(batches), count, itemgetter(*names))) == expected


def test_items_are_their_own_keys():
    ordered = [-1, 1.0, True, 1, math.nan, "", "a", b"a", (1, 2), (1, None), (None, 0), None]
    batches = [ordered[:3:-1], ordered[:4]]
    assert shown(sort(batches, reducers=3).items) == shown(ordered)
    assert sort([["b", None, "c"], ["a"]], descending=True).items == ["c", "b", "a", None]
    assert "cannot be a key" in sort([[{"a": 1}]]).verdict.failure.message


def test_a_subclass_of_str_stays_one():
    assert shown(sort([["PUT", HTTPMethod.GET, "A"]]).items) == shown(["A", HTTPMethod.GET, "PUT"])


def test_the_last_day_sorts_among_times_with_nanoseconds():
    times = [pd.NaT, datetime.max, pd.Timestamp(1), datetime(1970, 1, 1)]
    assert shown(sort([times]).items) == shown(times[::-1])


@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
def test_a_common_key_is_shared_among_the_parts(form):
    rows = [{"k": 5 if n % 10 else n % 97, "n": n} for n in range(3200)]
    ran = sort([form(rows[n : n + 200]) for n in range(0, 3200, 200)], "k", reducers=4)
    assert ran.items == sorted(rows, key=itemgetter("k"))
    assert max(map(len, ran.parts)) < 1200


def test_keys_that_differ_only_after_what_is_sampled_of_them():
    rows = [{"k": "x" * 2000 + str(n * 7 % 10), "n": n} for n in range(40)]
    ran = sort([rows[n : n + 10] for n in range(0, 40, 10)], "k", reducers=4)
    assert ran.items == sorted(rows, key=itemgetter("k"))


def test_a_shuffle_is_the_same_for_rows_and_tables_at_any_memory():
    batches = [pa.record_batch({"n": range(n, n + 700)}) for n in (0, 700, 1400)]

    def shuffled(batches, seed=1, reducers=3, **settings):
        return run(Shuffle(origin=HERE, seed=seed), batches, reducers=reducers, **settings).items

    first = shuffled(batches)
    assert sorted(first, key=itemgetter("n")) == rows_in(batches)
    assert shuffled(batches, memory=100_000) == shuffled(as_rows(batches), memory=20_000) == first
    assert shuffled([batches[0], *as_rows(batches[1:])]) == first
    assert shuffled(batches, reducers=2) == first
    assert shuffled(batches, seed=-1) != first


def test_every_order_of_a_shuffle_is_as_likely():
    items = run(Shuffle(origin=HERE, seed=0), [[*range(n, 7200, 3)] for n in range(3)], reducers=4)
    orders = {}
    for item in items.items:  # of each four neighbours, from three maps
        orders.setdefault(item // 4, []).append(item % 4)
    counts = Counter(map(tuple, orders.values()))
    assert len(counts) == 24
    assert sum((count - 75) ** 2 / 75 for count in counts.values()) < 50  # chi-square at 0.1%


@pytest.mark.parametrize("sizes", [(3000, 0, 0), (1,) * 7, (3, 4)])
def test_repartition_makes_even_parts(sizes):
    batches = [pa.record_batch({"n": pa.array(range(size), pa.int16())}) for size in sizes]
    for parts in (7, 1):
        operation = Repartition(origin=HERE, partitions=parts)
        ran = run(operation, batches, reducers=parts)
        assert ran.parts == run(operation, as_rows(batches), reducers=parts).parts
        assert max(map(len, ran.parts)) - min(map(len, ran.parts)) <= 1
        assert ran.schemas == {batches[0].schema}
    assert ran.items == rows_in(batches)
