import io
import sys
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.formats.records import RecordsWriter, read_records, read_stored
from peermr_protocol.records.spec import ReadOptions
from tests.support import reading


def encode(*batches):
    file = io.BytesIO()
    writer = RecordsWriter(file.write)
    for batch in batches:
        writer.write([key for key, _ in batch], [value for _, value in batch])
    writer.close()
    return file.getvalue()


def decode(data, modules=None):
    batches = read_records(io.BytesIO(data), "part", modules)
    return [pair for batch in batches for pair in zip(*batch, strict=True)]


def test_types_survive():
    pairs = [((1, "a"), [1.0, True]), (None, Counter("aab")), ("\ud800", 1 << 200)]
    pairs += [(date(2020, 1, 2), Decimal("1.50")), ({"a": 1}, bytearray(b"x"))]
    assert repr(decode(encode(pairs[:2], [], pairs[2:]))) == repr(pairs)


@pytest.mark.parametrize("count", [0, 20_000])
def test_any_number_of_pairs(count):
    pairs = [(n, -n) for n in range(count)]
    assert decode(encode(pairs)) == pairs


def test_version_1_still_opens():
    data = bytes.fromhex(
        "706565726d72207265636f7264730a01002000000000000000aeb1c044ac3526c480059515000000"
        "000000005d8c0161615d4b014740040000000000008661862e00050000000000000012e918f94897"
        "8e8d80054b012e"
    )
    assert decode(data) == [("a", (1, 2.5))]


STORED = Path(__file__).parents[1] / "stored"
PAIRS = [(None, (True, False)), (-1, [2**70, 2.5]), ("é", {b"b": Decimal("1.50")})]
PAIRS += [(date(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 5, 6)), (0, {1})]
# Version 2 has a pickle for each of these, and version 3 a tag.
OBJECTS = [(np.float32(0.5), np.arange(6, dtype=">i2").reshape(2, 3).T), (len, Counter("aab"))]
OBJECTS += [(timedelta(-1, 2, 3), datetime(2020, 1, 2, tzinfo=UTC)), (1j, time(1, 2))]


def test_version_2_still_opens():
    assert repr(decode((STORED / "2" / "pairs.records").read_bytes())) == repr(PAIRS)
    assert repr(decode((STORED / "2" / "objects.records").read_bytes())) == repr(OBJECTS)


def test_the_bytes_of_version_3_are_fixed():
    data = (STORED / "3" / "pairs.records").read_bytes()
    assert encode(PAIRS + OBJECTS) == data
    assert repr(decode(data)) == repr(PAIRS + OBJECTS)


def test_a_value_that_shares_its_parts_stays_small():
    item = ["leaf"]
    for _ in range(30):
        item = [item, item]
    data = encode([("k", item)])
    [(_, (first, second))] = decode(data)
    assert (len(data) < 1000, first is second) == (True, True)


def test_a_cut_or_extended_file_is_an_error():
    data = encode([(1, 2)], [(3, 4)])
    for damaged in [*(data[:size] for size in range(len(data))), data + data]:
        with pytest.raises(InputError, match=r"^part: .*(damaged|not a records file)"):
            decode(damaged)


def test_another_version_is_named():
    with pytest.raises(InputError, match="version 9"):
        decode(b"peermr records\n\x09")


def test_an_unpicklable_pair_is_an_input_error():
    with pytest.raises(InputError, match="cannot be pickled"):
        encode([(1, lambda: 0)])


def test_classes_are_sought_in_the_modules_given(monkeypatch):
    module = ModuleType("gone")
    exec("class Point: pass", vars(module))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gone", module)
        data = encode([(1, module.Point())])
    assert type(decode(data, {"gone": module})[0][1]) is module.Point
    with pytest.raises(InputError, match=r"cannot be imported here.*gone"):
        decode(data)


def chunked(sizes):
    file, keys = io.BytesIO(), iter(range(sum(sizes)))
    writer = RecordsWriter(file.write)
    for size in sizes:
        writer.write([next(keys) for _ in range(size)], [None] * size)
    writer.close()
    return file.getvalue()


@given(st.lists(st.integers(1, 9), max_size=5), st.integers(1, 400))
def test_any_ranges_give_each_pair_once(sizes, maps):
    assert reading.read(chunked(sizes), "records", maps) == [(n, None) for n in range(sum(sizes))]


def test_a_file_that_is_cut_short_is_noticed_in_ranges_too():
    data = chunked([3, 3, 3])
    for size in range(1, len(data)):
        with pytest.raises(InputError):
            reading.read(data[:size], "records", 3)


TABLE = pa.record_batch(
    {
        "n": pa.array([1, None, 3], pa.int16()),
        "word": pa.array(["a", "b", "a"]).dictionary_encode(),
        "at": pa.array([0, 1, None], pa.timestamp("s", "UTC")),
    }
)


def mixed(*batches):
    file = io.BytesIO()
    writer = RecordsWriter(file.write)
    for batch in batches:
        if isinstance(batch, list):
            writer.write([None] * len(batch), batch)
        else:
            writer.write_table(batch)
    writer.close()
    return file.getvalue()


def stored(data):
    return list(read_stored(InputFile(io.BytesIO(data), "part", ReadOptions()), 0, WHOLE_FILE))


def test_the_tables_of_version_3_open_as_tables_and_as_pairs():
    data = (STORED / "3" / "tables.records").read_bytes()
    assert stored(data) == [([None], ["before"]), TABLE, ([None], ["after"])]
    assert decode(data) == [(None, item) for item in ["before", *TABLE.to_pylist(), "after"]]


@pytest.mark.parametrize("maps", [1, 2, 7, 300])
def test_ranges_give_each_row_of_a_table_once(maps):
    data = mixed(TABLE, ["between"], TABLE, TABLE.select(["n"]))
    rows = [*TABLE.to_pylist(), "between", *TABLE.to_pylist(), {"n": 1}, {"n": None}, {"n": 3}]
    assert reading.read(data, "records", maps) == [(None, row) for row in rows]


def test_the_bytes_do_not_depend_on_how_a_table_came():
    table = pa.record_batch({"n": range(100_000), "text": ["x" * (n % 90) for n in range(100_000)]})
    pieces = [table[start : start + 777] for start in range(0, len(table), 777)]
    assert mixed(*pieces) == mixed(table)
    assert len(stored(mixed(table))) == 3


def test_only_a_part_with_no_rows_keeps_an_empty_table():
    assert stored(mixed(TABLE[:0], TABLE[:0])) == [TABLE[:0]]
    assert stored(mixed(TABLE[:0], ["item"])) == [([None], ["item"])]
