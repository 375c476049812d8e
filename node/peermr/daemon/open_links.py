"""The node's open links, by the numbers that the state machine knows them under."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable

from peermr.daemon.concurrency import Tasks
from peermr.errors import ClusterUnreachable, Refused
from peermr.net.link import CLOSE_SECONDS, Link, pack_message
from peermr.net.remote import Remote
from peermr_protocol.events import Event, LinkClosed, Received
from peermr_protocol.records.messages import Message
from peermr_protocol.wire import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = MAX_MESSAGE_BYTES + (64 << 20)
_STALL_SECONDS = 60.0  # with a second more for each 100 kB of the message


class _Line:
    """A link that is open or opening, and what waits to be sent on it."""

    def __init__(self) -> None:
        self.queue: deque[bytes] = deque()
        self.queued_bytes = 0
        self.wakeup = asyncio.Event()
        self.closing = False
        self.complaint = ""
        self.task: asyncio.Task[None]


class OpenLinks:
    def __init__(self, feed: Callable[[Event], None], remote: Remote, tasks: Tasks) -> None:
        self._feed = feed
        self._remote = remote
        self._tasks = tasks
        self._lines: dict[int, _Line] = {}
        self._flushing: set[asyncio.Task[None]] = set()
        self._accepted = itertools.count(-1, -1)

    def dial(self, number: int, address: str) -> None:
        line = self._lines[number] = _Line()
        line.task = self._tasks.start(self._dial(number, line, address))

    async def accept(self, link: Link) -> None:
        """Serve a link that another has opened, until it closes."""
        number = next(self._accepted)
        line = self._lines[number] = _Line()
        line.task = self._tasks.start(self._serve(number, line, link))
        await asyncio.wait([line.task])

    def send(self, number: int, message: Message) -> None:
        line = self._lines.get(number)
        if line is None:
            return
        try:
            data = pack_message(message)
        except Refused as error:
            self.drop(number, str(error))
            return
        line.queue.append(data)
        line.queued_bytes += len(data)
        line.wakeup.set()
        if line.queued_bytes > MAX_QUEUED_BYTES:
            self.drop(number, "messages are not being read")

    def close(self, number: int) -> None:
        """Close a link after what is queued on it. The state machine hears no more of it."""
        line = self._lines.pop(number, None)
        if line is not None:
            line.closing = True
            line.wakeup.set()
            self._flushing.add(line.task)
            line.task.add_done_callback(self._flushing.discard)
            deadline = asyncio.get_running_loop().call_later(4 * CLOSE_SECONDS, line.task.cancel)
            line.task.add_done_callback(lambda _: deadline.cancel())

    def drop(self, number: int, complaint: str) -> None:
        """Close a link for a fault, and tell both the other side and the state machine."""
        if (line := self._lines.get(number)) is not None:
            line.complaint = complaint
            line.queue.clear()
            self._lose(number, complaint)

    async def close_all(self) -> None:
        for number in list(self._lines):
            self.close(number)
        if self._flushing:
            await asyncio.wait(self._flushing, timeout=CLOSE_SECONDS)

    def _lose(self, number: int, reason: str) -> None:
        if number in self._lines:
            self.close(number)
            self._feed(LinkClosed(number, reason))

    async def _dial(self, number: int, line: _Line, address: str) -> None:
        try:
            link = await self._remote.link(address)
        except ClusterUnreachable as error:
            self._lose(number, str(error).removeprefix(f"{address}: "))
        else:
            await self._serve(number, line, link)

    async def _serve(self, number: int, line: _Line, link: Link) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._write(number, line, link))
                while (message := await link.receive()) is not None:
                    if not line.closing:
                        self._feed(Received(number, message))
                line.queue.clear()
                self._lose(number, link.reason)
        finally:
            await link.close(line.complaint)
            if link.broke_protocol:
                log.warning("dropped the link with %s: %s", link.peer, link.reason)

    async def _write(self, number: int, line: _Line, link: Link) -> None:
        while line.queue or not line.closing:
            if not line.queue:
                line.wakeup.clear()
                await line.wakeup.wait()
                continue
            data = line.queue.popleft()
            try:
                async with asyncio.timeout(_STALL_SECONDS + len(data) / 100_000):
                    await link.send_packed(data)
            except TimeoutError:
                self.drop(number, "messages are not being read")
            except ClusterUnreachable:
                return  # the reading side learns why
            line.queued_bytes -= len(data)
        await link.close(line.complaint)
