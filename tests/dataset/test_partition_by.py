"""`write(partition_by=)`, and what other tools make of its folders."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import peermr
from tests.support.s3 import s3, s3_server  # noqa: F401

TEXTS = ["a/b", "x=y", "50%", "%2F", " two words ", "", None, "Zürich 東京", "..", "NULL", "7"]
TEXTS += ["a\\b\n", "*?[", "true", "\u202e", "é" * 100]


@pytest.fixture(params=["rows", "tables"])
def dataset(request, cluster):
    return lambda rows: cluster.dataset(
        rows if request.param == "rows" else pa.Table.from_pylist(rows)
    )


def numbered(values, column="k"):
    return [{"n": n, column: value} for n, value in enumerate(values)]


def by_number(rows):
    return sorted(rows, key=lambda row: int(row["n"]))


def by_pandas(output):
    frame = pd.read_parquet(output).astype(object)
    return by_number(frame.where(frame.notna(), None).to_dict("records"))


def by_pyarrow(output):
    return by_number(pq.read_table(output).to_pylist())


def by_duckdb(output, suffix="parquet"):
    found = duckdb.sql(f"FROM '{output}/**/*.{suffix}'")
    return by_number(dict(zip(found.columns, row, strict=True)) for row in found.fetchall())


@pytest.mark.parametrize(
    "values",
    [TEXTS * 2, [3, None, -1, 3], ["007", "7", None, "10115"], [None, None]],
    ids=["text", "ints", "zeros in front", "only nulls"],
)
def test_every_tool_reads_the_table_that_was_written(cluster, dataset, tmp_path, values):
    rows, output = numbered(values), tmp_path / "out.parquet"
    result = dataset(rows).write(output, partition_by="k")
    assert by_pandas(output) == by_pyarrow(output) == by_duckdb(output) == rows
    assert by_number(cluster.read(output).collect()) == rows
    assert by_number(result.to_arrow().to_pylist()) == rows


@pytest.mark.parametrize("values", [["03", "11"], [None], ["0_0", "0_1"]])
def test_the_folder_for_other_tools_is_no_value_to_us(cluster, tmp_path, values):
    result = cluster.dataset(numbered(values)).write(tmp_path / "out", partition_by="k")
    assert (tmp_path / "out/k=0_0").is_dir()
    assert len(result.folders) == len(values)
    for given in (result, result.output, f"{result.output}/*/*.parquet"):
        seen = []
        rows = cluster.read(given, where=lambda part, seen=seen: not seen.append(part["k"]))
        assert (rows.collect(), seen) == (numbered(values), values)


def test_other_types_come_back_to_us_and_to_pandas(cluster, dataset, tmp_path):
    cells = {"day": date(2026, 3, 1), "is": True, "x": 0.5, "big": 2**40}
    cells |= {"at": datetime(2026, 3, 1, 12, 30, tzinfo=UTC)}
    rows = [{"n": 0, **cells}, {"n": 1, **dict.fromkeys(cells)}, {"n": 2, **cells, "is": False}]
    result = dataset(rows).write(tmp_path / "out.parquet", partition_by=list(cells))
    assert result.folders[0].startswith("day=2026-03-01/is=false/x=0.5/big=1099511627776/at=2026")
    assert by_number(cluster.read(result).collect()) == by_pandas(result.output) == rows


def test_equal_numbers_share_a_folder(cluster, tmp_path):
    """pandas gives a column of ints as floats, but only in the batches in which it has a gap."""
    rows = numbered([1, 1.0, 2.5, -0.0, 0])
    result = cluster.dataset(rows).write(tmp_path / "out.parquet", partition_by="k")
    assert result.folders == ["k=0", "k=1", "k=2.5"]
    assert by_number(cluster.read(result).collect()) == by_pandas(result.output) == rows


def test_a_column_with_an_odd_name_or_a_decimal(cluster, tmp_path):
    rows = numbered([Decimal("1.50"), Decimal("20.25")], "_a b/c")
    result = cluster.dataset(rows).write(tmp_path / "out.parquet", partition_by="_a b/c")
    assert result.folders == ["%5Fa b%2Fc=1.50", "%5Fa b%2Fc=20.25"]
    assert cluster.read(result.output).collect() == rows
    assert by_pyarrow(result.output) == numbered(["1.50", "20.25"], "_a b/c")


def test_jsonl_keeps_only_the_values_that_a_folder_would_change(cluster, dataset, tmp_path):
    rows = [{"n": n, "k": text, "m": n % 2, "is": n > 3} for n, text in enumerate(TEXTS)]
    result = dataset(rows).write(tmp_path / "out.jsonl", partition_by=["k", "m", "is"])
    assert by_number(cluster.read(result.output).collect()) == rows
    assert by_number(row for _, row in result) == rows
    with open(result.folder("k=a%2Fb").parts[0]) as part:
        assert json.load(part) == {"n": 0, "is": False}


def test_csv_leaves_the_column_to_its_folder(cluster, dataset, tmp_path):
    rows = numbered(TEXTS)
    result = dataset(rows).write(tmp_path / "out.csv", partition_by="k")
    assert by_duckdb(result.output, "csv") == rows
    found = pyarrow.dataset.dataset(result.output, format="csv", partitioning="hive")
    assert by_number(found.to_table().to_pylist()) == rows
    assert by_number(cluster.read(result.output, types={"n": int}).collect()) == rows
    assert (len(result), sorted(result.to_arrow().column_names)) == (len(rows), ["k", "n"])


def test_a_folder_has_one_file_in_input_order_whatever_the_tasks(cluster, dataset, tmp_path):
    rows = numbered(n % 40 for n in range(2000))
    result = dataset(rows).write(tmp_path / "out.parquet", partition_by="k", maps=7, reducers=5)
    assert len(result.parts) == len(result.folders) == 40
    assert [row for _, row in result.folder("k=3")] == rows[3::40]
    assert result.status.reduces.total == 5


def test_parts_of_a_folder_are_cut_to_size(cluster, tmp_path):
    table = pa.table({"n": range(30_000), "k": [int(n < 100) for n in range(30_000)]})
    output = tmp_path / "out.parquet"
    result = cluster.dataset(table).write(output, partition_by="k", max_part_size="64K")
    assert max(path.stat().st_size for path in output.rglob("*.parquet")) <= 64 << 10
    assert (len(result.folder("k=0").parts) > 1, len(result.folder("k=1").parts)) == (True, 1)
    assert by_pyarrow(output) == table.to_pylist()


def test_one_large_folder_is_no_skew_to_warn_of(cluster, tmp_path):
    table = pa.table({"k": ["all"] * 2000, "noise": [random.randbytes(1000) for _ in range(2000)]})
    result = cluster.dataset(table).write(tmp_path / "out", partition_by="k", reducers=4)
    assert (result.status.shuffle_bytes > 1 << 20, result.status.skew) == (True, None)


def test_no_rows_leave_a_table_with_its_columns(cluster, tmp_path):
    table = pa.table({"n": [1], "k": ["a"]})
    nothing = cluster.dataset(table).map_batches(lambda rows: rows[:0], batch_format="arrow")
    result = nothing.write(tmp_path / "out.parquet", partition_by="k", reducers=2)
    assert pq.read_table(result.output) == table[:0]


def test_folders_on_s3(s3):  # noqa: F811
    table = pa.Table.from_pylist(numbered(["a/b +é", None, "*?["]))
    with peermr.connect(slots=1) as own:  # its nodes must know of the server
        result = own.dataset(table).write(f"{s3.url}/out.parquet", partition_by="k")
        assert by_number(own.read(result.output).collect()) == table.to_pylist()
    assert result.to_arrow().sort_by("n") == table


def test_a_dataclass_is_a_row(cluster, tmp_path):
    @dataclass
    class Sale:
        n: int
        k: str

    sales = cluster.dataset(range(3)).map(lambda n: Sale(n, "ab"[n % 2]))
    assert by_duckdb(
        sales.write(tmp_path / "parquet unasked", partition_by="k").output
    ) == numbered("aba")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"k": "x" * 300}, "there can be no folder 'k=xxx.*255 between two slashes"),
        ({"k": [1]}, r"the column 'k' has \[1\], and only text"),
        ("text", "partition_by needs rows, and 'text' is no dict"),
    ],
)
def test_a_row_that_has_no_folder_is_named(cluster, tmp_path, row, message):
    with pytest.raises(peermr.JobFailed, match=message):
        cluster.dataset([{"k": None}, row]).write(tmp_path / "out", partition_by="k", maps=1)


def test_an_incremental_run_takes_views_and_files_that_lack_the_column(cluster):
    views = pa.array(["a", "b", "a"], pa.string_view())
    pq.write_table(pa.table({"p": views, "v": views}), "one.parquet")
    pq.write_table(pa.table({"v": ["c"]}), "two.parquet")
    rows = cluster.read("one.parquet", "two.parquet")
    result = rows.write("out.parquet", partition_by="p", incremental=True)
    assert result.folders == ["p=__HIVE_DEFAULT_PARTITION__", "p=a", "p=b"]


def test_an_item_that_is_no_row_is_found_at_its_own_offset(cluster, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"k": 1}\n7\n{"k": 2}\n')
    rows = cluster.read("a.jsonl")
    with pytest.raises(peermr.JobFailed, match="7 is no dict") as caught:
        rows.write("out", partition_by="k", maps=1)
    assert caught.value.failure.offset == 9
    with pytest.warns(peermr.PeermrWarning):
        result = rows.write("out", partition_by="k", maps=1, skip_bad_records=1)
    assert ([each.offset for each in result.skipped], result.folders) == ([9], ["k=1", "k=2"])


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_a_csv_output_has_no_empty_part_beside_full_ones(cluster, name):
    rows = cluster.dataset(range(4)).filter(lambda n: n % 2).map(lambda n: {"n": n, "s": "x"})
    result = rows.write(name, maps=4)
    assert [str(part).rpartition("/")[2][:10] for part in result.parts] == [
        "part-00001",
        "part-00003",
    ]
    assert pd.concat(map(pd.read_csv, result.parts)).n.tolist() == [1, 3]
    assert duckdb.sql(f"from read_csv('{name}/part-*')").fetchall() == [(1, "x"), (3, "x")]
    assert cluster.read(name, types={"n": int}).collect() == rows.collect()
