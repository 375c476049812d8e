import asyncio
import gzip
import os
import queue
import random
import runpy
import string
import subprocess
import sys
import threading
from contextlib import closing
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
def test_in_its_own_process_sets_iterate_as_in_a_real_run(tmp_path, form):
    text = "def mapper(key, line):\n    for word in set(line.split()): yield word, key"
    path = write_job(tmp_path, text)
    job = path if form == "file" else peermr.Job(mapper=runpy.run_path(str(path))["mapper"])
    line = " ".join(string.ascii_letters)
    real = subprocess.check_output(
        [sys.executable, "-c", f"print(*set({line!r}.split()))"],
        env={**os.environ, "PYTHONHASHSEED": "0"},
        text=True,
    )
    assert [
        word for word, _ in peermr.testing.run(job, [(0, line)], own_process=True)
    ] == real.split()


def test_a_job_runs_where_the_test_can_see_it():
    seen, stop = [], {"c"}

    @dataclass
    class Word:
        text: str

    def mapper(key, value):
        if set(value) - stop:
            seen.append(Word(value))

    peermr.testing.run(peermr.Job(mapper=mapper), enumerate("abc"))
    assert seen == [Word("a"), Word("b")]


@pytest.mark.parametrize("own_process", [False, True])
def test_a_class_that_the_test_defines_may_be_yielded(own_process):
    @dataclass
    class Word:
        text: str

    job = peermr.Job(mapper=lambda key, value: [(key, Word(value))], reducer=each)
    assert peermr.testing.run(job, [(0, "a")], own_process=own_process) == [(0, Word("a"))]


def test_a_job_may_hold_a_mock():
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


@pytest.mark.parametrize("form", ["file", "module"])
def test_mocks_reach_a_job_that_is_loaded_afresh_for_each_task(tmp_path, monkeypatch, form):
    text = """
        import string, threading
        from collections import Counter

        class Totals:
            lock, counts = threading.Lock(), Counter()

        def mapper(key, line):
            with Totals.lock:
                Totals.counts.update(set(string.capwords(line)))

        def mapper_final():
            yield from Totals.counts.items()
        """
    job = write_job(tmp_path, text)
    if form == "module":
        source, job = job, ModuleType("job")
        exec(compile(source.read_text(), source, "exec"), vars(job))
    monkeypatch.setattr(string, "capwords", service := Mock(return_value="x"))
    for _ in range(2):
        assert peermr.testing.run(job, enumerate("abc")) == [("x", 1)] * 3
    assert service.call_count == 6


def test_a_job_with_a_final_hook_shares_the_tests_mocks_and_its_list_of_calls():
    calls, held, service = [], [], Mock()

    def mapper(key, value):
        calls.append(value)
        held.append((key, value))
        service(value)

    job = peermr.Job(mapper=mapper, mapper_final=lambda: held)
    assert peermr.testing.run(job, enumerate("abc")) == list(enumerate("abc"))
    assert (calls, held, service.call_count) == (list("abc"), [], 3)


def test_a_module_that_a_task_imports_is_fresh_in_each_task(tmp_path, monkeypatch):
    write_job(tmp_path, "held = []", "imported_late.py")
    monkeypatch.syspath_prepend(tmp_path)

    def held():
        from imported_late import held

        return held

    job = peermr.Job(mapper=lambda *pair: held().append(pair), mapper_final=held)
    assert peermr.testing.run(job, enumerate("abc")) == list(enumerate("abc"))


def test_what_cannot_be_copied_is_shared_between_fresh_loads():
    loop, local = asyncio.new_event_loop(), threading.local()
    local.waiting = queue.Queue()

    def mapper(key, value):
        local.waiting.put(loop.run_until_complete(asyncio.sleep(0, value)))

    job = peermr.Job(mapper=mapper, mapper_final=lambda: [(None, local.waiting.qsize())])
    with closing(loop):
        assert peermr.testing.run(job, enumerate("abc")) == [(None, 1)] * 3


def test_a_mapper_that_remembers_gets_one_map_as_in_a_real_run():
    seen = set()

    def mapper(key, value):
        if value not in seen:
            seen.add(value)
            yield key, value

    job = peermr.Job(mapper=mapper)
    with pytest.warns(peermr.PeermrWarning, match="`seen`"):
        assert peermr.testing.run(job, enumerate("aaab")) == [(0, "a"), (3, "b")]
    assert peermr.testing.run(job, enumerate("aaab"), maps=2) == [(0, "a"), (2, "a"), (3, "b")]


def test_each_run_is_a_new_worker_for_per_worker_functions():
    load = Mock(return_value="model")
    model = peermr.per_worker(lambda: load())
    job = peermr.Job(mapper=lambda key, _: [(key, model())], mapper_final=lambda: None)
    for runs in (1, 2):
        assert peermr.testing.run(job, enumerate("abc")) == list(enumerate(["model"] * 3))
        assert load.call_count == runs


def test_each_task_and_each_run_draws_its_own_numbers_from_the_callers_generator():
    rng = random.Random(1)
    job = peermr.Job(mapper=lambda key, value: [(rng.random(), value)])
    first, second = (peermr.testing.run(job, enumerate("abc")) for _ in range(2))
    assert len(dict(first + second)) == 6
    rng.seed(1)
    assert peermr.testing.run(job, enumerate("abc")) == first


@pytest.mark.parametrize("own_process", [False, True])
def test_items_are_an_input_as_they_are_in_a_real_run(own_process):
    job = peermr.Job(mapper=lambda number, row: [(number, row["n"])])
    rows = peermr.items([{"n": 5}, {"n": 7}])
    assert peermr.testing.run(job, rows, own_process=own_process) == [(0, 5), (1, 7)]
