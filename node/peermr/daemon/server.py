"""The answering side of every route. Only holders of the token get past TLS to here."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from aiohttp import web

from peermr.daemon.concurrency import Threads
from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.daemon.data.clients import Clients
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.logs.capture import LogFolder
from peermr.daemon.open_links import OpenLinks
from peermr.daemon.relay import Relay
from peermr.daemon.shuffle.region_stream import read_batches
from peermr.daemon.workers.pool import WorkerPool
from peermr.errors import PeermrError
from peermr.net import routes
from peermr.net.incoming import Incoming
from peermr.net.link import Link
from peermr.net.remote import Remote
from peermr.net.tunnel import RELAY_PATH
from peermr.storage.folders import sees_folder
from peermr.storage.input.sources import are_visible
from peermr.storage.output.claims import sees_claim
from peermr_protocol import wire

log = logging.getLogger(__name__)

Pieces = AsyncGenerator[tuple[bytes | bytearray, bool], None]  # each with whether more follow

_BLOCK_PIECE_BYTES = 1 << 20


class Server:
    def __init__(
        self,
        *,
        folder: DataFolder,
        links: OpenLinks,
        blocks: BlockKeeper,
        pool: WorkerPool,
        logs: LogFolder,
        remote: Remote,
        relay: Relay,
        disk: Threads,
        stores: Threads,
    ) -> None:
        self._folder = folder
        self._links = links
        self._blocks = blocks
        self._disk = disk
        answers: dict[type[routes.Post], Callable[[Any], Awaitable[object]]] = {
            routes.Sees: lambda post: stores.run(_sees, post),
            routes.SeesFiles: lambda post: stores.run(_sees_files, post),
            routes.HeldBlocks: lambda post: blocks.held(
                post.ids, spare=post.spare, folder=post.folder
            ),
            routes.PutBlocks: lambda post: blocks.put(post.blocks),
            routes.PullBlocks: lambda post: blocks.pull(post.ids, post.source),
            routes.Padding: _padding,
            routes.ReadLogs: lambda post: logs.read(post.job, post.task, post.cursors),
        }
        self.app = web.Application(client_max_size=wire.MAX_MESSAGE_BYTES)
        self.app.router.add_get(routes.LINK_PATH, self._link)
        self.app.router.add_get(routes.HOLD_PATH, Clients(pool, blocks).serve)
        self.app.router.add_route("*", RELAY_PATH + "/{path:.+}", relay.serve)
        self.app.router.add_post(routes.GetRegions.path, self._regions)
        self.app.router.add_post(routes.GetBlock.path, self._block)
        for kind, answer in answers.items():
            self.app.router.add_post(kind.path, _handler(kind, answer, remote.incoming))

    async def _link(self, request: web.Request) -> web.StreamResponse:
        transport = request.transport
        socket = web.WebSocketResponse(max_msg_size=wire.MAX_MESSAGE_BYTES, compress=False)
        try:
            await socket.prepare(request)
        except ConnectionError:
            return web.Response(status=400)
        await self._links.accept(Link(socket, request.remote or "a peer"))
        if transport is not None and transport.get_write_buffer_size():
            transport.abort()  # a frozen peer would keep it open for good
        return socket

    async def _regions(self, request: web.Request) -> web.StreamResponse:
        post: routes.GetRegions = await _read_post(request, routes.GetRegions)
        return await self._stream(request, self._read_regions(post))

    async def _block(self, request: web.Request) -> web.StreamResponse:
        post: routes.GetBlock = await _read_post(request, routes.GetBlock)
        return await self._stream(request, self._read_block(post))

    async def _stream(self, request: web.Request, source: Pieces) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with aclosing(source) as pieces:
                async for piece, more in pieces:
                    if not response.prepared:
                        if not more:
                            return web.Response(body=piece)
                        await response.prepare(request)
                    await response.write(piece)
        except (OSError, PeermrError) as error:
            log.debug("an answer to %s broke off: %r", request.path, error)
            if not response.prepared:
                return web.Response(status=503, text=_printable(error))
        # The receiver tells from the stream's own sizes or checksum whether it is whole.
        return response

    async def _read_regions(self, post: routes.GetRegions) -> Pieces:
        paths = [self._folder.map_runs(post.job, attempt) for attempt in post.attempts]
        batches = read_batches(paths, post.reducer)
        more = True
        while more:
            batch, more = await self._disk.run(batches.__next__)
            yield batch, more

    async def _read_block(self, post: routes.GetBlock) -> Pieces:
        # In pieces, because all the other nodes may ask for this one's new parts at once.
        with await self._blocks.open(post.id, post.ask) as file:
            more = True
            while more:
                piece = await self._disk.run(file.read, _BLOCK_PIECE_BYTES)
                more = len(piece) == _BLOCK_PIECE_BYTES
                yield piece, more


def _handler(
    kind: type[routes.Post], answer: Callable[[Any], Awaitable[object]], incoming: Incoming
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        with incoming.watching(request.content):
            post = await _read_post(request, kind)
        try:
            return web.Response(body=wire.pack(await answer(post)))
        except (OSError, PeermrError) as error:
            return web.Response(status=503, text=_printable(error))

    return handle


async def _read_post(request: web.Request, kind: type[routes.Post]) -> Any:
    try:
        return wire.unpack(await request.read(), kind)
    except (wire.PeerError, ConnectionError) as error:
        raise web.HTTPBadRequest(text=f"bad request: {_printable(error)}") from error


async def _padding(post: routes.Padding) -> bytes:
    return bytes(post.wanted_bytes)


def _sees(post: routes.Sees) -> tuple[bool, list[bool]]:
    return sees_claim(post.claim), are_visible(post.sources)


def _sees_files(post: routes.SeesFiles) -> list[bool]:
    return [*map(sees_folder, post.folders), *are_visible(post.sources)]


def _printable(error: Exception) -> str:
    return str(error).encode(errors="backslashreplace").decode()
