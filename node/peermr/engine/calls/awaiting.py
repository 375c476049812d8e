"""A worker's one event loop, and running calls of async functions on it."""

import os
from collections.abc import Awaitable, Sequence
from functools import cache
from types import CoroutineType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


@cache
def loop_of_process(pid: int) -> "AbstractEventLoop":
    """The loop for all its jobs and calls, since a `per_worker` result may be bound to it."""
    import asyncio  # it takes 20 ms, which most workers are spared

    return asyncio.new_event_loop()


def result_of(value: Any) -> Any:
    """The value itself or, if it is a coroutine, its result."""
    if type(value) is not CoroutineType:
        return value
    [(result, error)] = run_all([_caught(value)])
    if error is not None:
        raise error
    return result


def run_all(awaitables: Sequence[Awaitable[Any]]) -> list[Any]:
    import asyncio

    async def gathered() -> list[Any]:
        return await asyncio.gather(*awaitables)

    if (loop := loop_of_process(os.getpid())).is_running():  # in the thread that a job gave it
        return asyncio.run_coroutine_threadsafe(gathered(), loop).result()
    return loop.run_until_complete(gathered())


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """Its result or its error. Raised, a SystemExit would stop the loop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error
