"""The clients that are connected, for which this node keeps workers and shared values.

Each has a WebSocket open on which it names its blocks. It is gone once that has closed, which the
system sees to if it dies. So a client that is busy or paused loses nothing.
"""

from collections import Counter
from contextlib import suppress

from aiohttp import WSMsgType, web

from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.daemon.workers.pool import WorkerPool
from peermr.net import routes
from peermr.net.remote import watch_socket
from peermr_protocol import wire


class Clients:
    def __init__(self, pool: WorkerPool, blocks: BlockKeeper) -> None:
        self._pool = pool
        self._blocks = blocks
        self._sockets = Counter[str]()  # by client. A new one may open before the old one closes

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=wire.MAX_MESSAGE_BYTES, compress=False)
        if request.transport is None:
            return web.Response(status=400)
        watch_socket(request.transport.get_extra_info("socket"))
        client, held = request.match_info["client"], set[str]()
        self._sockets[client] += 1
        self._pool.expect_client(client)
        try:
            with suppress(ConnectionError, wire.PeerError):
                await socket.prepare(request)
                while (message := await socket.receive()).type == WSMsgType.BINARY:
                    change: routes.HeldValues = wire.unpack(message.data, routes.HeldValues)
                    self._blocks.hold(set(change.added) - held)
                    held.update(change.added)
                    self._blocks.release(held.intersection(change.removed))
                    held.difference_update(change.removed)
        finally:
            self._blocks.release(held)
            self._sockets -= Counter([client])
            if client not in self._sockets:
                self._pool.end_client(client)
        return socket if socket.prepared else web.Response(status=400)
