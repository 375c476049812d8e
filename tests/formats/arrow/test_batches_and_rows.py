"""The rows of a format's Arrow batches are the rows that it gives by itself."""

import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peermr
from peermr.client.in_memory import given_tables
from peermr.client.in_memory.given_tables import pieces_of
from peermr.formats.arrow.column_types import settle
from peermr.formats.arrow.frames import pandas_columns, pandas_rows, polars_rows, to_series
from peermr.formats.arrow.from_python import convert, to_array
from peermr.formats.arrow.to_python import to_rows
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.formats.items import TableRows
from peermr.formats.parquet import reading
from peermr.formats.registry import input_format
from peermr_protocol.records.spec import ReadOptions
from tests.formats.arrow.cells import kept_columns, meaning
from tests.support.reading import divide, read, rows_of, rows_of_tables, values


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def table_of(cells):
    array = to_array("a", cells)
    return pa.table({"a": convert("a", array, settle(array.type)), "n": range(len(cells))})


@settings(max_examples=80, derandomize=True, deadline=None)
@given(kept_columns, st.integers(1, 3), st.booleans(), st.sampled_from([None, ("a", "b"), ()]))
def test_parquet(cells, maps, int96, needed):
    index = pd.DataFrame(index=pd.RangeIndex(5, 5 + len(cells), name="b"))
    table = table_of(cells).replace_schema_metadata(pa.Schema.from_pandas(index).metadata)
    data = parquet(table, row_group_size=2, use_deprecated_int96_timestamps=int96)
    expected = [
        (number, {name: row[name] for name in row if needed is None or name in needed})
        for number, row in read(data, "parquet")
    ]
    assert repr(read(data, "parquet", maps, how=rows_of_tables, needed=needed)) == repr(expected)


@pytest.mark.parametrize("needed", [None, ("kind",), ()])
def test_a_row_group_that_a_scan_has_decoded(monkeypatch, needed):
    monkeypatch.setattr(reading, "_CUT_ANYWHERE_BYTES", 0)
    data = parquet(
        pa.table({"n": range(80), "kind": pa.array(["a", None] * 40).dictionary_encode()})
    )
    assert divide({"/in": data}, "parquet", 40)[2]
    found = read(data, "parquet", 40, how=rows_of_tables, needed=needed)
    assert found == read(data, "parquet", needed=needed)
    assert len(found) == 80


def batches_in(data, format, **fields):
    file = InputFile(io.BytesIO(data), "/in", ReadOptions(), **fields)
    return [batch for _, batch in input_format(format).read_tables(file, 0, WHOLE_FILE)]


@pytest.mark.parametrize("rows", [0, 2])
def test_a_parquet_batch_has_its_folders_columns_even_with_no_rows(rows):
    table = pa.table({"n": pa.array(range(rows), pa.int8())})
    (batch,) = batches_in(parquet(table), "parquet", folder_columns={"year": 2026})
    assert batch == pa.record_batch(
        [table["n"].combine_chunks(), pa.repeat(2026, rows)], ["n", "year"]
    )


@pytest.mark.parametrize("make", [pa.Table.to_pandas, pl.from_arrow, lambda table: table])
def test_a_frame_with_no_rows_keeps_its_columns(make):
    table = pa.table({"n": pa.array([], pa.int8())})
    saved = peermr.items(make(table))
    assert [batch.schema for batch in batches_in(Path(saved).read_bytes(), "items")] == [
        table.schema
    ]


def check_items(frame, expected):
    """Returns whether it was kept as a table."""
    assert repr(rows_of(frame)) == repr(expected)
    saved = peermr.items(frame)
    by_batches = values(Path(saved).read_bytes(), "items", maps=2, how=rows_of_tables)
    assert meaning(by_batches) == meaning(expected)
    return all(isinstance(piece, TableRows) for piece in pieces_of(frame))


def check_pandas(frame):
    return check_items(frame, pandas_rows(pandas_columns(frame), range(len(frame))))


@settings(max_examples=80, derandomize=True, deadline=None)
@given(kept_columns)
def test_frames(cells):
    table = table_of(cells)
    assert check_items(table, to_rows(table))
    check_pandas(pd.DataFrame({"a": to_series(cells)}))
    if "map<" not in str(table.schema) and "+05:30" not in str(table.schema):  # Polars has neither
        frame = pl.from_arrow(table)
        check_items(frame, polars_rows(frame))


TIMES = pd.to_datetime(["2026-03-29 00:30:00.5", None, "2026-03-29 03:00:00.0"])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1.5, np.nan, -0.0], dtype="float32"),
        pd.Series([1.5, np.nan, 2], dtype="float16"),
        pd.Series([0, 2**64 - 1, 1], dtype="uint64"),
        pd.Series([2**62 + 1, None, 1], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1.5, None, 2], dtype="Float64"),
        pd.Series([1, None, 2], dtype="int8[pyarrow]"),
        pd.Series(["a", None, ""], dtype="str"),
        pd.Series(["a", np.nan, None], dtype=object),
        pd.Series([date(2026, 1, 1), None, pd.NaT]),
        pd.Series(["b", None, "a"], dtype="category"),
        pd.Series([7, None, 7], dtype="category"),
        pd.Series(TIMES),
        pd.Series(TIMES.as_unit("ns") + pd.Timedelta(1)),
        pd.Series(TIMES.tz_localize("Europe/Oslo").as_unit("s")),
        pd.Series(TIMES.tz_localize("UTC")),
        pd.Series(TIMES - TIMES[0]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_usual_pandas_column_stays_a_column(column):
    assert check_pandas(pd.DataFrame({"a": column}))
    if column.dtype != "float16":
        assert check_pandas(pd.DataFrame({"n": [1, 2, 3], "a": column}).set_index("a"))


@pytest.mark.parametrize(
    "cells",
    [
        [Decimal("1.50"), None, Decimal("-0.25")],
        [["a", None], [], None],
        [[], []],
        [np.ones(2, "float32"), np.zeros(2, "float32")],
    ],
    ids=["decimals", "lists", "empty lists", "vectors"],
)
def test_objects_that_a_column_gives_back_become_one(cells):
    assert check_pandas(pd.DataFrame({"a": pd.Series(cells, dtype=object)}))


@pytest.mark.parametrize(
    "cells",
    [
        [[1], [2.5]],
        [[(1,)], []],
        [Decimal("-0.0"), Decimal("1.0")],
        [Decimal("NaN"), Decimal("1E+3")],
        [1, 2.5],
        [2**70, 1],
        ["a", 1],
        [(1,), (2,)],
        [Decimal("1.5"), Decimal("1.50")],
        ["\ud800", ""],
    ],
)
def test_cells_that_a_column_would_change_stay_as_they_are(cells):
    assert not check_pandas(pd.DataFrame({"a": pd.Series(cells, dtype=object)}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frame_of_large_cells_is_copied_a_little_at_a_time(make, monkeypatch):
    monkeypatch.setattr(given_tables, "_TABLE_BYTES", 10_000)
    lengths = [len(piece.batch) for piece in pieces_of(make({"image": [bytes(1000)] * 100}))]
    assert sum(lengths) == 100
    assert max(lengths) <= 11


def test_a_frame_names_pandas_as_needed_only_for_its_times():
    assert peermr.items(pd.DataFrame({"a": [1]})).modules == {"pyarrow"}
    for frame in (pd.DataFrame({"a": TIMES}), pa.table({"a": pa.array([1], pa.duration("ns"))})):
        assert peermr.items(frame).modules == {"pyarrow", "pandas"}


def test_usual_polars_columns_stay_columns():
    at = datetime(2026, 3, 29, 0, 30)
    row = {"at": at, "took": timedelta(1), "clock": time(1), "kind": "a", "price": Decimal("1.50")}
    frame = pl.DataFrame([row | {"list": [1.5], "inner": {"a": None}}, {}]).with_columns(
        pl.col("at").cast(pl.Datetime("ns", "Europe/Oslo")),
        pl.col("kind").cast(pl.Categorical),
        pl.col("list").list.to_array(1).alias("vector"),
    )
    assert check_items(frame, polars_rows(frame))
