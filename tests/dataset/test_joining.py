import sys
from operator import itemgetter

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peermr


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_a_side_that_is_all_filtered_out_keeps_its_columns(cluster, form, broadcast):
    left = cluster.dataset(form([{"k": 1}]))
    right = cluster.dataset(form([{"k": 1, "a": 2, "b": 3}]))
    for side in (right, right.sort("k")):
        nothing = side.filter(lambda row: False).select("k", "b")
        assert left.join(nothing, "k", "left", broadcast).collect() == [{"k": 1, "b": None}]


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_side_with_no_rows_has_the_columns_that_were_named(cluster, broadcast):
    left = cluster.dataset([{"k": 1}])
    nothing = left.flat_map(lambda row: ())
    totals = nothing.group_by("k").aggregate(n="count", most=("k", "max"))
    selected = nothing.select("k", "a", "b").distinct().drop("a").rename(b="c")
    joined = left.join(totals, "k", "left", broadcast).join(selected, "k", "left", broadcast)
    assert joined.collect() == [{"k": 1, "n": None, "most": None, "c": None}]


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_side_whose_columns_nothing_shows_is_pointed_out(cluster, broadcast):
    left = cluster.dataset([{"k": 1}])
    with pytest.warns(peermr.PeermrWarning, match=r"no rows to show its.*\n.*the right side"):
        assert left.join(left.flat_map(lambda row: ()), "k", "left", broadcast).count() == 1


def test_the_tasks_of_a_broadcast_must_agree_on_the_names_that_are_used(cluster):
    left = cluster.dataset([{"k": 1}]).union(cluster.dataset([{"k": 1, "b": 0}]))
    right = cluster.dataset([{"k": 1, "a": 1, "b": 2}])
    joined = left.join(right, "k", broadcast=True)
    for each in (joined, joined.distinct()):
        with pytest.raises(peermr.JobFailed, match=r"only some left rows.*in join\(\) at"):
            each.collect()
    twice = joined.select("k", "a").join(right.select("k", "a"), "k", broadcast=True)
    assert twice.collect() == [{"k": 1, "a": 1, "a_right": 1}] * 2


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_top_fails_for_a_column_only_if_no_input_has_it(cluster, form):
    rows = cluster.dataset(form([{"a": 1}])).union(cluster.dataset(form([{"b": 2}])))
    assert rows.top(2, "b") == [{"b": 2}, {"a": 1}]
    with pytest.raises(peermr.JobFailed, match="there is no column 'c'"):
        rows.top(2, "c")


def test_an_outer_join_of_filtered_rows_writes_one_schema(cluster):
    left = cluster.dataset([{"k": n, "a": n} for n in range(9)]).filter(lambda row: row["k"] < 2)
    right = cluster.dataset([{"k": n, "a": "x"} for n in range(9)]).filter(lambda r: r["k"] == 5)
    left.join(right, on="k", how="outer").write("out", output_format="parquet", reducers=4)
    assert sorted(pq.read_table("out").to_pylist(), key=itemgetter("k")) == [
        {"k": 0, "a": 0, "a_right": None},
        {"k": 1, "a": 1, "a_right": None},
        {"k": 5, "a": None, "a_right": "x"},
    ]


def test_text_against_numbers_warns(cluster, folder):
    (folder / "left.csv").write_text("k,a\n7,x\n")
    pq.write_table(pa.table({"k": [7]}), "right.parquet")
    right = cluster.read("right.parquet")
    with pytest.warns(peermr.PeermrWarning, match="'7' on the left, and 7 on the right, in join"):
        assert cluster.read("left.csv").join(right, on="k").collect() == []
    assert cluster.read("left.csv", types={"k": int}).join(right, on="k").count() == 1


def test_a_broadcast_side_s_function_is_called_once_for_each_item(cluster):
    def counted(number):
        peermr.count("keys")
        return number

    joined = cluster.dataset(range(50)).join(
        cluster.dataset([3, 1]), (int, counted), broadcast=True
    )
    result = joined.write("out", maps=4)
    assert (len(result), result.counters) == (2, {"keys": 2})


def test_joins_and_orders_of_rows_do_not_import_pyarrow():
    with peermr.connect(slots=1) as cluster:
        rows = cluster.dataset([{"k": n % 3, "n": n} for n in range(9)])
        joined = rows.join(rows.filter(bool), "k", "outer").join(rows, "n", "left", broadcast=True)
        ordered = joined.shuffle(1).repartition(2).sort(["k", "n"], [True, False])
        assert ordered.map(lambda row: "pyarrow" in sys.modules).top(1) == [False]


@pytest.mark.parametrize(
    "use",
    [
        lambda rows, other: rows.join(other, "k"),
        lambda rows, other: rows.join(other, "k", broadcast=True),
        lambda rows, other: rows.join(other, (itemgetter("k"),) * 2, "semi"),
        lambda rows, other: rows.sort("k"),
        lambda rows, other: rows.sort(itemgetter("k"), descending=True),
    ],
)
def test_a_row_with_a_bad_key_is_named_or_skipped(cluster, folder, use):
    (folder / "rows.jsonl").write_text('{"k": 1}\n{"k": {}}\n{"k": [{}]}\n{"k": 1}\n')
    dataset = use(cluster.read("rows.jsonl"), cluster.dataset([{"k": 1}]))
    with pytest.warns(peermr.PeermrWarning, match="skipped"):
        result = dataset.write("out", skip_bad_records=2, maps=1)
    assert len(result) == 2
    assert [record.offset for record in result.skipped] == [9, 19]


def test_a_sort_keeps_the_columns_that_its_sample_did_not_read(cluster):
    table = pa.table({"k": range(20_000, 0, -1), "a": range(20_000)})
    pq.write_table(table, "one_group.parquet")
    ordered = cluster.read("one_group.parquet").sort("k").to_arrow(maps=8, reducers=2)
    assert ordered == table.sort_by("k")


@pytest.mark.parametrize("ordered", [False, True])
def test_categories_stay_through_shuffles(cluster, ordered):
    sizes = pd.CategoricalDtype(["small", "unused", "large"], ordered)
    frame = pd.DataFrame({"k": [2, 1, 3], "size": pd.Series(["large", None, "small"], dtype=sizes)})
    rows, other = cluster.dataset(frame), cluster.dataset(frame[:2])
    joined = rows.distinct().join(other, "k", "outer").join(other, "k", "left", broadcast=True)
    result = joined.shuffle(1).sort("k").to_pandas(reducers=3)
    assert list(result.dtypes[1:]) == [sizes] * 3
    assert result["size"].tolist()[1:] == ["large", "small"]
