"""The text half of the core: each twin against the other, and against Python's own modules."""

import csv
import enum
import io
import json
import sys
import tracemalloc
from collections import OrderedDict, namedtuple
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib import import_module
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from peermr.core import COMPILED
from peermr.errors import InputError
from peermr.formats.interface import WriteOptions
from peermr.formats.registry import output_format
from peermr_protocol.records.spec import Layout
from tests.core.leaks import held_bytes

needs_compiled = pytest.mark.skipif(not COMPILED, reason="the core is not compiled")


def load(half):
    modules = (import_module(f"peermr.core.{half}.text_{name}") for name in ("reading", "writing"))
    return SimpleNamespace(**{name: item for each in modules for name, item in vars(each).items()})


PLAIN = load("plain")
FAST = load("compiled") if COMPILED else None


@pytest.fixture(scope="module", params=["plain", pytest.param("compiled", marks=needs_compiled)])
def core(request):
    return load(request.param)


Pair = namedtuple("Pair", "first second")


class Colour(enum.StrEnum):
    RED = "red"


PIECES = ["a", "bc", "é", "😀", "\0", " ", "\u2003", "\x85", ",", ",", ";", "\t", '"', '""']
PIECES += ["\n", "\n", "\r\n", "\r", "\\"]
blocks = st.lists(st.sampled_from([*map(str.encode, PIECES), b"\xff"]), max_size=30).map(b"".join)
cells = st.lists(st.sampled_from([*PIECES, *"'=-+@1.\x1f\x7f"]), max_size=4).map("".join)
words = st.text("ab é😀", max_size=5)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
odd = st.sampled_from(
    ["\ud83d", float("nan"), Colour.RED, b"a", {1: 2}, OrderedDict(), Decimal("inf")]
)
odd |= st.sampled_from([date.min, datetime.max, datetime(2000, 1, 1, tzinfo=UTC), Decimal("-1.50")])


def nested(leaves):
    return st.recursive(
        leaves,
        lambda items: (
            st.lists(items, max_size=3)
            | st.tuples(items, items)
            | st.dictionaries(cells, items, max_size=2)
        ),
        max_leaves=5,
    )


def columns(keys, values):
    pairs = st.lists(st.tuples(keys, values), max_size=3)
    return pairs.map(lambda pairs: ([key for key, _ in pairs], [value for _, value in pairs]))


plain_items = nested(st.none() | numbers | cells)
any_items = nested(st.none() | numbers | cells | words | odd)


@given(blocks)
def test_lines_are_those_of_a_text_file(core, data):
    try:
        lines = io.StringIO(data.decode(), newline="").readlines()
    except UnicodeDecodeError:
        assert core.cut_lines(data, 0) is None
        return
    offsets, texts = core.cut_lines(data, 1 << 40)
    assert texts == [line.rstrip("\r\n") for line in lines]
    assert offsets == [(1 << 40) + len("".join(lines[:n]).encode()) for n in range(len(lines) + 1)]


@given(
    st.lists(st.tuples(cells, cells.map("x{}".format)), max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_whole(core, rows, delimiter, quoting):
    lines = []
    csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter, quoting=quoting).writerows(
        rows
    )
    data = "".join(lines).encode()
    assert core.plain_rows(data, 7, delimiter, ["a", "b"], True, True) == (
        [7 + len("".join(lines[:n]).encode()) for n in range(len(rows))],
        [{"a": a, "b": b} for a, b in rows],
        len(data),
    )


@pytest.mark.parametrize(
    "row", [b"\n", b" , \n", b"1\n", b"1,2,\n", b'"1"x,2\n', b'1,"2\n', b"1,\xff\n", b'1,"2\r3"\n']
)
def test_rows_stop_before_one_that_is_not_plain(core, row):
    found = core.plain_rows(b"x,y\r\n" + row + b"x,y\n", 0, ",", ["a", "b"], True, False)
    assert found == ([0], [{"a": "x", "b": "y"}], 5)


def test_a_block_that_could_hold_too_long_a_cell_is_declined(core):
    assert core.plain_rows(b"x" * (PLAIN.MAX_ROWS_BYTES + 1), 0, ",", ["a"], True, True)[2] == 0


@pytest.mark.parametrize("delimiter", ["", ",,", "§", '"', "\n"])
def test_a_delimiter_that_cannot_work_is_refused(core, delimiter):
    with pytest.raises(ValueError, match="cannot separate"):
        core.plain_rows(b"a\n", 0, delimiter, ["a"], True, True)


@needs_compiled
@settings(max_examples=500)
@given(blocks, st.sampled_from(",\t"), st.integers(0, 3), st.booleans(), st.booleans())
def test_the_twins_read_the_same_rows(data, delimiter, width, quotes, line_breaks):
    arguments = data, 3, delimiter, list("abc"[:width]), quotes, line_breaks
    assert FAST.plain_rows(*arguments) == PLAIN.plain_rows(*arguments)


@given(columns(plain_items, plain_items))
@example(([-(2**63), 2**63 - 1, 2**63], [-0.0, 1e22, "".join(map(chr, range(300)))]))
def test_json_lines_are_those_of_the_json_module(core, pairs):
    items = [v if k is None else {"key": k, "value": v} for k, v in zip(*pairs, strict=True)]
    expected = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)
    assert core.jsonl_lines(*pairs, True) == expected.encode()


@given(columns(cells.map("x{}".format), st.tuples(st.none() | st.integers() | st.floats(0, 1e30))))
def test_csv_lines_are_those_of_the_csv_module(core, pairs):
    lines = []
    rows = [[key, *value] for key, value in zip(*pairs, strict=True)]
    csv.writer(SimpleNamespace(write=lines.append)).writerows(rows)
    assert core.csv_lines(*pairs, 1, 1) == "".join(f"{line[:-2]}\n" for line in lines).encode()


@pytest.mark.parametrize(
    ("keys", "values", "expected"),
    [
        (["é", ("a", 1)], [1.5, "b\tc"], 'é\t1.5\n["a", 1]\tb\tc\n'.encode()),
        ([None, None], ["a\tb", {"n": None}], b'a\tb\n{"n": null}\n'),
        (["a\tb", True], [None, None], b"a\tb\ntrue\n"),
        ([None, "a"], [1, 2], None),
        ([None], [None], None),
        (["a\tb"], [1], None),
        (["a"], ["b\r"], None),
        (['"a"'], [1], None),
    ],
)
def test_text_lines(core, keys, values, expected):
    assert core.text_lines(keys, values) == expected


@pytest.mark.parametrize("cell", ["=1", " @a", "\u2003+1", "-1+1", "-1\n", "\ta", "'a", [1]])
def test_a_cell_that_may_need_a_guard_is_declined(core, cell):
    assert core.csv_lines([None], [{"b": "-1.5", "a": "x"}], 0, ["a", "b"]) == b"x,-1.5\n"
    assert core.csv_lines([None], [{"b": cell, "a": "x"}], 0, ["a", "b"]) is None


def test_what_has_no_end_is_declined(core):
    deep, circular = [], []
    circular += [circular, circular]
    for _ in range(200_000):
        deep = [deep]
    for item in (deep, circular, 10**5000):
        assert core.jsonl_lines([1], [item], False) is None


def test_columns_of_different_lengths_are_refused(core):
    with pytest.raises(ValueError, match="2 keys have 1 values"):
        core.text_lines(["a", "b"], [1])


@needs_compiled
@settings(max_examples=300)
@given(columns(st.none() | any_items, any_items), st.booleans())
def test_the_twins_write_the_same_text_and_json(pairs, keyless):
    assert FAST.text_lines(*pairs) == PLAIN.text_lines(*pairs)
    assert FAST.jsonl_lines(*pairs, keyless) == PLAIN.jsonl_lines(*pairs, keyless)


@needs_compiled
@given(st.tuples(*[cells | st.none() | numbers | odd] * 2))
def test_the_twins_write_the_same_csv(two):
    first, second = two
    items = [
        None,
        first,
        (),
        [first],
        two,
        Pair(*two),
        {"a": first},
        {"b": first, "a": second},
        {"c": first},
    ]
    for item in items:
        for shape in (0, 1, 2, ["a"], ["a", "b"]):
            for arguments in (([item], [None], shape, 0), ([second], [item], 1, shape)):
                assert FAST.csv_lines(*arguments) == PLAIN.csv_lines(*arguments)
                assert FAST.csv_lines(*arguments, repr) == PLAIN.csv_lines(*arguments, repr)


@needs_compiled
@pytest.mark.parametrize(
    ("format", "module"), [("text", "text"), ("jsonl", "json.format"), ("csv", "csv.writing")]
)
@given(st.lists(columns(st.none() | any_items, any_items), max_size=2), st.booleans())
def test_a_format_writes_the_same_with_and_without_the_core(format, module, batches, writes_null):
    def written(compiled):
        pieces = []
        writer = output_format(format).open_writer(pieces.append, WriteOptions(writes_null))
        with patch(f"peermr.formats.{module}.COMPILED", compiled):
            try:
                for keys, values in batches:
                    if keys:
                        writer.write(keys, values)
            except InputError:
                return None
        return b"".join(pieces), writer.describe(Layout(format))

    assert written(True) == written(False)


NAME, TEXT = "a name of its own", 'é, "long" ' * 20
BLOCK = b'a,"b ""c"""\r\n\xc3\xa9e,ff\n' * 20
CALLS = [
    lambda: FAST.cut_lines(BLOCK, 1000),
    lambda: FAST.cut_lines(BLOCK + b"\xff", 1000),
    lambda: FAST.plain_rows(BLOCK + b"aa,\xff", 1000, ",", [NAME, "b"], True, True),
    lambda: FAST.plain_rows(BLOCK + b'aa,"', 1000, ",", [NAME, "b"], True, True),
    lambda: FAST.text_lines([TEXT, 10**30] * 9, [{NAME: [1.5, TEXT]}, TEXT] * 9),
    lambda: FAST.jsonl_lines([TEXT, 1], [{NAME: TEXT}, "\ud83d"], False),
    lambda: FAST.csv_lines([(TEXT, 2.5)] * 9, [{NAME: TEXT}] * 9, 2, [NAME]),
    lambda: FAST.csv_lines([(TEXT, 2.5)], [{NAME: "=1"}], 2, [NAME]),
    lambda: FAST.csv_lines([(date.min, Decimal(10))], [{NAME: "=1"}], 2, [NAME], "'{}".format),
]


@needs_compiled
@pytest.mark.parametrize("call", CALLS)
def test_nothing_leaks(call):
    def held_after(calls):
        for _ in range(calls):
            call()
        return held_bytes(), sys.getrefcount(TEXT), sys.getrefcount(NAME)

    tracemalloc.start()
    try:
        before, after = held_after(10), held_after(500)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 2000  # less than the smallest object for each call
    assert after[1:] == before[1:]


@needs_compiled
@pytest.mark.parametrize("call", CALLS)
def test_an_allocation_that_fails_gives_a_memory_error_and_never_a_wrong_result(call):
    capi = pytest.importorskip("_testcapi")
    expected, last_failure = call(), 0
    for allocation in count():
        result = MemoryError
        with suppress(MemoryError):
            capi.set_nomemory(allocation, allocation + 1)
            try:
                result = call()
            finally:
                capi.remove_mem_hooks()
        assert result in (expected, MemoryError)
        last_failure = allocation if result is MemoryError else last_failure
        if allocation > last_failure + 50:
            break
    assert last_failure > 0
