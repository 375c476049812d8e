"""The attempt, or the call of a mapper, to which each `task`, `count` or `emit` belongs.

Code runs in a scope: an attempt, or one call of its mapper. A context variable carries the scope
into coroutines. A thread inherits none, so it belongs to the scope in which it is first seen. Only
a library's thread, such as a pool's, serves whichever scope is in progress. Once a call has ended,
its attempt takes its place. Once an attempt has ended, to count or emit for it is an error.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any
from weakref import WeakKeyDictionary

from peermr.errors import InputError
from peermr.job.task_info import PartlyKnown, TaskInfo
from peermr.showing import show
from peermr_protocol.records.attempts import Counters

# Counters travel in every report and status.
MAX_COUNTERS = 1_000
MAX_COUNTER_NAME = 200

_LATE = (
    "came from a thread or coroutine after its task had ended; wait for it in the mapper or "
    "in mapper_final, or start it in a peermr.per_worker function if it is to serve many tasks"
)


class Scope:
    counters: Counters
    attempt: "AttemptScope"

    def count(self, name: str, amount: int | float) -> None:
        if name in self.counters:
            self.counters[name] += amount
        elif not isinstance(name, str) or len(name) > MAX_COUNTER_NAME:
            raise ValueError(
                f"a counter's name is a str of up to {MAX_COUNTER_NAME} characters, "
                f"not {show(name)}"
            )
        elif len(self.counters) >= MAX_COUNTERS:
            raise ValueError(f"a task may use {MAX_COUNTERS} counters; yield pairs to count more")
        else:
            self.counters[str.__str__(name)] = amount


class AttemptScope(Scope):
    """What one attempt has counted. `job` is the same object in all attempts of a job."""

    def __init__(self, info: TaskInfo, job: object = None) -> None:
        self.info = self.shared_info = info
        """`shared_info` is for code that works for no call in particular."""
        self.attempt, self.job = self, job
        self.output_dir: Path | None = vars(info)["output_dir"]
        self.counters = {}
        self.only_call: CallScope | None = None
        """The call in progress on the task's own thread, if it has a scope."""
        self.coroutines: set[Any] = set()
        """The unfinished asyncio tasks that its own code has started."""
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
        self.shared_info = PartlyKnown(
            self.info,
            ("input_path", "input_name"),
            "came from a thread or coroutine that works for no one record, while several files "
            "are being mapped; read it in the mapper, and pass it on",
        )


class CallScope(Scope):
    """What one call of a mapper has counted and emitted, held back until it is kept."""

    def __init__(self, attempt: AttemptScope, info: TaskInfo | None) -> None:
        self.attempt = attempt
        self.info = info
        self.counters = {}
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
        """Add what it has counted and emitted to its attempt."""
        if self.counters or self.deferred:
            with lock:
                counters, deferred = self.counters, self.deferred
                self.counters, self.deferred = {}, []
                for name, amount in counters.items():
                    self.attempt.count(name, amount)
                for action in deferred:
                    action()


lock = threading.RLock()
"""Held from `callers_scope` until that scope has been added to, so that it cannot end meanwhile."""
attempt = AttemptScope(TaskInfo())
"""The one that is running."""
current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)

_ANY_ATTEMPT = AttemptScope(TaskInfo())  # stands for the one that is running at the time
_threads: WeakKeyDictionary[threading.Thread, Scope | None] = WeakKeyDictionary()
_late: tuple[object, BaseException] | None = None  # a job, and what its next attempt is to raise


def callers_info() -> TaskInfo:
    scope = _owner()
    info = scope.attempt.info
    if scope.attempt.has_ended:
        return PartlyKnown(info, vars(info).keys() - {"params", "slot"}, _LATE)
    return (scope.info if isinstance(scope, CallScope) else None) or scope.attempt.shared_info


def callers_call() -> CallScope | None:
    """The call that the caller works for, if one is still going on."""
    scope = _owner()
    return scope if isinstance(scope, CallScope) and scope.is_open else None


def callers_scope(function: str) -> Scope | None:
    """Where a call of `peermr.<function>` belongs. See `refuse_late_call` for None."""
    if current_scope.get() is attempt and not (attempt.has_ended or attempt.is_forked):
        return attempt.only_call or attempt
    scope = _owner()
    if scope.attempt.is_forked:
        raise InputError(f"peermr.{function} works only in the process of a running task")
    if scope.attempt.has_ended:
        refuse_late_call(function, scope.attempt)
        return None
    return scope if isinstance(scope, CallScope) and scope.is_open else scope.attempt


def refuse_late_call(function: str, ended: AttemptScope) -> None:
    """Fail the job's running attempt, or else raise the error here and in its next attempt.

    The running attempt may be waiting for the caller, which therefore must not die of the error.
    """
    global _late
    error = InputError(f"a call of peermr.{function} {_LATE}").with_traceback(_stack())
    if ended.fault is None and attempt.job is ended.job and not attempt.has_ended:
        attempt.fail(error)
        return
    if ended.fault is None:
        _late = ended.job, error
    raise InputError(error.message)


def _stack() -> TracebackType | None:
    frame: Any = sys._getframe()
    stack = None
    while frame is not None:
        stack, frame = TracebackType(stack, frame, frame.f_lasti, frame.f_lineno), frame.f_back
    return stack


def _owner() -> Scope:
    scope, in_progress = current_scope.get(), attempt.only_call or attempt
    if scope is attempt:
        return in_progress
    if scope is None:
        thread = threading.current_thread()
        if thread not in _threads:
            _adopt(thread, in_progress)
        scope = _threads[thread] or in_progress
    return attempt if scope is _ANY_ATTEMPT else scope


def adopt_new_threads(scope: Scope) -> None:
    for thread in threading.enumerate():
        if thread not in _threads:
            _adopt(thread, scope)


def threads_of(owner: AttemptScope) -> set[threading.Thread]:
    """The living threads that belong to it, or to one of its calls."""
    adopt_new_threads(owner)
    scopes = {thread: _threads.get(thread) for thread in threading.enumerate()}
    return {thread for thread, scope in scopes.items() if scope and scope.attempt is owner}


def _adopt(thread: threading.Thread, scope: Scope) -> None:
    from peermr.job.tracebacks import is_library

    work = getattr(thread, "function" if isinstance(thread, threading.Timer) else "_target", None)
    code = getattr(work or thread.run, "__code__", None)
    if code is not None and is_library(code.co_filename):
        _threads[thread] = None
    elif isinstance(scope, CallScope):
        _threads[thread], scope.is_bound = scope, True
    else:
        _threads[thread] = _ANY_ATTEMPT if scope.attempt.job is None else scope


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
    global attempt
    if job is not None:
        if _late is not None and _late[0] is job:
            raise _late[1]
        adopt_new_threads(_ANY_ATTEMPT)
    outer, own = attempt, AttemptScope(info, job)
    attempt, outer_scope = own, current_scope.set(_ANY_ATTEMPT if job is None else own)
    try:
        yield own.counters
    except BaseException as error:
        own.fault = error
        raise
    finally:
        if job is not None:
            adopt_new_threads(own)
            own.has_ended = True
        current_scope.reset(outer_scope)
        attempt = outer


def end_attempt() -> Counters:
    """Take no more calls for the running attempt, and give all that it has counted."""
    with lock:
        attempt.has_ended = True
        counters, attempt.counters = attempt.counters, {}
    if attempt.fault is not None:
        raise attempt.fault
    return counters


def _after_fork() -> None:
    """What a forked child counted or emitted would be lost with it."""
    global lock
    lock = threading.RLock()
    attempt.is_forked = attempt.job is not None
    attempt.counters = {}


os.register_at_fork(after_in_child=_after_fork)
