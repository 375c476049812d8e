import datetime
import decimal
import math
import os
import re
import subprocess
import sys

import nbclient
import nbformat
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings

import peermr
from peermr.client.in_memory import tables
from peermr.formats.arrow.kinds import without_nan_gaps
from tests.formats.arrow.cells import kept_columns, meaning
from tests.support.reading import rows_of

COLUMNS = {"city": ["Bern", "Chur"], "people": [134_000, 38_000]}
ROWS = [{"city": "Bern", "people": 134_000}, {"city": "Chur", "people": 38_000}]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS, index=[7, 3]),
        pd.DataFrame(COLUMNS).set_index("city"),
        pd.DataFrame(COLUMNS).set_index("city", drop=False),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.table(COLUMNS).to_reader(1),
        pa.chunked_array([ROWS[:1], ROWS[1:]]),
    ],
    ids=lambda table: type(table).__name__,
)
def test_a_table_gives_its_rows_as_dicts_of_plain_values(table):
    assert repr(list(rows_of(table))) == repr(ROWS)


def as_batches(pairs):
    return [([key], [value]) for key, value in pairs]


def to_arrow(pairs):
    return tables.to_arrow(as_batches(pairs))


def to_pandas(pairs):
    return tables.to_pandas(as_batches(pairs))


def test_a_gap_in_a_data_frame_is_none_unless_it_is_among_floats():
    full = {"day": datetime.datetime(2026, 1, 1), "name": "ann", "kind": "x", 0: 1, "share": 0.5}
    frame = pd.DataFrame([full, {}], index=[3, 3]).astype({"kind": "category", 0: "Int64"})
    before = frame.copy()
    first, second = rows_of(frame)
    assert first == full
    assert math.isnan(second.pop("share"))
    assert second == {"day": None, "name": None, "kind": None, 0: None}
    pd.testing.assert_frame_equal(frame, before)


def test_an_unnamed_index_that_holds_data_is_kept():
    assert list(rows_of(pd.DataFrame({"n": [1]}, index=["ann"]))) == [{"index": "ann", "n": 1}]


def test_an_index_with_a_columns_name_is_kept_unless_it_is_a_copy():
    counts = pd.DataFrame({"city": ["Bern", "Bern"]}).groupby("city").agg({"city": "count"})
    assert list(rows_of(counts)) == [{"city_2": "Bern", "city": 2}]
    half = pd.DataFrame(COLUMNS).set_index("city", drop=False).set_index("people", append=True)
    assert list(rows_of(half)) == ROWS


def test_nanoseconds_reach_the_job_or_are_refused():
    at = pd.Timestamp("2024-01-02 03:04:05.123456789")
    row = {"at": at, "inside": [at], "took": pd.Timedelta(1)}
    table = to_arrow([(None, row)])
    for each in (table, pl.from_arrow(table), pd.DataFrame([row])):
        assert list(rows_of(each)) == [row]
    assert list(rows_of(pl.from_arrow(table)["at"])) == [at]
    with pytest.raises(peermr.Refused, match="column 'clock' has no Python form"):
        peermr.items(pl.from_arrow(table).select(clock=pl.col("at").dt.time()))


@settings(max_examples=50, derandomize=True)
@given(kept_columns)
def test_what_to_arrow_was_given_comes_back_as_items(values):
    table = to_arrow([(None, {"a": value}) for value in values])
    assert meaning([row["a"] for row in rows_of(table)]) == meaning(without_nan_gaps(values)[0])


def test_data_frames_need_no_pyarrow():
    code = """if True:
        import sys
        sys.modules["pyarrow"] = None
        from peermr.client.in_memory.given_tables import pieces_of
        from peermr.client.in_memory.tables import to_pandas
        print(*pieces_of(to_pandas([(["a", "b"], [2**62 + 1, None])])))
    """
    rows = [{"key": "a", "value": 2**62 + 1}, {"key": "b", "value": None}]
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{rows}\n"


@pytest.mark.parametrize(
    "table", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], names=["a", "a"])]
)
def test_columns_that_share_a_name_are_refused(table):
    with pytest.raises(peermr.Refused, match="2 columns named 'a'"):
        peermr.items(table)


@pytest.mark.parametrize(
    ("pairs", "columns"),
    [
        ([], {"key": [], "value": []}),
        ([("a", 1), ("b", 2)], {"key": ["a", "b"], "value": [1, 2]}),
        ([(None, row) for row in ROWS], COLUMNS),
        (list(enumerate(ROWS)), {"key": [0, 1], **COLUMNS}),
        ([({"a": 1}, 5)], {"a": [1], "value": [5]}),
        ([({"a": 1}, {"a": 2})], {"a": [1], "a_2": [2]}),
        ([(1, {"key": 2})], {"key_2": [1], "key": [2]}),
        ([(None, {"a": 2**62 + 1}), (None, {"b": 1})], {"a": [2**62 + 1, None], "b": [None, 1]}),
    ],
)
def test_dicts_become_columns_and_other_pairs_key_and_value(pairs, columns):
    assert list(to_arrow(pairs).to_pydict().items()) == list(columns.items())
    assert list(to_pandas(pairs).to_dict("list").items()) == list(columns.items())


def test_arrow_keeps_types_and_names_a_column_that_it_cannot_hold():
    row = {"d": decimal.Decimal("1.10"), "t": datetime.date(2026, 1, 2), "l": [{"x": 1}], "s": "a"}
    assert to_arrow([(None, row)]).to_pylist() == [row]
    table = to_arrow([("a", 0.5), (math.nan, math.nan)])
    assert (table["key"].null_count, table["value"].null_count) == (1, 0)
    with pytest.raises(peermr.PeermrError, match="the column 'value'"):
        to_arrow([(1, 1), (2, "two")])


NOON = datetime.datetime(2026, 1, 2, 12)


@pytest.mark.parametrize(
    "cells",
    [[NOON.date(), NOON], [NOON, NOON.astimezone()], [b"a", "a"], [2**62 + 1, 0.5]],
    ids=str,
)
def test_arrow_refuses_a_mix_that_pandas_keeps_as_objects(cells):
    with pytest.raises(peermr.PeermrError, match="the column 'value' cannot hold"):
        to_arrow(enumerate(cells))
    assert repr(to_pandas(enumerate(cells))["value"].tolist()) == repr(cells)


def test_a_result_in_any_format_gives_its_columns_and_parquet_its_exact_types():
    schema = pa.schema({"city": pa.string(), "people": pa.int32()})
    job = peermr.Job(mapper=lambda index, row: [(None, row)])
    typed = peermr.Job(mapper=job.steps[0].mapper, output_schema=schema)
    with peermr.connect(slots=1) as cluster:
        rows = peermr.items(ROWS)
        table = cluster.run(typed, rows, output="out.parquet", maps=2).to_arrow()
        assert table.equals(pa.table(COLUMNS, schema))
        assert cluster.run(job, rows, output="out.jsonl").to_arrow().to_pylist() == ROWS
        result = cluster.run(job, rows, output="out.csv", maps=2)
    assert len(result) == 2
    assert result.to_pandas().to_dict("list") == {**COLUMNS, "people": ["134000", "38000"]}


def test_a_text_job_and_a_list_load_no_library_for_tables():
    code = """if True:
        import sys, peermr
        job = peermr.Job(mapper=lambda key, value: [(key, list(__import__("sys").modules))])
        with peermr.connect(slots=1) as cluster:
            result = cluster.run(job, "words.txt", peermr.items([1]))
        print(len(result), *sys.modules, *(name for _, names in result for name in names))
    """
    count, *loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert count == "4"
    assert not {"pandas", "pyarrow", "polars", "IPython"} & set(loaded)


CELLS = [
    """
import time
import pandas as pd
import peermr

cluster = peermr.connect(slots=1)
sales = pd.DataFrame({"city": ["Bern", "Chur", "Bern"], "francs": [5, 7, 11]})
""",
    """
def mapper(index, row):
    time.sleep(0.3)  # a job that ends sooner shows no progress
    yield row["city"], row["francs"]

def reducer(city, francs):
    yield None, {"city": city, "francs": sum(francs)}

mapper.__name__ = "<b>"
totals = cluster.run(peermr.Job(mapper=mapper, reducer=reducer), peermr.items(sales)).to_pandas()
pd.testing.assert_frame_equal(totals, sales.groupby("city", as_index=False).sum())
""",
    """
def share(francs):
    return 100 / francs  # the guilty line

try:
    cluster.map(share, [0])
except peermr.JobFailed as error:
    print(error)
""",
    """
shares = cluster.dataset([0]).map(share)
try:
    shares.collect()
except peermr.JobFailed as error:
    print(error)
cluster.close()
""",
]


def test_a_notebook_takes_a_dataframe_through_a_job_and_back(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(folder / name))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.execute(notebook, timeout=120)
    (bars,) = (each for each in notebook.cells[1].outputs if "plain Python core" not in str(each))
    assert '<progress value="1.000"></progress> step 1' in bars.data["text/html"]
    assert "(&lt;b&gt;+reducer): succeeded" in bars.data["text/html"]
    assert "    return 100 / francs  # the guilty line\n" in notebook.cells[2].outputs[-1].text
    assert re.search(r"\(in map\(\) at In\[4\]:\d\)", notebook.cells[3].outputs[-1].text)
