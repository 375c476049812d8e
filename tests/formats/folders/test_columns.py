"""The columns of `key=value` folders, however the files in them are named and stored."""

import json
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import peermr
from peermr.formats.folders.columns import NULL, columns_of_files
from tests.support.running import counts, run, values_of
from tests.support.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.usefixtures("folder")
each_format = pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])

SALES = [
    {"n": "a", "year": 2023, "city": "S\u00e3o Paulo/SP+"},
    {"n": "b", "year": 2024, "city": "7"},
    {"n": "c", "year": None, "city": "7"},
]
FOLDERS = ["year=2023/city=S%C3%A3o Paulo%2FSP+", "year=2024/more/city=7", f"year={NULL}/city=7"]


def write(path, rows):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        path.write_text("".join(",".join(row) + "\n" for row in [rows[0], *map(dict.values, rows)]))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_sales(format):
    """Returns the rows that a job must get."""
    for folder, row in zip(FOLDERS, SALES, strict=True):
        write(f"run=1/sales/{folder}/a=b.{format}", [{"n": row["n"]}])
    if format != "csv":
        return SALES
    return [row | {"year": row["year"] and str(row["year"])} for row in SALES]


@each_format
@pytest.mark.parametrize("name", ["", "/", "/*", "/**/*.*", "/year=*", "/../sales"])
def test_folders_below_the_named_input_add_columns(format, name):
    rows = write_sales(format)
    result = run(peermr.Job(input_format=format), f"run=1/sales{name}", maps=5)
    assert ([row for _, row in result], counts(result)) == (rows, {})


@each_format
def test_so_do_those_in_a_bucket(format, s3):
    rows = write_sales(format)
    for path in Path().glob("run=1/**/*.*"):
        s3.put(str(path), path.read_bytes())
    for name in ("sales", "sales/", "sales/**/*.*"):
        assert values_of(f"{s3.url}/run=1/{name}") == rows


@each_format
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_and_those_in_an_archive(format, kind):
    rows = write_sales(format)
    found = values_of(shutil.make_archive("sales", kind, "run=1/sales"), maps=3)
    assert sorted(found, key=lambda row: row["n"]) == rows


@each_format
def test_the_files_own_column_wins(format):
    write(f"in/n=1/m=x/a.{format}", [{"n": "own"}])
    assert values_of("in") == [{"n": "own", "m": "x"}]


@each_format
def test_emitted_folders_give_their_columns_to_the_next_job(format):
    def by_language(number, _):
        peermr.emit(f"texts/lang={('de', 'en')[number % 2]}", None, {"n": str(number)})

    result = run(peermr.Job(mapper=by_language), peermr.items(["a", "b"]), output_format=format)
    rows = [{"n": "0", "lang": "de"}, {"n": "1", "lang": "en"}]
    assert values_of(result.folder("texts")) == rows
    assert values_of(result.output) == rows


def test_a_folder_that_is_named_adds_no_column_and_the_summary_says_when_that_loses_one():
    write_sales("jsonl")
    one = run(peermr.Job(input_format="jsonl"), "run=1/sales/year=2024")
    assert ([row for _, row in one], counts(one)) == ([{"n": "b", "city": 7}], {})
    both = run(peermr.Job(input_format="jsonl"), "run=1/sales/year=2023", "run=1/sales/year=2024")
    assert both.notes["folder_columns_left_out"].examples == ("year",)


def test_columns_chooses_among_the_folders_columns_too():
    write_sales("parquet")
    assert values_of("run=1/sales", columns="n") == [{"n": row["n"]} for row in SALES]
    assert values_of("run=1/sales", columns="year") == [{"year": row["year"]} for row in SALES]


def test_lines_and_values_that_are_no_rows_stay_as_they_are():
    write("in/year=2023/a.jsonl", [[1], "x", {}])
    assert values_of("in") == [[1], "x", {"year": 2023}]
    assert values_of("in", input_format="lines") == ["[1]", '"x"', "{}"]


@pytest.mark.parametrize("odd", ["01", "+1", "-0", "1.0", "1_0", " 1", "", "\u0663", str(1 << 63)])
def test_one_value_that_is_no_plain_whole_number_keeps_its_column_text(odd):
    found = columns_of_files(["a=-5/b=1/file", f"a=0/b={odd}/file"])
    assert found == [{"a": -5, "b": "1"}, {"a": 0, "b": odd}]
