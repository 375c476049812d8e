"""The executor that `cluster.executor()` gives."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from peermr.calls.dispatcher import Dispatcher
from peermr.calls.futures import Submitter
from peermr.calls.iterating import Pieces, results_of
from peermr.calls.sweeps import Sweep
from peermr.habits import OF_AN_EXECUTOR, no_attribute
from peermr.job.definition import is_async
from peermr_protocol.records.spec import Needs

P = ParamSpec("P")
T = TypeVar("T")


class ClusterExecutor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls run on a cluster, from `Cluster.executor`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        max_workers: int | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        needs: Needs,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._dispatcher = dispatcher
        first = initializer and dispatcher.payloads.of_initializer(initializer, tuple(initargs))
        self._setups = dispatcher.setups.apart(first or None)
        self._lane = dispatcher.new_lane(max_workers, needs)
        self._lane.is_awaited_at_exit = True
        self._submitter = Submitter(self._lane, dispatcher.payloads, self._setups)
        self._has_limit = max_workers is not None
        self._is_shut_down = False

    if not TYPE_CHECKING:  # a type checker must go on reporting these mistakes

        def __getattr__(self, name):
            raise no_attribute(self, name, OF_AN_EXECUTOR)

    @property
    def _max_workers(self) -> int:
        """Dask and other libraries that take an executor read this of the standard ones."""
        return self._lane.slots

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Have a node call `fn`, with its arguments and its globals as they are now.

        >>> executor.submit(pow, 2, 10).result()
        1024
        """
        self._check()
        return self._submitter.submit(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Call `fn` on every item, and give the results in order.

        The iterables are read at once. With `buffersize`, they are read only that many times
        `chunksize` items ahead of the results that were taken. Otherwise `chunksize` does nothing,
        because calls are batched by their measured time.

        >>> list(executor.map(pow, [2, 3], [5, 2]))
        [32, 9]
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        self._check()
        deadline = None if timeout is None else time.monotonic() + timeout
        pieces: Pieces = SimpleQueue()
        concurrency = 1 if self._has_limit and is_async(fn) else None
        sweep = Sweep(
            self._lane,
            self._setups,
            fn,
            iterables,
            pieces.put,
            is_eager=True,
            concurrency=concurrency,
        )
        results = results_of(sweep, pieces, deadline=deadline)
        try:
            sweep.reader.read_now(buffersize and buffersize * chunksize)
        except BaseException:
            sweep.stop()
            raise
        return results if buffersize is None else _refilling(sweep, results)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Ctrl-C during the wait ends the running ones too."""
        self._is_shut_down = True
        if self._dispatcher.is_inherited:
            return
        if cancel_futures:
            self._lane.cancel_waiting()
        if wait and not self._dispatcher.is_on_its_thread:  # a callback cannot wait for itself
            try:
                self._lane.wait()
            except KeyboardInterrupt:
                self.kill_workers()
                raise

    def kill_workers(self) -> None:
        """Shut down, and end all calls, even the running ones. They raise CancelledError."""
        self._is_shut_down = True
        self._dispatcher.post(self._lane.abandon)

    terminate_workers = kill_workers

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):  # which a process pool's workers would get too
            self.kill_workers()
        self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """As `with`, but the loop runs during the wait. Cancelling ends the calls."""
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            self.kill_workers()
        try:
            await asyncio.to_thread(self.shutdown)
        except asyncio.CancelledError:
            self.kill_workers()
            raise

    def _check(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        self._dispatcher.check()


def _refilling(sweep: Sweep, results: Iterator[T]) -> Iterator[T]:
    try:
        for result in results:
            yield result
            sweep.reader.read_now(1)
    finally:
        sweep.stop()
