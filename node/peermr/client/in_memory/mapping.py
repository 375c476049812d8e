"""The job behind `cluster.map`."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from peermr.errors import Refused
from peermr.job.definition import Job, is_async
from peermr.showing import show

if TYPE_CHECKING:  # every worker of a `map` imports this module
    from peermr.client.options import RunOptions

# These are never awaited, and to ask takes as long as a quick function does.
_PLAIN_TYPES = frozenset([type(None), bool, int, float, str, bytes, tuple, list, dict])


def mapping_job(
    function: Callable[[Any], Any], concurrency: int | None, options: "RunOptions", **needs: Any
) -> Job:
    if not callable(function):
        raise Refused(f"map takes a function and then the items, not {show(function)}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Refused("map takes a function that returns; one that yields is a mapper, for `run`")
    for name in ("output", "detach", "range", "skip_bad_records"):
        if options.get(name):
            raise Refused(f"map gives back one value for each item; for `{name}`, use `run`")

    def calling(index: int, item: Any) -> Any:
        result = function(item)
        if type(result) in _PLAIN_TYPES or not isinstance(result, Awaitable):
            return [(index, result)]
        return _paired(index, result)

    async def awaiting(index: int, item: Any) -> list[tuple[int, Any]]:
        return await _paired(index, function(item))

    mapper = awaiting if is_async(function) else calling
    mapper.__name__ = getattr(function, "__name__", type(function).__name__)  # names the job
    # The calls of a map stand alone, so what the function keeps is a cache. The search for what a
    # mapper remembers stops at peermr's own code, and so at this mapper.
    return Job(mapper=mapper, concurrency=concurrency, **needs)


async def _paired(index: int, result: Awaitable[Any]) -> list[tuple[int, Any]]:
    return [(index, await result)]
