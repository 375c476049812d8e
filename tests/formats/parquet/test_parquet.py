import io
import math
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import peermr
from peermr.errors import InputError
from peermr.formats import job_inputs
from peermr.formats.interface import InputFile
from peermr.formats.parquet import decoding, reading
from peermr.formats.registry import input_format
from peermr.plan import task_counts
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import divide, read, read_tasks
from tests.support.running import COPY, pairs_input, run, values_of
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.usefixtures("folder")

KEEP = peermr.Job(mapper=lambda _, row: [(None, row)])
OSLO = ZoneInfo("Europe/Oslo")
TYPES = pa.table(
    {
        "small": pa.array([1, None, 3], pa.int16()),
        "huge": pa.array([1, 2, 2**64 - 1], pa.uint64()),
        "ratio": pa.array([0.1, math.inf, None], pa.float32()),
        "price": pa.array([Decimal("1.10"), None, Decimal("-3")], pa.decimal128(12, 2)),
        "at": pa.array([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Oslo")),
        "day": [date(2024, 1, 2), None, None],
        "tags": pa.array([["a"], [], None], pa.list_(pa.string())),
        "place": [{"city": "Oslo", "at": [1.5]}, None, {"city": None, "at": []}],
        "counts": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int32())),
        "nothing": pa.array([None] * 3, pa.string()),
        "vector": pa.array([[0.5, 1], [2, 3], [4, 5]], pa.list_(pa.float32(), 2)),
        "raw": [b"\xff", b"", None],
    }
)


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


PARQUET = input_format("parquet")
NUMBERS = parquet(pa.table({"n": range(20_000)}), row_group_size=7000)


@settings(max_examples=40)
@given(st.integers(0, 50), st.integers(1, 20), st.integers(1, 30))
def test_any_split_gives_each_row_once_with_its_number(rows, group_rows, maps):
    data = parquet(pa.table({"n": pa.array(range(rows), pa.int8())}), row_group_size=group_rows)
    assert read(data, "parquet", maps) == [(n, {"n": n}) for n in range(rows)]


def test_a_large_file_is_cut_between_row_groups_unless_one_is_a_large_share(monkeypatch):
    monkeypatch.setattr(reading, "_CUT_ANYWHERE_BYTES", 0)
    monkeypatch.setattr(task_counts, "SMALL_OUTPUTS", [(0, 1)])
    for group_rows, rows_of_tasks in [(32, [32] * 20), (640, [10] * 64), (320, [10] * 64)]:
        data = parquet(pa.table({"n": range(640)}), row_group_size=group_rows)
        tasks = read_tasks({"/in": data}, "parquet", None)
        assert list(map(len, tasks)) == pytest.approx(rows_of_tasks, abs=1)
        assert [row["n"] for task in tasks for _, row in task] == list(range(640))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 30), st.booleans()), max_size=8))
@example([(0, 5, True), (9, 5, False)])
def test_a_worker_reads_any_ranges_in_any_order(ranges):
    data, kept = NUMBERS, {}
    for first, count, is_sample in ranges:
        start, end = (len(data) * min(n, 100) // 100 for n in (first, first + count))
        file = InputFile(io.BytesIO(data), "/in", ReadOptions(), kept=kept)
        file = replace(file, batch_bytes=999) if is_sample else file
        fresh = replace(file, file=io.BytesIO(data), kept={})
        with file.file:
            assert list(PARQUET.read(file, start, end)) == list(PARQUET.read(fresh, start, end))


@pytest.mark.parametrize("options", [{}, {"use_deprecated_int96_timestamps": True}])
@pytest.mark.parametrize("columns", [None, ("at", "id")])
def test_a_row_group_that_many_maps_share_is_decoded_by_a_scan(monkeypatch, options, columns):
    monkeypatch.setattr(reading, "_CUT_ANYWHERE_BYTES", 0)
    monkeypatch.setattr(job_inputs, "InputFile", partial(InputFile, batch_rows=7))
    table = pa.concat_tables([TYPES] * 20)
    table = table.append_column("kind", pa.array(["a", None, "b"] * 20).dictionary_encode())
    index = pa.Schema.from_pandas(pandas.DataFrame(index=pandas.RangeIndex(5, 65, name="id")))
    data = parquet(table.replace_schema_metadata(index.metadata), row_group_size=40, **options)
    assert len(divide({"/in": data}, "parquet", 40)[2]) == 1  # of the first group alone
    whole = read(data, "parquet", 1, columns=columns)
    assert repr(read(data, "parquet", 40, columns=columns)) == repr(whole)
    assert [row["id"] for _, row in whole] == list(range(5, 65))


def test_a_worker_decodes_a_row_group_once_for_all_its_maps(monkeypatch):
    groups, batches = [], decoding._read
    monkeypatch.setattr(decoding, "_read", lambda *args: groups.append(args[2]) or batches(*args))
    assert len(read(NUMBERS, "parquet", 64)) == 20_000
    assert groups == [0, 1, 2]


def test_a_parquet_file_needs_no_flag_and_columns_can_be_chosen():
    pq.write_table(TYPES, "in.parquet")
    assert values_of("in.parquet") == TYPES.to_pylist()
    for columns in ("day,small", ["day", "small"]):
        [first, *_] = values_of("in.parquet", columns=columns)
        assert list(first.items()) == [("day", date(2024, 1, 2)), ("small", 1)]
    with pytest.raises(peermr.Refused, match=r"in\.parquet.*no column named 'dya'.*small, huge"):
        values_of("in.parquet", columns="dya")


def test_damage_is_an_error():
    data = parquet(pa.table({"n": range(999)}), write_page_checksum=True)
    for broken in (data[:-9], b"a,b\n1,2\n", data[:99] + bytes(99) + data[198:]):
        with pytest.raises(InputError, match=r"/in: .*damaged"):
            read(broken, "parquet")


@pytest.mark.parametrize("maps", [1, 3])
def test_a_copy_keeps_every_type(maps):
    pq.write_table(TYPES, "in.parquet")
    result = run(KEEP, "in.parquet", output="out", output_format="parquet", maps=maps)
    assert pq.read_table("out").equals(TYPES)
    assert list(result) == [(None, row) for row in TYPES.to_pylist()]
    assert values_of(result) == values_of("out") == TYPES.to_pylist()


def test_a_changed_column_does_not_keep_a_type_that_would_change_it():
    pq.write_table(
        TYPES.select(["small", "ratio", "day", "place", "price", "at"])[:1], "in.parquet"
    )
    row = {"small": 1.5, "ratio": 0.1, "day": datetime(2024, 1, 2, 3), "place": {"zip": 1}}
    row |= {"price": Decimal("1.105"), "at": datetime(2024, 1, 2, 3)}
    job = peermr.Job(mapper=lambda *_: [(None, row)])
    assert list(run(job, "in.parquet", output_format="parquet")) == [(None, row)]


def write(*tasks, job=COPY, **options):
    inputs = [pairs_input(pairs) for pairs in tasks]
    return run(job, *inputs, output="out", output_format="parquet", maps=len(tasks), **options)


def test_the_parts_read_as_one_table_whatever_each_task_saw():
    noon = datetime(2024, 1, 2, 12, tzinfo=UTC)
    write(
        [(None, {"a": None, "n": 1, "d": Decimal("1.5"), "s": {"x": []}, "t": noon})],
        [],
        [("k", {"n": 2.5, "a": "x", "d": 10**18, "s": {"y": 1, "x": ["z"]}, "new": True})],
        [("k", {"t": noon.astimezone(OSLO), "key": 7})],
    )
    empty = dict.fromkeys(["key", "a", "n", "d", "s", "t", "new", "key_2"])
    rows = [
        empty | {"n": 1.0, "d": Decimal("1.5"), "s": {"x": [], "y": None}, "t": noon},
        empty
        | {"key": "k", "a": "x", "n": 2.5, "d": 10**18, "s": {"x": ["z"], "y": 1}, "new": True},
        empty | {"key": "k", "t": noon, "key_2": 7},
    ]
    assert pq.read_table("out").to_pylist() == rows
    assert list(pandas.read_parquet("out").columns) == list(empty)
    found = duckdb.sql("select a, n, d, s.y from 'out/*.parquet'").fetchall()
    assert found == [(None, 1, Decimal("1.5"), None), ("x", 2.5, 10**18, 1), (None,) * 4]


def test_a_cast_in_the_job_is_kept_even_if_a_part_has_only_none():
    at = pa.array([None, datetime(2024, 1, 2, tzinfo=UTC)], pa.timestamp("ms", "UTC"))
    table = pa.table({"label": [None, 1], "id": [None, 7], "at": at, "same": at})
    pq.write_table(table, "in.parquet")

    def cast(_, row):
        if row["id"]:
            row |= {"label": float(row["label"]), "id": "7", "at": row["at"].astimezone(OSLO)}
        yield None, row

    result = run(peermr.Job(mapper=cast), "in.parquet", output_format="parquet", maps=2)
    zoned = pa.timestamp("us", OSLO.key)
    assert result.to_arrow().schema.types == [pa.float64(), pa.string(), zoned, at.type]


def test_empty_dicts_hashes_matrices_and_pairs_are_written_for_every_reader():
    row = {"meta": {}, "hash": 2**63 + 5, "top": [("word", 3)], "matrix": [[1.0, 0.0], [0.0, 1.0]]}
    first = row | {"hash": 1, "top": []}
    result = write([(None, first)], [(None, row | {"matrix": numpy.eye(2, dtype="float32")})])
    assert [each for _, each in result] == values_of("out") == [first, row]
    row["top"] = [{"_1": "word", "_2": 3}]
    assert polars.read_parquet("out/*.parquet").to_dicts() == [first, row]
    assert duckdb.sql("from 'out/*.parquet'").fetchall()[1] == tuple(row.values())
    assert pandas.read_parquet("out")["hash"].tolist() == [1, 2**63 + 5]


def test_other_pairs_are_a_key_and_a_value():
    pairs = [("a", [1, 2]), (None, [])]
    assert list(write(pairs[:1], pairs[1:])) == pairs
    write([(("a", 1), (timedelta(1), b"x"))], overwrite=True)
    assert pq.read_table("out").column_names == ["key_1", "key_2", "value_1", "value_2"]


def test_an_empty_output_can_be_read():
    assert list(write([])) == duckdb.sql("from 'out/*.parquet'").fetchall() == []


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        (1, "1"),
        ("a", b"a"),
        (True, 2),
        (date(2024, 1, 2), datetime(2024, 1, 2, 3)),
        (datetime(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC)),
        (Decimal("0.1"), 0.1),
        (2**53 + 1, 0.5),
        ([{"x": 1}], [{"x": "1"}]),
        (1, 2**70),
        (None, {1}),
        (None, pandas.Series({"ann": 1})),
        (-1, 2**63),
        ([("x", 1)], [("x", 1, 2)]),
    ],
    ids=lambda values: "-".join(type(value).__name__ for value in values),
)
def test_values_that_no_one_type_holds_are_an_error(values, apart):
    tasks = [[(None, {"odd": value})] for value in values]
    with pytest.raises(peermr.JobFailed, match=r"Parquet.*'odd.*OUTPUT_SCHEMA") as caught:
        write(*tasks) if apart else write(tasks[0] + tasks[1])
    assert caught.value.failure.blame == "input"
    assert not Path("out").exists()


SCHEMA = pa.schema(
    [pa.field("n", pa.int8(), nullable=False), ("s", pa.struct([("x", pa.float32())]))]
)
WITH_SCHEMA = peermr.Job(steps=[peermr.Step()], output_schema=SCHEMA)


def test_a_schema_fixes_the_columns():
    Path("job.py").write_text(
        "import pyarrow as pa\n"
        "OUTPUT_FORMAT = 'parquet'\n"
        f"OUTPUT_SCHEMA = pa.ipc.read_schema(pa.py_buffer({bytes(SCHEMA.serialize())!r}))\n"
    )
    write([(None, {"n": 1})], [], job="job.py")
    assert pq.read_table("out").equals(pa.table({"n": [1], "s": [None]}, SCHEMA))


@pytest.mark.parametrize(
    "row", [{"n": 300}, {"n": 1.5}, {"n": None}, {"n": 1, "m": 2}, {"n": 1, "s": {"y": 1}}], ids=str
)
def test_a_row_that_does_not_fit_the_schema_is_an_error(row):
    with pytest.raises(peermr.JobFailed, match=r"column '[nms]'"):
        write([(None, row)], job=WITH_SCHEMA)


def test_a_schema_that_parquet_cannot_store_is_refused_at_the_start():
    with pytest.raises(peermr.Refused, match="OUTPUT_SCHEMA has a type that Parquet lacks"):
        written_as(pa.month_day_nano_interval(), None)


def written_as(kind, value):
    schema = kind and pa.schema([("a", kind)])
    job = peermr.Job(steps=[peermr.Step()], output_schema=schema)
    [(_, row)] = write([(None, {"a": value})], job=job)
    return row["a"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int64(), Decimal("1.5")),
        (pa.list_(pa.int64()), [1.5]),
        (pa.list_(pa.string()), "abc"),
        (pa.date32(), datetime(2020, 1, 1, 5)),
        (pa.timestamp("ms"), datetime(2020, 1, 1, microsecond=1)),
        (pa.timestamp("us"), datetime(2020, 1, 1, tzinfo=OSLO)),
        (pa.timestamp("us", "Europe/Oslo"), datetime(2020, 1, 1)),
        (None, time(5, tzinfo=UTC)),
    ],
    ids=str,
)
def test_a_value_is_never_altered_to_fit_its_column(kind, value):
    with pytest.raises(peermr.JobFailed, match="column 'a' cannot hold") as caught:
        written_as(kind, value)
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "value", "kept"),
    [
        (pa.list_(pa.int64()), [2.0, None], [2, None]),
        (pa.date32(), datetime(2020, 1, 1), date(2020, 1, 1)),
        (pa.timestamp("ms"), 1000, datetime(1970, 1, 1, 0, 0, 1)),
        (pa.timestamp("ms", "UTC"), *[datetime(2020, 1, 1, tzinfo=OSLO)] * 2),
    ],
    ids=str,
)
def test_a_value_that_loses_nothing_is_converted(kind, value, kept):
    assert written_as(kind, value) == kept


def test_compression_is_parquets_own():
    [part] = write([("a", 1)], output_compression="zst").parts
    assert part.endswith("/part-00000.parquet")
    assert pq.read_metadata(part).row_group(0).column(0).compression == "ZSTD"
    with pytest.raises(peermr.Refused, match="choose from gzip, zstd, lz4"):
        write([("a", 1)], output_compression="xz")


def test_a_cluster_writes_the_bytes_of_a_sequential_run():
    pq.write_table(pa.table({"n": range(5000)}), "in.parquet", row_group_size=700)
    job = peermr.Job(
        mapper=lambda _, row: [(row["n"] % 7, row["n"])],
        reducer=lambda key, values: [(key, {"sum": sum(values), "three": key == 3 or None})],
    )
    here = run(job, "in.parquet", output_format="parquet", reducers=4)
    with peermr.connect() as cluster:
        there = cluster.run(job, "in.parquet", output="out.parquet", reducers=4)
    assert [Path(p).read_bytes() for p in there.parts] == [Path(p).read_bytes() for p in here.parts]
    assert sum(pq.read_table("out.parquet")["sum"].to_pylist()) == sum(range(5000))


def test_without_pyarrow_the_extra_is_named(monkeypatch):
    pq.write_table(TYPES, "in.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for attempt in (lambda: values_of("in.parquet"), lambda: write([])):
        with pytest.raises(peermr.Refused, match=r"peermr\[parquet\]"):
            attempt()


def test_a_text_job_loads_neither_pyarrow_nor_pandas():
    Path("in.txt").write_text("a\n")
    code = (
        "import sys; from tests.support.running import *; "
        "run(COPY, 'in.txt', output='out.csv', output_format=None); print(*sys.modules)"
    )
    setup = f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    loaded = subprocess.check_output([sys.executable, "-c", setup + code], text=True).split()
    assert not {"pyarrow", "pandas"} & set(loaded)


def test_from_s3_to_s3(s3):  # noqa: F811
    s3.put("in.parquet", parquet(TYPES, row_group_size=1))
    result = run(
        KEEP, f"{s3.url}/in.parquet", output=f"{s3.url}/out.parquet", output_format=None, maps=2
    )
    assert values_of(result) == [row for _, row in result] == TYPES.to_pylist()
