"""Having the nodes keep this connection's workers and shared values for as long as it lasts."""

import asyncio
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress

from peermr.client.cluster.connection import NODES, Connection, Conversation
from peermr.client.cluster.upload import group_blocks, stored_sources, upload
from peermr.client.cluster.waiting import LiveNodes, stop
from peermr.client.observer import Observer
from peermr.errors import ClusterUnreachable
from peermr.job.sharing.large import forget_remembered, remember
from peermr.job.sharing.stored import Stored, blocks_of
from peermr.net import routes
from peermr_protocol import wire
from peermr_protocol.records.messages import Status

_PAUSE_SECONDS = 0.05  # between two messages to a node, so that many changes make few
_RETRY_SECONDS = 1.0


class Holding:
    """It keeps a socket open to each node, and names on it the blocks that are still wanted."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._held = weakref.WeakKeyDictionary[Stored, bool]()  # whether each has been sent
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by node
        self._live: set[str] = set()
        self._listed = asyncio.Event()  # a status has come
        self._changes: set[asyncio.Event] = set()
        self._sending = asyncio.Lock()

    def follow(self, nodes: Iterable[str]) -> None:
        """Keep a socket open to each of these nodes, which are alive and can be dialled."""
        self._tasks = {node: task for node, task in self._tasks.items() if not task.done()}
        self._live = set(nodes)
        self._listed.set()
        self._listed.clear()
        for node in self._live - self._tasks.keys():
            self._tasks[node] = asyncio.create_task(self._keep_holding(node))

    def hold(self, used: Iterable[Stored]) -> None:
        """Have nodes keep the blocks of these once they get them, until each is freed here."""
        remember(used := list(used))
        for stored in used:
            if stored not in self._held:
                self._held[stored] = False
                weakref.finalize(stored, self._on_freed).atexit = False
                self._on_change()

    async def send(self, used: Iterable[Stored], *, again: bool = False) -> None:
        """Get these to the nodes, for calls. `again` is for after a worker has missed a block."""
        self.hold(used := [stored for stored in used if stored.is_own])
        if not again and all(map(self._held.get, used)):
            return
        async with self._sending:
            if unsent := [stored for stored in used if again or not self._held[stored]]:
                await self._upload(blocks_of(unsent))
                self._held.update(dict.fromkeys(unsent, True))

    async def close(self) -> None:
        self._connection.on_nodes = lambda nodes: None
        await stop(*self._tasks.values())
        forget_remembered()

    async def _upload(self, blocks: tuple[str, ...]) -> None:
        nodes = LiveNodes(self._connection.remote)

        async def follow_roster(conversation: Conversation) -> None:
            while True:
                if isinstance(reply := await conversation.receive(), Status) and reply.settled:
                    nodes.update(reply)

        async with Conversation(self._connection, NODES) as conversation:
            nodes.update(await conversation.settled_status())
            following = asyncio.create_task(follow_roster(conversation))
            try:
                await upload(group_blocks(stored_sources(blocks)), nodes, Observer())
            finally:
                await stop(following)

    def _on_freed(self) -> None:
        """Tell the nodes that a value was freed. This runs on whichever thread dropped it."""
        if os.getpid() == self._pid:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._on_change)

    def _on_change(self) -> None:
        for changed in self._changes:
            changed.set()

    async def _keep_holding(self, node: str) -> None:
        """Open the socket to a node again whenever it closes, for as long as the node is alive."""
        while node in self._live:
            await self._hold_on(node)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._listed.wait()

    async def _hold_on(self, node: str) -> None:
        """Tell a node which blocks are wanted, until the socket to it closes."""
        with suppress(ClusterUnreachable):
            async with self._connection.remote.hold(node, self._connection.client) as socket:
                told: set[str] = set()
                self._changes.add(changed := asyncio.Event())
                closed = asyncio.ensure_future(socket.receive())  # the node says nothing
                closed.add_done_callback(lambda _: changed.set())
                try:
                    while not closed.done():
                        changed.clear()
                        if (held := set(blocks_of(self._held))) != told:
                            change = routes.HeldValues(tuple(held - told), tuple(told - held))
                            await socket.send_bytes(wire.pack(change))
                            told = held
                            await asyncio.sleep(_PAUSE_SECONDS)
                        await changed.wait()
                finally:
                    self._changes.remove(changed)
                    await stop(closed)
