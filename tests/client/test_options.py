import inspect
import re
from pathlib import Path

import pytest

import peermr
from peermr.cli.job_flags import COMMAND_OPTIONS, read_flags
from peermr.cli.run_command import run
from peermr.client.options import OPTIONS, check_options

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
    assert parse() == ([], {}, {})
    inputs, options, command = parse(
        *["a", "--input", "n=b=c", "-m", "3", "--no-backups", "--param", "k=v", "--skip-rows", "0"],
        *["--nodes", "2", "-o", "-"],
    )
    assert inputs == [peermr.Input("a"), peermr.Input("b=c", name="n")]
    assert options == {"maps": 3, "backups": False, "params": {"k": "v"}, "skip_rows": 0}
    assert command == {"nodes": 2}


def test_an_engine_refuses_what_it_would_ignore_but_not_a_default():
    check_options({"sequential": False, "max_parallel": None}, "spark")
    check_options({"backups": True}, "testing")
    with pytest.raises(peermr.Refused, match="--max-parallel does not work with --engine spark"):
        check_options({"max_parallel": 2}, "spark")
    with pytest.raises(peermr.Refused, match=r"--no-backups does not work with peermr\.testing"):
        check_options({"backups": False}, "testing")


def test_testing_takes_the_keywords_that_the_table_gives_it():
    parameters = inspect.signature(peermr.testing.run).parameters.values()
    taken = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert taken == {name for name, option in OPTIONS.items() if "testing" in option.engines}
