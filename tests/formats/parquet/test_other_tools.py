"""Parquet as other tools write it, and folders of ours as they read them."""

import gzip
import io
import random
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peermr
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.formats.parquet.decoding import Decoder
from peermr.formats.parquet.format import ParquetInput
from peermr.storage.ranges import BlockwiseReader
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import rows_of, values
from tests.support.running import pairs_input, run, values_of

pytestmark = pytest.mark.usefixtures("folder")

KEEP = peermr.Job(mapper=lambda _, row: [(None, row)])
STORED = Path(__file__).parents[2] / "stored"


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


ROWS = [
    {"n": 1, "s": "é", "d": Decimal("1.50"), "t": datetime(2024, 1, 2, 3), "l": [{"x": 0.5}]},
    {"n": 2, "s": None, "d": None, "t": None, "l": []},
]
WRITERS = {
    "pandas": lambda table: table.to_pandas().to_parquet("in.parquet"),
    "polars": lambda table: pl.from_arrow(table).write_parquet("in.parquet"),
    "duckdb": lambda table: duckdb.from_arrow(table).write_parquet("in.parquet"),
}


@pytest.mark.parametrize("tool", WRITERS)
def test_a_copy_of_a_tools_file_has_its_rows_and_types(tool):
    WRITERS[tool](pa.Table.from_pylist(ROWS))
    assert values_of("in.parquet") == ROWS
    [part] = run(KEEP, "in.parquet", output_format="parquet", maps=1).parts
    assert pq.read_table(part).equals(pq.read_table("in.parquet"))
    assert pl.read_parquet(part).to_dicts() == ROWS
    assert duckdb.read_parquet(part).fetchall() == [tuple(row.values()) for row in ROWS]


@pytest.mark.parametrize("padding", [0, 100_000], ids=["read at once", "read by ranges"])
def test_int96_times_keep_far_years_and_nanoseconds(padding):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    for times in (
        [datetime(9999, 12, 31), None, datetime(1, 1, 1), datetime(2024, 1, 2, 3, 4, 5, 6)],
        [pd.Timestamp(1), None, pd.Timestamp("2024-01-02 03:04:05.123456789")],
    ):
        at = pa.array(times, pa.timestamp("ns" if len(times) == 3 else "us"))
        table = pa.table({"at": at, "inside": pa.ListArray.from_arrays(range(len(at) + 1), at)})
        noise = random.Random(1).randbytes(padding)
        table = table.append_column("noise", [[noise] * len(at)])
        rows = [{"at": each, "inside": [each], "noise": noise} for each in times]
        assert values(parquet(table, **options), "parquet", maps=2) == rows


FRAME = pd.DataFrame({"id": [101, 102, 103], "city": ["b", "a", "b"], "n": [7, 7, 9]})
INDEXED = {
    "consecutive ids": FRAME.set_index("id"),
    "every second id": FRAME.set_index("id")[::2],
    "names": FRAME.set_index("city"),
    "filtered": FRAME.iloc[[0, 2, 1]],
    "unnamed names": FRAME.set_axis(list("xyz")),
    "copied ids": FRAME.set_index("id", drop=False),
    "copied names": FRAME.set_index("city", drop=False),
    "a column's name": FRAME.groupby("city").agg({"city": "count"}),
    "a range with a column's name": FRAME.rename_axis("n"),
    "two levels": FRAME.set_index("city", append=True),
    "no columns": FRAME.set_index("city")[[]],
}


@pytest.mark.parametrize("frame", INDEXED.values(), ids=INDEXED)
def test_a_pandas_index_gives_the_columns_that_it_gives_as_items(frame):
    assert repr(values(frame.to_parquet(), "parquet", maps=2)) == repr(list(rows_of(frame)))


def test_an_index_can_be_chosen_and_copied_and_is_passed_over_if_rows_are_gone():
    frame = pd.DataFrame({"n": [7, 8]}, index=pd.RangeIndex(101, 103, name="id"))
    frame.to_parquet("in.parquet")
    assert values_of("in.parquet", columns="id") == [{"id": 101}, {"id": 102}]
    copy = run(KEEP, "in.parquet", output_format="parquet")
    assert pd.read_parquet(copy.output).equals(frame.reset_index())
    assert values(parquet(pq.read_table("in.parquet")[1:]), "parquet") == [{"n": 8}]


@pytest.mark.parametrize(
    "index",
    [pd.Index([7, 3]), pd.Index(["a", "b"]), pd.RangeIndex(5, 7, name="id"), pd.RangeIndex(2)],
    ids=["unnamed numbers", "labels", "ids", "none"],
)
def test_the_schema_of_a_pandas_file_takes_its_rows_in_any_order(index):
    frame = pd.DataFrame({"n": [2, 1]}, index=index)
    frame.to_parquet("in.parquet")
    by_n = peermr.Job(
        mapper=lambda _, row: [(row["n"], row)],
        reducer=lambda _, rows: [(None, row) for row in rows],
        output_schema=pq.read_schema("in.parquet"),
    )
    copy = run(by_n, "in.parquet", output_format="parquet", reducers=1)
    rows = list(rows_of(frame))[::-1]
    assert values_of(copy.output) == rows
    assert pd.read_parquet(copy.output).reset_index(drop=True).to_dict("records") == rows


def test_a_data_frame_is_the_same_from_parquet_as_from_records():
    rows = [ROWS[0] | {"gap": 2**62 + 1, "on": date(2024, 1, 2)}, ROWS[1] | {"gap": None}]
    for pairs in ([(None, row) for row in rows], [("a", 1), ("b", 2)], []):
        job = peermr.Job(mapper=lambda _, pair: [pair])
        given = pairs_input(list(enumerate(pairs)))
        frames = [run(job, given, output_format=f).to_pandas() for f in ("parquet", "records")]
        pd.testing.assert_frame_equal(*frames)


def test_an_index_that_is_left_out_can_be_asked_for():
    pd.DataFrame({"n": [2, 1]}, index=[7, 3]).to_parquet("in.parquet")
    name = "__index_level_0__"
    assert values_of("in.parquet", columns=name) == [{name: 7}, {name: 3}]


def test_folders_with_different_columns_make_one_table():
    def mapper(_, number):
        peermr.emit("a", None, {"n": number})
        peermr.emit("a/b", None, {"s": "x"})
        return []

    result = run(peermr.Job(mapper=mapper), pairs_input([(0, 1)]), output_format="parquet")
    assert result.folder("a").to_arrow().to_pydict() == {"n": [1, None], "s": [None, "x"]}


def test_a_copy_keeps_the_columns_of_folders_and_they_can_be_chosen():
    rows = [{"n": 1, "year": 2023, "city": "a/b"}, {"n": 2, "year": None, "city": "7"}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), "sales", partition_cols=["year", "city"])
    copy = run(KEEP, "sales", output_format="parquet", maps=2)
    assert pq.read_table(copy.output).equals(pa.Table.from_pylist(rows))
    assert values_of("sales", columns="year") == [{"year": 2023}, {"year": None}]


def test_a_packed_file_is_read_and_copied_with_its_types():
    table = pa.table({"n": pa.array(range(3), pa.int8())})
    Path("a.parquet.gz").write_bytes(gzip.compress(parquet(table)))
    Path("a.parquet.gzip").write_bytes(parquet(table, compression="gzip"))
    Path("000000_0").write_bytes(parquet(table))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("000000_0")
    for name in ("a.parquet.gz", "a.parquet.gzip", "000000_0", "a.zip"):
        assert run(KEEP, name, output_format="parquet", maps=2).to_arrow().equals(table)


def emitted(folders, rows, **job):
    """Each row goes to its folder, from a task of its own."""
    emit = peermr.Job(mapper=lambda folder, row: peermr.emit(folder, None, row), **job)
    inputs = [pairs_input([pair]) for pair in zip(folders, rows, strict=True)]
    return run(emit, *inputs, output="out", output_format="parquet", maps=len(rows))


def as_others_read(folder):
    found = duckdb.sql(f"from '{folder}/**/*.parquet'")
    in_duckdb = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    assert pd.read_parquet(folder).to_dict("records") == in_duckdb
    assert pq.read_table(folder).to_pylist() == in_duckdb
    assert pl.read_parquet(f"{folder}/**/*.parquet", hive_partitioning=True).to_dicts() == in_duckdb
    return in_duckdb


@pytest.mark.parametrize("schema", [None, pa.schema({"lang": "str", "n": "int8", "year": "int16"})])
def test_rows_that_keep_their_folders_columns_are_one_table_for_every_reader(schema):
    rows = [{"lang": "d/e", "n": 1, "year": 2023}, {"lang": "en", "n": 2, "year": 2024}]
    result = emitted(["lang=d%2Fe/year=2023", "lang=en/year=2024"], rows, output_schema=schema)
    assert as_others_read("out") == rows
    assert repr(values_of("out")) == repr(rows)
    inner = result.folder("lang=en")
    assert not inner.to_arrow().schema.metadata
    assert [row for _, row in inner] == values_of(inner) == inner.to_arrow().to_pylist() == rows[1:]


def test_the_column_of_a_folder_comes_back_with_its_type():
    row = {"day": date(2024, 1, 2), "zip": "123", "month": 3, "gap": None, "n": 1}
    emitted(["day=2024-01-02/zip=123/month=03/gap=__HIVE_DEFAULT_PARTITION__"], [row])
    [part] = Path("out").rglob("*.parquet")
    assert pq.read_schema(part).names == ["n"]
    assert values_of("out") == [row]
    moved = part.rename("moved.parquet")
    assert values_of(moved) == [row]
    assert (
        values(parquet(pa.concat_tables([pq.read_table(moved)] * 2)), "parquet") == [{"n": 1}] * 2
    )


@pytest.mark.parametrize(
    "rows",
    [[{"lang": "de"}, {"lang": "en"}], [{"lang": "de", "n": 1}, {"lang": "EN", "n": 2}]],
    ids=["alone", "differs"],
)
def test_a_column_that_cannot_be_left_out_is_stored_under_another_name(rows):
    emitted(["lang=de", "lang=en"], rows)
    assert values_of("out") == rows
    expected = [row | {"lang": row["lang"].lower(), "lang_2": row["lang"]} for row in rows]
    assert as_others_read("out") == expected


def test_a_stored_part_without_its_folders_columns_is_read():
    row = {"day": date(2024, 1, 2), "lang": "DE", "n": 1}
    assert values_of(STORED / "1-folder-columns/part-00000.parquet") == [row]


@pytest.mark.parametrize(
    ("footer", "cause"), [('{"version": 2}', "of version 2"), ('{"version": 1}', "damaged")]
)
def test_a_footer_that_is_newer_or_damaged_is_refused(footer, cause):
    pq.write_table(pa.table({"n": [1]}, metadata={"peermr": footer}), "in.parquet")
    with pytest.raises(peermr.Refused, match=rf"in\.parquet: .*footer is {cause}"):
        values_of("in.parquet")


LONG = "x" * 200_000
REPEATED = pa.DictionaryArray.from_arrays([None] * 99 + [0] * 99 + [1] * 999, ["short", LONG])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (REPEATED, {"store_schema": False}),
        (REPEATED, {}),
        (pa.ListArray.from_arrays([0] * 99 + list(range(len(REPEATED))), REPEATED), {}),
        (pa.repeat(LONG, 300), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
    ids=["strings", "categories", "in lists", "shared prefixes"],
)
def test_a_batch_is_small_though_a_long_value_repeats(column, options):
    data = parquet(pa.table({"text": column}), **options)
    decoder = Decoder(InputFile(io.BytesIO(data), "/in", ReadOptions()))
    rows = [len(batch) for batch, _ in decoder.batches([0], ["text"])]
    assert sum(rows) == len(column)
    assert 10 < max(rows) < 200


@pytest.mark.parametrize(
    ("group_rows", "columns", "most_requests"),
    [(200, None, 6), (60_000, None, 30), (60_000, ("c7",), 6)],
)
def test_a_file_at_a_url_is_fetched_once_and_only_its_chosen_columns(
    group_rows, columns, most_requests
):
    numbers = random.Random(0)
    words = pa.array([numbers.randbytes(30).hex() for _ in range(60_000)])
    table = pa.table({f"c{n}": words if n > 6 else pa.array(range(60_000)) for n in range(9)})
    data, fetched = parquet(table, row_group_size=group_rows), []

    def fetch(start, end):
        fetched.append(end - start)
        return data[start:end]

    file = io.BufferedReader(BlockwiseReader(len(data), fetch))
    batches = ParquetInput().read(
        InputFile(file, "/in", ReadOptions(columns=columns)), 0, WHOLE_FILE
    )
    assert [row["c7"] for _, rows in batches for row in rows] == words.to_pylist()
    assert sum(fetched) < len(data) * (0.5 if columns else 1.05)
    assert len(fetched) <= most_requests
