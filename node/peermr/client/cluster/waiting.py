"""Waiting for things that may not end by themselves: frozen nodes, threads, and sibling tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, TypeVarTuple

from peermr.errors import ClusterUnreachable
from peermr.net.live_requests import LiveRequests
from peermr.net.remote import Remote
from peermr.storage.outages import brief_patience
from peermr_protocol.records.messages import Status

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


# Once some nodes have answered, the others get this long after the last, and longer on a slow link.
_STRAGGLER_SECONDS = 3.0
_STRAGGLER_FACTOR = 3.0


class LiveNodes:
    """The roster as last heard. A request to a node ends as soon as the coordinator gives it up."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.addresses: tuple[str, ...] = ()
        self.slow: set[str] = set()  # those that a transfer has passed over
        self._late: set[str] = set()  # those that `ask_all` has stopped waiting for
        self._requests = LiveRequests()

    def update(self, status: Status) -> None:
        alive = [node for node in status.nodes if node.alive]
        usable = [node for node in alive if node.answers_requests] or alive
        self.addresses = tuple(sorted(node.address for node in usable))
        self._requests.keep_only(self.addresses)

    async def request(self, address: str, request: Awaitable[T]) -> T:
        async with self._requests.to(address):
            if address not in self.addresses:
                self._requests.keep_only(self.addresses)
            return await request

    async def ask_all(self, question: Callable[[str], Awaitable[T]]) -> dict[str, T]:
        """The answers of those that answer in good time. ClusterUnreachable if none does.

        A node that was late for one question is not asked the next, so it delays a job only once.
        """
        asked = [node for node in self.addresses if node not in self._late]
        answers: dict[str, T] = {}
        causes = ["no node is alive"]
        loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)

        async def ask(address: str) -> None:
            asked_at = loop.time()
            try:
                answers[address] = await self.request(address, question(address))
            except ClusterUnreachable as error:
                causes.append(str(error))
            else:
                seconds = _STRAGGLER_SECONDS + _STRAGGLER_FACTOR * (loop.time() - asked_at)
                if not limit.expired():
                    limit.reschedule(loop.time() + seconds)

        try:
            async with limit:
                await for_each(asked, ask, at_once=32)
        except TimeoutError:
            self._late.update(node for node in asked if node not in answers)
        if not answers:
            self._late.clear()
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


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel them, and wait until they have ended in whatever way."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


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
