"""The cluster's newest status, kept up to date by a thread through all failovers."""

import asyncio
import math
import threading
import time
from typing import Self

from peermr.client.cluster.connection import Connection, Conversation
from peermr_protocol.records.messages import Status, Watch
from peermr_protocol.records.status import JobStatus


class Watcher:
    def __init__(self, addresses: str, token: str) -> None:
        # Unasked, a coordinator reports four times a second: too seldom to aim at a short job.
        self.ask_seconds = 0.02
        self._addresses = addresses.split(",")
        self._token = token
        self._newest: tuple[float, Status | None] = -math.inf, None
        self._is_closing = False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._watch()))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closing = True
        self._thread.join()

    def status(self, since: float) -> Status | None:
        """The newest settled status, if it came after this `time.monotonic()`."""
        came_at, status = self._newest
        return status if came_at > since else None

    async def _watch(self) -> None:
        # With `check_nodes`, a connection waits for nodes that have yet to start.
        connection = Connection(self._addresses, self._token, check_nodes=lambda: None)
        conversation = Conversation(connection, Watch(), patience_seconds=math.inf)
        async with connection, conversation, asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._listen(conversation))
            while not self._is_closing:
                await conversation.ask(Watch())
                await asyncio.sleep(self.ask_seconds)
            listening.cancel()

    async def _listen(self, conversation: Conversation) -> None:
        while True:
            status = await conversation.settled_status()
            self._newest = time.monotonic(), status


def running_job(status: Status | None) -> JobStatus | None:
    return next((job for job in status.jobs if job.state == "running"), None) if status else None
