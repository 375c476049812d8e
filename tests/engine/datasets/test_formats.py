"""What a batch's function is given, and what is made of its result."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from peermr.engine.datasets.batches import is_table, rows_of, table_of
from peermr.engine.datasets.formats import given, returned
from peermr.engine.datasets.formats.given import ColumnsBefore, check_libraries, given_as
from peermr.engine.datasets.formats.returned import batches_in
from peermr.errors import InputError, NodeError

NAN = float("nan")
PARIS = ZoneInfo("Europe/Paris")
TABLE_FORMATS = ["arrow", "pandas", "polars", "numpy"]
COLUMNS = {
    "ints": [1, 2, 3],
    "gaps": [2**62 + 1, None, -1],
    "unsigned": [2**64 - 1, 0, None],
    "floats": [NAN, None, 1.5],
    "nans": [NAN, 0.0, float("inf")],
    "bools": [True, None, False],
    "texts": ["é", None, ""],
    "bytes": [b"\0", None, b""],
    "dates": [date(2026, 3, 1), None, date(1, 1, 1)],
    "times": [datetime(2026, 3, 1, 1, 2, 3, 4), None, datetime(1500, 1, 1)],
    "zoned": [datetime(2026, 3, 29, 3, tzinfo=PARIS), None, datetime(2026, 1, 1, tzinfo=PARIS)],
    "spans": [timedelta(days=1), None, timedelta(microseconds=-1)],
    "clocks": [time(1, 2), None, time(3)],
    "decimals": [Decimal("1.50"), None, Decimal("-2.25")],
    "nothing": [None, None, None],
    "vectors": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
    "ragged": [[1], [], None],
    "holes": [[1, None], [2, 3], [4, 5]],
    "words": [["a"], ["b", "c"], []],
    "structs": [{"a": 1, "b": "x"}, None, {"a": None, "b": "y"}],
}


def result_of(result, before=None):
    return list(batches_in(result, before or ColumnsBefore()))


def items_of(batches):
    return list(chain.from_iterable(map(rows_of, batches)))


def round_trip(batch_format, *pieces):
    return result_of(*given_as(batch_format, pieces))


def plain(cell):
    """pandas' classes of times equal Python's, and only print in another way."""
    if isinstance(cell, pd.Timestamp):
        return cell.to_pydatetime()
    return cell.to_pytimedelta() if isinstance(cell, pd.Timedelta) else cell


@pytest.mark.parametrize("batch_format", TABLE_FORMATS)
@pytest.mark.parametrize("as_table", [False, True])
def test_a_round_trip_changes_no_value(batch_format, as_table):
    for name, cells in COLUMNS.items():
        rows = [{name: cell} for cell in cells]
        back = round_trip(batch_format, table_of(rows) if as_table else rows)
        assert repr(items_of(back)) == repr(rows)
        assert all(map(is_table, back)), name


@pytest.mark.parametrize("as_table", [False, True])
def test_the_gaps_that_pandas_makes_are_nulls(as_table):
    rows = [{"text": "2", "x": 1.0, "own": NAN}, {"text": "n/a", "x": -1.0, "own": 1.0}]
    frame, before = given_as("pandas", [table_of(rows) if as_table else rows])
    number = pd.to_numeric(frame.pop("text"), errors="coerce")
    made = frame.assign(x=frame.x.where(frame.x > 0), number=number, none=NAN)
    assert repr(items_of(result_of(made, before))) == repr(
        [
            {"x": 1.0, "own": NAN, "number": 2.0, "none": None},
            {"x": None, "own": 1.0, "number": None, "none": None},
        ]
    )
    assert items_of(result_of(number, before)) == [2.0, None]


@pytest.mark.parametrize("batch_format", ["pandas", "numpy"])
def test_rows_make_the_round_trip_without_pyarrow(batch_format, monkeypatch):
    monkeypatch.setattr(returned, "_has_pyarrow", lambda: False)
    for name, cells in COLUMNS.items():
        (back,) = round_trip(batch_format, [{name: cell} for cell in cells])
        assert repr([plain(row[name]) for row in back]) == repr(cells)


@pytest.mark.parametrize("batch_format", ["pandas", "numpy"])
def test_what_no_arrow_column_holds_comes_back_as_rows(batch_format):
    for cells in (
        [2**70, 1, None],
        [2**63, -1],
        [2**60 + 1, 0.5],
        [1, "one"],
        [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=PARIS)],
        [{"a": 1}, {"b": 2}],
        [(1, 2), (3, 4)],
        [[2**60 + 1, 0.5], [1.0, 2.0]],
        [{1, 2}, {3}],
    ):
        rows = [{"a": cell} for cell in cells]
        assert repr(items_of(round_trip(batch_format, rows))) == repr(rows)


@pytest.mark.parametrize("batch_format", TABLE_FORMATS)
def test_a_table_keeps_its_types(batch_format):
    table = pa.record_batch(
        {
            "small": pa.array([0, 1, None], pa.int8()),
            "single": pa.array([0, 0.1, None], pa.float32()),
            "text": ["", "a", None],
            "word": pa.array(["", "a", "a"]).dictionary_encode(),
            "fine": pa.array([0, 1, None], pa.timestamp("ns")),
            "zoned": pa.array([0, 1, None], pa.timestamp("ms", "Asia/Tokyo")),
            "vector": pa.array([[0, 0], [1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
            "even": pa.array([[0], [1], [2]], pa.list_(pa.int16())),
            "ragged": pa.array([[0], [1], [2, 3]], pa.list_(pa.float32())),
        }
    )[1:]
    (back,) = round_trip(batch_format, table)
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("batch_format", TABLE_FORMATS)
def test_vectors_and_matrices_keep_their_type_and_shape(batch_format):
    made = {"vector": np.ones((3, 4), "float32"), "matrix": np.ones((3, 2, 5), "int8")}
    (table,) = result_of(made)
    assert table.schema.types == [pa.list_(pa.float32(), 4), pa.list_(pa.list_(pa.int8(), 5), 2)]
    for row in items_of(
        round_trip(batch_format, table) + round_trip(batch_format, items_of([table]))
    ):
        assert (row["vector"].dtype, row["vector"].shape) == ("float32", (4,))
        assert (row["matrix"].dtype, row["matrix"].shape) == ("int8", (2, 5))
    for piece in (table, items_of([table])):
        again, _ = given_as("numpy", [piece])
        assert {k: (v.dtype, v.shape) for k, v in again.items()} == {
            k: (v.dtype, v.shape) for k, v in made.items()
        }


def test_a_pandas_column_of_vectors_is_one_of_fixed_size():
    (table,) = result_of(pd.DataFrame({"v": list(np.ones((3, 4), "float32"))}))
    assert table.schema.types == [pa.list_(pa.float32(), 4)]


def test_numbers_with_gaps_can_be_reckoned_with():
    rows = [{"n": 2**60}, {"n": None}]
    for batch_format in ("numpy", "pandas"):
        for piece in (rows, table_of(rows)):
            batch, before = given_as(batch_format, [piece])
            assert items_of(result_of({"n": batch["n"] + 1}, before)) == [
                {"n": 2**60 + 1},
                {"n": None},
            ]


def test_a_function_may_write_to_its_input_and_use_its_output_again():
    table = pa.record_batch({"n": [1, 2], "at": pa.array([0, 1], pa.timestamp("us"))})
    arrays, _ = given_as("numpy", [table])
    arrays["n"] *= 10
    frame, _ = given_as("pandas", [table])
    frame.iloc[0] = [7, pd.Timestamp("2026-01-01")]
    assert table["n"].to_pylist() == [1, 2]

    buffer = np.zeros(2)
    shared = [{"n": buffer}, pd.DataFrame({"n": buffer}, copy=False), pa.table({"n": buffer})]
    taken = [result_of(each) for each in [*shared, pl.DataFrame({"n": buffer})]]
    buffer += 1
    assert list(map(items_of, taken)) == [[{"n": 0.0}] * 2] * 4


def test_an_index_with_values_becomes_columns():
    frame = pd.DataFrame({"k": ["a", "b", "a"], "n": [1, 2, 3]})
    sums = [{"k": "a", "n": 4}, {"k": "b", "n": 2}]
    assert items_of(result_of(frame.groupby("k").sum())) == sums
    assert items_of(result_of(frame.groupby("k")["n"].sum())) == sums
    assert items_of(result_of(frame[frame.n > 2])) == [{"k": "a", "n": 3}]
    assert items_of(result_of(frame.n * 2)) == [2, 4, 6]


def test_every_kind_of_result():
    rows = [{"n": 1}, {"n": 2}]
    table = pa.table({"n": [1, 2]})
    for result in (
        rows,
        iter(rows),
        {"n": [1, 2]},
        {"n": table["n"]},
        {"n": pl.Series([1, 2])},
        table.to_reader(),
        pl.from_arrow(table).lazy(),
        duckdb.connect(config={"threads": 1}).from_arrow(table),
        iter([rows[:1], [], pd.DataFrame(rows[1:])]),
    ):
        assert items_of(result_of(result)) == rows
    for result in (np.array([1, 2]), table["n"], range(1, 3), map(int, "12")):
        assert items_of(result_of(result)) == [1, 2]
    assert items_of(result_of(zip("ab", [1, 2], strict=True))) == [("a", 1), ("b", 2)]
    for result in ([], {}, iter(()), pd.DataFrame(), pl.DataFrame(), table[:0], {"n": np.ones(0)}):
        assert items_of(result_of(result)) == []
    assert result_of(table[:0])[0].schema == table.schema
    for unknown in (pd.DataFrame({"n": []}), {"n": np.array([])}):
        assert result_of(unknown)[0].schema.types == [pa.null()]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "but None was returned"),
        ({"n": 1}, "a dict of columns"),
        ({"a": [1], "b": [1, 2]}, "differ in length: {'a': 1, 'b': 2}"),
        (pa.table([[1], [2]], names=["a", "a"]), "2 columns named 'a'"),
        (iter([[1], 2]), "but 2 was yielded"),
    ],
)
def test_a_wrong_result_is_named(result, message):
    with pytest.raises(InputError, match=message):
        result_of(result)


def test_pieces_of_other_kinds_make_one_batch():
    pieces = [pa.record_batch({"a": [1]}), [{"a": 2, "b": "x"}], pa.record_batch({"b": ["y"]})]
    assert given_as("arrow", pieces)[0].to_pydict() == {"a": [1, 2, None], "b": [None, "x", "y"]}
    assert given_as("numpy", [[1, 2]])[0]["value"].tolist() == [1, 2]


def test_a_format_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(given, "find_spec", lambda name: None if name == "pyarrow" else name)
    check_libraries("pandas")
    with pytest.raises(NodeError, match=r'"arrow" needs pyarrow.*install peermr\[parquet\]'):
        check_libraries("arrow")
