import gzip
import os
import random
import runpy
import string
import subprocess
import sys
from dataclasses import dataclass
from types import ModuleType
from unittest.mock import Mock

import pytest

import peermr
from tests.support.engine import each, listed, write_job

WORDS = """
    import peermr
    FILES = ["stop.txt"]

    def mapper(key, line):
        for word in line.split():
            if word != open("stop.txt").read():
                peermr.count("words", int(peermr.task().params["weight"]))
                yield word, 1

    def reducer(word, counts):
        yield word, sum(counts)
    """


@pytest.mark.parametrize("imported", [False, True])
def test_a_job_file_or_its_module_runs_over_a_list(tmp_path, imported):
    write_job(tmp_path, "the", "stop.txt")
    job = path = write_job(tmp_path, WORDS)
    if imported:
        job = ModuleType("job")
        vars(job).update(runpy.run_path(str(path)))
    output = peermr.testing.run(job, enumerate(["a the b", "a"]), params={"weight": "2"})
    assert sorted(output) == [("a", 2), ("b", 1)]
    assert output.counters == {"words": 6}


def test_several_maps_and_reducers_are_used():
    def mapper(key, value):
        yield key, peermr.task().index

    def reducer(key, values):
        yield next(values), peermr.task().index

    output = peermr.testing.run(peermr.Job(mapper=mapper, reducer=reducer), enumerate(range(30)))
    assert [set(column) for column in zip(*output, strict=True)] == [{0, 1, 2}, {0, 1, 2}]


def test_a_combiner_that_is_wrong_for_means_shows():
    def mean(key, values):
        values = list(values)
        yield key, sum(values) / len(values)

    job = peermr.Job(combiner=mean, reducer=mean)
    assert peermr.testing.run(job, [("k", n) for n in (0, 0, 0, 12)]) != [("k", 3)]


def test_named_inputs():
    job = peermr.Job(mapper=lambda key, _: [(key, peermr.task().input_name)], reducer=listed)
    assert peermr.testing.run(job, {"a": [(1, 0)], "b": [(1, 0)]}) == [(1, ["a", "b"])]


def test_a_failure_raises_with_the_record():
    with pytest.raises(peermr.JobFailed, match=r"(?s)ZeroDivisionError.*record: \('k', 0\)"):
        peermr.testing.run(peermr.Job(mapper=lambda key, value: [(key, 1 / value)]), [("k", 0)])


def test_lines_in_place_of_pairs_are_refused():
    with pytest.raises(peermr.Refused, match="enumerate"):
        peermr.testing.run(peermr.Job(reducer=each), ["ab"])


@pytest.mark.parametrize("form", ["file", "functions"])
def test_sets_iterate_as_in_a_real_run(tmp_path, form):
    text = "def mapper(key, line):\n    for word in set(line.split()): yield word, key"
    path = write_job(tmp_path, text)
    job = path if form == "file" else peermr.Job(mapper=runpy.run_path(str(path))["mapper"])
    line = " ".join(string.ascii_letters)
    real = subprocess.check_output(
        [sys.executable, "-c", f"print(*set({line!r}.split()))"],
        env={**os.environ, "PYTHONHASHSEED": "0"},
        text=True,
    )
    assert [word for word, _ in peermr.testing.run(job, [(0, line)])] == real.split()


def test_a_job_that_iterates_no_set_runs_where_the_test_can_see_it():
    seen, stop = [], {"c"}

    @dataclass
    class Word:
        text: str

    def mapper(key, value):
        if value not in stop and value in {"a", "b", "c"}:
            seen.append(Word(value))

    peermr.testing.run(peermr.Job(mapper=mapper), enumerate("abc"))
    assert seen == [Word("a"), Word("b")]


def test_so_does_a_job_that_holds_a_mock():
    service = Mock(return_value=None)
    peermr.testing.run(peermr.Job(mapper=lambda key, value: service(set(value))), [(0, "a")])
    service.assert_called_once_with({"a"})


def test_a_reader_gets_a_file_and_is_never_passed_by(tmp_path):
    job = peermr.Job(reader=lambda file: enumerate(file.read().split(b";")))
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"a;b"))
    assert peermr.testing.run(job, b"a;b") == [(0, b"a"), (1, b"b")]
    assert peermr.testing.run(job, tmp_path / "in.gz") == [(0, b"a"), (1, b"b")]
    with pytest.raises(peermr.Refused, match="has a reader"):
        peermr.testing.run(job, [(0, b"a;b")])


def test_what_a_final_hook_yields_is_its_own_tasks_as_in_a_real_run():
    held = []
    job = peermr.Job(mapper=lambda *pair: held.append(pair), mapper_final=lambda: held)
    assert peermr.testing.run(job, enumerate("abc")) == list(enumerate("abc"))


def test_each_task_draws_its_own_numbers_and_the_callers_generator_stays_as_it_was():
    rng = random.Random(1)
    job = peermr.Job(mapper=lambda key, value: [(rng.random(), value)])
    output = peermr.testing.run(job, enumerate("abc"))
    assert len(dict(output)) == 3
    assert output == peermr.testing.run(job, enumerate("abc"))
    assert rng.random() == random.Random(1).random()
