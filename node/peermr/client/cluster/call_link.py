"""The link that carries a client's calls, to whichever node coordinates."""

import asyncio
import copy
import os
import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from peermr.client.cluster.connection import NODES, PATIENCE_SECONDS, Connection
from peermr.client.cluster.waiting import stop
from peermr.errors import CallFailed, ClusterUnreachable, Refused
from peermr.net.link import CLOSE_SECONDS, Link
from peermr.storage.owners import this_host
from peermr_protocol import timing
from peermr_protocol.calls.caller import Caller
from peermr_protocol.calls.queue import Listener, QueuedCall, Setup
from peermr_protocol.records.calls import Detach
from peermr_protocol.records.messages import Message, Status
from peermr_protocol.records.needs import shortfall
from peermr_protocol.records.spec import Needs

_CLOSED = "the cluster was closed before the call ended"


class CallLink:
    """Drives a `Caller`. Made on the loop; all that is not async may be used from any thread."""

    def __init__(self, connection: Connection, listener: Listener) -> None:
        self._connection = connection
        self._caller = Caller(connection.client, _program_name(), listener, CallFailed)
        self._loop = asyncio.get_running_loop()
        self._submitted: deque[QueuedCall] = deque()
        self._is_woken = self._is_closed = False
        self._keeping: asyncio.Task[None] | None = None
        self._outbox: deque[Message] = deque()
        self._has_mail, self._fell_silent = asyncio.Event(), asyncio.Event()
        self._opening: list[asyncio.Future[None]] = []

    @property
    def slots(self) -> int:
        """The cluster's slots, or 0 until the link has been open."""
        return self._caller.slots

    def places(self, needs: Needs) -> int:
        return self._caller.places(needs)

    def shortfall(self, needs: Needs) -> str | None:
        """Why no node could hold such a call. With no link, the nodes are not known."""
        is_open = self._keeping is not None and not self._keeping.done()
        return shortfall(self._caller.nodes, needs) if is_open else None

    def appetite(self, setup: Setup) -> int:
        """How many unfinished calls keep all slots busy."""
        return self._caller.appetite(setup)

    def submit(self, call: QueuedCall) -> None:
        self._submitted.append(call)
        if not self._is_woken:
            self._is_woken = True
            self._loop.call_soon_threadsafe(self._take_submitted)

    def abandon(self, calls: Iterable[QueuedCall]) -> None:
        """No more is heard of these calls, and a worker that has only such calls is killed."""
        for call in calls:
            call.is_wanted = False
        with suppress(RuntimeError):  # the loop has closed, and with it the link
            self._loop.call_soon_threadsafe(self._drop_abandoned)

    async def open(self) -> None:
        """Wait until `slots` is known. The first call opens the link too."""
        if self._is_closed:
            raise Refused(_CLOSED)
        if not self._caller.knows_nodes:
            self._opening.append(opened := self._loop.create_future())
            self._keep_open()
            await opened

    async def close(self) -> None:
        """Stop all calls, and fail them."""
        self._is_closed = True
        if self._keeping is not None:
            await stop(self._keeping)
        self._take_submitted()
        self._end_opening(Refused(_CLOSED))

    def _take_submitted(self) -> None:
        self._is_woken = False
        submitted = self._submitted
        self._caller.submit([submitted.popleft() for _ in range(len(submitted))])
        if self._is_closed:
            self._caller.fail_all(lambda: Refused(_CLOSED))
        else:
            self._keep_open()
            self._post()

    def _drop_abandoned(self) -> None:
        self._caller.drop_unwanted()
        self._post()

    def _post(self) -> None:
        if messages := self._caller.take_messages():
            self._outbox.extend(messages)
            self._has_mail.set()

    def _keep_open(self) -> None:
        if self._keeping is None or self._keeping.done():
            self._keeping = self._loop.create_task(self._keep())

    def _end_opening(self, error: Exception | None = None) -> None:
        while self._opening:
            if not (opened := self._opening.pop()).done():
                opened.set_result(None) if error is None else opened.set_exception(error)

    async def _keep(self) -> None:
        """Serve one link after another. Whatever ends that fails the calls."""
        self._caller.on_link_lost()
        ticking = self._loop.create_task(self._tick())
        try:
            while True:
                link, status = await self._find()
                self._caller.on_link(status)
                await self._serve(link)
                if link.broke_protocol:  # saying the same again would end the same way
                    raise ClusterUnreachable(f"{link.peer}: {link.reason}")
                if not (self._caller.has_calls or self._opening):
                    return
        except Exception as error:
            cause = error
            self._caller.fail_all(lambda: copy.copy(cause))
            self._end_opening(cause)
        finally:
            ticking.cancel()

    async def _find(self) -> tuple[Link, Status]:
        """A link to the coordinator. Time in which this process was stalled does not count."""
        while True:
            deadline = time.monotonic() + PATIENCE_SECONDS
            try:
                return await self._connection.find(NODES, PATIENCE_SECONDS)
            except ClusterUnreachable:
                is_hopeless = time.monotonic() < deadline  # its own nodes have all exited, say
                if is_hopeless or self._caller.is_out_of_patience:
                    raise

    async def _serve(self, link: Link) -> None:
        self._outbox.clear()
        self._fell_silent.clear()
        self._post()
        work = [self._read(link), self._write(link), self._fell_silent.wait()]
        tasks = [self._loop.create_task(each) for each in work]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(ClusterUnreachable):
                ended.pop().result()
        except asyncio.CancelledError:
            self._outbox.clear()
            with suppress(ClusterUnreachable, TimeoutError):
                await asyncio.wait_for(link.send(Detach()), CLOSE_SECONDS)
            raise
        finally:
            self._caller.on_link_lost()
            await stop(*tasks)
            await link.close()

    async def _read(self, link: Link) -> None:
        caller = self._caller
        while True:
            if caller.knows_nodes:
                self._end_opening()
            if (message := await link.receive(caller.on_heard)) is None:
                return
            if isinstance(message, Status):
                self._connection.learn(message)
            caller.on_message(message)
            self._post()

    async def _write(self, link: Link) -> None:
        while True:
            await self._has_mail.wait()
            while self._outbox:
                await link.send(self._outbox.popleft())
            self._has_mail.clear()

    async def _tick(self) -> None:
        ticked_at = time.monotonic()
        while True:
            await asyncio.sleep(timing.CALLER_TICK_SECONDS)
            now = time.monotonic()
            self._caller.on_tick(now - ticked_at)
            ticked_at = now
            if self._caller.is_link_silent:
                self._fell_silent.set()
            self._post()


def _program_name() -> str:
    program = getattr(sys.modules.get("__main__"), "__file__", None) or "python"
    return f"{Path(program).name} (process {os.getpid()} on {this_host()})"
