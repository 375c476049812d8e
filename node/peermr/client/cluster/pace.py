"""Passing over the nodes with which blocks travel far more slowly than with another.

Only a comparison tells a slow node from a slow link of the client's own, where changing nodes
would gain nothing. If no transfer has given one yet, some padding is timed.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Self, TypeVar

from peermr.client.cluster.waiting import LiveNodes, stop
from peermr.errors import ClusterUnreachable

T = TypeVar("T")

# A transfer is late once it has taken this many times as long as with another node, and a margin.
_LATE_FACTOR = 4.0
LATE_MARGIN_SECONDS = 0.5
_LOOK_SECONDS = 0.2
# The time of a smaller transfer is mostly its round trip, and says little about a large one.
_TELLING_BYTES = 256 << 10
_PADDING_SHARE = 16  # where the client's own link is slow, padding only adds to its load
_PADDED_NODES = 3


class TooSlow(Exception):
    pass


class Pace:
    """The speeds of the transfers in one direction. `pad(node, size)` moves padding that way."""

    def __init__(self, nodes: LiveNodes, pad: Callable[[str, int], Awaitable[None]]) -> None:
        self._nodes = nodes
        self._pad = pad
        self._seconds_per_byte: dict[str, float] = {}  # in each node's last transfer
        self._padding: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await stop(*self._padding.values())

    async def transfer(
        self, node: str, size: int, request: Callable[[], Awaitable[T]], others: Sequence[str]
    ) -> T:
        """Move bytes to or from a node. TooSlow if one of the `others` is far quicker."""
        began_at = time.monotonic()
        result = await self._unless_late(node, size, request, others, math.inf)
        if size >= _TELLING_BYTES:
            self._seconds_per_byte[node] = (time.monotonic() - began_at) / size
        return result

    async def copy(
        self, node: str, size: int, request: Callable[[], Awaitable[None]], others: Sequence[str]
    ) -> None:
        """Have a node copy bytes from another. TooSlow if the client sends them far quicker."""
        await self._unless_late(node, size, request, others, self._quickest([node]))

    async def _unless_late(
        self,
        node: str,
        size: int,
        request: Callable[[], Awaitable[T]],
        others: Sequence[str],
        own_pace: float,
    ) -> T:
        """Make a request, or raise TooSlow. That takes a quicker rival, so one node is left."""
        began_at = time.monotonic()
        task = asyncio.create_task(self._request(node, request))
        try:
            while not (await asyncio.wait([task], timeout=_LOOK_SECONDS))[0]:
                rivals = [other for other in others if other not in self._nodes.slow]
                seconds = time.monotonic() - began_at - LATE_MARGIN_SECONDS
                pace = seconds / _LATE_FACTOR / max(size, 1)
                if pace > own_pace:  # it is the other end that is slow
                    raise TooSlow
                if pace > self._quickest(rivals):
                    self._nodes.slow.add(node)
                    raise TooSlow
                if self._quickest(rivals) == math.inf:
                    padding_bytes = max(size, _TELLING_BYTES) // _PADDING_SHARE
                    self._send_padding(rivals[:_PADDED_NODES], padding_bytes)
        finally:
            if not task.done():
                await stop(task)
        return task.result()

    async def _request(self, node: str, request: Callable[[], Awaitable[T]]) -> T:
        return await self._nodes.request(node, request())

    def _quickest(self, nodes: Sequence[str]) -> float:
        return min((self._seconds_per_byte.get(node, math.inf) for node in nodes), default=math.inf)

    def _send_padding(self, nodes: Sequence[str], size: int) -> None:
        async def pad(node: str) -> None:
            began_at = time.monotonic()
            with suppress(ClusterUnreachable):
                await self._nodes.request(node, self._pad(node, size))
                self._seconds_per_byte.setdefault(node, (time.monotonic() - began_at) / size)

        for node in nodes:
            if node not in self._padding:
                self._padding[node] = asyncio.create_task(pad(node))
