"""Which changes between two runs keep the second from using the work of the first."""

import dataclasses

import pytest
from msgspec.structs import replace

from peermr.client.planning import pack, plan_job
from peermr.job.stream_job import Commands, StreamJob
from tests.support.command import finish, start, write

OPTIONS = {"output": "out", "resume": True}


@pytest.fixture(autouse=True)
def text(folder):
    write("in.txt", "a b\nb c\n")


def plan(job, **options):
    options |= OPTIONS
    return plan_job(pack(job, options, owns_process=True), ["in.txt"], "out", options).keys


def keys(job, **options):
    return keys_of(plan(job, **options))


def keys_of(maker):
    return [
        key
        for stage in maker.keyed(maker.draft, [])[0].keeping.stages
        for key in (stage.maps, stage.parts)
    ]


def code_of(maker):
    return maker.keyed(maker.draft, [])[1].code


@pytest.mark.parametrize("changed", ["code", "env"])
@pytest.mark.parametrize(
    ("hook", "kept"),
    [
        ("", [True, True]),
        ("def partitioner(key, n): return 0", [False, False]),
        ("SORT_VALUES = len", [False, False]),
        ("def writer(file, pairs): pass\nOUTPUT_SUFFIX = '.x'", [True, False]),
    ],
)
def test_any_change_repeats_what_a_partitioner_an_order_or_a_writer_touched(hook, kept, changed):
    def marks(code="a", env="a"):
        write("job.py", f"def reducer(key, values): yield key, {code!r}\n{hook}")
        maker = plan("job.py", env={"MODEL": env})
        return keys_of(maker), code_of(maker)

    before, after = marks(), marks(**{changed: "b"})
    assert marks() == before
    assert [old == new for old, new in zip(before[0], after[0], strict=True)] == kept
    assert before[1] != after[1]


def test_the_hash_of_a_variable_cannot_be_made_without_the_token(monkeypatch):
    job = StreamJob(Commands("cat"))
    before = code_of(plan(job, env={"PIN": "1234"}))
    monkeypatch.setenv("PEERMR_TOKEN", "x" * 32)
    assert code_of(plan(job, env={"PIN": "1234"})) != before


@pytest.mark.parametrize(("at_top", "inside"), [("import helper", "pass"), ("", "import helper")])
def test_a_partitioner_changes_with_the_module_that_it_calls(at_top, inside):
    write(
        "job.py",
        f"{at_top}\ndef reducer(key, values): yield key, 1\n"
        f"def partitioner(key, n):\n {inside}\n return helper.bucket(key) % n\n",
    )
    write("helper.py", "def bucket(key): return 0")
    before = keys("job.py")
    assert keys("job.py") == before
    write("helper.py", "def bucket(key): return key + 1")
    assert set(keys("job.py")).isdisjoint(before)


@pytest.mark.parametrize(
    ("name", "start_of_file", "is_reused"),
    [("words.txt", "", False), ("map.awk", "", True), ("map", "#!/bin/sh\n", True)],
)
def test_a_stream_job_may_mend_its_programs_but_not_its_data(name, start_of_file, is_reused):
    job = StreamJob(Commands("cat"), [name])
    write(name, f"{start_of_file}a\n")
    before = keys(job)
    write(name, f"{start_of_file}b\n")
    assert (keys(job) == before) == is_reused


def test_an_input_with_no_version_is_never_taken_for_the_same():
    job = StreamJob(Commands("cat"))
    spec = (maker := plan(job)).draft
    served = replace(spec.sources[0], path="http://127.0.0.1/in.txt", version="")
    maker = dataclasses.replace(maker, draft=replace(spec, sources=(served,)))
    first, second = (maker.keyed(spec, [])[0].keeping.splits for _ in range(2))
    assert set(first).isdisjoint(second)


def test_parts_of_two_schemas_never_meet():
    def keys_with(kind):
        write(
            "job.py",
            "import pyarrow\nOUTPUT_FORMAT = 'parquet'\ndef mapper(key, line): yield None, {}\n"
            f"OUTPUT_SCHEMA = pyarrow.schema([('n', '{kind}')])\n",
        )
        return keys("job.py")

    assert keys_with("int8") == keys_with("int8")
    assert keys_with("int8")[-1] != keys_with("int64")[-1]


def test_the_summary_says_why_nothing_was_reused_and_only_then():
    def run(status, *flags):
        write("job.py", f"def mapper(key, line): yield key, 1 / (not key or not {status})")
        words = ["run", "job.py", "in.txt", "-m", 2, "--max-parallel", 1, "--resume", *flags]
        return finish(start(*words), status).stderr

    run(1, "-o", "same")
    said = run(0, "-o", "same")
    assert "reused 1 map" in said and "reused nothing" not in said
    run(1, "-o", "other")
    said = run(0, "-o", "other", "--output-format", "csv")
    assert "reused nothing" in said and "output's format changed" in said
