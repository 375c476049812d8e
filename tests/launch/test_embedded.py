"""The nodes that `peermr run` starts for itself."""

import resource

from tests.support.command import WORDCOUNT, peermr, write

ALL_AT_ONCE = """
import os, time, peermr

def mapper(offset, line):
    folder = peermr.task().params["folder"]
    open(f"{folder}/{line}", "w").close()
    if len(os.listdir(folder)) == 400:
        open(f"{folder}.full", "w").close()
    while not os.path.exists(f"{folder}.full"):
        time.sleep(0.5)
    yield line, None
"""


def limit_open_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_four_hundred_tasks_start_at_once_under_the_usual_limit_on_open_files(tmp_path):
    lines = "".join(f"{n:03}\n" for n in range(400))
    job, source = write(tmp_path / "job.py", ALL_AT_ONCE), write(tmp_path / "in.txt", lines)
    (folder := tmp_path / "started").mkdir()
    flags = ("--slots", 400, "-m", 400, "--param", f"folder={folder}")
    done = peermr("run", job, source, *flags, preexec_fn=limit_open_files(1024, 4096))
    assert done.stdout == lines
    assert "attempt" not in done.stderr


def test_more_slots_than_open_files_allow_are_refused_with_the_cause(tmp_path):
    job = write(tmp_path / "job.py", WORDCOUNT)
    done = peermr("run", job, job, "--slots", 400, status=2, preexec_fn=limit_open_files(256, 256))
    assert "400 slots need 1,264 open files, and `ulimit -n` allows 256" in done.stderr
