import enum
import io
import json
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError, Refused
from peermr.formats.interface import WriteOptions
from peermr.formats.outputs import PairWriter, part_suffix
from tests.support.reading import read, values

Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
CYCLE = []
CYCLE.append(CYCLE)


def write(batches, format, compression=None):
    file = io.BytesIO()
    has_keys = any(key is not None for batch in batches for key, _ in batch)
    writer = PairWriter(file.write, format, compression, WriteOptions(writes_null=has_keys))
    for batch in batches:
        writer.write([key for key, _ in batch], [value for _, value in batch])
    writer.close()
    return file.getvalue()


def written(pairs, format):
    return write([pairs], format).decode()


@pytest.mark.parametrize(
    ("pair", "line"),
    [
        (("é", "b c"), "é\tb c"),
        (("a", 1), "a\t1"),
        (("a", None), "a"),
        ((None, "a\tb"), "a\tb"),
        ((None, None), "null"),
        (("a\tb", None), "a\tb"),
        (("a\tb", "c\td"), '"a\\tb"\tc\td'),
        (("a\rb", "c\nd"), '"a\\rb"\t"c\\nd"'),
        (((1, "é"), (2.5, True)), '[1, "é"]\t[2.5, true]'),
        ((date(2024, 1, 2), Decimal("1.10")), '"2024-01-02"\t1.10'),
        ((Colour.RED, Counter("aa")), 'red\t{"a": 2}'),
        ((numpy.int64(3), numpy.arange(2)), "3\t[0, 1]"),
        ((1, {10, 9}), "1\t[9, 10]"),
        ((1, {"b", "a", None}), '1\t["a", "b", null]'),
        ((1, {date(2024, 1, 2): [Decimal(5)], 2: 0}), '1\t{"2024-01-02": [5], "2": 0}'),
    ],
)
def test_text(pair, line):
    assert written([pair] * 2, "text") == f"{line}\n" * 2


scalars = st.none() | st.integers(-2, 2) | st.text('a\t\n\r\0", =', max_size=3)
items = scalars | st.lists(scalars | st.just("\0"), max_size=3).map(tuple)


@given(st.lists(st.tuples(items, items), max_size=4), st.sampled_from(["text", "jsonl", "csv"]))
def test_batching_does_not_change_the_bytes(pairs, format):
    assert write([pairs], format) == write([[pair] for pair in pairs], format)


def test_jsonl():
    pairs = [("a", None), (None, {"é": datetime(2024, 1, 2, 3)}), ((1, 2), "x\n")]
    assert written(pairs, "jsonl").split("\n") == [
        '{"key": "a", "value": null}',
        '{"key": null, "value": {"é": "2024-01-02T03:00:00"}}',
        '{"key": [1, 2], "value": "x\\n"}',
        "",
    ]


@pytest.mark.parametrize("format", ["text", "jsonl", "csv"])
@pytest.mark.parametrize(
    "value",
    [b"x", object(), [float("nan")], Decimal("Infinity"), {(1, 2): 3}, CYCLE, 10**5000],
    ids=lambda value: type(value).__name__,
)
def test_what_json_cannot_hold_suggests_records(format, value):
    with pytest.raises(InputError, match=r"key 'k' .*--output-format records"):
        written([("fine", [1]), ("k", [value])], format)


def test_csv_spreads_tuples():
    pairs = [(("a", 1), (-2.5, None, [1, 2])), ('q"\r', date(2024, 1, 2)), (Colour.RED, None)]
    assert written(pairs, "csv") == 'a,1,-2.5,,"[1, 2]"\n"q""\r",2024-01-02\nred\n'


@pytest.mark.parametrize("format", ["text", "jsonl", "csv"])
def test_a_uuid_is_written_as_its_text(format):
    assert written([(None, {"id": UUID(int=1)})], format) == written(
        [(None, {"id": "00000000-0000-0000-0000-000000000001"})], format
    )


def test_csv_has_its_own_limits_and_not_those_of_json():
    assert written([(numpy.float32("nan"), numpy.float16("-inf"))], "csv") == "nan,-inf\n"
    with pytest.raises(InputError, match="CSV cannot hold b'x'"):
        written([("k", b"x")], "csv")


def test_csv_dicts_become_columns_under_one_header():
    batches = [[("a", {"x": 1, "key": 2})], [("b", {"key": 4, "x": 3}), ("c", {"x": True})]]
    assert write(batches, "csv") == b"key,x,key_2\na,1,2\nb,3,4\nc,true,\n"


@pytest.mark.parametrize(
    "pairs",
    [
        [(1, {"a": 1}), (2, {"b": 1})],
        [(1, {"a": 1}), (2, "plain")],
        [(1, "plain"), (2, {"a": 1})],
        [(1, {"a": 1}), ((2, 3), {"a": 1})],
    ],
)
def test_csv_rows_that_do_not_fit_the_header(pairs):
    with pytest.raises(InputError, match="same columns"):
        written(pairs, "csv")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1e"])
def test_csv_formulas_stay_text(text):
    data = write([[(None, {text: text})]], "csv")
    assert values(data, "csv", delimiter=",") == [{f"'{text}": f"'{text}"}]


@pytest.mark.parametrize("number", [-5, -0.5, Decimal("-1.10"), "-5", "+1.5e-3", "-1,5", "-3%"])
def test_csv_numbers_stay_numbers(number):
    assert values(write([[(None, {"n": number})]], "csv"), "csv") == [{"n": str(number)}]


@pytest.mark.parametrize(
    ("format", "input_format", "data"),
    [
        ("text", "lines", b"a\tb\n\nc\n"),
        ("csv", "csv", b'a,b\n-1,"x\ny"\n'),
        ("jsonl", "jsonl", json.dumps({"a": [1, None]}).encode() + b"\n"),
    ],
)
def test_a_filters_output_has_its_inputs_shape(format, input_format, data):
    assert write([[(None, value) for value in values(data, input_format)]], format) == data


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_records_keep_their_types(compression):
    pairs = [((1, "a"), {1: b"x"}), (date(2024, 1, 2), {2.5})]
    path = "/part" + part_suffix("records", compression)
    assert read(write([pairs], "records", compression), "records", path=path) == pairs


def test_suffixes():
    assert part_suffix("text", None) == ""
    assert part_suffix("jsonl", "gzip") == part_suffix("jsonl", "gz") == ".jsonl.gz"
    for format, compression in [("xml", None), ("text", "zip")]:
        with pytest.raises(Refused, match="choose from"):
            part_suffix(format, compression)


def test_half_a_surrogate_pair_is_copied_through_jsonl():
    line = b'{"t": "cut \\ud83d", "\\udc00": "\xc3\xa9"}\n'
    assert write([[(None, value) for value in values(line, "jsonl")]], "jsonl") == line


@pytest.mark.parametrize(
    ("format", "value"), [("text", "\ud83d"), ("csv", "\ud83d"), ("records", lambda: 0)]
)
def test_a_pair_that_cannot_be_written_is_named(format, value):
    with pytest.raises(InputError, match="the pair of key 'bad' cannot be written"):
        write([[("fine", "a"), ("bad", value), ("later", "b")]], format)
    with pytest.raises(InputError, match=r"the record \[7, .*cannot be written"):
        write([[(None, [1]), (None, [7, value if format == "records" else b"x"])]], format)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pandas.Series({"ann": 1}), '{"ann": 1}'),
        (pandas.Series([5, 6], index=[1, 0]), '{"1": 5, "0": 6}'),
        (pandas.Series([5, 6]), "[5, 6]"),
        ([pandas.NaT, pandas.NA, numpy.datetime64("NaT")], "[null, null, null]"),
        (numpy.array(["2024-01-02"], "M8[D]"), '["2024-01-02"]'),
        (numpy.array([(1, 2.5)], [("n", "i4"), ("x", "f8")]), '[{"n": 1, "x": 2.5}]'),
        ({1: "a", "2": {2: "b"}}, '{"1": "a", "2": {"2": "b"}}'),
    ],
    ids=str,
)
def test_json_keeps_labels_and_names(value, text):
    assert written([(None, value)], "jsonl") == f"{text}\n"


@pytest.mark.parametrize(
    "value",
    [
        pandas.Series([1, 2], index=["a", "a"]),
        pandas.DataFrame({"a": [1]}),
        numpy.timedelta64(5, "ns"),
        [{1: "a", "1": "b"}],
        {None: 1, "null": 2},
        {date(2024, 1, 2): 1, "2024-01-02": 2},
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_json_would_change_is_an_error(value):
    with pytest.raises(InputError, match="cannot hold"):
        written([("k", value)], "jsonl")
