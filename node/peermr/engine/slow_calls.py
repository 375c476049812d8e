"""CONCURRENCY: several calls of a mapper in flight, in threads or on the worker's event loop."""

import asyncio
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any

from peermr.core.sorting import PairBatcher
from peermr.engine.profiling import CALL_THREADS
from peermr.engine.sort import NeedsAwaiting
from peermr.errors import InputError
from peermr.job import scopes
from peermr.job.scopes import AttemptScope, CallScope, current_scope
from peermr.job.tracebacks import is_library

# No further call starts while the results that wait for an earlier one weigh this much.
_HELD_BYTES = 32 << 20


class SlowCall:
    """One call of a function, and what it yielded or raised. With no scope, it has its caller's."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        scope: CallScope | None,
        on_loop: bool,
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.scope = scope
        self.on_loop = on_loop
        self.context = copy_context()
        if scope is not None:
            self.context.run(current_scope.set, scope)
        self._pairs = pairs = list[tuple[Any, Any]]()
        # It copies each pair as it is yielded.
        self.gatherer = PairBatcher(lambda *batch: pairs.extend(zip(*batch, strict=True)), False)
        self.error: BaseException | None = None
        self.held_bytes = 0
        self.is_awaited = self.has_ended = False

    def result(self) -> list[tuple[Any, Any]]:
        if self.error is not None:
            raise self.error
        return self._pairs


class SlowCalls:
    """Starts calls in the order given, as there is room for them. It serves one attempt."""

    def __init__(self, attempt: AttemptScope) -> None:
        self._attempt = attempt
        self._most = 1
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[SlowCall] = deque()
        self._in_flight = self._held_bytes = 0
        self._tasks: dict[SlowCall, asyncio.Task[None]] = {}
        self._is_closed = False
        attempt.on_fault = self._wake

    def allow(self, most: int, *, in_threads: bool) -> None:
        self._most = most
        self._pool = ThreadPoolExecutor(most, CALL_THREADS) if in_threads else None

    def start(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        scope: CallScope | None,
        *,
        on_loop: bool = False,
        first: bool = False,
    ) -> SlowCall:
        call = SlowCall(function, arguments, scope, on_loop or self._pool is None)
        with self._lock:
            self._waiting.insert(0 if first else len(self._waiting), call)
            self._start_more()
        return call

    def wait(self, call: SlowCall) -> None:
        """Until the call has ended, or the attempt has a fault."""
        with self._lock:
            call.is_awaited = True
            while not call.has_ended and self._attempt.fault is None:
                self._start_more()
                self._changed.wait()
            self._held_bytes -= call.held_bytes
            self._start_more()

    async def outwait_coroutines(self, seconds: float) -> None:
        """Until those that the attempt has now are done, or none of them has ended for so long."""
        ended = left = set(self._attempt.coroutines)
        while ended and left:
            ended, left = await asyncio.wait(left, timeout=seconds)

    def close(self) -> None:
        """After a failure, some calls may never end, and the error must not wait for them."""
        with self._lock:
            self._waiting.clear()
            self._is_closed, self._attempt.on_fault = True, None
        for task in list(self._tasks.values()):
            task.get_loop().call_soon_threadsafe(task.cancel)
        if self._pool is not None:
            self._pool.shutdown(wait=False)

    def _wake(self) -> None:
        with self._lock:
            self._changed.notify()

    def _start_more(self) -> None:
        waiting = self._waiting
        while waiting and self._in_flight < self._most:
            if self._held_bytes >= _HELD_BYTES and not waiting[0].is_awaited:
                return
            call = waiting.popleft()
            self._in_flight += 1
            if call.on_loop:
                self._hand_to_loop(call, call.function, call.arguments)
            else:
                assert self._pool is not None
                self._pool.submit(call.context.run, self._run_in_thread, call)

    def _run_in_thread(self, call: SlowCall) -> None:
        try:
            call.gatherer.feed(call.function(*call.arguments))
        except NeedsAwaiting as returned:
            call.context, result = copy_context(), returned.result
            self._hand_to_loop(call, lambda: result, ())
            return
        except BaseException as error:
            call.error = error
        self._end(call)

    def _hand_to_loop(
        self, call: SlowCall, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        loop, thread = _loop_of(os.getpid())
        if threading.get_ident() != thread.ident:
            loop.call_soon_threadsafe(self._hand_to_loop, call, function, arguments)
        elif not self._is_closed:
            running = self._run_on_loop(call, function, arguments)
            self._tasks[call] = asyncio.Task(running, loop=loop, context=call.context)

    async def _run_on_loop(
        self, call: SlowCall, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        try:
            result = function(*arguments)
            if asyncio.isfuture(result) and result.get_loop() is not asyncio.get_running_loop():
                raise InputError(
                    "a future was returned that was made outside of the mapper's event loop; "
                    "make the function an `async def`, and await the future in it"
                )
            while result is not None and type(result) is not list and inspect.isawaitable(result):
                result = await result
            if isinstance(result, AsyncIterable):
                async for pair in result:
                    call.gatherer.feed([pair])
            else:
                call.gatherer.feed(result)
        except asyncio.CancelledError as error:  # the job's own doing, or nobody is waiting
            call.error = RuntimeError("the call was cancelled").with_traceback(error.__traceback__)
        except BaseException as error:
            call.error = error
        del self._tasks[call]
        self._end(call)

    def _end(self, call: SlowCall) -> None:
        call.gatherer.flush()
        call.arguments, call.held_bytes = (), call.gatherer.flushed_bytes
        if call.scope is not None:
            call.scope.close()
            call.held_bytes += call.scope.deferred_bytes
        with self._lock:
            call.has_ended = True
            self._in_flight -= 1
            self._held_bytes += call.held_bytes
            self._start_more()
            if call.is_awaited:
                self._changed.notify()


def _in_callers_context(run_in_executor: Callable[..., Any]) -> Callable[..., Any]:
    """As `asyncio.to_thread` does, so that the function works for the same record."""

    def run(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        if executor is None or type(executor) is ThreadPoolExecutor:
            return run_in_executor(executor, copy_context().run, func, *args)
        return run_in_executor(executor, func, *args)

    return run


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    task, scope = asyncio.Task(coroutine, loop=loop, **options), current_scope.get()
    code = getattr(coroutine, "cr_code", None)
    if scope and scope.attempt.job is not None and code and not is_library(code.co_filename):
        scope.attempt.coroutines.add(task)
        task.add_done_callback(scope.attempt.coroutines.discard)
    return task


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A loop stops at `sys.exit` in any of its tasks. Nothing that waits for it would ever end."""
    while not loop.is_closed():
        try:
            loop.run_forever()
            raise RuntimeError("the job's code stopped the event loop, which its tasks share")
        except BaseException as error:
            scopes.attempt.fail(error)


_starting = threading.Lock()


def _loop_of(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    with _starting:
        return _start_loop(pid)


@cache
def _start_loop(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """One for each process, in its own thread, so that it goes on while the task spills.

    It outlasts tasks, for what the job's globals have bound to it.
    """
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_make_task)
    vars(loop)["run_in_executor"] = _in_callers_context(loop.run_in_executor)
    thread = threading.Thread(target=_keep_running, args=[loop], name=CALL_THREADS, daemon=True)
    with scopes.outlasting_tasks():
        thread.start()
    return loop, thread
