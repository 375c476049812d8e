"""A table's keys, in both halves, against the keys of its rows."""

import math
from array import array
from bisect import bisect_right
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import reduce
from importlib import import_module
from operator import add
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.core import COMPILED
from peermr.core.cells import CellKind, Cells
from peermr.core.keys import plain_key, rank
from peermr.core.partitions import hash_key
from peermr.core.rules import CorruptData
from peermr.core.sorting import encode_key
from peermr.engine.tables import keys as table_keys
from peermr.engine.tables import pieces
from peermr.engine.tables.keys import ColumnKey, KeyBytes, KeyIndex, cells_of
from peermr.errors import InputError
from peermr.formats.arrow.to_python import to_rows

TEXT = st.text("a\0\xff\U0001f600", max_size=12)
BYTES = st.lists(st.sampled_from([0, 1, 255]), max_size=12).map(bytes)
WHOLE = st.sampled_from([-1, 2**61 - 1, -(2**61), -(2**63), 2**63 - 1]) | st.integers(-300, 300)
TIMES = st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1))
COLUMNS = [
    (pa.null(), st.none()),
    (pa.bool_(), st.booleans()),
    (pa.int8(), st.integers(-128, 127)),
    (pa.uint32(), st.integers(0, 2**32 - 1)),
    (pa.int64(), WHOLE | st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(2**63 - 2, 2**64 - 1) | st.integers(0, 9)),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), st.floats() | WHOLE.map(float) | st.just(-0.0)),
    *((kind, TEXT) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.dictionary(pa.int8(), pa.string()), TEXT),
    (pa.dictionary(pa.int32(), pa.int64()), WHOLE),
    *((kind, BYTES) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
    (pa.binary(2), st.binary(min_size=2, max_size=2)),
    *((kind, st.dates()) for kind in (pa.date32(), pa.date64())),
    (pa.timestamp("us"), st.datetimes()),
    (pa.timestamp("ns"), TIMES),
    (pa.timestamp("s", "Europe/Berlin"), TIMES.map(lambda t: t.replace(microsecond=0, tzinfo=UTC))),
    (pa.decimal128(9, 2), st.integers(-999, 999).map(lambda n: Decimal(n) / 100)),
    (pa.decimal128(38, 0), (WHOLE | st.just(2**63)).map(Decimal)),
    (pa.timestamp("ns", "UTC"), st.integers(-1001, 1001)),
    (pa.duration("ns"), st.integers(-1001, 1001)),
    (pa.time64("us"), st.times()),
    (pa.uuid(), st.binary(min_size=16, max_size=16)),
    (pa.list_(pa.int32()), st.lists(st.integers(0, 2), max_size=2)),
]


@st.composite
def tables(draw):
    count, skipped = draw(st.integers(0, 12)), draw(st.integers(0, 9))
    columns = {}
    for name in "abc"[: draw(st.integers(1, 3))]:
        kind, values = draw(st.sampled_from(COLUMNS))
        some = draw(st.lists(st.none() | values | values, min_size=1, max_size=5))
        cells = draw(st.lists(st.sampled_from(some), min_size=count, max_size=count))
        columns[name] = pa.array(some[:1] * skipped + cells, kind)[skipped:]
    return pa.record_batch(columns)


def load(half):
    names = {}
    for module in ("column_keys", "column_totals", "gathering"):
        names |= vars(import_module(f"peermr.core.{half}.{module}"))
    return SimpleNamespace(**names)


@pytest.fixture(params=["plain", "compiled"] if COMPILED else ["plain"], scope="module")
def half(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_keys, "kernel", load(request.param))
        yield table_keys.kernel


def numbers(data):
    return list(array("I", data))


@pytest.mark.parametrize(("kind", "values"), COLUMNS, ids=[str(kind) for kind, _ in COLUMNS])
def test_each_type_gives_the_bytes_and_partitions_of_its_values(half, kind, values):
    @given(st.lists(st.none() | values | values, min_size=8, max_size=20))
    @settings(max_examples=8)
    def check(cells):
        table, key = pa.record_batch({"a": pa.array(cells, kind)}), ColumnKey.of("a")
        keys = [row["a"] for row in to_rows(table)]
        assert list(key.encoded(table)) == list(map(encode_key, keys))
        assert numbers(key.partitions(table, 1009)) == [hash_key(plain_key(k)) % 1009 for k in keys]

    check()


@given(tables(), st.booleans())
def test_a_table_and_its_rows_have_the_same_keys(half, table, as_list):
    key, rows = ColumnKey.of(table.schema.names), to_rows(table)
    keys, batch = list(map(key.of_row, rows)), rows if as_list else table
    expected, encoded = list(map(encode_key, keys)), key.encoded(batch)
    assert list(encoded) == expected
    assert numbers(key.partitions(batch, 7)) == [hash_key(plain_key(k)) % 7 for k in keys]
    order = encoded.order()
    assert order.to_pylist() == sorted(range(len(keys)), key=lambda row: rank(keys[row]))
    ordered, distinct = sorted(expected), list(dict.fromkeys(expected))
    assert encoded.take(order).starts().to_pylist() == sorted(set(map(ordered.index, ordered)))
    assert numbers(encoded.ranges(ordered[::3])) == [
        bisect_right(ordered[::3], k) for k in expected
    ]
    index = KeyIndex(encoded.slice(0, 3))
    known = distinct[: len(index)]
    assert index.find(encoded).to_pylist() == [[*known, k].index(k) for k in expected]
    found, new = index.add(encoded)
    assert found.to_pylist() == list(map(distinct.index, expected))
    assert new.to_pylist() == list(map(expected.index, distinct[len(known) :]))


@given(tables(), st.data())
def test_a_key_to_sort_by_has_nulls_last_in_both_directions(half, table, data):
    names, rows = tuple(table.schema.names), to_rows(table)
    descending = tuple(data.draw(st.booleans()) for _ in names)
    expected = list(range(len(rows)))
    for name, reverse in reversed(list(zip(names, descending, strict=True))):
        expected.sort(key=lambda row: rank(rows[row][name]), reverse=reverse)
        expected.sort(key=lambda row: rows[row][name] is None)
    key = ColumnKey(names, True, descending)
    assert key.encoded(table).order().to_pylist() == expected
    assert list(key.encoded(table)) == list(key.encoded(rows))


def test_many_keys_are_sorted_and_numbered(half):
    words = [f"{n * 7919 % 1500}" * (1 + n % 4) for n in range(5000)]
    for cells in (words, list(map(len, words)), [n * 7919 % 1500 for n in range(5000)]):
        keys = ColumnKey.of("a").encoded(pa.record_batch({"a": cells}))
        assert keys.order().to_pylist() == sorted(range(5000), key=cells.__getitem__)
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        assert KeyIndex().add(keys)[0].to_pylist() == [places[cell] for cell in cells]


@given(
    st.lists(st.lists(st.tuples(*[st.sampled_from([None, 0, 1, 2])] * 2), min_size=1), max_size=4)
)
def test_codes_get_the_numbers_of_their_words(half, batches):
    """One word is there twice and one is null, and the last batch has another dictionary."""
    key, coded, plain = ColumnKey.of(["a", "b"]), KeyIndex(), KeyIndex()
    for number, rows in enumerate(batches):
        words = pa.array(["x", None, "x"] if number < 3 else ["y", "x", "z"])
        codes = (pa.array(each, "int8") for each in zip(*rows, strict=True))
        table = pa.record_batch(
            [pa.DictionaryArray.from_arrays(c, words) for c in codes], key.names
        )
        assert coded.add_rows(key, table) == plain.add(key.encoded(to_rows(table)))


@pytest.mark.parametrize(
    ("kind", "arrow_type", "values"),
    [
        (CellKind.INT, "int64", WHOLE),
        (CellKind.FLOAT, "float64", st.sampled_from([0.0, -0.0, 0.1, 1e300, math.inf, math.nan])),
        (CellKind.BINARY, "large_binary", BYTES),
    ],
)
def test_totals_are_those_of_python(half, kind, arrow_type, values):
    folds = {
        "sum": lambda cells: reduce(add, cells, 0) if cells else None,
        "min": lambda cells: min(cells, key=rank, default=None),
        "max": lambda cells: max(cells, key=rank, default=None),
    }

    @given(st.lists(st.tuples(st.integers(0, 2), st.none() | values | values), min_size=3))
    @settings(max_examples=30)
    def check(rows):
        groups, cells = zip(*rows, strict=True)
        column = pa.array(cells, arrow_type)
        for operation in folds.keys() - ({"sum"} if kind == CellKind.BINARY else set()):
            totals = half.Accumulator(operation, kind)
            for part in (slice(2), slice(2, None)):
                totals.add(cells_of(kind, column[part]), array("I", groups[part]), 3)
            own = [[cell for n, cell in rows if n == g and cell is not None] for g in range(3)]
            expected = list(map(folds[operation], own))
            assert repr(totals.values()) == repr(expected)
            if kind == CellKind.INT and all(-(2**63) <= (n or 0) < 2**63 for n in expected):
                buffers = list(map(pa.py_buffer, totals.buffers()))
                assert pa.Array.from_buffers(pa.int64(), 3, buffers).to_pylist() == expected
            elif kind == CellKind.INT:
                with pytest.raises(OverflowError):
                    totals.buffers()

    check()


def test_every_kind_of_day(half):
    years = [(1, 5), (1899, 1901), (1999, 2001), (9996, 9999)]
    spans = [range(date(a, 1, 1).toordinal(), date(b, 12, 31).toordinal() + 1) for a, b in years]
    days = [date.fromordinal(day) for span in spans for day in span]
    encoded = ColumnKey.of("a").encoded(pa.record_batch({"a": days}))
    assert list(encoded) == list(map(encode_key, days))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([3_000_000], pa.date32()), "has no Python form"),
        (pa.array([2**62], pa.timestamp("us")), "has no Python form"),
        (pa.array([{"x": 1}]), "cannot be a key"),
    ],
)
def test_what_is_no_key_in_a_row_is_none_in_a_table(half, column, message):
    table, key = pa.record_batch({"a": column}), ColumnKey.of("a")
    for use in (key.encoded, lambda table: key.partitions(table, 2)):
        with pytest.raises(InputError, match=message):
            use(table)


@pytest.mark.parametrize("batch", [pa.record_batch({"a": [1]}), [{"a": 1}]])
def test_a_missing_column_is_null(batch):
    assert list(ColumnKey.of(["a", "b"]).encoded(batch)) == [encode_key((1, None))]


@pytest.mark.parametrize(("kind", "values"), COLUMNS, ids=[str(kind) for kind, _ in COLUMNS])
def test_gathered_rows_are_those_that_pyarrow_takes(half, monkeypatch, kind, values):
    monkeypatch.setattr(pieces, "COMPILED", True)
    monkeypatch.setattr(pieces, "_FEW_ROWS", 1)
    for name in ("take_cells", "take_texts"):
        monkeypatch.setattr(pieces, name, getattr(half, name))

    @given(st.lists(values, min_size=6, max_size=6), st.lists(st.integers(0, 3), min_size=2))
    @settings(max_examples=5)
    def check(cells, places):
        columns = {"full": pa.array(cells, kind), "gaps": pa.array([*cells[:5], None], kind)}
        table = pieces.plain(pa.record_batch(columns))[2:]
        for rows in (
            pa.array(places, pa.uint32())[1:],
            pa.array(places),
            pa.array([*places, None]),
        ):
            found = pieces.gathered(table, rows)
            found.validate(full=True)
            assert found.schema == table.schema
            assert repr(to_rows(found)) == repr(to_rows(table.take(rows)))

    check()


def test_a_key_of_no_columns_is_the_empty_tuple(half):
    table, key = pa.record_batch({"a": [1, 2]}), ColumnKey.of([])
    assert list(key.encoded(table)) == [encode_key(())] * 2
    assert numbers(key.partitions(table, 7)) == [hash_key(()) % 7] * 2


def test_text_that_is_not_utf8_is_a_key_of_its_bytes(half):
    table = pa.record_batch({"a": pa.array([b"\xff"]).view(pa.string())})
    assert list(ColumnKey.of("a").encoded(table)) == [encode_key("a").replace(b"a", b"\xff")]
    assert numbers(ColumnKey.of("a").partitions(table, 1009)) == [hash_key(b"\xff") % 1009]


def test_a_row_past_the_end_is_not_taken(half):
    with pytest.raises(IndexError):
        half.take_cells(bytes(15), 8, array("I", [1]))
    with pytest.raises(IndexError):
        half.take_texts(array("i", [0, 1]), 4, b"a", array("I", [1]))


@pytest.mark.skipif(not COMPILED, reason="the twin cannot read past a buffer")
def test_buffers_that_are_too_short_are_refused():
    kernel = load("compiled")
    for cells in (
        Cells(CellKind.INT, bytes(15)),
        Cells(CellKind.INT, bytes(80), validity=b"\1", first=7),
        Cells(CellKind.TEXT, b"ab", array("q", [0, 1])),
        Cells(CellKind.TEXT, b"ab", array("q", [0, 1, 3])),
        Cells(CellKind.TEXT, b"ab", array("q", [0, -1, 1])),
    ):
        with pytest.raises(CorruptData):
            kernel.encode_rows([cells], 2, False)
    with pytest.raises(CorruptData):
        KeyBytes(array("q", [0, 9]), b"a").order()
    ones = Cells(CellKind.INT, array("q", [1, 1]))
    with pytest.raises(CorruptData):
        kernel.CodeTable([1]).find([ones], 2, bytes)
    with pytest.raises(IndexError):
        kernel.Accumulator("sum", CellKind.INT).add(ones, array("I", [0, 1]), 1)
    with pytest.raises(IndexError):
        kernel.rows_by_partition(array("I", [2]), 2)
    with pytest.raises(CorruptData):
        kernel.take_texts(array("i", [0, 2]), 4, b"a", array("I", [0]))
