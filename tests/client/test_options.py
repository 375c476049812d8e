import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
from msgspec.structs import astuple

import peermr
from peermr.cli.job_flags import COMMAND_OPTIONS, read_flags
from peermr.cli.run_command import run
from peermr.client.options import OPTIONS, READING_OPTIONS, check_options
from peermr_protocol.records.spec import ReadOptions

REFERENCE = Path(__file__).resolve().parents[2] / "docs/reference.md"


def parse(*arguments):
    return read_flags(run.make_context("run", ["job.py", *arguments]).params)


def test_the_reference_has_a_row_for_each_option_with_its_keyword():
    rows = dict(
        re.findall(r"^\| (?:`-\w`, )?`(--[\w-]+)[^|]*\|([^|]*)", REFERENCE.read_text(), re.M)[::-1]
    )
    for name, option in OPTIONS.items():
        assert f"`{name}" in rows[option.flag]
    assert {option.flag for option in COMMAND_OPTIONS.values()} <= set(rows)


def test_flags_become_the_keywords_and_those_not_given_stay_out():
    assert astuple(parse()) == ([], {}, {}, {})
    request = parse(
        *["a", "--input", "n=b=c", "-m", "3", "--no-backups", "--param", "k=v", "--skip-rows", "0"],
        *["--nodes", "2", "-o", "-"],
    )
    assert request.inputs == [peermr.Input("a"), peermr.Input("b=c", name="n")]
    assert request.options == {"maps": 3, "backups": False, "params": {"k": "v"}, "skip_rows": 0}
    assert request.command == {"nodes": 2}


def test_an_engine_refuses_what_it_would_ignore_but_not_a_default():
    check_options({"sequential": False, "max_parallel": None}, "spark")
    check_options({"backups": True}, "testing")
    with pytest.raises(peermr.Refused, match="--max-parallel does not work with --engine spark"):
        check_options({"max_parallel": 2}, "spark")
    with pytest.raises(peermr.Refused, match=r"--no-backups does not work with peermr\.testing"):
        check_options({"backups": False}, "testing")


def test_testing_takes_the_keywords_that_the_table_gives_it():
    parameters = inspect.signature(peermr.testing.run).parameters.values()
    taken = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY} - {"own_process"}
    assert taken == {name for name, option in OPTIONS.items() if "testing" in option.engines}


def test_every_reading_option_is_a_field_of_an_input_and_of_the_spec():
    reading = set(READING_OPTIONS) - {"input_format"}
    assert reading == {field.name for field in fields(peermr.Input)} - {"path", "name", "format"}
    assert reading <= set(ReadOptions.__struct_fields__)


@pytest.mark.parametrize(
    ("line", "for_all", "for_one"),
    [
        ("--encoding l1 --encoding b=cp1252", {"encoding": "l1"}, {"b": {"encoding": "cp1252"}}),
        ("--delimiter = --delimiter b==", {"delimiter": "="}, {"b": {"delimiter": "="}}),
        ("--skip-rows day=1/b.csv=2", {}, {"day=1/b.csv": {"skip_rows": 2}}),
        ("--no-header b=yes", {}, {"b": {"no_header": True}}),
        ("--no-header --no-header b=no", {"no_header": True}, {"b": {"no_header": False}}),
        ("--allow-ragged", {"allow_ragged": True}, {}),
    ],
)
def test_a_reading_flag_is_for_all_inputs_or_for_the_one_that_it_names(line, for_all, for_one):
    Path("day=1").mkdir()
    request = parse(*line.split(), "day=1")
    assert (request.options, request.for_one) == (for_all, for_one)
    assert request.inputs == [peermr.Input("day=1")]


@pytest.mark.parametrize(
    "line", ["--skip-rows b=x", "--skip-rows b=-1", "--quoting b=single", "--no-header=b"]
)
def test_a_value_for_one_input_is_checked_like_any_other(line):
    with pytest.raises(peermr.Refused, match=re.split("[ =]", line)[0]):
        parse(*line.split())
