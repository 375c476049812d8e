import subprocess
import sys
import textwrap

import pytest

import peermr
from tests.support.nodes import PATIENCE_SECONDS


@pytest.fixture(scope="package")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


@pytest.fixture
def script(tmp_path):
    """Starts a program, whose functions are those of `__main__`. It has a `cluster` of its own."""
    started = []

    def start(text, **files):
        for name, content in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(content))
        opening = "import peermr\ncluster = peermr.connect(slots=2)\n"
        (tmp_path / "program.py").write_text(opening + textwrap.dedent(text))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "program.py"], cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate(timeout=PATIENCE_SECONDS)
