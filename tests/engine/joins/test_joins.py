import math
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.engine.joins import rows, table_join
from peermr.engine.joins.rows import right_names
from peermr.engine.joins.tables import RightRows
from peermr.engine.tables.keys import ColumnKey
from peermr.job.operations.chain import BroadcastJoin, Map
from peermr.job.operations.exchanges import Join
from peermr.job.operations.origins import with_key
from peermr.job.operations.steps import DatasetInput, DatasetStep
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

HOWS = ["inner", "left", "outer", "semi", "anti"]
NESTED = pa.list_(pa.struct({"x": pa.string()}))


def join(left, right, on="k", how="inner", *, chain=(), **settings):
    operation = Join(origin=HERE, left_key=on, right_key=on, how=how)
    inputs = reading("right", side=1, chain=chain), reading("left")
    step = DatasetStep(inputs=inputs, exchange=operation)
    return run_steps([step], left=left, right=right, **settings)


def broadcast_join(left, right, on="k", how="inner", *, chain=(), after=(), **settings):
    operation = Join(origin=HERE, left_key=on, right_key=on, how=how)
    if callable(on):
        chain = (*chain, Map(origin=HERE, function=partial(with_key, on)))
    in_maps = BroadcastJoin(origin=HERE, join=operation, right=1)
    inputs = reading("left", chain=(in_maps, *after)), DatasetInput(source=0, whole=True)
    steps = [DatasetStep(inputs=(reading("right", chain=chain),)), DatasetStep(inputs=inputs)]
    return run_steps(steps, left=left, right=right, **settings)


def is_same(one, other):
    return None not in (one, other) and (one == other or (one != one and other != other))


def plain_pairs(left, right, names, how):
    def instant(cell):
        return cell.timestamp() * 1j if getattr(cell, "tzinfo", None) else cell

    def match(one, other):
        return all(is_same(instant(one[name]), instant(other[name])) for name in names)

    if how in ("semi", "anti"):
        return [row for row in left if any(match(row, r) for r in right) == (how == "semi")]
    lone = [None] * (how != "inner")
    pairs = [(row, r) for row in left for r in [r for r in right if match(row, r)] or lone]
    if how == "outer":
        pairs += [(None, r) for r in right if not any(match(row, r) for row in left)]
    return pairs


def merged(pair, names):
    left, right = pair
    own = left or {"k": right["k"], "j": None, "v": None} | {name: right[name] for name in names}
    others = [name for name in ("j", "v", "w") if name not in names]
    return own | {n + "_right" * (n in own): right and right[n] for n in others}


@st.composite
def sides(draw, kinds, **more):
    tables, first = [], 0
    for count in draw(st.lists(st.integers(0, 9), min_size=1, max_size=3)):
        cells = {
            "k": draw(columns(draw(st.sampled_from(kinds)), count)),
            "j": draw(columns(pa.string(), count, ["a", "b"])),
            "v": pa.array(range(first, first := first + count), pa.int16()),
        }
        tables.append(
            pa.record_batch(cells | {n: draw(columns(k, count, v)) for n, (k, v) in more.items()})
        )
    return tables


@st.composite
def two_sides(draw):
    every = list(KEY_TYPES)
    at = draw(st.integers(0, len(every) - 1))
    kinds = st.lists(st.sampled_from(every[at : at + 4]), min_size=1, max_size=2)
    own = draw(kinds)
    other = draw(st.just(own) | kinds)
    return draw(sides(own)), draw(sides(other, w=(NESTED, [[], [{"x": "y"}, None]])))


@settings(max_examples=40)
@given(two_sides(), st.sampled_from(["k", ("j", "k")]), st.sampled_from(HOWS), MEMORIES, st.data())
def test_rows_and_tables_join_as_plain_python_does(both, on, how, memory, data):
    (left, right), names = both, [on] if on == "k" else on
    expected = plain_pairs(rows_in(left), rows_in(right), names, how)
    if how not in ("semi", "anti"):
        expected = [merged(pair, names) for pair in expected]
    mixed = [[data.draw(st.sampled_from([t, *as_rows([t])])) for t in side] for side in both]
    # An empty list has no columns.
    as_lists = [as_rows(side) if rows_in(side) else side for side in both]
    mixed = [own if rows_in(side) else side for own, side in zip(mixed, both, strict=True)]
    reducers = data.draw(st.sampled_from([1, 3]))
    on_tables = join(left, right, on, how, reducers=reducers, memory=memory)
    assert sorted(shown(on_tables.items)) == sorted(shown(expected))
    assert reducers > 1 or shown(on_tables.items) == shown(expected)
    for other in (as_lists, mixed):
        assert shown(join(*other, on, how, reducers=reducers).items) == shown(on_tables.items)
    for each in (both, mixed) if how != "outer" else ():
        assert shown(broadcast_join(*each, on, how, memory=memory).items) == shown(expected)


@settings(max_examples=25)
@given(two_sides(), st.sampled_from([["k"], ["j", "k"]]), st.sampled_from(HOWS), MEMORIES)
def test_functions_give_pairs(both, names, how, memory):
    expected, on = shown(plain_pairs(*map(rows_in, both), names, how)), itemgetter(*names)
    assert sorted(shown(join(*both, on, how, reducers=2, memory=memory).items)) == sorted(expected)
    if how != "outer":
        assert shown(broadcast_join(*both, on, how, memory=memory).items) == expected


@pytest.mark.parametrize("how", ["inner", "outer", "semi"])
@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
def test_keys_with_more_rows_than_fit(how, form):
    def side(sizes, name):
        return [{"k": key, name: n} for key, size in sizes.items() for n in range(size)]

    left = side({None: 2, 0: 1, 1: 2, 3: 2500, 4: 1, 6: 1}, "a")
    right = side({None: 2500, 1: 4500, 2: 4500, 3: 2, 5: 1}, "b")
    ran = join([form(left)], [form(right)], how=how, memory=200_000)
    pairs = [(one, r) for one in left for r in right[2500:7000] + right[-3:] if one["k"] == r["k"]]
    matched = [one | r for one, r in pairs]
    with_lone = [*left[:3], *matched, *left[-2:]]
    expected = {
        "inner": matched,
        "left": [row | {"b": row.get("b")} for row in with_lone],
        "semi": left[3:-2],
    }
    lone = [{"a": None} | row for row in right if row["k"] not in (1, 3)]
    assert ran.items == expected.get(how, expected["left"] + lone)


@pytest.mark.parametrize("how", HOWS)
def test_a_right_side_that_is_split_on_disk_keeps_the_order(how, monkeypatch):
    left = pa.record_batch({"k": [n * 7 % 1500 or None for n in range(3000)], "a": range(3000)})
    right = pa.record_batch({"k": [float(n % 1000 + 900) for n in range(2500)], "b": range(2500)})
    right = right.cast(pa.schema({"k": pa.int32() if how == "outer" else pa.float64(), "b": "i8"}))
    in_memory = join([left], [right], how=how, reducers=2).items
    monkeypatch.delattr(table_join, "SortedRight")
    assert join([left], [right], how=how, reducers=2, memory=60_000).items == in_memory


def test_a_many_to_many_result_comes_in_bounded_batches():
    left = pa.record_batch({"k": [1] * 50, "text": ["x" * 50_000, *["x"] * 49]})
    right = pa.record_batch({"k": [1] * 400, "lists": [[["y" * 50_000]], *[[]] * 399]})
    tables = list(RightRows(right, ColumnKey.of("k"), "inner", 1 << 20).of(left))
    assert sum(map(len, tables)) == 50 * 400
    assert max(table.nbytes for table in tables) < 1.2 * (1 << 20)
    assert len(tables) < 30


@pytest.mark.parametrize("rights", [1, 0])
def test_every_part_has_the_same_schema(rights):
    left = pa.record_batch({"k": pa.array(range(20), pa.int32()), "a": range(20)})
    vectors = pa.array([[1, 2]], pa.list_(pa.float32(), 2))
    right = pa.record_batch({"a": pa.array([5], pa.int8()), "k": [3], "vector": vectors})[:rights]
    ran = join([left], [right], how="outer", reducers=8)
    types = {"k": pa.int64(), "a": pa.int64(), "a_right": pa.int8(), "vector": vectors.type}
    assert ran.schemas == {pa.schema(types)}
    assert len(ran.items) == 20


@pytest.mark.parametrize("run", [join, broadcast_join])
def test_a_table_joined_with_rows_stays_a_table(run):
    left = pa.record_batch({"k": pa.array([1, 2], pa.int32())})
    ran = run([left], [[{"k": 1, "name": "Ada"}]], how="left")
    assert ran.schemas == {pa.schema({"k": pa.int32(), "name": pa.string()})}


def test_an_unmatched_row_gets_the_columns_of_all_the_other_side():
    right = [[{"k": 1, "a": 1}], [{"k": 2, "b": 2}]]
    left = [[{"k": n} for n in (1, 2, 3)], [{"k": 4, "b": 0}]]
    assert sorted(join(left, right, how="left", reducers=5).items, key=itemgetter("k")) == [
        {"k": 1, "a": 1},
        {"k": 2, "b_right": 2},
        {"k": 3, "a": None, "b_right": None},
        {"k": 4, "b": 0, "a": None, "b_right": None},
    ]


@pytest.mark.parametrize(
    "left",
    [
        [[{"k": 1}, {"k": 1, "b": 0}]],
        [[{"k": 1}], [{"k": 2, "b": 0}]],
        [pa.record_batch({"k": [1], "b": [0]}), pa.record_batch({"k": [1]})],
    ],
)
def test_a_broadcast_refuses_to_put_both_sides_in_one_column(left):
    message = broadcast_join(left, [[{"k": 1, "b": 2}]]).verdict.failure.message
    assert "only some left rows have a column that the right has too" in message
    assert "['b_right'] against []" in message or "[] against ['b_right']" in message


@pytest.mark.parametrize("run", [join, broadcast_join])
def test_a_task_whose_rows_all_lack_the_key_has_nulls_there(run):
    ran = run([[{"a": 1}], [{"k": 1}]], [[{"k": 1, "b": 2}]], how="left")
    assert ran.items == [{"a": 1, "b": None}, {"k": 1, "b": 2}]
    assert not ran.verdict.tally.questions


@pytest.mark.parametrize("run", [join, broadcast_join])
@pytest.mark.parametrize("on", ["k", ("j", "k"), itemgetter("k"), itemgetter("j", "k")])
def test_the_nulls_of_pandas_and_numpy_match_nothing(run, on):
    side = [[{"j": 1, "k": null} for null in (None, pd.NA, pd.NaT, np.datetime64("NaT", "s"))]]
    assert run(side, side, on).items == []


def test_the_suffix_is_repeated_until_the_name_is_new():
    names = right_names(["k", "x", "y", "x_right"], ["x_right", "x", "k", "y_right", "y"], ["k"])
    assert names == {
        "x_right": "x_right_right_right",
        "x": "x_right_right",
        "y_right": "y_right",
        "y": "y_right_right",
    }


@pytest.mark.parametrize("run", [join, broadcast_join])
@pytest.mark.parametrize("on", ["k", itemgetter("k")])
def test_keys_that_can_never_match_are_pointed_out(run, on):
    right = [pa.record_batch({"k": [None, 7]})]
    ran = run([[{"k": "7"}]], right, on, reducers=3)
    assert ran.items == []
    assert ran.verdict.tally.notes["unlike_keys"].examples == (
        "'7' on the left, and 7 on the right, in test() at here.py:1",
    )
    assert not run([[{"k": "7"}, {"k": math.nan}]], right, on).verdict.tally.notes


@pytest.mark.parametrize("run", [join, broadcast_join])
@pytest.mark.parametrize(
    ("left", "message"),
    [
        ([{"key": 1}], "there is no column 'k' among ['key']"),
        (pa.record_batch({"key": [1]}), "there is no column 'k' among ['key']"),
        (["a line"], "takes dicts, not 'a line'"),
        (pa.record_batch({"k": [{"x": 1}]}), "cannot be a key"),
    ],
)
def test_a_bad_key_is_named(run, left, message):
    assert message in run([left], [[{"k": 1}]]).verdict.failure.message


def test_a_worker_prepares_a_broadcast_once_and_no_task_can_change_it(monkeypatch):
    encoded, encode = [], rows.encode_pairs
    monkeypatch.setattr(rows, "encode_pairs", lambda k, v: encoded.append(v) or encode(k, v))
    after = [Map(origin=HERE, function=lambda row: row["tags"].pop())]
    ran = broadcast_join([[{"k": 1}]] * 3, [[{"k": 1, "tags": ["a", "b"]}]], after=after)
    assert ran.items == ["b"] * 3
    assert len(encoded) == 1
