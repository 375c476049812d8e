"""The nodes that `peermr run` starts for itself."""

import os
import re
import resource
import subprocess

import pytest

from tests.support.command import COMMAND, WORDCOUNT, peermr, staged, write
from tests.support.namespaces import needs_namespaces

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
    flags = ("--slots", 400, "-m", 400, "--no-backups", "--param", f"folder={folder}")
    done = peermr("run", job, source, *flags, preexec_fn=limit_open_files(1024, 4096))
    assert done.stdout == lines
    assert "attempt" not in done.stderr


def test_more_slots_than_open_files_allow_are_refused_with_the_cause(tmp_path):
    job = write(tmp_path / "job.py", WORDCOUNT)
    done = peermr("run", job, job, "--slots", 400, status=2, preexec_fn=limit_open_files(256, 256))
    assert "400 slots need 1,264 open files, and `ulimit -n` allows 256" in done.stderr


@needs_namespaces
@pytest.mark.parametrize("where", [(), ("--sequential",)])
def test_a_full_temp_folder_is_named_with_the_way_out_and_leaves_no_staging(tmp_path, where):
    (temp := tmp_path / "temp").mkdir()
    job = write(tmp_path / "job.py", WORDCOUNT)
    source = write(tmp_path / "in.txt", "".join(f"{os.urandom(500).hex()}\n" for _ in range(600)))
    script = 'mount -n -t tmpfs -o size=128k tmpfs "$TMPDIR" && exec "$@"'
    arguments = ["run", job, source, "-o", tmp_path / "out", *where]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND, *arguments],
        env=os.environ | {"TMPDIR": str(temp)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert re.search(rf"in {temp}/\S+: No space left on device; make room .* TMPDIR", done.stderr)
    assert (staged(tmp_path / "out"), (tmp_path / "out").exists()) == ([], False)
