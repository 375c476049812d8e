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
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from peermr.core.sorting import PairBatcher
from peermr.engine.calls.awaiting import loop_of_process
from peermr.engine.profiling import CALL_THREADS
from peermr.engine.sort import Collector, NeedsAwaiting
from peermr.errors import InputError
from peermr.job import scopes
from peermr.job.scopes import AttemptScope, CallScope, current_scope
from peermr.job.tracebacks import is_library

# No further call starts while the results that wait for an earlier one weigh this much.
_HELD_BYTES = 32 << 20
# A call that has ended waits no longer than this to be taken, since those after it may never end.
_NAP_SECONDS = 0.1
# The usual types are named, since the checks for an abstract one take as long as a quick call.
_NEVER_AWAITED = (AsyncGeneratorType, list, type(None))
_ASYNC_ITERABLES = (AsyncGeneratorType, AsyncIterable)


class SlowCall:
    """One call of a function, and what it yielded or raised. With no scope, it has its caller's."""

    error: BaseException | None = None
    held_bytes = 0
    has_ended = False

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        scope: CallScope | None,
        on_loop: bool,
        gatherer: Any = None,
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.scope = scope
        self.on_loop = on_loop
        self.context = copy_context()
        if scope is not None:
            self.context.run(current_scope.set, scope)
        full_batches: list[tuple[list[Any], list[Any]]] = []
        self.full_batches = full_batches
        # It copies each pair as it is yielded.
        self.gatherer = gatherer or PairBatcher(lambda *batch: full_batches.append(batch), False)


class SlowCalls:
    """Starts calls in the order given, as there is room for them. It serves one attempt."""

    def __init__(self, attempt: AttemptScope) -> None:
        self._attempt = attempt
        self._most = 1
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[SlowCall] = deque()
        self._in_flight = 0
        self._ended_bytes = self._taken_bytes = 0  # only the task's own thread writes the second
        self._tasks: dict[SlowCall, asyncio.Task[None]] = {}
        self._awaited: SlowCall | None = None
        self._is_closed = False
        self._loop: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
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
        gatherer: Any = None,
    ) -> SlowCall:
        """A `gatherer` takes the result in place of a PairBatcher: it has `feed`, `taken_bytes`."""
        call = SlowCall(function, arguments, scope, on_loop or self._pool is None, gatherer)
        if first:
            with self._lock:
                self._waiting.appendleft(call)
        else:
            self._waiting.append(call)  # with no lock: a call that ends after this sees it
        if self._in_flight < self._most:
            self.fill()
        return call

    def fill(self) -> None:
        """Start the calls that there is room for."""
        with self._lock:
            self._start_more()

    def wait(self, call: SlowCall) -> None:
        """Until the call has ended, or the attempt has a fault."""
        with self._lock:
            while not call.has_ended and self._attempt.fault is None:
                self._awaited = call
                self._start_more()
                self._changed.wait(_NAP_SECONDS)
            self._awaited = None

    def settle(self, call: SlowCall) -> None:
        """Stop holding a call that has ended, and raise its error."""
        self._taken_bytes += call.held_bytes
        if call.error is not None:
            raise call.error

    def take(self, call: SlowCall, collector: Collector) -> None:
        """Pass on the pairs of a call that has ended, or raise its error."""
        self.settle(call)
        for keys, values in call.full_batches:
            collector.feed(zip(keys, values, strict=True))
        collector.take(call.gatherer)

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
            held_bytes = self._ended_bytes - self._taken_bytes
            if held_bytes >= _HELD_BYTES and waiting[0] is not self._awaited:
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
        loop, thread = self._loop = self._loop or _loop_of(os.getpid())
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
            if type(result) is CoroutineType:
                result = await result
            while type(result) not in _NEVER_AWAITED and inspect.isawaitable(result):
                if asyncio.isfuture(result) and result.get_loop() is not asyncio.get_running_loop():
                    raise InputError(
                        "a future was returned that was made outside of the mapper's event loop; "
                        "make the function an `async def`, and await the future in it"
                    )
                result = await result
            if type(result) is not list and isinstance(result, _ASYNC_ITERABLES):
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
        call.arguments, call.held_bytes = (), call.gatherer.taken_bytes
        if call.scope is not None:
            call.scope.close()
            call.held_bytes += call.scope.deferred_bytes
        with self._lock:
            call.has_ended = True
            self._in_flight -= 1
            self._ended_bytes += call.held_bytes
            self._start_more()
            if (awaited := self._awaited) is None or not awaited.has_ended:
                return
            # To wake the task's thread costs more than a quick call does. So it sleeps on while
            # there are enough calls to start, and then takes many results at once.
            if self._in_flight < self._most or len(self._waiting) < self._most:
                self._awaited = None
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
    """Run the process's loop in a thread for good, so that it goes on while a task spills."""
    loop = loop_of_process(pid)
    loop.set_task_factory(_make_task)
    vars(loop)["run_in_executor"] = _in_callers_context(loop.run_in_executor)
    thread = threading.Thread(target=_keep_running, args=[loop], name=CALL_THREADS, daemon=True)
    with scopes.outlasting_tasks():
        thread.start()
    return loop, thread
