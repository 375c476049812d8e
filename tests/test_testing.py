import runpy
from types import ModuleType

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
