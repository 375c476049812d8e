"""Rows to columns and columns to Arrow's buffers, in both halves."""

from collections import OrderedDict

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.core import items
from peermr.core.plain import items as plain

TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}
KINDS = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text("a\0é\U0001f600")]


@given(st.one_of(st.lists(st.none() | kind, max_size=20) for kind in KINDS))
def test_the_buffers_are_those_of_the_cells(cells):
    found = items.laid_out(cells)
    assert found == plain.laid_out(cells)
    if set(cells) <= {None}:
        assert found is None
        return
    buffers = [None if each is None else pa.py_buffer(each) for each in found[1]]
    array = pa.Array.from_buffers(TYPES[found[0]], len(cells), buffers)
    array.validate(full=True)
    assert array.to_pylist() == cells


@pytest.mark.parametrize("cells", [[1, 2**63], [1, True], [1, 0.5], ["a", "\ud800"], [b"a"]])
def test_other_cells_are_left_alone(cells):
    assert items.laid_out(cells) is plain.laid_out(cells) is None


@pytest.mark.parametrize("half", [items, plain])
def test_only_rows_that_are_alike_are_transposed(half):
    row = {"id": 1, "name": None}
    assert half.transposed([row, {"".join("id"): 2, "name": 3}]) == {
        "id": [1, 2],
        "name": [None, 3],
    }
    for other in [{"id": 1}, {"name": 1, "id": 2}, {"id": 1, 2: 3}, OrderedDict(row), None]:
        assert half.transposed([row, other]) is None
    assert half.transposed([]) is half.transposed([{1: 2}]) is None
