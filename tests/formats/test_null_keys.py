import pytest

import peermr
from peermr.formats import outputs
from peermr.formats.null_keys import null_keys_of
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


def test_a_filter_may_end_with_a_total():
    job = peermr.Job(mapper=lambda n, _: [(None, n)], mapper_final=lambda: [("rows", 3)])
    assert lines_of(job) == ["0", "1", "2", "rows,3"]


def test_a_key_may_come_late_up_to_a_limit(monkeypatch):
    pairs = [(None, "v")] * 20_000 + [("k", "v")]
    assert set(lines_of(COPY, pairs=pairs, maps=1)) == {",v", "k,v"}
    monkeypatch.setattr(outputs, "MAX_UNDECIDED_PAIRS", 15_000)
    assert lines_of(COPY, pairs=pairs[:-1], maps=1) == ["v"] * 20_000
    with pytest.raises(peermr.JobFailed, match="give every pair a key, or none"):
        lines_of(COPY, pairs=pairs, maps=1)


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        (lambda key, values: [(None, value) for value in values], "alone"),
        (lambda key, values: [(None, 1)], "alone"),
        (lambda key, values: [(key, value) for value in values], "null"),
        (lambda key, values: ((key, value) for value in values), "null"),
        (lambda key, values: [(None if key == "" else key, 1)], "null"),
        (lambda key, values: [(value, None) for value in values], "undecided"),
        (lambda key, values: [(len(key), (None, 1))], "undecided"),
        (zip, "undecided"),
    ],
)
def test_what_a_function_shows_of_its_keys(reducer, expected):
    assert null_keys_of(reducer, reduces=True, others=True) == expected
