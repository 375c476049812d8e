import random
from itertools import groupby

import pyarrow as pa
import pytest

from peermr.engine.tables.keys import ColumnKey
from peermr.engine.tables.ordering import TableSorter, cut_at_keys
from peermr.engine.tables.pieces import plain
from peermr.formats.arrow.to_python import to_rows

KEY = ColumnKey.of("k")


def rows_in(tables):
    return [row for table in tables for row in to_rows(table)]


def some_tables(count, rows, keys):
    draw = random.Random(1)
    for n in range(count):
        cells = pa.array([draw.randrange(keys) for _ in range(rows)], ("int32", "int64")[n > 9])
        yield pa.record_batch({"k": cells, "n": [f"{n}.{row}" for row in range(rows)]})


@pytest.mark.parametrize("keys", [1, 5, 10_000])
@pytest.mark.parametrize(("memory", "spills"), [(1 << 26, False), (100_000, True), (8000, True)])
def test_the_sort_is_stable_at_any_memory(tmp_path, keys, memory, spills):
    tables = list(some_tables(40, 100 if memory > 8000 else 5, keys))
    with TableSorter(KEY, memory, tmp_path) as sorter:
        assert all(map(sorter.add, tables))
        assert rows_in(sorter.tables()) == sorted(rows_in(tables), key=KEY.of_row)
        assert sorter.has_spilled == spills
    assert not list(tmp_path.iterdir())


def test_more_runs_than_one_merge_takes(tmp_path):
    tables = list(some_tables(80, 3, 4))
    with TableSorter(KEY, 1, tmp_path) as sorter:
        assert all(map(sorter.add, tables))
        assert rows_in(sorter.tables()) == sorted(rows_in(tables), key=KEY.of_row)


@pytest.mark.parametrize(
    "other",
    [[{"k": 1}], pa.record_batch({"k": [1.0]}), pa.record_batch({"k": [1], "more": [1]})],
)
def test_what_would_change_a_row_is_not_taken(tmp_path, other):
    with TableSorter(KEY, 1 << 20, tmp_path) as sorter:
        assert sorter.add(pa.record_batch({"k": [2, 1]}))
        assert sorter.add(pa.record_batch({"k": [None]}))
        assert not sorter.add(other)
        assert rows_in(sorter.tables()) == [{"k": None}, {"k": 1}, {"k": 2}]


def test_only_a_key_that_is_too_large_is_cut():
    cells = [0, 1, 1, 1, *[2] * 50, 3, 3, 4]
    table = pa.record_batch({"k": cells})
    cut = list(cut_at_keys((table[n : n + 3] for n in range(0, len(cells), 3)), KEY, 100))
    assert rows_in(table for table, _ in cut) == to_rows(table)
    assert {row["k"] for row in rows_in(t for t, is_whole in cut if not is_whole)} == {2}
    whole = [k for t, is_whole in cut if is_whole for k, _ in groupby(t["k"].to_pylist())]
    assert whole == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.dictionary(pa.int8(), pa.string()), "a"),
        (pa.string_view(), "a"),
        (pa.list_(pa.string_view()), ["a", None]),
        (pa.struct({"x": pa.dictionary(pa.int32(), pa.string())}), {"x": "a"}),
        (pa.map_(pa.string(), pa.binary_view()), [("x", b"a")]),
        (pa.run_end_encoded(pa.int32(), pa.int64()), 1),
    ],
)
def test_plain_types_hold_the_same_values(kind, value):
    table = plain(pa.record_batch({"a": pa.array([value, None], kind)}), decoded=["a"])
    assert table.take([1, 0])["a"].to_pylist() == [None, value]
    assert not any(word in str(table.schema) for word in ("view", "dictionary", "run_end"))
