import json
import runpy
import sys
import textwrap

import pytest

from peermr.client.in_memory.mapping import mapping_job
from peermr.job.definition import Job
from peermr.job.variables.remembering import memory_of

IMPORTS = """
import collections, functools, heapq, itertools, json, logging, sys, threading, time, types, peermr
import numpy as np
def load(*paths): return {"a": 1}
"""
# The top of a job file, its mapper's body, and the variable that is named.
REMEMBERING = [
    ("first = True", "global first\nif first:\n  first = False\n  return\nyield 1, 1", "first"),
    ("top = None", "global top\nif top is None: top = line.split()", "top"),
    ("at = None", "global at\nif at is None:\n  at = time.time()\n  return", "at"),
    ("n = 0", "global n\nn += 1\nyield n, line", "n"),
    ("old = ''", "global old\nold, before = line, old\nyield before, line", "old"),
    ("seen = {'id'}", "if line not in seen:\n  seen.add(line)\n  yield 1, line", "seen"),
    ("ids = collections.defaultdict(lambda: len(ids))", "yield ids[line], 1", "ids"),
    ("numbers = itertools.count()", "yield next(numbers), line", "numbers"),
    ("number = itertools.count().__next__", "yield number(), line", "number"),
    ("heap = []", "heapq.heappush(heap, len(line))\nyield heap[0], 1", "heap"),
    ("bins = np.zeros(9)", "bins[len(line)] += 1\nyield bins.sum(), 1", "bins"),
    ("s = threading.local()", "yield getattr(s, 'old', 0), 1\ns.old = line", "old"),
    ("seen = set()\ndef new(x, among): return among.add(x)", "new(line, seen)", "seen"),
    ("def new(x, seen=set()): return x in seen or seen.add(x)", "new(line)", "seen"),
    ("def f(s, x): return s.add(x)\nnew = functools.partial(f, set())", "new(line)", "s"),
    ("@functools.cache\ndef seen(): return set()", "line in seen() or seen().add(line)", "seen"),
    ("def make(n):\n def f():\n  nonlocal n\n  n += 1\n return f\nf = make(0)", "f()", "n"),
    ("class C:\n n = 0\n def __call__(self): self.n += 1\nc = C()", "c()", "n"),
    ("class C:\n n = 0\n def __init__(self): C.n += 1", "C()", "n"),
    ("n = [0]\ndef f(): n[0] += 1\nBY_KIND = {'a': f}", "BY_KIND[line]()", "n"),
    ("def number(x, n=[0]): n[0] += 1", "number(line)", "n"),
    ("n = 0\ndef number():\n global n\n n = int(n + 1)", "number()", "n"),
    ("n = 0\ndef number():\n global n\n old = n\n n = old + 1", "number()", "n"),
    ("last = []", "last.insert(0, line)", "last"),
    ("last = []", "mine = last\nmine.append(line)", "last"),
    ("class C:\n __slots__ = 'n'\nc = C()\nc.n = []", "heapq.heappush(c.n, line)", "n"),
]
ORDINARY = [
    ("STOP = {'a'}", "words = line.split()\nwords.append(1)\nyield set(words) - STOP"),
    ("BASE = {'a': 1}", "row = BASE.copy()\nrow['b'] = line\nyield 1, row"),
    ("def add(row=None): row['b'] = 1", "add(json.loads(line))\nyield peermr.task().params"),
    ("WEIGHTS = collections.defaultdict(int, a=1)", "yield WEIGHTS[line], np.add(1, 2)"),
    ("calls = []\n@functools.cache\ndef stem(word): calls.append(word)", "yield stem(line), 1"),
    ("@peermr.per_worker\ndef cache(): return {}", "yield cache().setdefault(line, 1), 1"),
    ("log = logging.getLogger()", "log.info(line)\nprint(file=sys.stderr)\npeermr.count('n')"),
    ("model = None", "global model\nif model is None: model = load()\nyield model[line], 1"),
    ("m = None\ndef get():\n global m\n if m: return m\n m = load()", "yield get()[line]"),
    ("class C:\n def get(self):\n  if not self.m: self.m = load()\nc = C()", "c.get()"),
    ("class C:\n def add(self, x): self.n.append(x)", "c = C()\nc.add(line)\nyield c.n"),
    ("import sqlite3\nrows = sqlite3.connect(':memory:').cursor()", "yield rows.execute(line)"),
    ("STOP, SKIP = set(), []", "yield set(line) - STOP, line in STOP or len(SKIP) or [*SKIP]"),
    ("def width(x, options={}): return options.get(x, options.keys())", "yield width(line), 1"),
    (
        "import dataclasses\nOptions = dataclasses.make_dataclass('Options', ['skip'])\n"
        "Options.__module__ = '__main__'\noptions = Options([])",
        "yield line in options.skip, 1",
    ),
    ("m = {'tried': 1}", "global m\nif m is None: m = {'a': 1}\nyield m[line], 1"),
    ("def tagged(x, tags=('a',)): tags += (x,)", "tagged(line)"),
    ("m = None\ndef get():\n global m\n if m is None: m = {n: n for n in 'ab'}", "get()"),
]


def job_of(tmp_path, top, body):
    path = tmp_path / "job.py"
    path.write_text(f"{IMPORTS}{top}\ndef mapper(offset, line):\n{textwrap.indent(body, '    ')}")
    return Job(mapper=runpy.run_path(path)["mapper"])


@pytest.mark.parametrize(("top", "body", "name"), REMEMBERING, ids=range(len(REMEMBERING)))
def test_a_mapper_that_changes_a_variable_remembers(tmp_path, top, body, name):
    memory = memory_of(job_of(tmp_path, top, body), {})
    assert (memory.mappers, memory.steps) == ({0: name}, (0,))


@pytest.mark.parametrize(("top", "body"), ORDINARY, ids=range(len(ORDINARY)))
def test_constants_caches_counts_logs_and_what_is_loaded_once_are_no_memory(tmp_path, top, body):
    assert memory_of(job_of(tmp_path, top, body), {})[:2] == ({}, ())


def test_a_table_that_an_init_hook_fills_is_no_memory_of_the_mappers():
    table = {}
    job = Job(mapper=lambda _, word: [table[word]], mapper_init=lambda: table.update(a=(1, 2)))
    assert memory_of(job, {}).mappers == {}


def test_params_are_no_memory_when_none_are_given():
    params = {}
    assert memory_of(Job(mapper=lambda _, word: [(word, json.dumps(params))]), params).mappers == {}


def test_a_module_that_the_mapper_imports_for_itself_is_searched(tmp_path, monkeypatch):
    (tmp_path / "numbering.py").write_text("ids = {}\ndef id_of(x): return ids.setdefault(x, 1)")
    monkeypatch.syspath_prepend(tmp_path)
    job = job_of(tmp_path, "import numbering as _", "from numbering import id_of\nid_of(line)")
    assert memory_of(job, {}).mappers == {0: "ids"}
    del sys.modules["numbering"]


def test_with_no_source_whatever_a_mapper_assigns_is_memory():
    names = {}
    exec("n = 0\ndef mapper(k, v):\n global n\n n += 1\n yield n, v", names)
    assert memory_of(Job(mapper=names["mapper"]), {}).mappers == {0: "n"}


def test_the_function_of_a_map_may_keep_a_cache():
    cache = {}
    job = mapping_job(lambda word: cache.setdefault(word, len(word)), None, {})
    assert memory_of(job, {}) == ({}, (), (), ())
