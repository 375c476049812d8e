"""The event loop on which a worker runs calls of async functions."""

from collections.abc import Awaitable, Sequence
from types import CoroutineType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_loop: "AbstractEventLoop | None" = None  # for life, as a `per_worker` result may be bound to it


def result_of(value: Any) -> Any:
    """What a function returned, or else what its coroutine does."""
    if type(value) is not CoroutineType:
        return value
    [(result, error)] = run_all([_caught(value)])
    if error is not None:
        raise error
    return result


def run_all(awaitables: Sequence[Awaitable[Any]]) -> list[Any]:
    import asyncio  # it takes 20 ms, which most workers are spared

    global _loop
    _loop = _loop or asyncio.new_event_loop()
    tasks = [asyncio.ensure_future(each, loop=_loop) for each in awaitables]
    return _loop.run_until_complete(asyncio.gather(*tasks))


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A SystemExit would stop the loop, and a CancelledError would lose its traceback."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
