"""What a skipped record has written in `output_dir` is not published."""

import asyncio
import subprocess

import pyarrow
import pytest

import peermr
from peermr.job.definition import Job
from tests.support.engine import run

LINES = "bad-1\na\nbad-2\nb\nbad-3\n"


def published(job):
    ran = run(job, LINES, skip_bad_records=3, output_format="text")
    assert ran.verdict.state == "succeeded", ran.verdict.failure
    files = zip(ran.verdict.parts, ran.contents, strict=True)
    return {part.place.removeprefix("_files/"): data for part, data in files if part.place}


def check(line):
    if line.startswith("bad"):
        raise ValueError(line)


def with_python(path, line):
    with open(path, "w") as file:
        file.write(line)
        check(line)


def never_closed(path, line):
    file = open(path, "w")  # noqa: SIM115
    file.write(line)
    check(line)
    file.close()


def with_a_command(path, line):
    subprocess.run(f"printf {line} > {path}", shell=True, check=True)
    check(line)


def with_a_library(path, line):
    with pyarrow.OSFile(str(path), "w") as file:
        file.write(line.encode())
    check(line)


def mapper_of(write):
    def mapper(offset, line):
        (folder := peermr.task().output_dir / "sub").mkdir(exist_ok=True)
        write(folder / line, line)

    return mapper


def steps_of(mapper):
    async def awaited(*record):
        await asyncio.get_running_loop().run_in_executor(None, mapper, *record)

    def batch_mapper(*batch):
        for record in zip(*batch, strict=True):
            mapper(*record)

    alone = [{"mapper": mapper}, {"batch_mapper": batch_mapper, "batch_size": 2}]
    return alone, [{"mapper": awaited}, *({**step, "concurrency": 3} for step in alone)]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("write", [with_python, never_closed, with_a_command, with_a_library])
def test_only_the_files_of_good_records_are_published(write):
    alone, overlapping = steps_of(mapper_of(write))
    for step in alone if write is with_a_library else alone + overlapping:
        assert published(Job(**step)) == {"sub/a": b"a", "sub/b": b"b"}, step


def test_the_files_of_a_hook_stay_and_its_path_is_watched_too():
    folders = []

    def init():
        folders.append(peermr.task().output_dir)
        with_a_library(folders[0] / "init", "init")

    job = Job(mapper_init=init, mapper=lambda _, line: with_python(folders[0] / line, line))
    assert sorted(published(job)) == ["a", "b", "init"]


def test_a_file_that_a_skipped_record_opens_for_all_stays():
    files = []

    def mapper(offset, line):
        if not files:
            files.append((peermr.task().output_dir / "all").open("w"))
        check(line)
        files[0].write(line)

    assert published(Job(mapper=mapper, mapper_final=lambda: files[0].close())) == {"all": b"ab"}


def test_a_file_that_good_records_have_added_to_stays():
    def mapper(offset, line):
        with (peermr.task().output_dir / "all").open("a") as file:
            check(line)
            file.write(line)

    assert published(Job(mapper=mapper)) == {"all": b"ab"}


def test_a_record_that_has_overwritten_anothers_file_cannot_be_skipped():
    job = Job(mapper=lambda _, line: with_python(peermr.task().output_dir / "same", line))
    failure = run(job, LINES, skip_bad_records=3).failure
    assert failure.record == "'bad-2'"
    assert "it has overwritten 'same'" in failure.message
