"""What peermr writes, peermr reads back: in the next job, and in a Result."""

# ruff: noqa: F811

import gzip
import io
import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peermr
from peermr.client.finished_outputs import output_parts
from peermr.formats import lines, registry
from peermr.formats.compression import CODECS, codec_of, decompressed
from peermr.formats.interface import OutputPart, WriteOptions
from peermr.formats.outputs import PairWriter, part_suffix
from tests.support.reading import read
from tests.support.running import COPY, counts, pairs_input, run, text_of, values_of
from tests.support.s3 import s3, s3_server  # noqa: F401

STORED = Path(__file__).parents[1] / "stored"
COMPRESSIONS = [None, *(codec.name for codec in CODECS)]

pieces = [*"a1 ,;|\t\n\r\"'=+-@\\\0\ufeffé\u2028", "sep=;", '"a\\nb"', "BZh91AY&SY", "a\0b\0c\0"]
texts = st.lists(st.sampled_from(pieces), max_size=4).map("".join)
names = st.lists(texts, max_size=3, unique=True)
tables = names.flatmap(lambda each: st.lists(st.fixed_dictionaries(dict.fromkeys(each, texts))))
json_values = st.recursive(
    st.none() | st.integers() | texts | st.just("\ud83d"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(texts, inner, max_size=2)
        | st.fixed_dictionaries({"key": inner, "value": inner})
    ),
    max_leaves=3,
)
ways = st.tuples(st.sampled_from(COMPRESSIONS), st.integers(1, 4), st.integers(1, 5))


def round_trip(pairs, format, way):
    """What a Result gives, and the values that the next job gets."""
    compression, batch_size, maps = way
    file, path = io.BytesIO(), "/part-00000" + part_suffix(format, compression)
    has_keys = any(key is not None for key, _ in pairs)
    writer = PairWriter(file.write, format, compression, WriteOptions(writes_null=has_keys))
    for start in range(0, len(pairs), batch_size):
        writer.write(*map(list, zip(*pairs[start : start + batch_size], strict=True)))
    layout, data, written = writer.close(), file.getvalue(), registry.output_format(format)

    def open_part():
        raw = io.BytesIO(data)
        return nullcontext(decompressed(raw, path, codec_of(path)) if compression else raw)

    result = list(written.read_records(OutputPart(open_part, path, len(pairs), layout, {})))
    records = read(data, written.next_input or "lines", maps, path, layout=layout)
    return result, [value for _, value in records]


@settings(max_examples=200)
@given(tables, ways)
def test_csv_dicts(rows, way):
    pairs = [(None, row) for row in rows]
    assert round_trip(pairs, "csv", way) == (pairs, rows)


@settings(max_examples=200)
@given(st.lists(st.lists(texts, max_size=3), max_size=4), ways)
def test_csv_rows_of_any_length(rows, way):
    pairs = [(None, row) for row in rows]
    numbered = [{f"column_{n}": cell for n, cell in enumerate(row, 1)} for row in rows]
    assert round_trip(pairs, "csv", way) == (pairs, numbered)


@settings(max_examples=200)
@given(st.lists(st.tuples(texts, texts), max_size=4), ways)
def test_text_pairs(pairs, way):
    result, next_job = round_trip(pairs, "text", way)
    assert (result, len(next_job)) == (pairs, len(pairs))


@settings(max_examples=200)
@given(st.lists(texts, max_size=4), ways)
def test_text_values(strings, way):
    result, next_job = round_trip([(None, text) for text in strings], "text", way)
    assert ["\t".join(cell for cell in pair if cell is not None) for pair in result] == strings
    assert len(next_job) == len(strings)
    if not any("\n" in text or "\r" in text for text in strings):
        assert next_job == strings


@given(st.lists(json_values, max_size=4), st.lists(st.none() | texts, min_size=4), ways)
def test_jsonl_and_records(values, keys, way):
    for pairs in ([(None, value) for value in values], list(zip(keys, values, strict=False))):
        has_keys = any(key is not None for key, _ in pairs)
        objects = [{"key": key, "value": value} if has_keys else value for key, value in pairs]
        assert round_trip(pairs, "jsonl", way) == (pairs, objects)
        assert round_trip(pairs, "records", way) == (pairs, values)


def test_a_line_that_was_written_is_never_too_long_to_read(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 10)
    assert round_trip([(None, "x" * 99)], "text", (None, 1, 1))[1] == ["x" * 99]


CELLS = [("@ann", "+44 20 7946 0000"), ("'=kept", "-$5.00"), ("", ""), ("a;b", "x\ny")]
ROWS = [{"column_1": key, "column_2": value} for key, value in CELLS]


def write_cells(**options):
    return run(COPY, pairs_input(CELLS), **{"output": "out", "output_format": "csv", **options})


@pytest.mark.parametrize("compression", [None, "zst"])
def test_an_output_reads_back_however_it_is_named(folder, compression):
    result = write_cells(output_compression=compression, maps=2)
    Path("link").symlink_to(result.parts[0])
    assert len(result.parts) == 2
    assert list(result) == [(None, list(cells)) for cells in CELLS]
    assert values_of(result) == ROWS
    for inputs in (["out"], ["out/part-*"], result.parts, ["link", result.parts[1]]):
        assert values_of(*inputs, input_format="csv") == ROWS


def test_a_csv_result_gives_each_rows_cells_and_its_table_has_the_headers_names(folder):
    rows = [{"name": "@ann", "n": "1"}, {"name": "bob", "n": "2"}]
    result = run(COPY, pairs_input([(None, row) for row in rows]), output_format="csv", maps=1)
    assert list(result) == [(None, ["name", "n"]), (None, ["@ann", "1"]), (None, ["bob", "2"])]
    assert (len(result), result.to_arrow().to_pylist()) == (2, rows)


def test_an_output_on_s3_reads_back(folder, s3):
    result = write_cells(output=f"{s3.url}/out")
    assert values_of(result) == values_of(f"{s3.url}/out/part-*", input_format="csv") == ROWS
    s3.put("other/part-00000.csv", b"a\n'=1\n")
    assert values_of(f"{s3.url}/other", input_format="csv") == [{"a": "'=1"}]


def test_guards_stay_in_the_file_and_are_counted(folder):
    result = write_cells()
    assert text_of(result).startswith("'@ann,'+44 20 7946 0000\n''=kept,'-$5.00\n")
    assert counts(result) == {"guarded_cells": 4}
    notes = json.loads(Path("out/_SUCCESS").read_bytes())["notes"]
    assert notes == {"guarded_cells": {"count": 4, "examples": []}}


def test_raw_csv_has_no_guards_and_loses_no_apostrophe(folder):
    result = write_cells(raw_csv=True)
    assert text_of(result).startswith("@ann,+44 20 7946 0000\n'=kept,-$5.00\n")
    assert (counts(result), values_of(result)) == ({}, ROWS)


def test_flags_for_other_inputs_do_not_change_an_output(folder):
    result = run(COPY, pairs_input([(None, {"a": "Zürich"})]), output_format="csv")
    flags = {"encoding": "cp1252", "delimiter": "r", "no_header": True}
    assert values_of(result, **flags) == [{"a": "Zürich"}]
    with pytest.raises(peermr.Refused, match="--skip-rows would leave out rows"):
        values_of(result, skip_rows=1)


def test_a_part_that_was_compressed_afterwards_is_still_known(folder):
    part = Path(write_cells().parts[0])
    Path(f"{part}.gz").write_bytes(gzip.compress(part.read_bytes()))
    part.unlink()
    assert values_of("out", input_format="csv") == ROWS


def test_an_edited_part_is_not_guessed_at(folder):
    part = Path(write_cells().parts[0])
    part.write_text("name,phone\nann,1\n")
    with pytest.raises(peermr.Refused, match="has changed since peermr wrote it"):
        values_of("out", input_format="csv")
    assert values_of(shutil.move(part, folder), input_format="csv") == [
        {"name": "ann", "phone": "1"}
    ]


def printed(output):
    return b"".join(registry.output_format("csv").join(output_parts(output))).decode()


def test_printed_csv_has_one_header_and_one_order(folder):
    rows = [{"a": 1, "b": 2}, {"b": 4, "a": 3}, {"c": "x\ny", "a": 5}]
    inputs = [pairs_input([(None, row)]) for row in rows]
    two, three = (run(COPY, *inputs[:n], output_format="csv", maps=n) for n in (2, 3))
    assert printed(two.output) == "a,b\n1,2\n3,4\n"
    assert printed(three.output) == 'a,b,c\n1,2,\n3,4,\n5,,"x\ny"\n'


def test_a_stored_output_of_each_version(folder):
    first, second = (str(STORED / "2" / name) for name in ("csv-of-version-1", "csv"))
    assert values_of(first, input_format="csv") == [{"'@ann": "bob", "1": "2"}]
    assert values_of(first, input_format="csv", no_header=True)[0]["column_1"] == "'@ann"
    rows = [{"column_1": "@ann", "column_2": "1"}, {"column_1": "bob", "column_2": "2"}]
    assert values_of(second, input_format="csv") == rows
    assert printed(first) == printed(second) == "'@ann,1\nbob,2\n"
