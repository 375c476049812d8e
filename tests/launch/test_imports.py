"""What the processes of a small job import. Each module there is paid for at every cold start."""

import sys
from collections import defaultdict
from subprocess import run

import pytest

from tests.support.command import COMMAND, WORDCOUNT, write

# Notes each import, by a mark that a fork inherits and a new interpreter draws anew.
NOTE_IMPORTS = """
import os, sys
INTERPRETER = os.urandom(4).hex()

def note(event, arguments):
    if event == "import":
        with open({log!r}, "a") as log:
            log.write(f"{{INTERPRETER}} {{arguments[0]}}\\n")

sys.addaudithook(note)
"""
SCRIPT = "import peermr\nwith peermr.connect(slots=1) as c: print(*c.map(abs, [-1]))"
NOT_FOR_A_SMALL_JOB = (
    *("numpy", "pandas", "pyarrow", "polars", "joblib", "fsspec", "botocore", "pyspark"),
    *("cryptography.x509", "multiprocessing", "tarfile", "sqlite3"),
    *("peermr.calls.executor", "peermr.calls.joblib_backend", "peermr.engine.calls.runner"),
    *("peermr.dashboard", "peermr.client.local.spark", "peermr.launch.ssh_cluster"),
    *("peermr.formats.arrow", "peermr.formats.parquet.reading", "peermr.formats.csv.format"),
    *("peermr.storage.output.s3", "peermr.engine.slow_calls", "peermr.testing"),
)
MAX_OWN_MODULES = 405  # to add one, first see whether it can be imported where it is used


@pytest.fixture
def imports_of(tmp_path, monkeypatch):
    write(tmp_path / "sitecustomize.py", NOTE_IMPORTS.format(log=str(tmp_path / "log")))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    def imports_of(*command):
        """For each interpreter that loads more than the bare package, with all its forks."""
        run(command, check=True, capture_output=True)
        found = defaultdict(set)
        for line in (tmp_path / "log").read_text().splitlines():
            interpreter, module = line.split()
            found[interpreter].add(module)
        return [modules for modules in found.values() if "peermr.errors" in modules]

    return imports_of


def check(interpreters):
    modules = set().union(*interpreters)
    assert sorted(modules.intersection(NOT_FOR_A_SMALL_JOB)) == []
    assert sum(name.startswith("peermr") for name in modules) <= MAX_OWN_MODULES


def test_the_command_with_its_node_and_workers_is_one_interpreter(imports_of, tmp_path):
    job = write(tmp_path / "job.py", WORDCOUNT)
    interpreters = imports_of(*COMMAND, "run", job, job, "--slots", "1")
    assert len(interpreters) == 1
    check(interpreters)


def test_connect_starts_one_more_interpreter(imports_of):
    interpreters = imports_of(sys.executable, "-c", SCRIPT)
    assert len(interpreters) == 2
    check(interpreters)


SEES_ITS_PYTHON = """
import sys, tempfile
def mapper(offset, line):
    yield None, f"{tempfile.gettempdir()} {sys.warnoptions} {sys.getprofile()}"
"""


@pytest.mark.parametrize("flags", ["-P", "-W ignore", "-m cProfile -o /dev/null"])
def test_a_task_gets_nothing_from_the_commands_own_python(tmp_path, monkeypatch, flags):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    job, source = write(tmp_path / "job.py", SEES_ITS_PYTHON), write(tmp_path / "in.txt", "x\n")
    command = sys.executable, *flags.split(), "-m", "peermr", "run", job, source, "--slots", "1"
    done = run([*command, "--env", f"TMPDIR={tmp_path}"], capture_output=True, text=True)
    assert done.stdout == f"{tmp_path} [] None\n"
