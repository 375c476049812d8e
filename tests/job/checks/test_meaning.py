"""Map outputs of two partitioners must never meet, so each change of one has to show."""

import sys
from types import ModuleType

import pytest

from peermr.job.checks.meaning import meaning_of

HELPER = "def bucket(key): return len(key) + {n}\ndef other(): return {other}"
JOBS = {
    "a module's function": "def part(key, n): return helper.bucket(key) % n",
    "a keyword's default": "def part(key, n, *, salt={n}): return (len(key) + salt) % n",
    "a partial": "def f(key, n): return {n}\npart = functools.partial(f)",
    "a cached function": "@functools.cache\ndef part(key, n): return {n}",
    "an object's method": "class P:\n def __call__(self, key, n): return {n}\npart = P()",
    "an attribute": "class P:\n def f(self, k, n): return self.x\np = P()\np.x = {n}\npart = p.f",
    "a static method": "class P:\n @staticmethod\n def f(): return {n}\npart = lambda k, n: P.f()",
    "a table of functions": "BY = dict(a=lambda: {n})\ndef part(key, n): return BY[key]()",
    "a long pattern": "R = re.compile('a' * 300 + '{n}')\npart = lambda k, n: len(R.findall(k))",
    "a recursion": "def part(key, n): return part(key[1:], n) if key else {n}",
    "the task's params": "import peermr\npart = lambda k, n: peermr.task().params[k] + {n}",
}


def meaning(job, n=1, other=1):
    helper = ModuleType("helper")
    helper.__file__ = "/jobs/helper.py"
    exec(compile(HELPER.format(n=n, other=other), helper.__file__, "exec"), vars(helper))
    names = {"helper": helper, "__name__": "unloaded_job"}
    source = "\n" * other + f"import functools, re\nOTHER = {other}\n" + job.format(n=n)
    exec(compile(source, "/jobs/job.py", "exec"), names)
    assert "unloaded_job" not in sys.modules
    return meaning_of(names["part"])


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_it_follows_what_a_function_uses_and_nothing_else(job):
    assert None is not meaning(job) == meaning(job, other=2) != meaning(job, n=2)


@pytest.mark.parametrize(
    "job",
    [
        "def part(key, n):\n import helper\n return helper.bucket(key)",
        "def part(key, n, module=helper): return module.bucket(key)",
        "import threading\nLOCK = threading.Lock()\ndef part(key, n): return bool(LOCK)",
    ],
    ids=["a late import", "a module as a value", "what cannot be pickled"],
)
def test_it_says_when_it_cannot_tell(job):
    assert meaning(job) is None
