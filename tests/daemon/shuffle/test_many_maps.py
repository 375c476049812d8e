"""Small inputs under the default settings, on real nodes: many maps, and the parts of few."""

import gzip
from pathlib import Path

import pytest

import peermr

LINES = [f"line {number}" for number in range(200)]


@pytest.fixture(scope="module")
def running_cluster():
    with peermr.connect() as cluster:
        yield cluster


@pytest.fixture
def run(running_cluster, tmp_path):
    path = tmp_path / "lines.txt"
    path.write_text("".join(f"{line}\n" for line in LINES))
    return lambda job, **options: running_cluster.run(job, path, **options)


def as_row(offset, line):
    """Only the first row has both columns, and others have theirs in another order."""
    number = int(line.split()[1])
    yield (
        None,
        {"b": number} if number % 2 else {"b": number, "a": "=x"} if number else {"a": 0, "b": 0},
    )


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("format", ["text", "jsonl", "csv", "records"])
def test_joined_maps_give_the_part_that_one_map_gives(run, tmp_path, format, compression):
    options = {"output_format": format, "output_compression": compression}
    job = peermr.Job(mapper=as_row)
    many, one = (run(job, maps=n, output=tmp_path / f"{n}", **options) for n in (None, 1))
    assert (many.status.maps.total, many.status.reduces.total, len(many.parts)) == (64, 0, 1)
    assert list(many) == list(one)
    if format != "records":  # whose chunks follow the batches
        read = gzip.decompress if compression else bytes
        assert read(Path(many.parts[0]).read_bytes()) == read(Path(one.parts[0]).read_bytes())


def test_a_later_step_spreads_one_part_over_many_maps_and_keeps_its_order(run):
    def by_line(offset, line):
        yield line, 1

    def total(line, ones):
        yield line, sum(ones)

    def with_task(line, count):
        yield line, peermr.task().index

    steps = [peermr.Step(mapper=by_line, reducer=total), peermr.Step(mapper=with_task)]
    result = run(peermr.Job(steps=steps))
    lines, tasks = zip(*result, strict=True)
    assert (list(lines), set(tasks), len(result.parts)) == (sorted(LINES), set(range(64)), 1)


def test_records_are_spread_over_many_maps(run, running_cluster):
    def with_task(offset, line):
        yield peermr.task().index, line

    first = run(peermr.Job(mapper=with_task), maps=1)
    tasks, lines = zip(*running_cluster.run(peermr.Job(mapper=with_task), first), strict=True)
    assert (list(lines), set(tasks)) == (LINES, set(range(64)))


def test_a_job_that_counts_too_many_names_fails_and_says_so(run):
    def count_names(offset, line):
        for number in range(100):
            peermr.count(f"{line} {number}")

    with pytest.raises(peermr.JobFailed, match="a job may use 10,000 counters"):
        run(peermr.Job(mapper=count_names))
