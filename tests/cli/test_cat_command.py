from datetime import date
from pathlib import Path

import pytest

from peermr import Job, emit
from tests.support.command import peermr
from tests.support.running import COPY, pairs_input, run

PAIRS = [("a", {"day": date(2024, 1, 2), "raw": b"\xff"}), ("b", {"day": None, "raw": None})]


@pytest.mark.parametrize(
    ("format", "flags", "first"),
    [
        ("records", [], 'a\t{"day": "2024-01-02", "raw": "b\'\\\\xff\'"}'),
        ("parquet", ["--output-format", "csv"], "key,day,raw"),
    ],
)
def test_binary_outputs_are_printed(format, flags, first):
    run(COPY, pairs_input(PAIRS), output="out", output_format=format, maps=2)
    lines = peermr("cat", "out", *flags).stdout.splitlines()
    assert (lines[0], len(lines)) == (first, 2 + bool(flags))


def test_text_outputs_are_joined_or_converted():
    rows = pairs_input([(None, {"n": "=1"}), (None, {"n": 2})])
    result = run(COPY, rows, output="out.csv.gz", output_format=None, maps=2)
    assert [Path(part).name for part in result.parts] == ["part-00000.csv.gz", "part-00001.csv.gz"]
    assert peermr("cat", "out.csv.gz").stdout == "n\n'=1\n2\n"
    assert peermr("cat", result.parts[0], "--output-format", "jsonl").stdout == '{"n": "=1"}\n'


def test_an_output_of_the_first_release():
    stored = Path(__file__).parents[1] / "stored" / "1" / "output"
    assert peermr("cat", stored).stdout.startswith('café\t{"a": [1.5]}\n')


def test_an_output_with_only_folders_suggests_an_ordinary_one():
    def mapper(key, value):
        emit(key, None, value)

    run(Job(mapper=mapper), pairs_input([("_rejects", 1), ("kept", 2)]), output="out")
    assert "such as out/kept\n" in peermr("cat", "out", status=2).stderr


def test_what_is_no_output_is_refused():
    assert "not a whole peermr output" in peermr("cat", ".", status=2).stderr


@pytest.mark.parametrize(
    ("output", "format", "part"),
    [
        ("a.JSONL/", None, "part-00000.jsonl"),
        ("a.csv", "text", "part-00000"),
        ("a.gz", None, "part-00000"),
    ],
)
def test_an_outputs_name_chooses_the_format_unless_one_is_set(output, format, part):
    result = run(COPY, pairs_input([("a", 1)]), output=output, output_format=format)
    assert Path(result.parts[0]).name == part
