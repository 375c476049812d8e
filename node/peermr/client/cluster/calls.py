"""Waiting for things that may not end by themselves: frozen nodes, threads, and sibling tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar, TypeVarTuple

from peermr.errors import ClusterUnreachable
from peermr.net.remote import Remote
from peermr.storage.outages import brief_patience
from peermr_protocol.records.messages import Status

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class LiveNodes:
    """The roster as last heard. A call to a node ends as soon as the coordinator gives it up."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.addresses: tuple[str, ...] = ()
        self._calls: dict[asyncio.Timeout, str] = {}

    def update(self, status: Status) -> None:
        self.addresses = tuple(sorted(node.address for node in status.nodes if node.alive))
        for limit, address in self._calls.items():
            if address not in self.addresses and not limit.expired():
                limit.reschedule(0)

    async def call(self, address: str, call: Awaitable[T]) -> T:
        limit = asyncio.timeout(None if address in self.addresses else 0)
        try:
            async with limit:
                self._calls[limit] = address
                return await call
        except TimeoutError:
            raise ClusterUnreachable(f"{address}: the node was lost") from None
        finally:
            del self._calls[limit]

    async def ask_all(self, question: Callable[[str], Awaitable[T]]) -> dict[str, T]:
        """The answers of those that answer. ClusterUnreachable if none does."""
        answers: dict[str, T] = {}
        causes = ["no node is alive"]

        async def ask(address: str) -> None:
            try:
                answers[address] = await self.call(address, question(address))
            except ClusterUnreachable as error:
                causes.append(str(error))

        await for_each(self.addresses, ask, at_once=32)
        if not answers:
            raise ClusterUnreachable(f"no node answers at its advertised address ({causes[-1]})")
        return answers


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Act on a few items at a time. The first error stops the rest, and is raised as it is."""
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            await act(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Like `to_thread`, but a cancelled caller first waits, so that its clean-up comes last.

    To keep that wait short, the thread gives up soon on a store that does not answer.
    """

    def run() -> T:
        with brief_patience():
            return function(*arguments)

    work = asyncio.get_running_loop().run_in_executor(None, run)
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise
