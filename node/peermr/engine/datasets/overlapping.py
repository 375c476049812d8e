"""Several calls of a dataset's function in flight, with their results taken in order."""

from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from inspect import isawaitable
from typing import Any, Self

from peermr.core.pairs import NeedsAwaiting
from peermr.engine.datasets.blaming import Faults, Spot
from peermr.engine.mapping import WINDOW
from peermr.job import scopes
from peermr.job.scopes import CallScope

# From a function's result, or an iterator of what it has yielded, to a list and about its bytes.
Gather = Callable[[Any], tuple[list[Any], int]]

# Beyond one call for each that may be in flight, none waits while their inputs weigh this much.
_WAITING_BYTES = 32 << 20


def needs_loop(result: Any) -> bool:
    return isawaitable(result) or isinstance(result, AsyncIterable)


class DatasetCall:
    """One call. `subject` is its caller's, and `weight` the bytes that it holds until it ends."""

    taken_bytes = 0

    def __init__(
        self, function: Callable[[], Any], gather: Gather, spot: Spot, subject: Any, weight: int = 0
    ) -> None:
        self._function, self._gather = function, gather
        self.spot, self.subject, self.weight = spot, subject, weight
        self.made: list[Any] = []
        self.error: Exception | None = None

    def run(self) -> Any:
        result = self._function()
        return self._finish(result) if needs_loop(result) else self._keep(result)

    def feed(self, result: Any) -> None:
        """For `SlowCalls`: what `run` has returned."""
        if result is not None:
            raise NeedsAwaiting(result)

    async def _finish(self, result: Any) -> None:
        while isawaitable(result):
            result = await result
        if not isinstance(result, AsyncIterable):
            return self._keep(result)
        async for each in result:
            self._keep(Yielded([each]))
        return None

    def _keep(self, result: Any) -> None:
        made, size = self._gather(result)
        self.made += made
        self.taken_bytes += size


class Yielded(Iterator[Any]):
    """Some of what an async generator has yielded."""

    def __init__(self, values: list[Any]) -> None:
        self._values = iter(values)

    def __next__(self) -> Any:
        return next(self._values)


class Overlap:
    """At most `most` calls at once, in threads or on the worker's event loop."""

    def __init__(self, faults: Faults, most: int, *, in_threads: bool) -> None:
        from peermr.engine.slow_calls import SlowCalls  # asyncio is slow to import

        self._faults, self._most, self._attempt = faults, most, scopes.attempt
        self._calls = SlowCalls(self._attempt)
        self._calls.allow(most, in_threads=in_threads)
        faults.position.has_calls_in_flight = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.close()

    def in_order(self, calls: Iterable[DatasetCall]) -> Iterator[DatasetCall]:
        """Run the calls, and yield each when it has ended. An error of `calls` waits its turn."""
        pending: deque[tuple[DatasetCall, Any]] = deque()
        rest, weight, failure = iter(calls), 0, None
        while True:
            try:
                call = next(rest)
            except StopIteration:
                break
            except Exception as error:  # whoever stops before its item must not meet it
                failure = error
                break
            pending.append((call, self._start(call)))
            weight += call.weight
            while pending and (pending[0][1].has_ended or self._is_full(len(pending), weight)):
                weight -= pending[0][0].weight
                with self._faults.elsewhere():
                    yield self._ended(*pending.popleft())
        with self._faults.elsewhere():
            while pending:
                yield self._ended(*pending.popleft())
        if failure is not None:
            raise failure

    def again(self, call: DatasetCall) -> DatasetCall:
        """Make a call out of turn, and wait for it."""
        return self._ended(call, self._start(call, first=True))

    def run(self, function: Callable[[], Any], gather: Gather) -> list[Any]:
        call = self.again(DatasetCall(function, gather, self._faults.here(), None))
        if call.error is not None:
            raise call.error
        return call.made

    def _is_full(self, pending: int, weight: int) -> bool:
        return pending > WINDOW * self._most or (pending > self._most and weight > _WAITING_BYTES)

    def _start(self, call: DatasetCall, *, first: bool = False) -> Any:
        scope = CallScope(self._attempt, call.spot.info)
        return self._calls.start(call.run, (), scope, first=first, gatherer=call)

    def _ended(self, call: DatasetCall, slow: Any) -> DatasetCall:
        if not slow.has_ended:
            self._calls.wait(slow)
        if self._attempt.fault is not None:
            self._faults.position.enter(None)
            raise self._attempt.fault
        try:
            self._calls.settle(slow)
        except Exception as error:
            call.error = error
            self._faults.drop(slow.scope, error, was_alone=False)
        else:
            slow.scope.keep()
        return call
