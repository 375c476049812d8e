import enum
import io
import math
import subprocess
import sys
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import reduce
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.arrow.column_types import NULL, merge, settle
from peermr.formats.arrow.frames import series_of_arrays, series_of_values, to_series
from peermr.formats.arrow.from_python import convert, to_array, to_array_as, to_whole_column
from peermr.formats.arrow.kinds import CannotHold
from peermr.formats.arrow.to_python import to_values
from tests.formats.arrow.cells import any_columns, kept_columns, meaning

OSLO = ZoneInfo("Europe/Oslo")
NOON = datetime(2024, 1, 2, 12)
SEEDED = settings(max_examples=150, derandomize=True)


def stored(batches, like=NULL):
    """As a Parquet output does it: each batch by itself, and then all in one type."""
    arrays = [to_array("a", batch, like) for batch in batches]
    kind = reduce(lambda one, other: merge("a", one, other, like), (a.type for a in arrays))
    kind = settle(kind, like)
    column = pa.chunked_array([convert("a", array, kind) for array in arrays], kind)
    column.validate(full=True)
    file = io.BytesIO()
    pq.write_table(pa.table({"a": column}), file)
    return pq.ParquetFile(file).read(use_threads=False)["a"]


def check_comes_back(values, cut, like=NULL):
    back = to_values("a", stored([values[:cut], values[cut:]], like))
    assert meaning(back) == meaning(values)


@SEEDED
@given(kept_columns, st.integers(0, 3))
def test_ordinary_values_come_back_equal_wherever_the_batches_are_cut(values, cut):
    check_comes_back(values, cut)


@SEEDED
@given(any_columns, st.integers(0, 3))
def test_any_values_come_back_equal_or_are_refused(values, cut):
    with suppress(CannotHold):
        check_comes_back(values, cut)


@SEEDED
@given(kept_columns, kept_columns, st.integers(0, 3))
def test_the_type_that_a_column_had_before_changes_no_value(values, before, cut):
    check_comes_back(values, cut, stored([before]).type)


@SEEDED
@given(kept_columns)
def test_a_copy_has_the_type_of_its_original_and_so_has_a_column_that_is_given_it(values):
    first = stored([values])
    back = to_values("a", first)
    assert stored([back[:1], back[1:]], first.type).type == first.type
    chosen = to_array_as("a", values, first.type)
    assert (chosen.type, meaning(to_values("a", chosen))) == (first.type, meaning(values))


@SEEDED
@given(any_columns | kept_columns)
def test_a_pandas_column_keeps_any_values(values):
    def without_gaps(cells):  # pandas has NaN for a gap among floats and strings
        return [None if cell == meaning(math.nan) else cell for cell in meaning(cells)]

    series = to_series(values)
    if series.dtype.kind == "M":  # as for NumPy, its dates are times at midnight
        values = [v + np.timedelta64(0, "s") if type(v) is np.datetime64 else v for v in values]
    assert without_gaps(series.tolist()) == without_gaps(values)


@SEEDED
@given(kept_columns)
def test_a_pandas_column_is_the_same_from_arrow_as_from_the_values(values):
    column = stored([values[:1], values[1:]])
    expected = to_series(to_values("a", column))
    quick = series_of_values("a", values)
    pd.testing.assert_series_equal(quick, to_series(values), check_names=False)
    pd.testing.assert_series_equal(series_of_arrays("a", [column]), expected, check_names=False)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([np.uint64(3), None, np.uint8(1)], "uint64"),
        ([np.uint64(3), -1], "int64"),
        ([np.uint64(3), 0, np.uint64(2**63)], "uint64"),
        ([np.uint64(3), 0.5], "double"),
        ([{"n": np.uint64(3)}, {"n": -1}], "struct<n: int64>"),
        ([{np.uint64(3): np.ones(1, "uint64")}], "map<uint64, list<item: uint64>>"),
    ],
    ids=str,
)
def test_numpys_uint64_gives_way_to_int64_only_if_its_values_fit(values, kind):
    whole = to_whole_column("a", values)
    assert (str(whole.type), meaning(to_values("a", whole))) == (kind, meaning(values))
    assert stored([[value] for value in values]).type == whole.type


class Level(enum.IntEnum):
    HIGH = 3


class Nameless(tzinfo):
    def utcoffset(self, _):
        return timedelta(hours=3)

    def dst(self, _):
        return None

    def tzname(self, _):
        return "Home"


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, None, Level.HIGH], "int64"),
        ([1, 2**63], "uint64"),
        ([np.float32(0.1), pd.NA], "float"),
        ([1, 0.5], "double"),
        ([NOON, pd.NaT, np.datetime64("NaT", "ns")], "timestamp[us]"),
        ([NOON, pd.Timestamp(1)], "timestamp[ns]"),
        ([NOON.replace(tzinfo=OSLO)], "timestamp[us, tz=Europe/Oslo]"),
        ([NOON.replace(tzinfo=OSLO), NOON.astimezone(timezone.max)], "timestamp[us, tz=UTC]"),
        ([NOON.replace(tzinfo=Nameless())], "timestamp[us, tz=UTC]"),
        ([(1, 2), [3]], "list<item: int64>"),
        ([[("word", 3)]], "list<item: struct<_1: string, _2: int64>>"),
        ([np.ones((2, 2), "float32")], "list<item: list<item: float>>"),
        ([{"a": 1}, {}, {"b": "x"}], "struct<a: int64, b: string>"),
        ([{1: "x"}, {}], "map<int64, string>"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_values_decide_the_type(values, kind):
    assert str(to_array("a", values).type) == kind


@pytest.mark.parametrize(
    "values",
    [[{}], [{"meta": {}}, None], [[{}]], [[("x", 3)], []], [("x", None), ("y", 3)], [uuid.uuid4()]],
    ids=["empty", "empty inside", "empty in a list", "pairs", "pair with a gap", "uuid"],
)
def test_empty_dicts_and_mixed_tuples_come_back_as_they_were(values):
    assert to_values("a", stored([[value] for value in values])) == values


@pytest.mark.parametrize(
    ("like", "values", "kind"),
    [
        (pa.int16(), [1, None], None),
        (pa.int16(), [1, 2**20], pa.int64()),
        (pa.int64(), [1.0, None], pa.float64()),
        (pa.int64(), [None, "1"], pa.string()),
        (pa.int64(), [None, None], None),
        (pa.int8(), [True, False], pa.bool_()),
        (pa.uint64(), [1, -1], pa.int64()),
        (pa.float64(), [1, 2], pa.int64()),
        (pa.float64(), [np.float32(1)], pa.float32()),
        (pa.float32(), [0.5, math.nan], None),
        (pa.float32(), [0.5, 0.1], pa.float64()),
        (pa.decimal128(9, 2), [1, 2], pa.int64()),
        (pa.decimal128(9, 2), [Decimal("1.5")], None),
        (pa.binary(), ["a"], pa.string()),
        (pa.large_string(), ["a", None], None),
        (pa.list_(pa.string_view()), [["a"], None], None),
        (pa.timestamp("ns"), [NOON, datetime(9999, 12, 31)], pa.timestamp("us")),
        (pa.timestamp("ms"), [NOON.date()], pa.date32()),
        (pa.timestamp("ms", "+00:00"), [NOON.replace(tzinfo=UTC)], None),
        (pa.timestamp("ms", "UTC"), [None, NOON.astimezone(OSLO)], pa.timestamp("us", OSLO.key)),
        (pa.list_(pa.int8()), [[], [1.0]], pa.list_(pa.float64())),
        (pa.list_(pa.field("item", pa.int8(), nullable=False)), [[1], [2]], None),
        (pa.list_(pa.float32(), 2), [np.ones(2, "float32"), (0.5, 1.0), np.ones(2)], None),
        (pa.list_(pa.float32(), 2), [[0.5, 1.0], [0.1, 1.0]], pa.list_(pa.float64(), 2)),
        (pa.list_(pa.float32(), 2), [[0.5, 1.0], [0.5]], pa.list_(pa.float32())),
        (pa.map_(pa.string(), pa.int8()), [[], [("a", 1)]], None),
        (pa.map_(pa.string(), pa.int8()), [[], ["a"]], pa.list_(pa.string())),
        (pa.fixed_shape_tensor(pa.int8(), [1, 2]), [[1, 2]], None),
        (pa.struct({"x": pa.int8()}), [{"x": 1}, {"y": 1}], pa.struct({"x": "int8", "y": "int64"})),
    ],
    ids=lambda each: "" if isinstance(each, list) else str(each),
)
def test_an_earlier_type_is_kept_for_values_of_its_kind_and_zone_that_fit(like, values, kind):
    for batches in ([values], [[value] for value in values]):
        assert stored(batches, like).type == (like if kind is None else kind)


def test_a_chosen_type_takes_what_loses_nothing():
    point = pa.struct([pa.field("x", pa.int8(), nullable=False), ("tags", pa.list_(pa.string()))])
    for kind, values, kept in [
        (pa.decimal128(38, 0), [2**100, -1], None),
        (pa.string_view(), [None, "a"], None),
        (pa.dictionary(pa.int8(), pa.string()), ["a", None, "a"], None),
        (pa.map_(pa.string(), pa.int8()), [{"a": 1}, [("b", 2)], {}], [[("a", 1)], [("b", 2)], []]),
        (point, [(1, {"a"}), None], [{"x": 1, "tags": ["a"]}, None]),
        (
            point,
            [[("tags", ["a"]), ("x", 1)], [2, []]],
            [{"x": 1, "tags": ["a"]}, {"x": 2, "tags": []}],
        ),
        (pa.map_(pa.string(), pa.int8()), [[{"key": "a", "value": 1}]], [[("a", 1)]]),
        (pa.binary(2), [None, b"ab"], None),
        (pa.list_(pa.float32(), 1), [np.array([0.1])], [[float(np.float32(0.1))]]),
        (pa.timestamp("ms"), [np.datetime64(NOON), NOON], [NOON, NOON]),
    ]:
        file = io.BytesIO()
        pq.write_table(pa.table([to_array_as("a", values, kind)], pa.schema({"a": kind})), file)
        assert pq.read_table(file)["a"].to_pylist() == (kept or values)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.float32(), 1e300),
        (pa.float64(), 2**53 + 1),
        (pa.timestamp("us"), pd.Timestamp(1)),
        (pa.list_(pa.int8(), 2), [1]),
        (pa.list_(pa.int8()), {1: 2}),
        (pa.struct([pa.field("x", pa.int8(), nullable=False)]), {}),
        (pa.map_(pa.string(), pa.int8()), {"a": 1.5}),
        (pa.struct({"x": pa.int8()}), [("x", 1), ("x", 2)]),
    ],
    ids=str,
)
def test_a_chosen_type_refuses_what_it_would_change(kind, value):
    with pytest.raises(CannotHold, match="the column 'a"):
        to_array_as("a", [value], kind)


@pytest.mark.parametrize(
    "value", [True, "é", b"ab", NOON, Decimal("1.5"), [[1], None], np.ones(2), np.eye(2)], ids=repr
)
def test_gaps_change_neither_a_columns_type_nor_its_other_values(value):
    values = [None, value, *[None] * 7, value]
    for like in (NULL, to_array("a", [value]).type, pa.binary(2)):
        column = stored([values], like)
        assert column.type == stored([[value]], like).type
        assert meaning(to_values("a", column)) == meaning(values)


def test_an_empty_list_does_not_become_a_tuple_of_gaps():
    with pytest.raises(CannotHold):
        stored([[[]], [("word", 3)]])


def test_a_value_that_python_would_cut_is_refused():
    fine = pa.array([[1000], [1]], pa.list_(pa.time64("ns")))
    assert to_values("a", fine[:1]) == [[time(microsecond=1)]]
    for array in (fine, pa.array([date.max.toordinal()], pa.date32())):
        with pytest.raises(InputError, match="column 'a' has no Python form"):
            to_values("a", array)


def _counts(kind, plain, low, high):
    cells = st.lists(st.integers(low, high) | st.none(), max_size=6)
    return cells.map(lambda counts: pa.array(counts, plain).view(kind))


_COLUMNS = st.one_of(
    *(
        _counts(pa.timestamp(unit, zone), pa.int64(), -(6 * 10**10) * scale, 2 * 10**11 * scale)
        for unit, scale in (("s", 1), ("ms", 10**3), ("us", 10**6))
        for zone in (None, "UTC", "Europe/Oslo", "-03:30")
    ),
    _counts(pa.timestamp("s", "Europe/Oslo"), pa.int64(), 1_698_535_000, 1_698_546_000),  # a fold
    _counts(pa.date32(), pa.int32(), -719_162, 2_932_896),
    _counts(pa.decimal64(18, 9), pa.int64(), -(10**17), 10**17),
    _counts(pa.decimal64(18, -2), pa.int64(), -999, 999),
    st.lists(st.text(max_size=1) | st.none()).map(lambda v: pa.array(v, "str").dictionary_encode()),
)


@given(_COLUMNS, st.integers(0, 2))
def test_values_are_those_that_pyarrow_gives(array, start):
    for column in (array[start:], pa.chunked_array([array, array[start:]])):
        assert repr(to_values("a", column)) == repr(column.to_pylist())


def test_numbers_strings_and_times_need_no_pandas():
    code = """if True:
        import sys, numpy, datetime as d, zoneinfo
        from peermr.formats.arrow.from_python import to_array
        from peermr.formats.arrow.to_python import to_values
        rows = [{"n": 1, "s": ["é", None], "v": numpy.ones(2)}, {"n": 0.5, "b": True}, None]
        zoned = d.datetime.now(zoneinfo.ZoneInfo("Europe/Oslo"))
        for time in (zoned, d.datetime.now(), d.date.today(), d.timedelta(1)):
            assert to_values("a", to_array("a", [time, None])) == [time, None]
        print(to_values("a", to_array("a", rows))[0]["s"], "pandas" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['é', None] False\n"
