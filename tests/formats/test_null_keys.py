import pytest

import peermr
from tests.support.command import write
from tests.support.running import COPY, pairs_input, run, text_of

pytestmark = pytest.mark.usefixtures("folder")

VISITS = [(n, {"city": city}) for n, city in enumerate([None, "York", None])]


def by_city(_, visit):
    yield visit["city"], 1


def counted(city, ones):
    yield city, sum(ones)


def lines_of(job, format="csv", pairs=VISITS, **options):
    result = run(job, pairs_input(pairs), output_format=format, **options)
    return sorted(text_of(result).splitlines())


@pytest.mark.parametrize("reducers", [1, 2, 9])
@pytest.mark.parametrize(
    ("format", "lines"),
    [
        ("csv", [",2", "York,1"]),
        ("text", ["York\t1", "null\t2"]),
        ("jsonl", ['{"key": "York", "value": 1}', '{"key": null, "value": 2}']),
    ],
)
def test_none_among_other_keys_is_written(format, lines, reducers):
    job = peermr.Job(mapper=by_city, reducer=counted)
    assert lines_of(job, format, reducers=reducers) == lines


@pytest.mark.parametrize(
    "steps",
    [
        [peermr.Step(mapper=by_city, reducer=lambda city, ones: [(city and city[:4], sum(ones))])],
        [peermr.Step(mapper=by_city, reducer=counted), peermr.Step()],
        [peermr.Step(mapper=by_city, reducer=counted), peermr.Step(mapper=lambda k, n: [(k, n)])],
    ],
)
def test_so_it_is_when_it_is_passed_on(steps):
    assert lines_of(peermr.Job(steps=steps), reducers=9) == [",2", "York,1"]


def test_so_it_is_by_a_map_that_sees_no_other():
    assert lines_of(peermr.Job(mapper=by_city), maps=3) == [",1", ",1", "York,1"]


def test_it_gets_a_column_under_a_header():
    job = peermr.Job(mapper=by_city, reducer=lambda city, ones: [(city, {"n": sum(ones)})])
    assert set(lines_of(job, reducers=9)) == {"key,n", ",2", "York,1"}


def keyless(city, ones):
    yield None, f"{city}: {sum(ones)}" if ones else ""


def delegating(city, ones):
    yield from keyless(city, ones)


@pytest.mark.parametrize("reducers", [1, 9])
@pytest.mark.parametrize("reducer", [keyless, delegating])
def test_a_reducer_that_gives_no_keys_writes_values_alone(reducer, reducers):
    job = peermr.Job(mapper=by_city, reducer=reducer)
    assert lines_of(job, "text", reducers=reducers) == ["None: 2", "York: 1"]


@pytest.mark.parametrize("reducers", [1, 9])
def test_a_total_under_the_one_key_none_stands_alone(reducers):
    job = peermr.Job(mapper=lambda *_: [(None, 1)], reducer=counted)
    assert lines_of(job, reducers=reducers) == ["3"]


def renamed(city, ones):
    yield {"York": "Eboracum"}.get(city), sum(ones)


def renamed_by_a_helper(city, ones):
    yield from renamed(city, ones)


@pytest.mark.parametrize("reducers", [1, 9])
@pytest.mark.parametrize("reducer", [renamed, renamed_by_a_helper])
@pytest.mark.parametrize("options", [{}, {"max_part_size": "1K"}])
def test_none_is_written_however_the_function_came_by_it(reducer, reducers, options):
    job = peermr.Job(mapper=by_city, reducer=reducer)
    assert lines_of(job, reducers=reducers, **options) == [",2", "Eboracum,1"]


def test_one_key_after_many_pairs_without_gives_all_a_key():
    pairs = [(None, {"n": 1})] * 20_000 + [("k", {"n": 2})]
    assert lines_of(COPY, pairs=pairs, maps=1) == [",1"] * 20_000 + ["k,2", "key,n"]
    assert lines_of(COPY, pairs=pairs[:-1], maps=1) == ["1"] * 20_000 + ["n"]


def test_each_folder_is_judged_by_itself():
    def mapper(n, visit):
        peermr.emit("cities", visit["city"], n)
        peermr.emit("numbers", None, n)
        yield None, n

    result = run(peermr.Job(mapper=mapper), pairs_input(VISITS), output_format="csv", maps=3)
    assert text_of(result.folder("cities")) == ",0\nYork,1\n,2\n"
    assert text_of(result.folder("numbers")) == text_of(result) == "0\n1\n2\n"


def test_a_task_that_runs_again_does_not_meet_what_it_left_in_the_jobs_globals():
    job = """
    seen = set()

    def mapper(n, visit):
        if n not in seen:
            seen.add(n)
            yield visit["city"], n
    """
    assert lines_of(write("job.py", job), maps=3) == [",0", ",2", "York,1"]
