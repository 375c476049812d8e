"""Kept work with no shared disk and on S3, for jobs that also write folders."""

# ruff: noqa: F811

import json
from pathlib import Path

import pytest

from tests.remote.jobs import write_books
from tests.support.command import peermr, write
from tests.support.namespaces import needs_namespaces
from tests.support.s3 import s3, s3_server  # noqa: F401

JOB = """
import peermr

def words(offset, line):
    assert {may_map}, "a map ran again"
    peermr.emit("lines", None, line)
    yield from ((word, 1) for word in line.split())

def by_count(word, count):
    assert {may_map}, "a map ran again"
    yield count, 1

def total(key, values):
    yield key, sum(values)

def last_total(key, values):
    assert {may_finish} or peermr.task().index, "a bug"
    yield key, sum(values)

STEPS = [peermr.Step(mapper=words, reducer=total), peermr.Step(mapper=by_count, reducer=last_total)]
"""


def fail_mend_and_resume(run, folder, output):
    """Returns the files of a clean run."""
    books, path = write_books(folder / "books"), folder / "job.py"
    command = ("run", path, books, "-m4", "-r2", "-o")
    write(path, JOB.format(may_map=True, may_finish=True))
    peermr(*command, folder / "clean", "--sequential")
    write(path, JOB.format(may_map=True, may_finish=False))
    assert "kept 1 of 2 steps, 8 of 8 maps" in run(*command, output, "--resume", status=1).stderr
    write(path, JOB.format(may_map=False, may_finish=True))
    assert "reused 8 maps" in run(*command, output, "--resume").stderr
    return files_in(folder / "clean")


def files_in(output):
    return {str(p.relative_to(output)): p.read_bytes() for p in Path(output).rglob("part-*")}


@needs_namespaces
def test_with_no_shared_disk(site, folder):
    assert fail_mend_and_resume(site.peermr, folder, folder / "out") == files_in(folder / "out")


def test_on_s3(s3, tmp_path):
    expected = fail_mend_and_resume(peermr, tmp_path, f"{s3.url}/out")
    assert {name: s3.get(f"out/{name}") for name in expected} == expected
    assert [key for key in s3.keys(".peermr") if ".staging" in key] == []


SPOILING = """
import peermr

def mapper(offset, line):
    yield line, 1

def reducer(key, values):
    assert {may_finish} or not peermr.task().index, "a bug"
    yield key, sum(values)
"""


@needs_namespaces
def test_a_kept_part_that_is_damaged_where_no_node_sees_it_is_made_again(site, folder):
    job = folder / "job.py"
    text = write(folder / "in.txt", "".join(f"{number}\n" for number in range(20)))
    command = ("run", job, text, "-m1", "-r2", "--resume", "-o", folder / "out")
    write(job, SPOILING.format(may_finish=False))
    assert "1 of 2 reduces" in site.peermr(*command, "--max-parallel", 1, status=1).stderr
    write(job, SPOILING.format(may_finish=True))
    resumed = site.peermr(*command, "--detach").stdout.strip()
    parts = list(folder.glob(".peermr/out/*.staging/kept-*.part"))
    assert parts
    for part in parts:
        part.write_bytes(b"edited")
    site.peermr("wait", resumed)
    lines = b"".join(files_in(folder / "out").values()).decode().splitlines()
    assert sorted(lines) == sorted(f"{number}\t1" for number in range(20))


DAILY = """
import peermr

def mapper(offset, line):
    peermr.emit(f"day={line[0]}", None, line)
    yield line[-1], 1
"""
REDUCER = "def reducer(key, values): yield key, sum(values)"


@needs_namespaces
@pytest.mark.parametrize("reducer", ["", REDUCER], ids=["maps", "reducers"])
def test_work_of_nodes_with_no_shared_disk_serves_any_other_run(site, folder, reducer):
    job, days = write(folder / "job.py", DAILY + reducer), folder / "days"
    days.mkdir()
    command = ("run", job, days, "--incremental", "-o")
    for day, run in enumerate([site.peermr, peermr, site.peermr, site.peermr]):
        write(days / f"{day}.txt", f"{day} a\n{day} b\n" * 100)
        run(*command, folder / "out")
        notes = json.loads((folder / "out/_SUCCESS").read_text()).get("notes", {})
        assert notes.get("reused_maps", {"count": 0})["count"] == day
    peermr(*command, folder / "clean")
    assert files_in(folder / "out") == files_in(folder / "clean")


@needs_namespaces
def test_the_work_of_a_job_whose_client_is_gone_is_fetched_by_the_next(site, folder):
    books, job = write_books(folder / "books"), folder / "job.py"
    command = ("run", job, books, "-m4", "-r2", "-o", folder / "out", "--resume")
    write(job, JOB.format(may_map=True, may_finish=False))
    left = site.peermr(*command, "--detach").stdout.strip()
    site.await_job(left, lambda job: job.offer, "the nodes to offer its end")
    write(job, JOB.format(may_map=False, may_finish=True))
    assert "reused 8 maps" in site.peermr(*command, "--overwrite").stderr
