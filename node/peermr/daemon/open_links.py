"""The node's open links, by the numbers that the state machine knows them under."""

import asyncio
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from peermr.daemon import allocator
from peermr.daemon.concurrency import Tasks
from peermr.errors import ClusterUnreachable, Refused
from peermr.net.link import CLOSE_SECONDS, SIGN_OF_LIFE, Link, pack_message
from peermr.net.remote import Remote
from peermr_protocol.events import Event, Heard, LinkClosed, Received
from peermr_protocol.records.calls import CallMessage
from peermr_protocol.records.messages import Message
from peermr_protocol.timing import HEARTBEAT_SECONDS
from peermr_protocol.wire import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = MAX_MESSAGE_BYTES + (64 << 20)
_CALL_MESSAGES_PER_TRIM = 1000  # their buffers leave holes in the heap, 4 MB for a million calls
_QUIET_SECONDS = 2 * HEARTBEAT_SECONDS
_REPEAT_WARNING_SECONDS = 60.0  # a node of another release is probed every few seconds


class _Outbox:
    """A link that is open or opening, and what waits to be sent on it."""

    def __init__(self) -> None:
        self.queue: deque[bytes] = deque()
        self.calls: deque[bytes] = deque()  # these go only while `queue` is empty
        self.queued_bytes = 0
        self.wakeup = asyncio.Event()
        self.wrote_at = math.inf
        self.closing = False
        self.complaint = ""
        self.task: asyncio.Task[None]

    def clear(self) -> None:
        self.queue.clear()
        self.calls.clear()


class OpenLinks:
    def __init__(self, feed: Callable[[Event], None], remote: Remote, tasks: Tasks) -> None:
        self._feed = feed
        self._remote = remote
        self._tasks = tasks
        self._outboxes: dict[int, _Outbox] = {}
        self._flushing: set[asyncio.Task[None]] = set()
        self._warned: set[tuple[str, str]] = set()
        self._accepted = itertools.count(-1, -1)
        self._call_messages = itertools.count(1)

    def dial(self, number: int, address: str) -> None:
        outbox = self._outboxes[number] = _Outbox()
        outbox.task = self._tasks.start(self._dial(number, outbox, address))

    async def accept(self, link: Link) -> None:
        """Serve a link that another has opened, until it closes."""
        number = next(self._accepted)
        outbox = self._outboxes[number] = _Outbox()
        outbox.task = self._tasks.start(self._serve(number, outbox, link))
        await asyncio.wait([outbox.task])

    def send(self, number: int, message: Message) -> None:
        outbox = self._outboxes.get(number)
        if outbox is None:
            return
        try:
            data = pack_message(message)
        except Refused as error:
            self._drop(number, str(error))
            return
        if isinstance(message, CallMessage):
            outbox.calls.append(data)
            if next(self._call_messages) % _CALL_MESSAGES_PER_TRIM == 0:
                allocator.release_free_memory()
        else:
            outbox.queue.append(data)
        outbox.queued_bytes += len(data)
        outbox.wakeup.set()
        if outbox.queued_bytes > MAX_QUEUED_BYTES:
            self._drop(number, "messages are not being read")

    def keep_talking(self) -> None:
        """Send a sign of life on each quiet link, since a slow one may hold up the heartbeats."""
        limit = time.monotonic() - _QUIET_SECONDS
        for outbox in self._outboxes.values():
            if outbox.wrote_at < limit and not outbox.queued_bytes:
                outbox.wrote_at = math.inf
                outbox.queue.append(SIGN_OF_LIFE)
                outbox.wakeup.set()

    def close(self, number: int, complaint: str = "") -> None:
        """Close a link after what is queued on it. The state machine hears no more of it."""
        outbox = self._outboxes.pop(number, None)
        if outbox is not None:
            outbox.closing, outbox.complaint = True, complaint
            outbox.wakeup.set()
            self._flushing.add(outbox.task)
            outbox.task.add_done_callback(self._flushing.discard)
            deadline = asyncio.get_running_loop().call_later(4 * CLOSE_SECONDS, outbox.task.cancel)
            outbox.task.add_done_callback(lambda _: deadline.cancel())

    async def close_all(self) -> None:
        for number in list(self._outboxes):
            self.close(number)
        if self._flushing:
            await asyncio.wait(self._flushing, timeout=CLOSE_SECONDS)

    def _drop(self, number: int, complaint: str) -> None:
        """Close a link for a fault, and tell both the other side and the state machine."""
        if (outbox := self._outboxes.get(number)) is not None:
            outbox.clear()
            self._lose(LinkClosed(number, complaint), complaint)

    def _lose(self, closed: LinkClosed, complaint: str = "") -> None:
        if closed.link in self._outboxes:
            self.close(closed.link, complaint)
            self._feed(closed)

    def _warn(self, link: Link) -> None:
        warning = link.peer, link.reason
        if warning not in self._warned:
            self._warned.add(warning)
            loop = asyncio.get_running_loop()
            loop.call_later(_REPEAT_WARNING_SECONDS, self._warned.discard, warning)
            log.warning("dropped the link with %s: %s", *warning)

    async def _dial(self, number: int, outbox: _Outbox, address: str) -> None:
        try:
            # The state machine decides how long a dial may take.
            link = await self._remote.link(address, timeout_seconds=None)
        except ClusterUnreachable as error:
            self._lose(LinkClosed(number, str(error).removeprefix(f"{address}: ")))
        else:
            await self._serve(number, outbox, link)

    async def _serve(self, number: int, outbox: _Outbox, link: Link) -> None:
        def on_heard() -> None:
            self._feed(Heard(number))

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._write(outbox, link))
                while (message := await link.receive(on_heard)) is not None:
                    if not outbox.closing:
                        self._feed(Received(number, message))
                outbox.clear()
                self._lose(LinkClosed(number, link.reason, link.broke_protocol))
        finally:
            await link.close(outbox.complaint)
            if link.broke_protocol:
                self._warn(link)

    async def _write(self, outbox: _Outbox, link: Link) -> None:
        while (queue := outbox.queue or outbox.calls) or not outbox.closing:
            if not queue:
                outbox.wakeup.clear()
                await outbox.wakeup.wait()
                continue
            data = queue.popleft()
            try:
                await link.send_packed(data)
            except ClusterUnreachable:
                return  # the reading side learns why
            outbox.queued_bytes -= len(data)
            outbox.wrote_at = time.monotonic()
        await link.close(outbox.complaint)
