"""What a job's own code can ask and tell: `peermr.task()` and `peermr.count()`."""

import math
import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peermr_protocol.records.attempts import Counters

# Counters travel in every report and status.
MAX_COUNTERS = 1_000
MAX_COUNTER_NAME = 200


@dataclass
class TaskInfo:
    """The task that is running."""

    input_path: str | None = None
    """The file that the mapper's record is from; None in reducers and later steps."""
    input_name: str | None = None
    """That file's name in `--input NAME=PATH`."""
    params: dict[str, Any] = field(default_factory=dict)
    """The job's settings: strings from `--param`, and the values themselves from Python."""
    counters: Counters = field(default_factory=dict)
    """The earlier steps' totals."""
    index: int = 0
    """Which of its step's maps or reduces this is, from 0."""
    attempt: int = 0
    """0 at first; higher when the task is run again."""
    seed: int = 0
    """Below 2**31. It differs between a job's tasks, and is the same in each attempt of one."""
    slot: int = 0
    """From 0. No two tasks that a node runs at once share one, and a worker keeps its own."""
    output_dir: Path | None = None
    """An empty folder. Files left in it are published under `_files/`, if this attempt wins."""


@dataclass
class SlowCall:
    """One of several calls of a mapper that are in flight."""

    info: TaskInfo
    counters: Counters = field(default_factory=dict)
    deferred: list[Callable[[], object]] = field(default_factory=list)  # until its record's turn


_info = TaskInfo()
_counters: Counters = {}
slow_call: ContextVar[SlowCall | None] = ContextVar("slow_call", default=None)


def task() -> TaskInfo:
    """Describe the running task. While a job file loads, only `params` and `slot` are set."""
    call = slow_call.get()
    return _info if call is None else call.info


def count(name: str, n: int | float = 1) -> None:
    """Add `n` to one of the job's counters. Only attempts that win are counted."""
    if type(n) is not int:
        n = _plain_amount(n)
    call = slow_call.get()
    counters = _counters if call is None else call.counters
    try:
        counters[name] += n
    except KeyError:
        _check_new_counter(name, counters)
        counters[str.__str__(name)] = n


def _plain_amount(n: object) -> int | float:
    if type(n) is not float and isinstance(n, numbers.Integral):
        return int(n)
    if isinstance(n, float | numbers.Real) and math.isfinite(n):
        return float(n)
    raise ValueError(f"a counter adds ints and finite floats, not {n!r:.80}")


def _check_new_counter(name: object, counters: Counters) -> None:
    if not isinstance(name, str) or len(name) > MAX_COUNTER_NAME:
        raise ValueError(
            f"a counter's name is a str of up to {MAX_COUNTER_NAME} characters, not {name!r:.80}"
        )
    if len(counters) >= MAX_COUNTERS:
        raise ValueError(f"a task may use {MAX_COUNTERS} counters; yield pairs to count more")


def count_into(counters: Counters) -> Counters:
    """Send all counts to `counters` from now on, and return where they went before."""
    global _counters
    before, _counters = _counters, counters
    return before


@contextmanager
def running(info: TaskInfo) -> Iterator[Counters]:
    """Make `info` the running task, and give what it counts."""
    global _info
    counters: Counters = {}
    outer_info, outer_counters = _info, count_into(counters)
    _info = info
    try:
        yield counters
    finally:
        _info = outer_info
        count_into(outer_counters)


# Stored pickles name these by their public place, which outlasts any move.
TaskInfo.__module__ = task.__module__ = count.__module__ = "peermr"
