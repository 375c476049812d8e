"""Owners for what a node does in the background: asyncio tasks, and threads for blocking calls."""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_LAST_WRITE_SECONDS = 2.0  # a disk that takes longer is taken to hang


class Tasks:
    """Owns tasks that come and go. Unlike a TaskGroup, it can give up on one that hangs."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False
        self.crash: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """The first exception that escaped a task. It is a bug, and ends the node."""

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        if self._closed:
            task.cancel()
        return task

    def fail(self, error: BaseException) -> None:
        if not self.crash.done():
            self.crash.set_result(error)

    async def close(self, timeout_seconds: float) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)


class Threads:
    """A thread pool that, unlike the standard one, lets the process exit while a call hangs."""

    def __init__(self, limit: int) -> None:
        self._unstarted = limit
        self._idle = threading.Semaphore(0)
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()

    def run(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Queue a call. Calls begin in the order given, and one that has begun always goes on."""
        future: Future[T] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._calls.put((future, lambda: function(*arguments)))
        if not self._idle.acquire(blocking=False) and self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._serve, daemon=True).start()
        return asyncio.wrap_future(future)

    async def write(self, function: Callable[..., T], *arguments: object) -> T:
        """Like `run`, but if cancelled it lets the call end, so that its files can be removed."""
        future = self.run(function, *arguments)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            await asyncio.wait([future], timeout=_LAST_WRITE_SECONDS)
            raise

    async def catch_up(self) -> None:
        """Wait for the calls that have been queued so far."""
        loop = asyncio.get_running_loop()
        for future in self._unfinished.copy():
            ended = asyncio.Event()
            future.add_done_callback(partial(_wake, loop, ended))
            await ended.wait()

    def _serve(self) -> None:
        while True:
            _call(*self._calls.get())
            self._idle.release()


def _wake(loop: asyncio.AbstractEventLoop, event: asyncio.Event, _: object) -> None:
    with suppress(RuntimeError):  # the loop has closed meanwhile
        loop.call_soon_threadsafe(event.set)


def _call(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
