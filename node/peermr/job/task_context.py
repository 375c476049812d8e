"""What a job's own code can ask and tell: `peermr.task()` and `peermr.count()`.

Code runs in a scope: an attempt, or one call of its mapper. A context variable carries the scope
into coroutines. A thread inherits none, so it belongs to the scope in which it is first seen. Only
a library's thread, such as a pool's, serves whichever scope is in progress. Once a call has ended,
its attempt takes its place. Once an attempt has ended, to count or emit for it is an error.
"""

import math
import numbers
import os
import sys
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any
from weakref import WeakKeyDictionary

from peermr.errors import InputError
from peermr.showing import show
from peermr_protocol.records.attempts import Counters

# Counters travel in every report and status.
MAX_COUNTERS = 1_000
MAX_COUNTER_NAME = 200

_LATE = (
    "came from a thread or coroutine after its task had ended; wait for it in the mapper or "
    "in mapper_final, or start it in a peermr.per_worker function if it is to serve many tasks"
)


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


def _tell_output_dir(info: TaskInfo) -> Any:
    global output_dir_is_known
    output_dir_is_known = True
    return vars(info)["output_dir"]


output_dir_is_known = False
"""Whether any code has asked for it. Until then, nobody needs to look for files in it."""
TaskInfo.output_dir = property(  # type: ignore[assignment]
    _tell_output_dir, lambda info, folder: vars(info).update(output_dir=folder)
)


class _PartlyKnown(TaskInfo):
    """For a caller to whom only some of the fields apply. The others raise an error."""

    def __init__(self, info: TaskInfo, unknown: Container[str], why: str) -> None:
        vars(self).update(vars(info), _unknown=unknown, _why=why)

    def __getattribute__(self, name: str) -> Any:
        get = super().__getattribute__
        own = get("__dict__")
        if name in own.get("_unknown", ()):
            raise InputError(f"the use of task().{name} {own['_why']}")
        return get(name)


class AttemptScope:
    """What one attempt has counted. `job` is the same object in all attempts of a job."""

    def __init__(self, info: TaskInfo, job: object = None) -> None:
        self.info = self.shared_info = info
        """`shared_info` is for code that works for no call in particular."""
        self.job = job
        self.output_dir: Path | None = vars(info)["output_dir"]
        self.counters: Counters = {}
        self.only_call: CallScope | None = None
        """The call in progress on the task's own thread, if it has a scope."""
        self.has_ended = self.is_forked = False
        self.fault: BaseException | None = None
        """What went wrong outside the task's own thread, which is to raise it."""
        self.on_fault: Callable[[], None] | None = None

    def fail(self, error: BaseException) -> None:
        self.fault = self.fault or error
        if self.on_fault is not None:
            self.on_fault()

    def note_overlapping_files(self) -> None:
        """From now on, calls for several files may be in flight."""
        self.shared_info = _PartlyKnown(
            self.info,
            ("input_path", "input_name"),
            "came from a thread or coroutine that works for no one record, while several files "
            "are being mapped; read it in the mapper, and pass it on",
        )


class CallScope:
    """What one call of a mapper has counted and emitted, held back until it is kept."""

    def __init__(self, attempt: AttemptScope, info: TaskInfo | None) -> None:
        self.attempt = attempt
        self.info = info
        self.counters: Counters = {}
        self.deferred: list[Callable[[], object]] = []
        self.deferred_bytes = 0
        self.files: dict[str, bool] = {}
        """The paths in `output_dir` that it wrote anew, and whether each existed before."""
        self.is_open = True
        self.is_bound = False
        """Whether a thread or a file belongs to it, so that it cannot serve another call."""

    def close(self) -> None:
        with lock:
            self.is_open = False

    def keep(self) -> None:
        """Give all that to the attempt."""
        if self.counters or self.deferred:
            with lock:
                counters, deferred = self.counters, self.deferred
                self.counters, self.deferred = {}, []
                for name, amount in counters.items():
                    _add(self.attempt.counters, name, amount)
                for action in deferred:
                    action()


Scope = AttemptScope | CallScope

lock = threading.RLock()
"""Held from `callers_scope` until that scope has been added to, so that it cannot end meanwhile."""
_running = AttemptScope(TaskInfo())
_ANY_ATTEMPT = AttemptScope(TaskInfo())  # stands for the one that is running at the time
_late: tuple[object, BaseException] | None = None  # a job, and what its next attempt is to raise
_threads: WeakKeyDictionary[threading.Thread, Scope | None] = WeakKeyDictionary()
current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)


def task() -> TaskInfo:
    """Describe the running task. While a job file loads, only `params` and `slot` are set."""
    if current_scope.get() is _running:
        return _running.info
    scope = _owner()
    attempt = scope.attempt if isinstance(scope, CallScope) else scope
    if attempt.has_ended:
        return _PartlyKnown(attempt.info, vars(attempt.info).keys() - {"params", "slot"}, _LATE)
    return (scope is not attempt and scope.info) or attempt.shared_info


def count(name: str, n: int | float = 1) -> None:
    """Add `n` to one of the job's counters. Only attempts that win are counted."""
    if type(n) is not int:
        n = _plain_amount(n)
    if current_scope.get() is _running and name in (counters := _running.counters):
        if _running.only_call is not None:
            (counters := _running.only_call.counters).setdefault(name, 0)
        counters[name] += n  # no other thread can run in the middle of this
        return
    with lock:
        if (scope := callers_scope("count")) is not None:
            _add(scope.counters, name, n)


def _add(counters: Counters, name: str, amount: int | float) -> None:
    if name in counters:
        counters[name] += amount
    else:
        _check_new_counter(name, counters)
        counters[str.__str__(name)] = amount


def _plain_amount(n: object) -> int | float:
    if type(n) is not float and isinstance(n, numbers.Integral):
        return int(n)
    if isinstance(n, float | numbers.Real) and math.isfinite(n):
        return float(n)
    raise ValueError(f"a counter adds ints and finite floats, not {show(n)}")


def _check_new_counter(name: object, counters: Counters) -> None:
    if not isinstance(name, str) or len(name) > MAX_COUNTER_NAME:
        raise ValueError(
            f"a counter's name is a str of up to {MAX_COUNTER_NAME} characters, not {show(name)}"
        )
    if len(counters) >= MAX_COUNTERS:
        raise ValueError(f"a task may use {MAX_COUNTERS} counters; yield pairs to count more")


def running_attempt() -> AttemptScope:
    return _running


def open_call() -> CallScope | None:
    """The call that the caller works for, if one is still going on."""
    scope = _owner()
    return scope if isinstance(scope, CallScope) and scope.is_open else None


def callers_scope(function: str) -> Scope | None:
    """Where a call of `peermr.<function>` belongs. See `refuse_late_call` for None."""
    if current_scope.get() is _running and not (_running.has_ended or _running.is_forked):
        return _running.only_call or _running
    scope = _owner()
    attempt = scope.attempt if isinstance(scope, CallScope) else scope
    if attempt.is_forked:
        raise InputError(f"peermr.{function} works only in the process of a running task")
    if attempt.has_ended:
        refuse_late_call(function, attempt)
        return None
    return scope if isinstance(scope, CallScope) and scope.is_open else attempt


def refuse_late_call(function: str, attempt: AttemptScope) -> None:
    """Fail the job's running attempt, or else raise the error here and in its next attempt.

    The running attempt may be waiting for the caller, which therefore must not die of the error.
    """
    global _late
    error = InputError(f"a call of peermr.{function} {_LATE}").with_traceback(_stack())
    if attempt.fault is None and _running.job is attempt.job and not _running.has_ended:
        _running.fail(error)
        return
    if attempt.fault is None:
        _late = attempt.job, error
    raise InputError(error.message)


def _stack() -> TracebackType | None:
    frame: Any = sys._getframe()
    stack = None
    while frame is not None:
        stack, frame = TracebackType(stack, frame, frame.f_lasti, frame.f_lineno), frame.f_back
    return stack


def _owner() -> Scope:
    scope, in_progress = current_scope.get(), _running.only_call or _running
    if scope is _running:
        return in_progress
    if scope is None:
        thread = threading.current_thread()
        if thread not in _threads:
            _adopt(thread, in_progress)
        scope = _threads[thread] or in_progress
    return _running if scope is _ANY_ATTEMPT else scope


def adopt_new_threads(scope: Scope) -> None:
    for thread in threading.enumerate():
        if thread not in _threads:
            _adopt(thread, scope)


def _adopt(thread: threading.Thread, scope: Scope) -> None:
    from peermr.job.tracebacks import is_library

    work = getattr(thread, "function" if isinstance(thread, threading.Timer) else "_target", None)
    code = getattr(work or thread.run, "__code__", None)
    if code is not None and is_library(code.co_filename):
        _threads[thread] = None
    elif isinstance(scope, CallScope):
        _threads[thread], scope.is_bound = scope, True
    else:
        _threads[thread] = _ANY_ATTEMPT if scope.job is None else scope


@contextmanager
def outlasting_tasks() -> Iterator[None]:
    """The threads and coroutines that are started in here serve whichever attempt is running."""
    before, outer = set(threading.enumerate()), current_scope.set(_ANY_ATTEMPT)
    try:
        yield
    finally:
        current_scope.reset(outer)
        for thread in set(threading.enumerate()) - before:
            _adopt(thread, _ANY_ATTEMPT)


@contextmanager
def running(info: TaskInfo, job: object = None) -> Iterator[Counters]:
    """Make `info` the running task, and give what it counts. With no `job`, a job is loading."""
    global _running
    if job is not None and _late is not None and _late[0] is job:
        raise _late[1]
    attempt, outer = AttemptScope(info, job), _running
    owner = _ANY_ATTEMPT if job is None else attempt
    if job is not None:
        adopt_new_threads(_ANY_ATTEMPT)
    _running, outer_scope = attempt, current_scope.set(owner)
    try:
        yield attempt.counters
    except BaseException as error:
        attempt.fault = error
        raise
    finally:
        if job is not None:
            adopt_new_threads(attempt)
        current_scope.reset(outer_scope)
        _running, attempt.has_ended = outer, job is not None


def end_attempt() -> Counters:
    """Take no more calls for the running attempt, and give all that it has counted."""
    with lock:
        _running.has_ended = True
        counters, _running.counters = _running.counters, {}
    if _running.fault is not None:
        raise _running.fault
    return counters


def _after_fork() -> None:
    """What a forked child counted or emitted would be lost with it."""
    global lock
    lock = threading.RLock()
    _running.is_forked = _running.job is not None
    _running.counters = {}


os.register_at_fork(after_in_child=_after_fork)
# Stored pickles name these by their public place, which outlasts any move.
TaskInfo.__module__ = task.__module__ = count.__module__ = "peermr"
