"""Passing requests on to a node of the roster, for a client or node that cannot reach it."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType, web

from peermr.errors import ClusterUnreachable
from peermr.net.link import CLOSE_SECONDS
from peermr.net.remote import Remote, watch_socket
from peermr_protocol import wire

_Socket = aiohttp.ClientWebSocketResponse | web.WebSocketResponse


class Relay:
    def __init__(self, remote: Remote, peers: Callable[[], Collection[str]]) -> None:
        self._remote = remote
        self._peers = peers

    async def serve(self, request: web.Request) -> web.StreamResponse:
        node, path = request.match_info["node"], request.match_info["path"]
        if node not in self._peers():
            return web.Response(status=503, text="it is not one of the cluster's living nodes")
        if request.transport is not None:
            watch_socket(request.transport.get_extra_info("socket"))
        near = (
            web.WebSocketResponse(max_msg_size=wire.MAX_MESSAGE_BYTES, compress=False)
            if request.method == "GET"
            else web.StreamResponse()
        )
        with suppress(aiohttp.ClientError, OSError, ClusterUnreachable):
            async with self._remote.while_alive(node):
                if isinstance(near, web.WebSocketResponse):
                    await self._pass_frames(request, near, f"https://{node}/{path}")
                else:
                    await self._pass_answer(request, near, f"https://{node}/{path}")
        return near if near.prepared else web.Response(status=503, text="it does not answer")

    async def _pass_answer(self, request: web.Request, near: web.StreamResponse, url: str) -> None:
        async with self._remote.session.post(url, data=await request.read()) as far:
            near.set_status(far.status)
            await near.prepare(request)
            async for piece in far.content.iter_any():
                await near.write(piece)

    async def _pass_frames(
        self, request: web.Request, near: web.WebSocketResponse, url: str
    ) -> None:
        session, most = self._remote.session, wire.MAX_MESSAGE_BYTES
        async with session.ws_connect(url, max_msg_size=most) as far:
            await near.prepare(request)
            await asyncio.gather(_pass_on(near, far), _pass_on(far, near))


async def _pass_on(source: _Socket, sink: _Socket) -> None:
    complaint = ""
    with suppress(aiohttp.ClientError, OSError):
        while (frame := await source.receive()).type is WSMsgType.BINARY:
            await sink.send_bytes(frame.data)
        complaint = frame.extra or ""
    with suppress(aiohttp.ClientError, OSError):
        await asyncio.wait_for(sink.close(message=complaint.encode()), CLOSE_SECONDS)
