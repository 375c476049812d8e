"""Ending the requests to a node that the coordinator has lost.

A request has no deadline of its own, since a slow link or disk may take any time. It ends when its
connection breaks, or when its node is no longer on the roster, as a frozen one soon is not.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from peermr.errors import ClusterUnreachable


class LiveRequests:
    def __init__(self, grace_seconds: float = 0.0) -> None:
        """A node may be off the roster for `grace_seconds`, as all are during an election."""
        self._grace_seconds = grace_seconds
        self._requests: dict[
            asyncio.Timeout, tuple[str, float]
        ] = {}  # with when its node last lived

    def __bool__(self) -> bool:
        return bool(self._requests)

    def keep_only(self, alive: Collection[str]) -> None:
        now = time.monotonic()
        for limit, (address, alive_at) in self._requests.items():
            if address in alive:
                self._requests[limit] = address, now
            elif now - alive_at >= self._grace_seconds and not limit.expired():
                limit.reschedule(0)

    @asynccontextmanager
    async def to(self, address: str) -> AsyncIterator[None]:
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._requests[limit] = address, time.monotonic()
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise ClusterUnreachable(f"{address}: the node was lost") from None
        finally:
            del self._requests[limit]
