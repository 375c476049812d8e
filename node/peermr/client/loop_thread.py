"""An event loop in a thread of its own."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from peermr.errors import Refused

T = TypeVar("T")


class LoopThread:
    """Runs coroutines for any thread, also for one whose own loop is running, as in Jupyter."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="peermr", daemon=True)
        self._thread.start()
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that has the thread."""
        return os.getpid() != self._pid

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine and wait for it. Ctrl-C cancels it, and is raised once it has ended."""
        if self.is_inherited:
            coroutine.close()
            raise Refused("a forked process cannot use its parent's cluster; let it connect anew")
        if self.is_closed:
            coroutine.close()
            raise Refused("the cluster is closed; use it inside its `with` block")
        tasks: list[asyncio.Task[T]] = []
        ended: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

        def start() -> None:
            tasks.append(self._loop.create_task(coroutine))
            tasks[0].add_done_callback(ended.set_result)

        self._loop.call_soon_threadsafe(start)
        try:
            ended.result()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            ended.result()
            raise
        if tasks[0].cancelled():
            raise Refused("the cluster was closed during the call")
        return tasks[0].result()

    def close(self, last: Coroutine[Any, Any, None]) -> None:
        """Cancel other threads' calls, run `last`, and stop."""

        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await last

        try:
            self.call(finish())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
