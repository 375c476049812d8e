"""Which libraries a worker may import before it loads a job."""

import sys
import textwrap

import pytest

from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.libraries import OF_THE_FORMATS

MAPPER = "\ndef mapper(key, value): yield key, value\n"
CASES = {
    "plain": ('"""Doc."""\nimport os, click\nfrom attr import s, ib', "click attr.s attr.ib ..."),
    "past definitions": ("N = [1, 2]\ndef f(x=3): print(x)\nimport click", "click ..."),
    "try": (
        "try:\n import click\nexcept ImportError:\n import idna\nimport attr",
        "click attr ...",
    ),
    "after a call": ("import click\nprint()\nimport attr", "click"),
    "after a variable": ("import os\nos.environ['A'] = os.environ.pop('A', '')\nimport attr", ""),
    "after an attribute": ("import click\nclick.mark = 1\nimport attr", "click"),
    "after +=": ("from sys import path\npath += []\nimport attr", ""),
    "under a condition": ("import os\nif os.sep == '?':\n import attr", ""),
    "effects after all": ("import click\nprint()\nimport json", "click ..."),
    "through an own module": ("import inert, attr", "idna attr ..."),
    "after an own module's effect": ("from acting import click\nimport attr", "click"),
    "in the first function": (
        "def mapper_init():\n import attr\n print()\n import idna",
        "attr ...",
    ),
    "in a later function": ("def reducer(key, values):\n import attr\n yield key, 1", "..."),
    "in a function after an effect": ("print()\ndef mapper_init():\n import attr", "..."),
}


@pytest.mark.parametrize(("top", "expected"), CASES.values(), ids=CASES)
def test_only_imports_before_the_first_effect_count(tmp_path, monkeypatch, top, expected):
    monkeypatch.setenv("A", "")
    monkeypatch.setattr(__import__("click"), "mark", 0, raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "inert.py").write_text("import idna\nLIMIT = 3\n")
    (tmp_path / "acting.py").write_text("import click\nprint()\n")
    (job := tmp_path / "job.py").write_text(textwrap.dedent(top) + MAPPER)
    libraries = load_job_file(job, {}).own_modules.libraries
    assert " ".join("..." if name == OF_THE_FORMATS else name for name in libraries) == expected
