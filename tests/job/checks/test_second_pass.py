import subprocess
import sys
import textwrap
from functools import partial

import pytest

from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.job.packing import load_job_file

HEAD = """\
import contextlib, functools, heapq, math, statistics
from collections import Counter
from itertools import chain, groupby, islice, tee

def total(numbers):
    return sum(numbers)

def first(numbers):
    return next(numbers)

def mean(numbers):
    return sum(numbers) / len(list(numbers))

def drain(numbers):
    for _ in numbers: pass

def doubled(numbers):
    for number in numbers: yield 2 * number

class Head:
    def update(self, numbers):
        self.value = next(numbers)

def reducer(key, values):
"""


def load(tmp_path, body):
    path = tmp_path / "job.py"
    path.write_text(HEAD + textwrap.indent(body, "    ") + "\n")
    return load_job_file(path, {})


@pytest.mark.parametrize(
    "body",
    [
        "yield key, sum(values) / len(list(values))",
        "yield key, (max(values), sum(values))",
        "return [(key, {'low': min(values), 'high': max(values, default=0)})]",
        "n = sum(1 for _ in values)\nyield key, sum(values) / n",
        "n = len([v for v in values if v])\nfor v in values: yield key, v / n",
        "for v in values: pass\nfor v in values: yield key, v",
        "for v in values:\n  if v: continue\n  yield key, v\nyield key, Counter(values)",
        "for i, v in enumerate(values): pass\nyield key, ','.join(map(str, values))",
        "left = [v for s, v in values if s]\nright = [v for s, v in values if not s]",
        "left = (v for s, v in values if s)\nyield list(left), sorted(values)",
        "yield key, (statistics.mean(values), math.fsum(values))",
        "yield key, (heapq.nlargest(3, values), functools.reduce(max, values))",
        "yield key, (total(values), total(values))",
        "a, *b = values\nyield key, [*values]",
        "rest = values\nn = sum(rest)\nif n: yield from values",
        "if key: n = sum(values)\nelse: n = max(values)\nyield n, any(values)",
        "if not key: return\nn = sum(values)\nyield n, 0 in values",
        "for limit in (1, 2): yield limit, sum(v > limit for v in values)",
        "for a in key:\n  for b in values: yield a, b",
        "yield key, [(a, b) for a in key for b in values]",
        "yield key, [v / sum(values) for v in values]",
        "try: n = sum(values)\nexcept TypeError: return\nyield n, list(islice(values, 3))",
        "for v in values: yield key, v / sum(values)",
        "yield key, [v / len(list(values)) for v in values]",
        "seen = set()\nseen.update(values)\nyield len(seen), sum(values)",
        "n = sum(values)\nout = []\nout.extend(values)",
        "n = sum(values)\nyield n, dict.fromkeys(values)",
        "last = sum(values)\nyield key, last\nfor last in values: pass",
        "yield from doubled(values)\nyield from doubled(values)",
        "drain(values)\nyield key, sum(values)",
        "list(values)\nyield key, sum(values)",
        "n = sum(values)\nyield n, list(zip(values, values))",
        "n = sum(values)\nif not n: return\nyield key, {v: v / n for v in values}",
        "try: n = sum(values)\nfinally: print(key)\nyield n, max(values)",
    ],
)
def test_a_second_pass_is_refused_with_its_line(tmp_path, body):
    with pytest.raises(Refused, match="goes through its values twice") as refusal:
        load(tmp_path, body)
    lines = body.splitlines()
    assert f"line {HEAD.count(chr(10)) + len(lines)}, in reducer" in str(refusal.value)
    assert lines[-1].strip() in str(refusal.value)
    assert "Traceback" not in str(refusal.value)


@pytest.mark.parametrize(
    "body",
    [
        "values = list(values)\nyield key, sum(values) / len(list(values))",
        "values = sorted(values)\nyield min(values), max(values)",
        "values = [v for v in values if v]\nyield min(values), max(values)",
        "yield len(values := list(values)), sum(values)",
        "head = next(values)\nfor v in values: yield head, v",
        "head = first(values)\nyield head, sum(values)",
        "values = chain([next(values)], values)\nyield key, sum(values)",
        "while batch := list(islice(values, 10)): yield key, batch",
        "for _ in range(3): yield key, list(islice(values, 10))",
        "for _ in range(3): yield key, list(zip(range(2), values))",
        "for v in values:\n  if v: break\nyield key, list(values)",
        "for head in values: yield head, list(values)",
        "for head in values:\n  for v in values: yield head, v",
        "for side, group in groupby(values, len): yield side, list(group)",
        "if key: yield key, sum(values)\nelse: yield key, max(values)",
        "if key == 1: yield key, sum(values)\nif key == 2: yield key, max(values)",
        "if key:\n  yield key, sum(values)\n  return\nyield key, max(values)",
        "yield key, sum(values) if key else max(values)",
        "yield key, (key and sum(values)) or (not key and max(values))",
        "match key:\n  case 1: yield key, sum(values)\n  case _: yield key, max(values)",
        "try: yield key, sum(values)\nexcept TypeError: yield key, list(values)",
        "with contextlib.suppress(TypeError): yield key, sum(values)\nyield key, list(values)",
        "a, b = tee(values)\nyield sum(a), max(b)",
        "yield any(values), list(values)",
        "yield sum(values), next(values, None)",
        "for values in values: yield min(values), max(values)",
        "yield key, [(min(values), max(values)) for values in values]",
        "for name in 'ab':\n  if name == key: yield key, sum(values)",
        "for name in 'ab':\n  if name != key: continue\n  yield key, sum(values)",
        "for _ in range(3):\n  yield key, sum(values)\n  break",
        "yield key, [sum(values) for name in 'ab' if name == key]",
        "for head in values: yield head, sum(values)",
        "for head in values: yield key, head - max(values, default=0)",
        "return [(head, sum(values)) for head in values]",
        "yield key, sum(values)\nfor _ in values: pass",
        "yield key, sum(values)\nlist(values)",
        "yield key, sum(values)\n_ = tuple(values)",
        "yield key, sum(values)\ndrain(values)",
        "head = Head()\nhead.update(values)\nyield head.value, sum(values)",
        "head = set()\nhead = Head()\nhead.update(values)\nyield head.value, sum(values)",
        "key.update(values)\nyield key, sum(values)",
        "yield next(doubled(values)), sum(values)",
        "rest = doubled(values)\nyield next(values), sum(rest)",
        "yield key, list(zip(values, values))",
        "for a, b in zip(values, values): yield a, b\nyield key, list(values)",
        "try: yield key, sum(values)\nfinally: print(list(values))",
        "try: values = list(values)\nfinally: print(key)\nyield min(values), max(values)",
        "low, high = lambda: min(values), lambda: max(values)\nyield key, (high if key else low)()",
        "def spread(values): return max(values) - min(values)\nyield key, spread(list(values))",
        "values, copy = tee(values)\nyield sum(values), max(copy)",
        "if key: values = list(values)\nyield sum(values), key and max(values)",
        "for v in values:\n  if v:\n    yield v, sum(values)\n    return\nyield key, 0",
        "max = first\nyield max(values), sum(values)",
        "def f():\n  nonlocal values\n  values = [*values]\nf()\nyield min(values), max(values)",
    ],
)
def test_one_pass_in_any_number_of_pieces_is_accepted(tmp_path, body):
    assert load(tmp_path, body).steps[0].reducer is not None


def test_a_second_pass_in_a_helper_names_the_helper(tmp_path):
    with pytest.raises(Refused, match="line 12, in mean"):
        load(tmp_path, "yield key, mean(values)")


def test_every_kind_of_callable_is_checked():
    class Spread:
        def __call__(self, key, values):
            yield key, max(values) - min(values)

    def scaled(scale, key, values):
        yield key, scale * max(values) / sum(values)

    right, wrong = lambda k, v: [(k, sum(v))], lambda k, v: [(min(v), max(v))]
    for function in (Spread(), Spread().__call__, partial(scaled, 2), wrong):
        with pytest.raises(Refused, match="the combiner goes through"):
            Job(combiner=function, reducer=right)


def test_a_program_on_the_command_line_is_checked():
    program = "import peermr\npeermr.Job(reducer=lambda k, v: [(min(v), max(v))])"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "the reducer goes through its values twice" in ran.stderr
