"""Running the `peermr` command as a user does, and small jobs to give it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

COMMAND = [sys.executable, "-P", "-m", "peermr"]

WORDCOUNT = """
import peermr

def mapper(offset, line):
    peermr.count("lines")
    for word in line.split():
        yield word, 1

def reducer(word, counts):
    yield word, sum(counts)
"""

# Says that it has begun, and then waits for the test to let it go on.
GATED = """
import os, time, peermr

def mapper(offset, line):
    gate = str(peermr.task().params["gate"])
    print("waiting at", offset, flush=True)
    open(gate + ".reached", "w").close()
    while not os.path.exists(gate):
        time.sleep(0.01)
    yield line, 1

def reducer(line, counts):
    yield line, sum(counts)
"""


def write(path, text):
    Path(path).write_text(textwrap.dedent(text))
    return str(path)


def start(*arguments, env=None, prefix=(), program=COMMAND, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*prefix, *program, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        **{**pipes, "text": True, **options},
    )


def finish(process, status=0, input=None):
    """Wait for a started command, check its exit status, and return what it printed."""
    try:
        stdout, stderr = process.communicate(input, timeout=120)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def peermr(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def read_parts(output):
    return [path.read_bytes() for path in sorted(Path(output).glob("part-*"))]


def staged(output):
    """What a job has left beside its output, other than its claim and decision."""
    control = Path(output).parent / ".peermr" / Path(output).name
    return [path.name for path in control.glob("*") if path.suffix not in (".claim", ".decision")]


class Gate:
    """The test's end of a GATED job."""

    def __init__(self, folder):
        self.path = Path(folder, "gate")
        self.job = write(Path(folder, "gated.py"), GATED)
        self.flags = ("--param", f"gate={self.path}")

    def is_reached(self):
        return self.path.with_suffix(".reached").exists()

    def open(self):
        self.path.touch()
