from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.client.in_memory.tables import to_arrow, to_pandas
from peermr.engine.datasets.tabulating import exact_table
from peermr.errors import InputError
from tests.formats.arrow.cells import any_columns, kept_columns, meaning


def outcome(convert, batches):
    try:
        table = convert(batches, of_items=True)
    except InputError:
        return None
    return meaning(list(table["a"]) if convert is to_pandas else table["a"].to_pylist())


@pytest.mark.parametrize("convert", [to_pandas, to_arrow])
@settings(max_examples=150, derandomize=True, deadline=None)
@given(kept_columns | any_columns, st.integers(1, 6))
def test_tables_made_in_tasks_give_what_their_rows_would(convert, cells, size):
    rows = [{"a": cell} for cell in cells]
    lists = [rows[at : at + size] for at in range(0, len(rows), size)]
    tables = [exact_table(few) or ([None] * len(few), few) for few in lists]
    assert outcome(convert, tables) == outcome(convert, [([None] * len(rows), rows)])


def test_only_rows_with_the_same_names_and_plain_cells_become_a_table():
    row = {"n": 1, "at": datetime(2026, 1, 1, tzinfo=UTC), "when": pd.Timestamp(1)}
    assert exact_table([row, dict.fromkeys(row)]).to_pylist() == [row, dict.fromkeys(row)]
    for other in (
        row | {"n": 1.5},
        row | {"at": datetime(2026, 1, 1)},
        {"n": 1},
        dict.fromkeys("abc"),
        7,
    ):
        assert exact_table([row, other]) is None
