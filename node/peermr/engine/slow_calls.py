"""CONCURRENCY: several calls of a mapper in flight, in threads or as coroutines.

A call only gathers its pairs and counts. They are taken over on the task's own thread, in input
order, so a job gives what it would give with one call at a time.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from peermr.engine.mapping import Arguments, Mapper
from peermr.engine.position import Position
from peermr.engine.profiling import CALL_THREADS
from peermr.engine.sort import Batcher, Collector
from peermr.job import task_context
from peermr.job.definition import Step
from peermr.job.task_context import SlowCall, slow_call

# Calls that have ended wait for an earlier one that has not. With room for this many times
# CONCURRENCY, one call may take that many times as long as the others, and hold none of them up.
_WINDOW = 8


class _Outcome:
    """What one call yielded, counted and raised."""

    def __init__(self) -> None:
        self.call = SlowCall(replace(task_context.task()))
        self.error: BaseException | None = None
        self._pairs: list[Arguments] = []

    def gatherer(self) -> Batcher:
        """It copies each pair as it is yielded."""
        pairs = self._pairs
        return Batcher(lambda keys, values: pairs.extend(zip(keys, values, strict=True)))

    def take(self) -> list[Arguments]:
        if self.error is not None:
            raise self.error
        for name, amount in self.call.counters.items():
            task_context.count(name, amount)
        for deferred in self.call.deferred:
            deferred()
        return self._pairs


@dataclass
class _Pending:
    outcome: Future[_Outcome]
    place: Position
    batch: Arguments | None  # a batch's records, to map them one by one if it fails
    afterwards: list[Callable[[], None]] = field(default_factory=list)


class SlowMapper(Mapper):
    def __init__(
        self, step: Step, collector: Collector, position: Position, skips: float, scratch: Path
    ) -> None:
        super().__init__(step, collector, position, skips, scratch)
        self._calls = (_Coroutines if step.is_async else _Threads)(step.calls_at_once)
        self._window = _WINDOW * step.calls_at_once
        self._pending: deque[_Pending] = deque()

    def run_hook(self, hook: Callable[[], Any]) -> None:
        """An async mapper's hooks run on its loop, which a client session needs to be made on."""
        if self._step.is_async:
            self._collector.feed(self._calls.start(hook, (), _Outcome()).result().take())
        else:
            super().run_hook(hook)

    def in_turn(self, action: Callable[[], None]) -> None:
        if self._pending:
            self._pending[-1].afterwards.append(action)
        else:
            action()

    def finish(self) -> None:
        while self._pending:
            self._take_oldest()

    def close(self) -> None:
        for pending in self._pending:
            pending.outcome.cancel()
        self._calls.close()

    def _map_each(self, records: Iterator[Arguments]) -> None:
        assert self._step.mapper is not None
        for record in records:
            self._start(self._step.mapper, record, None)

    def _map_together(
        self, batch_mapper: Callable[..., Any], keys: list[Any], values: list[Any]
    ) -> None:
        self._position.at_batch(keys[0], values[0], len(keys))
        batch = (keys.copy(), values.copy()) if self._skips else None
        self._start(batch_mapper, (keys, values), batch)

    def _start(
        self, function: Callable[..., Any], call: Arguments, batch: Arguments | None
    ) -> None:
        place = self._position.pinned()
        self._pending.append(_Pending(self._calls.start(function, call, _Outcome()), place, batch))
        if len(self._pending) > self._window:
            self._take_oldest()

    def _take_oldest(self) -> None:
        pending = self._pending[0]
        outcome = pending.outcome.result()
        with self._position.back_at(pending.place):
            if not self._skips:
                self._collector.feed(outcome.take())
            elif (error := self._attempt(outcome.take, ())) is not None:
                if pending.batch is None:
                    self._skip(error)
                else:
                    self._map_one_by_one(partial(self._call_alone, outcome.call), *pending.batch)
        for action in self._pending.popleft().afterwards:
            action()

    def _call_alone(self, failed: SlowCall, *call: Any) -> list[Arguments]:
        assert self._step.batch_mapper is not None
        outcome = _Outcome()
        outcome.call.info = failed.info
        return self._calls.start(self._step.batch_mapper, call, outcome).result().take()


class _Threads:
    def __init__(self, most: int) -> None:
        self._pool = ThreadPoolExecutor(most, CALL_THREADS)

    def start(
        self, function: Callable[..., Any], call: tuple[Any, ...], outcome: _Outcome
    ) -> Future[_Outcome]:
        return self._pool.submit(contextvars.copy_context().run, self._run, function, call, outcome)

    def close(self) -> None:
        # After a failure, some calls may never end, and the error must not wait for them.
        self._pool.shutdown(wait=False)

    def _run(
        self, function: Callable[..., Any], call: tuple[Any, ...], outcome: _Outcome
    ) -> _Outcome:
        slow_call.set(outcome.call)
        gatherer = outcome.gatherer()
        try:
            gatherer.feed(function(*call))
            gatherer.flush()
        except BaseException as error:
            outcome.error = error
        return outcome


class _Coroutines:
    def __init__(self, most: int) -> None:
        self._loop = _loop_of(os.getpid())
        self._room = asyncio.Semaphore(most)

    def start(
        self, function: Callable[..., Any], call: tuple[Any, ...], outcome: _Outcome
    ) -> Future[_Outcome]:
        return asyncio.run_coroutine_threadsafe(self._run(function, call, outcome), self._loop)

    def close(self) -> None:
        """The loop stays, for what the job's globals have bound to it."""

    async def _run(
        self, function: Callable[..., Any], call: tuple[Any, ...], outcome: _Outcome
    ) -> _Outcome:
        async with self._room:
            slow_call.set(outcome.call)
            gatherer = outcome.gatherer()
            try:
                result = function(*call)
                if inspect.isawaitable(result):
                    result = await result
                if inspect.isasyncgen(result):
                    async for pair in result:
                        gatherer.feed([pair])
                else:
                    gatherer.feed(result)
                gatherer.flush()
            except asyncio.CancelledError as error:  # the job's own doing, or nobody is waiting
                outcome.error = RuntimeError("the call was cancelled")
                outcome.error.__traceback__ = error.__traceback__
            except BaseException as error:
                outcome.error = error
        return outcome


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, in its own thread, so that it goes on while the task spills."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=CALL_THREADS, daemon=True).start()
    return loop
