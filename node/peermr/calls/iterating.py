"""A sweep's results, for `for` and for `async for`."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import repeat, starmap
from queue import Empty, SimpleQueue
from typing import Any

from peermr.calls.bundles import RaisedByCall, ResultRange
from peermr.calls.dispatcher import Dispatcher
from peermr.calls.reading import SweepEnding
from peermr.calls.sweeps import Sweep

Pieces = SimpleQueue[ResultRange | SweepEnding]


def imap(
    dispatcher: Dispatcher,
    function: Any,
    iterables: tuple[Iterable[Any], ...],
    return_exceptions: bool,
    **options: Any,
) -> Generator[Any, None, None]:
    """A generator of results. The calls begin at once, and end when it is closed or dropped."""

    def started() -> Generator[Any, None, None]:
        pieces: Pieces = SimpleQueue()
        sweep = _sweep_of(dispatcher, function, iterables, pieces.put, options)
        try:
            _start_reading(sweep)
            yield
            yield from results_of(sweep, pieces, return_exceptions=return_exceptions)
        finally:
            sweep.stop()

    next(generator := started())
    return generator


async def imap_async(
    dispatcher: Dispatcher,
    function: Any,
    iterables: tuple[Iterable[Any] | AsyncIterable[Any], ...],
    return_exceptions: bool,
    **options: Any,
) -> AsyncGenerator[Any, None]:
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[ResultRange | SweepEnding] = asyncio.Queue()

    def deliver(piece: ResultRange | SweepEnding) -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

    bridges = {n: _Bridge(each) for n, each in enumerate(iterables) if hasattr(each, "__aiter__")}
    inputs: Any = tuple(bridges.get(n, each) for n, each in enumerate(iterables))
    sweep = _sweep_of(dispatcher, function, inputs, deliver, options)
    try:
        _start_reading(sweep)
        while not isinstance(piece := await pieces.get(), SweepEnding):
            count = len(piece.values)
            for value in _values_of(piece, return_exceptions):
                yield value
            sweep.consumed(count, piece.size)
        if piece.error is not None:
            raise piece.error
    finally:
        sweep.stop()
        for bridge in bridges.values():
            bridge.close()


def results_of(
    sweep: Sweep,
    pieces: Pieces,
    *,
    return_exceptions: bool = False,
    deadline: float | None = None,
) -> Generator[Any, None, None]:
    def next_piece() -> ResultRange | SweepEnding:
        try:
            return pieces.get(timeout=deadline and max(0, deadline - time.monotonic()))
        except Empty:
            raise TimeoutError from None
        except KeyboardInterrupt:  # in a notebook, the next cell would wait for their slots
            sweep.kill()
            raise

    try:
        while not isinstance(piece := next_piece(), SweepEnding):
            count = len(piece.values)
            yield from _values_of(piece, return_exceptions)
            sweep.consumed(count, piece.size)
        if piece.error is not None:
            raise piece.error
    finally:
        sweep.stop()


def _values_of(piece: ResultRange, return_exceptions: bool) -> Iterable[Any]:
    """The piece's results. It gives up each, so that one which the consumer drops is freed."""
    piece.values.reverse()
    values = starmap(piece.values.pop, repeat((), len(piece.values)))
    return _with_errors(values, return_exceptions) if piece.has_errors else values


def _with_errors(values: Iterable[Any], return_exceptions: bool) -> Iterator[Any]:
    for value in values:
        if type(value) is not RaisedByCall:
            yield value
        elif return_exceptions:
            yield value.error
        else:
            raise value.error


def _sweep_of(
    dispatcher: Dispatcher,
    function: Any,
    iterables: tuple[Iterable[Any], ...],
    deliver: Callable[[ResultRange | SweepEnding], object],
    options: dict[str, Any],
) -> Sweep:
    if not iterables:
        raise TypeError("imap takes a function and at least one iterable")
    lane = dispatcher.new_lane(None, options.pop("needs"))
    return Sweep(lane, dispatcher.setups, function, iterables, deliver, **options)


def _start_reading(sweep: Sweep) -> None:
    run = contextvars.copy_context().run
    threading.Thread(
        target=run, args=(sweep.reader.read_as_needed,), name="peermr-imap", daemon=True
    ).start()


class _Bridge:
    """An async iterable, for a thread that is not its loop's."""

    def __init__(self, items: Any) -> None:
        self._items = aiter(items)
        self._loop = asyncio.get_running_loop()
        self._taking: asyncio.Task[Any] | None = None
        self._is_closed = False

    def __iter__(self) -> Iterator[Any]:
        while True:
            taken: Future[list[Any]] = asyncio.run_coroutine_threadsafe(self._take(), self._loop)
            if not (items := taken.result()):
                return
            yield from items

    def close(self) -> None:
        self._is_closed = True
        if self._taking is not None:
            self._taking.cancel()

    async def _take(self) -> list[Any]:
        self._taking = asyncio.current_task()
        with suppress(StopAsyncIteration):
            return [] if self._is_closed else [await anext(self._items)]
        return []
