import os

import pytest

import peermr
from peermr.client import planning
from peermr.sizes import parse_size
from tests.support.command import write


def plan(*inputs, job="wordcount.py", **options):
    return planning.plan_job(planning.pack(job, options), inputs, "out", options).draft


def test_flags_override_the_job_file_and_an_input_overrides_both():
    settings = "INPUT_FORMAT = 'bytes'\nOUTPUT_COMPRESSION = 'gz'\nREDUCERS = 5\n"
    job = write("set.py", settings + "def reducer(key, values): pass\n")
    spec = plan("words.txt", job=job)
    assert (spec.sources[0].format, spec.claim.part_suffix) == ("bytes", ".gz")
    assert spec.stages[0].reducers == 5

    inputs = ["words.txt", peermr.Input("words.txt", name="left", format="files")]
    spec = plan(inputs, job=job, input_format="lines", output_compression="none", reducers=2)
    assert [(s.name, s.format) for s in spec.sources] == [(None, "lines"), ("left", "files")]
    assert (spec.claim.part_suffix, spec.stages[0].reducers) == ("", 2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"maps": 0}, "--maps"),
        ({"reducers": 10**6}, "at most"),
        ({"task_timeout": float("nan")}, "--task-timeout"),
        ({"memory": 256}, "256 bytes"),
        ({"memory": "lots"}, "such as 256M"),
        ({"input_format": "xml"}, "choose from"),
        ({"output_format": "xml"}, "choose from"),
        ({"encoding": "klingon"}, "klingon"),
    ],
)
def test_bad_options_are_refused_by_name(options, complaint):
    with pytest.raises(peermr.Refused, match=complaint):
        plan("words.txt", **options)


def test_bad_inputs_are_refused_and_planning_writes_nothing():
    write("twice.csv", "id,id\n1,2\n")
    before = sorted(os.listdir())
    with pytest.raises(peermr.Refused, match="--rename-duplicates"):
        plan("twice.csv", input_format="csv")
    with pytest.raises(peermr.Refused, match="needs an input"):
        plan()
    with pytest.raises(peermr.Refused, match="an input is a path"):
        plan({"left": "words.txt"})
    with pytest.raises(TypeError, match="'reducer'"):
        plan("words.txt", reducer=2)
    plan("twice.csv", input_format="csv", rename_duplicates=True)
    assert sorted(os.listdir()) == before


def test_a_spec_too_big_to_send_is_refused_with_its_largest_piece(monkeypatch):
    monkeypatch.setattr(planning, "_MAX_SPEC_BYTES", 10_000)
    write("table.txt", "x" * 20_000)
    job = write("side.py", "FILES = ['table.txt']\ndef mapper(key, value): pass\n")
    with pytest.raises(peermr.Refused, match=r"largest piece is its file table\.txt"):
        plan("words.txt", job=job)


def test_sizes_are_in_powers_of_1024():
    sizes = [parse_size(size, "--memory") for size in (7, "2k", "1.5G", "256MiB", "3 MB")]
    assert sizes == [7, 2048, 3 << 29, 256 << 20, 3 << 20]
