"""How a dataset's items and tables leave it: to each format, and to pandas and Arrow."""

from collections import namedtuple
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peermr

PLAIN = pa.table(
    {
        "small": pa.array([1, None, 3], pa.int16()),
        "text": ["=a", "two\nlines", None],
        "word": pa.DictionaryArray.from_arrays(pa.array([1, 0, 1], pa.int8()), ["lo", "hi", "no"]),
        "at": pa.array([0, 1_500_000, None], pa.timestamp("us", "Asia/Tokyo")),
        "price": pa.array([Decimal("1.50"), None, Decimal("-2.00")], pa.decimal128(9, 2)),
        "day": [date(2026, 1, 2)] * 3,
        "vector": pa.array([[0.5, 1], [2, 3], [4, 5]], pa.list_(pa.float32(), 2)),
    }
)
MATRICES = pa.fixed_shape_tensor(pa.float32(), [1, 2]).wrap_array(PLAIN["vector"])
TABLE = PLAIN.append_column("matrix", MATRICES)
Point = namedtuple("Point", "x y")


def making(cluster, *batches):
    """A dataset whose maps each give one of these."""
    numbers = cluster.dataset(range(len(batches)))
    return numbers.map_batches(lambda few: batches[few[0]], batch_size=1)


def content(result):
    return b"".join(Path(part).read_bytes() for part in result.parts)


def test_a_table_keeps_its_types_in_parquet_in_a_cache_and_in_arrow(cluster, tmp_path):
    tables, twice = making(cluster, TABLE, TABLE), pa.concat_tables([TABLE, TABLE])
    assert pq.read_table(tables.write(tmp_path / "out.parquet").output) == twice
    assert tables.to_arrow() == twice
    assert tables.cache().select(*TABLE.column_names).to_arrow() == twice


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "txt", "csv.gz"])
def test_a_table_gives_the_bytes_that_its_rows_do(cluster, tmp_path, suffix):
    tables = making(cluster, PLAIN, PLAIN[:0], PLAIN)
    of_rows = tables.map(dict).write(tmp_path / f"rows.{suffix}")
    assert content(tables.write(tmp_path / f"tables.{suffix}")) == content(of_rows) != b""


@pytest.mark.parametrize("maps", [1, 3])
def test_rows_and_tables_of_several_types_become_one_table(cluster, tmp_path, maps):
    row = {"small": 2**40, "word": "new", "extra": True}
    mixed = making(cluster, PLAIN.select(["small", "word"]), [row], pa.table({"small": [0.5]}))
    output = mixed.write(tmp_path / "out.parquet", maps=maps).output
    columns = {
        "small": [1, None, 3, 2**40, 0.5],
        "word": ["hi", "lo", "hi", "new", None],
        "extra": [None, None, None, True, None],
    }
    assert pq.read_table(output).to_pydict() == mixed.to_arrow(maps=maps).to_pydict() == columns


def test_an_empty_result_keeps_its_columns(cluster, tmp_path):
    nothing = making(cluster, TABLE[:0], TABLE[:0])
    assert pq.read_table(nothing.write(tmp_path / "out.parquet").output).schema == TABLE.schema
    cut = nothing.write(tmp_path / "cut.parquet", max_part_size="1M")
    assert cut.to_arrow().schema == nothing.to_arrow().schema == TABLE.schema
    frame = nothing.to_pandas()
    assert (len(frame), list(frame), frame["small"].dtype) == (0, TABLE.column_names, "int16")


def test_pandas_gets_the_same_from_tables_as_from_their_rows(cluster):
    tables = making(cluster, PLAIN[:1], PLAIN[1:], pa.table({"small": [7], "new": [0.5]}))
    frame = tables.to_pandas()
    pd.testing.assert_frame_equal(frame.astype({"word": "str"}), tables.map(dict).to_pandas())
    frame.loc[0, "new"] = 1.5  # its columns are its own


def test_a_frame_comes_back_with_its_types(cluster):
    frame = pd.DataFrame(
        {
            "small": pd.array([1, 2, 3], "int8"),
            "gaps": pd.array([1, None, 3], "UInt16"),
            "single": pd.array([0.1, float("nan"), 2], "float32"),
            "size": pd.Categorical(["L", None, "S"], ["S", "M", "L"], ordered=True),
            "price": [Decimal("1.50"), None, Decimal("-2.00")],
            "tags": [["a"], [], None],
        }
    )
    dataset = cluster.dataset(frame)
    pd.testing.assert_frame_equal(dataset.to_pandas(), frame)
    same = dataset.map_batches(lambda rows: rows, batch_format="pandas")
    pd.testing.assert_frame_equal(same.to_pandas(), frame)


def test_a_frames_times_are_of_one_class_wherever_its_rows_are_made(cluster):
    dataset = cluster.dataset(pd.DataFrame({"at": [pd.Timestamp(2026, 3, 1).as_unit("us")]}))
    found = dataset.take(1) + dataset.collect() + dataset.map(dict).collect()
    assert [type(row["at"]) for row in found] == [datetime] * 3


def test_vectors_and_matrices_reach_pandas_with_their_type_and_shape(cluster):
    row = cluster.dataset(TABLE).to_pandas().iloc[1]
    assert (row["vector"].tolist(), row["matrix"].tolist()) == ([2, 3], [[2, 3]])
    assert row["vector"].dtype == row["matrix"].dtype == "float32"


def test_categories_that_differ_between_batches_are_joined(cluster):
    words = [[f"{letter}{n}" for n in range(100)] for letter in "ab"]
    frames = (pd.DataFrame({"word": pd.Categorical(some)}) for some in words)
    assert list(making(cluster, *frames).to_pandas()["word"]) == words[0] + words[1]


def test_an_output_schema_casts_a_table_or_names_the_column(cluster, tmp_path):
    tables = making(cluster, pa.table({"n": [1, 300], "x": [1, 2]}))
    schema = pa.schema({"x": pa.float32(), "n": pa.int16(), "none": pa.string()})
    written = tables.write(tmp_path / "out.parquet", output_schema=schema).to_arrow()
    assert written == pa.table({"x": [1, 2], "n": [1, 300], "none": [None] * 2}, schema)
    with pytest.raises(peermr.JobFailed, match="the column 'n' cannot hold"):
        tables.write(tmp_path / "no.parquet", output_schema=schema.set(1, pa.field("n", pa.int8())))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_table_is_cut_into_parts_of_a_limited_size(cluster, tmp_path, suffix):
    table = pa.table({"n": pa.array(range(20_000)).cast(pa.string())})
    result = making(cluster, table).write(tmp_path / f"out.{suffix}", max_part_size="64K")
    sizes = [Path(part).stat().st_size for part in result.parts]
    assert (len(sizes) > 1, max(sizes) <= 64 << 10, result.to_arrow()) == (True, True, table)


def test_a_job_reads_stored_tables_as_pairs(cluster, tmp_path):
    stored = making(cluster, PLAIN.select(["small"])).write(tmp_path / "out.records")
    pairs = [(None, {"small": cell}) for cell in (1, None, 3)]
    assert (
        list(cluster.run(peermr.Job(mapper=lambda key, row: [(key, row)]), stored))
        == list(stored)
        == pairs
    )


@pytest.mark.parametrize(
    ("items", "text", "csv", "jsonl", "columns"),
    [
        (["a b"], "a b\n", "a b\n", '"a b"\n', {"value": ["a b"]}),
        ([("a", 3)], "a\t3\n", "a,3\n", '["a", 3]\n', {"key": ["a"], "value": [3]}),
        (
            [(1, 2, 3)],
            "[1, 2, 3]\n",
            "1,2,3\n",
            "[1, 2, 3]\n",
            {f"value_{n}": [n] for n in (1, 2, 3)},
        ),
        (
            [Point(1, 2)],
            '{"x": 1, "y": 2}\n',
            "x,y\n1,2\n",
            '{"x": 1, "y": 2}\n',
            {"x": [1], "y": [2]},
        ),
    ],
    ids=["text", "pair", "tuple", "named tuple"],
)
def test_items_that_are_no_dicts(cluster, tmp_path, items, text, csv, jsonl, columns):
    dataset = cluster.dataset(items)
    for suffix, expected in {"txt": text, "csv": csv, "jsonl": jsonl}.items():
        assert content(dataset.write(tmp_path / f"out.{suffix}")).decode() == expected
    assert dataset.write(tmp_path / "out.parquet").to_arrow().to_pydict() == columns
    assert dataset.to_pandas().to_dict("list") == dataset.to_arrow().to_pydict() == columns
    assert list(dataset) == items
