"""`--limit`, from the option to the records that a task reads."""

import gzip
import json
import zipfile
from pathlib import Path

import pytest

import peermr
from tests.support import command

VALUES = peermr.Job(mapper=lambda key, value: [(None, value)])


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def data():
    """Eight lines in a folder, stored in three ways."""
    Path("data").mkdir()
    Path("data/a.txt").write_text("1\n2")
    Path("data/b.txt.gz").write_bytes(gzip.compress(b"3\n4\n"))
    with zipfile.ZipFile("data/c.zip", "w") as archive:
        archive.writestr("x.txt", "5\n6\n")
        archive.writestr("y.txt", "7\n8\n")


def values(result):
    return [value for _, value in result]


@pytest.mark.parametrize("limit", [1, 2, 3, 6, 7, 100])
def test_each_input_gives_its_first_records_across_its_files(cluster, limit):
    result = cluster.run(VALUES, "data", peermr.items("xy" * n for n in range(3)), limit=limit)
    assert values(result) == list("12345678")[:limit] + ["", "xy", "xyxy"][:limit]
    assert result.notes["limit"].count == limit


def test_a_bad_record_counts_only_within_the_limit(cluster):
    Path("rows.jsonl").write_text("1\n2\noops\n3\n")
    assert values(cluster.run(VALUES, "rows.jsonl", input_format="jsonl", limit=2)) == [1, 2]
    with pytest.raises(peermr.JobFailed, match="offset 4"):
        cluster.run(VALUES, "rows.jsonl", input_format="jsonl", limit=3)


def test_a_reader_is_not_asked_for_more_and_a_total_order_holds(cluster):
    def reader(file):
        yield from ((-n, n) for n in range(50))
        raise AssertionError

    job = peermr.Job(reader=reader, reducer=lambda key, ns: [(key, next(ns))], total_order=True)
    assert values(cluster.run(job, "words.txt", limit=50, reducers=2)) == list(range(50))[::-1]


def test_a_command_gets_the_first_lines_and_the_summary_says_so():
    flags = ("--mapper", "cat", "--limit", 5, "--sequential", "--json")
    done = command.peermr("stream", "data", "words.txt", *flags)
    assert json.loads(done.stdout)["result"] == "1\n2\n3\n4\n5\nb a\na c\na b\n"
    assert "read at most 5 records of each input" in done.stderr
