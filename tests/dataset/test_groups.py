"""`group_by` and `distinct`: their rules, their errors, and inputs that are larger than memory."""

import json
import math
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import time, timedelta
from decimal import Decimal
from itertools import groupby, islice
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import peermr

pytestmark = pytest.mark.filterwarnings("ignore::peermr.PeermrWarning")


@pytest.fixture(params=["tables", "rows"])
def read(request, cluster):
    def read(**columns):
        pq.write_table(pa.table(columns), "in.parquet", row_group_size=50_000)
        dataset = cluster.read("in.parquet")
        return dataset if request.param == "tables" else dataset.map(dict)

    return read


def error_of(dataset, **options):
    with pytest.raises(peermr.JobFailed) as caught:
        dataset.collect(maps=1, **options)
    return str(caught.value)


def test_totals_pass_over_nulls_and_nan_is_the_largest(read):
    rows = read(k=["a", "a", "a", None], v=[2.0, None, math.nan, None])
    kinds = ("sum", "min", "max", "mean", "count")
    totals = rows.group_by("k").aggregate(rows="count", **{kind: ("v", kind) for kind in kinds})
    assert [repr(list(row.values())) for row in totals.collect(reducers=1)] == [
        "[None, 1, None, None, None, None, 0]",
        "['a', 3, nan, 2.0, nan, nan, 2]",
    ]


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        ([2**63 - 1] * 3, 3 * (2**63 - 1)),
        ([-(2**63), -1, 1], -(2**63)),
        (pa.array([100, 100], "int8"), 200),
        ([True, True, False], 2),
        ([-0.0, None], 0.0),
        ([Decimal("1" * 35 + ".01")] * 2, Decimal("2" * 35 + ".02")),
        ([timedelta(1), None, timedelta(2)], timedelta(3)),
    ],
)
def test_sums_are_exact(read, cells, total):
    rows = read(k=[0] * len(cells), v=cells).group_by("k").aggregate(total=("v", "sum"))
    for maps in (1, 3):
        assert repr(rows.collect(maps=maps)) == repr([{"k": 0, "total": total}])


def test_sums_of_numpys_ints_do_not_wrap(cluster):
    rows = cluster.dataset(range(4)).map(lambda n: {"v": np.int8(100)})
    assert rows.group_by(len).aggregate(v=("v", "sum")).collect() == [{"key": 1, "v": 400}]


def test_pandas_gaps_are_nulls(cluster):
    cells = [pd.NaT, timedelta(1), pd.NA]
    rows = cluster.dataset(range(3)).map(lambda n: {"v": cells[n]})
    totals = rows.group_by(len).aggregate(**{kind: ("v", kind) for kind in ("sum", "min", "count")})
    assert totals.collect() == [{"key": 1, "sum": timedelta(1), "min": timedelta(1), "count": 1}]


def test_tables_keep_their_types_and_an_empty_result_has_columns(cluster):
    table = pa.table({"k": pa.array([1, 1], "int16"), "v": pa.array([3, 4], "int8")})
    for rows in (2, 0):
        grouped = cluster.dataset(table[:rows]).group_by("k")
        result = grouped.aggregate(most=("v", "max"), total=("v", "sum")).to_arrow()
        assert result.schema == pa.schema({"k": "int16", "most": "int8", "total": "int64"})
        assert result.to_pylist() == [{"k": 1, "most": 4, "total": 7}][:rows]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_a_key_that_is_stored_as_a_dictionary_keeps_its_type(cluster, kind):
    keys = pa.array(["a", None, "b", "a"] * 5000, kind)
    noise = np.random.default_rng(0).random(len(keys))  # so that the file is not a small one
    pq.write_table(pa.table({"k": keys, "v": noise}), "in.parquet", row_group_size=7000)
    rows = cluster.read("in.parquet")
    totals = rows.group_by("k").aggregate(n="count", most=("k", "max")).to_arrow(reducers=1)
    expected = keys.take([1, 0, 2])
    assert totals == pa.table({"k": expected, "n": [5000, 10_000, 5000], "most": expected})
    assert rows.distinct("k").to_arrow(reducers=1) == pa.table(
        [expected, noise[[1, 0, 2]]], ["k", "v"]
    )


def test_a_missing_column_is_named_with_the_operation(read):
    rows = read(user=[1], cents=[2])
    for dataset, method in (
        (rows.group_by("usr").count(), "count"),
        (rows.group_by("user").aggregate(total=("usr", "sum")), "aggregate"),
        (rows.group_by("user", order_by="usr").map_groups(lambda key, rows: rows), "map_groups"),
        (rows.distinct(["user", "usr"]), "distinct"),
        (rows.sort("usr"), "sort"),
    ):
        error = error_of(dataset)
        assert "there is no column 'usr' among ['user', 'cents']" in error
        assert f"(in {method}() at {__file__}:" in error
        assert "KeyError" not in error


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_column_that_only_some_rows_have_is_null_in_the_others(cluster, suffix):
    old, new = [{"n": 1}, {"n": 2, "v": 5}], [{"n": 3, "k": "a", "v": 1}, {"n": 4}]
    for name, rows in (("old", old), ("new", new)):
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pq.write_table(pyarrow.json.read_json(f"{name}.jsonl"), f"{name}.parquet")
    rows, right = cluster.read(f"old.{suffix}", f"new.{suffix}"), cluster.dataset(new)

    def numbers(dataset):
        return [row["n"] for row in dataset.collect(maps=2, reducers=1)]

    totals = rows.group_by("k").aggregate(total=("v", "sum"), known=("k", "count"))
    assert totals.collect(maps=2, reducers=1) == [
        {"k": None, "total": 5, "known": 0},
        {"k": "a", "total": 1, "known": 1},
    ]
    assert numbers(rows.group_by("k", order_by="v").map_groups(lambda k, all: all)) == [2, 1, 4, 3]
    assert numbers(rows.distinct("k")) == [1, 3]
    assert numbers(rows.sort("k")) == [3, 1, 2, 4]
    assert numbers(rows.join(right, on="k", how="outer")) == [1, 2, 3, 4, None]
    rows.write("out", output_format="jsonl", partition_by="k", maps=2)
    assert [row["k"] for row in cluster.read("out").sort("n")] == [None, None, "a", None]
    with pytest.raises(peermr.JobFailed, match="there is no column 'j'"):
        rows.write("none", output_format="jsonl", partition_by="j", maps=9)


def test_bad_items_are_named_or_skipped(cluster):
    Path("a.jsonl").write_text('{"k": 1, "v": 2}\n{"k": 1, "v": "3"}\n{"k": {}, "v": 1}\n7\n')
    totals = cluster.read("a.jsonl").group_by("k").aggregate(total=("v", "sum"))
    error = error_of(totals)
    assert "the column 'v' has '3', which is no number to add up" in error
    assert "a.jsonl" in error
    assert "Traceback" not in error
    result = totals.write("out", output_format="records", skip_bad_records=3)
    assert [item for _, item in result] == [{"k": 1, "total": 2}]
    assert [each.offset for each in result.skipped] == [17, 36, 54]
    assert "7 has no column 'k', since it is not a dict" in result.skipped[-1].error


def test_an_error_in_a_groups_function_names_the_key(read):
    grouped = read(k=["a", "b", "b"]).group_by("k")
    for dataset, method in (
        (grouped.map_groups(lambda key, rows: [1 / (key == "a")]), "map_groups"),
        (grouped.reduce(lambda a, b: 1 / 0), "reduce"),
    ):
        error = error_of(dataset)
        assert "key 'b'" in error
        assert f"(in {method}() at {__file__}:" in error


def test_a_groups_items_are_gone_through_once_and_during_its_call(read):
    def in_pairs(key, rows):
        first = next(rows)
        while few := list(islice(rows, 2)):
            yield [row["v"] for row in (first, *few)]

    def keeping(key, rows, kept=[]):  # noqa: B006
        kept.append(rows)
        return list(kept[0]) if key else []

    grouped = read(k=[0, 0, 0, 0, 1], v=range(5)).group_by("k")
    assert grouped.map_groups(in_pairs).collect() == [[0, 1, 2], [0, 3]]
    assert "are an iterator" in error_of(grouped.map_groups(lambda key, rows: [len(rows)]))
    assert "a second pass" in error_of(grouped.map_groups(lambda key, rows: [*rows, *rows]))
    assert "after its call had ended" in error_of(grouped.map_groups(keeping), reducers=1)


def test_a_group_may_be_larger_than_memory_but_for_map_batches(read):
    def check(key, rows):
        yield key, all(row["n"] == n for n, row in enumerate(rows))

    count = 20_000
    rows = read(k=["hot"] * count, n=range(count - 1, -1, -1), text=["x" * 100] * count)
    grouped = rows.group_by("k", order_by="n")
    assert grouped.map_groups(check).collect(memory="1M", maps=2) == [("hot", True)]
    error = error_of(grouped.map_batches(lambda rows: [len(rows)]), memory="1M")
    assert "the group 'hot' is larger than half of a task's memory" in error
    assert grouped.map_batches(lambda rows: [len(rows)]).collect(maps=2) == [count]


def test_batches_hold_many_whole_groups_in_order(read):
    def runs(table):
        keys, times = table["k"].to_pylist(), iter(table["time"].to_pylist())
        return [{"runs": [[key, *islice(times, len(list(run)))] for key, run in groupby(keys)]}]

    count = 30_000
    rows = read(k=[n % 1000 for n in range(count)], time=range(count, 0, -1))
    grouped = rows.group_by("k", order_by="time").map_batches(runs, batch_format="arrow")
    batches = [row["runs"] for row in grouped.collect(memory="1M", maps=2, reducers=1)]
    assert 1 < len(batches) < 100
    assert [run for batch in batches for run in batch] == [
        [key, *range(1000 - key, count + 1, 1000)] for key in range(1000)
    ]


@pytest.mark.parametrize("memory", ["8M", "256M"])
@pytest.mark.parametrize("kinds", [7, 1_000_003])
def test_many_rows_with_keys_that_repeat_or_do_not(cluster, memory, kinds):
    """A hot key follows the others, so it comes while they pass unfolded."""
    keys = [f"key {n * n % kinds}" for n in range(70_000)] + ["hot", None] * 50_000
    pq.write_table(pa.table({"k": keys, "j": keys, "n": range(len(keys))}), "in.parquet")
    rows, options = cluster.read("in.parquet"), {"memory": memory, "maps": 1, "reducers": 1}
    counts, firsts = Counter(keys), {key: n for n, key in reversed(list(enumerate(keys)))}
    totals = rows.group_by(["k", "j"]).aggregate(rows="count", first=("n", "min"))
    found = totals.to_arrow(**options).to_pydict()
    assert found["k"] == [None, *sorted(filter(None, counts))]
    assert found["rows"] == [counts[key] for key in found["k"]]
    assert found["first"] == [firsts[key] for key in found["k"]]
    assert rows.distinct("k").to_arrow(**options)["n"].to_pylist() == found["first"]


@dataclass
class Point:
    x: int


def test_distinct_items_need_be_no_keys(cluster):
    firsts = [1, None, "a", (1, 2), {"a": 1, "b": [{"c": None}]}, {"a": 1}, {"b": 1}, {1: 2}, {}]
    firsts += [{1, 2}, time(1), timedelta(1), UUID(int=1), Point(1), Point(2), math.nan]
    firsts += [Path("a"), UUID(int=1).is_safe]  # a plain enum
    again = [1.0, True, [1, 2], {"b": [{"c": None}], "a": 1.0}, {2, 1}, *firsts]
    items = [*firsts, *again]
    found = cluster.dataset(range(len(items))).map(items.__getitem__).distinct().collect()
    assert sorted(map(repr, found)) == sorted(map(repr, firsts))


def test_distinct_rows_meet_whatever_the_order_and_types_of_their_columns(cluster):
    one = pa.table({"a": pa.array([1, 2], "int8"), "b": ["x", "y"]})
    other = pa.table({"b": ["x", "z"], "a": [1.0, 2.0]})
    rows = cluster.dataset(one).union(cluster.dataset(other))
    found = rows.union(cluster.dataset([{"b": "y", "a": 2}]).map(dict)).distinct()
    assert sorted(map(repr, found.collect(reducers=5))) == [
        "{'a': 1, 'b': 'x'}",
        "{'a': 2, 'b': 'y'}",
        "{'b': 'z', 'a': 2.0}",
    ]


def test_distinct_rows_with_nested_columns_keep_their_types_and_meet_rows(cluster):
    kind = pa.struct({"n": pa.int8(), "vector": pa.list_(pa.float32(), 1)})
    table = pa.table({"a": pa.array([{"n": n % 9, "vector": [0.5]} for n in range(20)], kind)})
    rows = cluster.dataset(table)
    assert rows.distinct().to_arrow(reducers=1) == table[:9]
    assert len(rows.union(rows.map(dict)).distinct().collect(reducers=4)) == 9


def test_groups_of_rows_need_no_pyarrow_and_those_of_tables_no_pandas():
    def imported(item):
        return {name for name in ("pyarrow", "pandas") if name in sys.modules}

    Path("a.jsonl").write_text('{"k": 1, "v": "a"}\n')
    pq.write_table(pa.table({"k": [1], "v": ["a"]}), "a.parquet")
    with peermr.connect(slots=1) as cluster:
        for name, expected in (("a.jsonl", set()), ("a.parquet", {"pyarrow"})):
            rows = cluster.read(name).distinct().group_by("k", order_by="v")
            rows = rows.map_groups(lambda key, rows: rows).union(cluster.read(name).distinct("k"))
            both = rows.union(cluster.read(name).group_by("k").aggregate(v=("v", "max"), n="count"))
            totals = both.group_by("k").aggregate(mean=("k", "mean"))
            assert totals.map(imported).collect() == [expected]


@pytest.mark.parametrize("made", [("a", 3), {"total": 3}, "text"])
def test_map_groups_does_not_take_one_item_for_several(cluster, made):
    groups = cluster.dataset(["a"]).group_by(str)
    assert "yield it" in error_of(groups.map_groups(lambda key, items: made))
