# ruff: noqa: E501 (a case is a line)
import runpy
import textwrap

import pytest

from peermr.client.values.mapping import mapping_job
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
    ("first = True", "global first\nif not first: yield 1, 1\nif first: first = False", "first"),
    ("top = None", "global top\nif top is None: top = line.split()\nelse: yield top, 1", "top"),
    ("n = 0", "global n\nn += 1\nyield n, line", "n"),
    ("n = 0", "global n\nn = max(n, 1) + 1\nyield n, line", "n"),
    ("old = ''", "global old\nold, before = line, old\nyield before, line", "old"),
    ("file = None", "global file\nif file != peermr.task().input_path:\n  file = peermr.task().input_path\n  return", "file"),
    ("at = 0", "global at\nif not line: at = time.time()\nyield at, line", "at"),
    ("seen = {'id'}", "if line not in seen:\n  seen.add(line)\n  yield 1, line", "seen"),
    ("seen = {'id'}", "global seen\nyield line in seen, 1\nseen |= {line}", "seen"),
    ("ids = {}", "yield ids.setdefault(line, len(ids)), 1", "ids"),
    ("ids = collections.defaultdict(lambda: len(ids))", "yield ids[line], 1", "ids"),
    ("numbers = itertools.count()", "yield next(numbers), line", "numbers"),
    ("number = itertools.count().__next__", "yield number(), line", "number"),
    ("heap = [0]", "heapq.heappush(heap, len(line))\nyield heap[0], 1", "heap"),
    ("bins = np.zeros(9)", "bins[len(line)] += 1\nyield bins.sum(), 1", "bins"),
    ("state = {'n': 0}", "s = state\ns['n'] += 1\nyield s['n'], 1", "state"),
    ("s = types.SimpleNamespace(n=0)", "s.n += 1\nyield vars(s), 1", "s.n"),
    ("s = threading.local()", "yield getattr(s, 'old', 0), 1\ns.old = line", "s.old"),
    ("seen = set()\ndef new(x, among): return x in among or among.add(x)", "new(line, seen)", "seen"),
    ("def new(x, seen=set()): return x in seen or seen.add(x)", "new(line)", "seen"),
    ("def f(s, x): return x in s or s.add(x)\nnew = functools.partial(f, {1})", "new(line)", "s"),
    ("@functools.cache\ndef seen(): return set()", "line in seen() or seen().add(line)", "seen"),
    ("def make():\n n = 0\n def f():\n  nonlocal n\n  n += 1\n  return n\n return f\nf = make()", "f()", "n"),
    ("class C:\n n = 0\n def __call__(self):\n  self.n += 1\n  return self.n\nc = C()", "c()", "self.n"),
    ("class C:\n n = 0\n def __init__(self):\n  C.n += 1\n  self.id = C.n", "C()", "C.n"),
    ("n = [0]\ndef f():\n n[0] += 1\n return n[0]\nBY_KIND = {'a': f}", "BY_KIND[line]()", "n"),
    ("", "seen = peermr.task().params['seen']\nline in seen or seen.add(line)", "params"),
]  # fmt: skip
ORDINARY = [
    ("STOP, NONE = {'a'}, set()", "words = line.split()\nwords.append(1)\nyield set(words) - STOP - NONE"),
    ("BASE = {'a': 1}", "row = dict(BASE)\nrow['b'] = line\nyield 1, row"),
    ("BASE = {'a': 1}", "row = BASE\nrow = row.copy()\nrow.update(b=line)\nyield 1, row"),
    ("def add(row): row['b'] = 1\nTABLE = {'a': 1}", "add(json.loads(line))\nyield TABLE[line]"),
    ("WEIGHTS = collections.defaultdict(int, a=1)", "yield WEIGHTS[line], np.add(1, 2)"),
    ("@functools.cache\ndef stem(word): return word[:3]", "yield stem(line), 1"),
    ("@peermr.per_worker\ndef cache(): return {}", "yield cache().setdefault(line, 1), 1"),
    ("log = logging.getLogger()", "log.info(line)\nprint(line, file=sys.stderr)\npeermr.count('n')"),
    ("stats = collections.Counter()", "stats['lines'] += 1\nstats.update([line])"),
    ("class Db: add = commit = print\nDb.__module__ = 'sqlite3'\ndb = Db()", "db.add(line)\ndb.commit()"),
    ("def add(row=None):\n row['b'] = 1\n return row", "yield add(json.loads(line))"),
    ("def step(context=None):\n if context: context.at += 1\n return context", "yield step()"),
    ("def get(params): params['page'] = 1", "get({'q': peermr.task().params['q']})"),
    ("m = None\ndef get(p='x'):\n global m\n if not m: m = load(p)\n return m", "yield get()[line]"),
    ("n = 0", "global n\nn += 1\nif n % 1000 == 0: print(n)"),
    ("model = None", "global model\nif model is None: model = load()\nyield model[line], 1"),
    ("model = None", "global model\nmodel = model or load()\nyield model[line], 1"),
    ("m = None\ndef get():\n global m\n if m: return m\n m = load()\n return m", "yield get()[line]"),
    ("m = None\ndef get(p):\n global m\n if not m: m = load(p)\n return m", "yield get('x')[line]"),
    ("m, lock = None, threading.Lock()", "global m\nwith lock:\n if not m:\n  with open('x') as f: m = json.load(f)\nyield m"),
    ("T, ok = {}, False", "global ok\nif not ok:\n  T.update(load())\n  ok = True\nyield T[line]"),
    ("T = {}", "if not T:\n  for row in open('x'):\n    T[row] = 1\nyield T[line]"),
    ("held = {}", "if 'model' not in held: held['model'] = load()\nyield held['model']"),
    ("local = threading.local()", "if not hasattr(local, 's'): local.s = load()\nyield local.s"),
    ("class C:\n m = None\n def get(self):\n  if not self.m: self.m = load()\n  return self.m\nc = C()", "c.get()"),
    ("class C:\n def __init__(self): self.n = []\n def add(self, x): self.n.append(x)", "c = C()\nc.add(line)\nyield c.n"),
    ("import sqlite3\nrows = sqlite3.connect(':memory:').cursor()", "yield rows.execute(line)"),
]  # fmt: skip


def job_of(tmp_path, top, body):
    path = tmp_path / "job.py"
    path.write_text(f"{IMPORTS}{top}\ndef mapper(offset, line):\n{textwrap.indent(body, '    ')}")
    return Job(mapper=runpy.run_path(path)["mapper"])


@pytest.mark.parametrize(("top", "body", "name"), REMEMBERING, ids=range(len(REMEMBERING)))
def test_a_mapper_that_changes_a_variable_and_reads_it_remembers(tmp_path, top, body, name):
    memory = memory_of(job_of(tmp_path, top, body), {"seen": set()})
    assert (memory.mappers, memory.steps) == ({0: name}, (0,))


@pytest.mark.parametrize(("top", "body"), ORDINARY, ids=range(len(ORDINARY)))
def test_constants_caches_counts_logs_and_what_is_loaded_once_are_no_memory(tmp_path, top, body):
    assert memory_of(job_of(tmp_path, top, body), {})[:2] == ({}, ())


def test_with_no_source_whatever_a_mapper_assigns_is_memory():
    names = {}
    exec("n = 0\ndef mapper(k, v):\n global n\n n += 1\n yield n, v", names)
    assert memory_of(Job(mapper=names["mapper"]), {}).mappers == {0: "n"}


def test_the_function_of_a_map_may_keep_a_cache():
    cache = {}
    job = mapping_job(lambda word: cache.setdefault(word, len(word)), None, {})
    assert memory_of(job, {}) == ({}, (), ())
