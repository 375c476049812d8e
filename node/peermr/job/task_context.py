"""What a job's own code can ask and tell: `peermr.task()` and `peermr.count()`."""

import math
import numbers

from peermr.job import scopes
from peermr.job.task_info import TaskInfo
from peermr.showing import show

# Both functions may be called for each record, so each first tries the usual case: that the caller
# is the task's own thread. This is bound here to save a look-up there.
_current_scope = scopes.current_scope.get


def task() -> TaskInfo:
    """Describe the running task. While a job file loads, only `params` and `slot` are set.

    >>> job = peermr.Job(mapper=lambda key, n: [(key, n * peermr.task().params["factor"])])
    >>> peermr.testing.run(job, [("a", 2)], params={"factor": 10})
    [('a', 20)]
    """
    if _current_scope() is (attempt := scopes.attempt):
        return attempt.info
    return scopes.callers_info()


def count(name: str, n: int | float = 1) -> None:
    """Add `n` to one of the job's counters. Only attempts that win are counted.

    >>> job = peermr.Job(mapper=lambda index, line: peermr.count("words", len(line.split())))
    >>> peermr.testing.run(job, enumerate(["to be", "or"])).counters
    {'words': 3}
    """
    if type(n) is not int:
        n = _plain_amount(n)
    if _current_scope() is (attempt := scopes.attempt) and name in (counters := attempt.counters):
        if attempt.only_call is not None:
            (counters := attempt.only_call.counters).setdefault(name, 0)
        counters[name] += n  # no other thread can run in the middle of this
        return
    with scopes.lock:
        if (scope := scopes.callers_scope("count")) is not None:
            scope.count(name, n)


def _plain_amount(n: object) -> int | float:
    if type(n) is not float and isinstance(n, numbers.Integral):
        return int(n)
    if isinstance(n, float | numbers.Real) and math.isfinite(n):
        return float(n)
    raise ValueError(f"a counter adds ints and finite floats, not {show(n)}")


# Stored pickles name these by their public place, which outlasts any move.
task.__module__ = count.__module__ = "peermr"
