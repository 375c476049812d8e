"""The asking side of every route, for nodes and clients alike."""

import asyncio
import os
import socket
import ssl
import struct
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, Self

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from peermr.errors import ClusterUnreachable
from peermr.net import routes
from peermr.net.incoming import Incoming
from peermr.net.link import Link
from peermr.net.live_requests import LiveRequests
from peermr.net.routes import LogPiece
from peermr.net.tls import client_context
from peermr.net.tunnel import Tunnel, relayed_url
from peermr.storage.blocks import block_id
from peermr_protocol import wire
from peermr_protocol.records.spec import Claim, Folder, Source

CONNECT_SECONDS = 5.0  # with the handshake, on a busy machine that may still be starting
READ_SECONDS = 5.0  # of silence, from a node that need only read its own disk
SLOW_REQUEST_SECONDS = 60.0  # for one that writes, or waits for another machine
# The system breaks a connection whose far machine has acknowledged nothing for this long. Machines
# acknowledge however slow their disk is, but a slow link may queue seconds of data before that.
_STALL_SECONDS = 15
_KEEP_ALIVE_SECONDS = 3
_DIAL_RETRIES = 2  # after 1 s and 3 s, and the last is given up after 7 s
_TUNNEL_SECONDS = 2.0  # for a node that has just answered at another address
_CLOSING_TURNS = 4  # of the event loop, from a connection's end until its socket is closed
_READ_BUFFER_BYTES = 512 << 10
_WRITE_BYTES = 256 << 10
_NO_LINGER = struct.pack("ii", 1, 0)


class Remote:
    """Requests to nodes, on kept connections. A failure is a ClusterUnreachable with its cause."""

    def __init__(self, token: str, live_requests: LiveRequests | None = None) -> None:
        self._tls = client_context(token)
        self.live_requests = live_requests
        self.incoming = Incoming()
        self.tunnel = Tunnel(self._answers_at)
        self._sockets = weakref.WeakSet[socket.socket]()

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, socket_factory=self._new_socket),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
            trust_env=False,
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.tunnel.close()
        await self.session.close()
        # A TLS connection that is closing waits for its peer, which may be frozen or dead.
        for each in list(self._sockets):
            with suppress(OSError):  # it has closed already
                each.shutdown(socket.SHUT_RDWR)
        for _ in range(_CLOSING_TURNS):
            await asyncio.sleep(0)

    async def link(self, address: str, timeout_seconds: float | None = CONNECT_SECONDS) -> Link:
        url = await self.tunnel.url(address, routes.LINK_PATH)
        with _explained(address), self.tunnel.using(url):
            async with asyncio.timeout(timeout_seconds):
                websocket = await self.session.ws_connect(url, max_msg_size=wire.MAX_MESSAGE_BYTES)
        return Link(websocket, address)

    def hold(
        self, address: str, client: str
    ) -> AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
        """While this socket is open, the node keeps the client's workers and blocks."""
        return self.open_socket(address, routes.HOLD_PATH.format(client=client))

    @asynccontextmanager
    async def open_socket(
        self, address: str, path: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        url = await self.tunnel.url(address, path)
        with _explained(address):
            async with asyncio.timeout(SLOW_REQUEST_SECONDS):
                websocket = await self.session.ws_connect(
                    url,
                    timeout=aiohttp.ClientWSTimeout(ws_close=0.0),  # a frozen node never answers
                )
            async with websocket:
                yield websocket

    async def sees(
        self, address: str, claim: Claim, sources: Iterable[Source]
    ) -> tuple[bool, list[bool]]:
        """Whether the node sees the claim, and whether it sees each source as it was pinned."""
        request = routes.Sees(claim, tuple(sources))
        seen: tuple[bool, list[bool]] = await self._request(
            address, request, tuple[bool, list[bool]]
        )
        return seen

    async def sees_files(
        self, address: str, folders: Iterable[Folder], sources: Iterable[Source]
    ) -> list[bool]:
        request = routes.SeesFiles(tuple(folders), tuple(sources))
        return list(await self._request(address, request, list[bool]))

    async def held_blocks(
        self, address: str, ids: Iterable[str], spare: bool = False, folder: str = ""
    ) -> set[str]:
        """Those of the blocks that the node holds. It can `spare` them for a job to come."""
        request = routes.HeldBlocks(tuple(ids), spare, folder)
        return set(await self._request(address, request, list[str]))

    async def put_blocks(self, address: str, blocks: Sequence[bytes]) -> None:
        await self._request(address, routes.PutBlocks(tuple(blocks)), None, None)

    async def pull_blocks(self, address: str, ids: Iterable[str], source: str) -> None:
        """Have the node at `address` copy blocks from the one at `source`."""
        await self._request(address, routes.PullBlocks(tuple(ids), source), None, None)

    async def send_padding(self, address: str, size: int) -> None:
        await self._request(address, routes.Padding(bytes(size)), bytes, None)

    async def fetch_padding(self, address: str, size: int) -> None:
        await self._request(address, routes.Padding(wanted_bytes=size), bytes, None)

    async def get_block(self, address: str, id: str, ask: Sequence[str] = ()) -> bytes | None:
        """A verified block, or None. A node that lacks it tries to get it from those in `ask`."""
        request = routes.GetBlock(id, tuple(ask))
        async with self.stream(address, request, None if ask else SLOW_REQUEST_SECONDS) as answer:
            data = await answer.read()
        return data if await asyncio.to_thread(block_id, data) == id else None

    async def logs(
        self, address: str, job: str, task: str | None, cursors: Mapping[str, int]
    ) -> list[LogPiece]:
        """The next few MB of what the job's tasks printed on that node."""
        request = routes.ReadLogs(job, task, dict(cursors))
        return list(await self._request(address, request, list[LogPiece], READ_SECONDS))

    @asynccontextmanager
    async def stream(
        self,
        address: str,
        request: routes.Post,
        silence_seconds: float | None = SLOW_REQUEST_SECONDS,
        via: str | None = None,
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """Make a request, and give its answer to be read piece by piece.

        `silence_seconds` is None for one that is answered only after blocks have travelled.
        `via` is a node that is to relay it.
        """
        body = _Body(wire.pack(request))
        timeout = aiohttp.ClientTimeout(
            connect=silence_seconds or SLOW_REQUEST_SECONDS, sock_read=silence_seconds
        )
        path = request.path
        url = relayed_url(via, address, path) if via else await self.tunnel.url(address, path)
        async with self.while_alive(via or address):
            with _explained(address), self.tunnel.using(url), body.reset_if_cancelled():
                post = self.session.post(url, data=body, timeout=timeout, allow_redirects=False)
                async with post as response:
                    response.content.on_eof(body.release)
                    if response.status != 200:
                        reason = (await response.content.read(1000)).decode(errors="replace")
                        raise ClusterUnreachable(f"{address}: {reason}")
                    with self.incoming.watching(response.content):
                        yield response.content

    def while_alive(self, address: str) -> AbstractAsyncContextManager[None]:
        """In a node, this raises ClusterUnreachable once the other is off the roster."""
        return nullcontext() if self.live_requests is None else self.live_requests.to(address)

    def _new_socket(self, address: tuple[Any, ...]) -> socket.socket:
        watch_socket(made := socket.socket(*address[:3]))
        self._sockets.add(made)
        return made

    async def _answers_at(self, address: str) -> bool:
        url, data = f"https://{address}{routes.Padding.path}", wire.pack(routes.Padding())
        with suppress(aiohttp.ClientError, TimeoutError, UnicodeError):
            async with (
                asyncio.timeout(_TUNNEL_SECONDS),
                self.session.post(url, data=data) as answer,
            ):
                await answer.read()
                return True
        return False

    async def _request(
        self,
        address: str,
        request: routes.Post,
        kind: Any,
        silence_seconds: float | None = SLOW_REQUEST_SECONDS,
    ) -> Any:
        async with self.stream(address, request, silence_seconds) as answer:
            return wire.unpack(await answer.read(), kind)


class _Body(aiohttp.Payload):
    """A request's bytes, and the connection that they went out on."""

    _autoclose = True  # it holds nothing that must be closed

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._size = len(data)
        self._transport: Any = None
        self._socket: Any = None

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._transport = transport = getattr(writer, "transport", None)
        self._socket = transport and transport.get_extra_info("socket")
        for start in range(0, len(self._value), _WRITE_BYTES):
            await writer.write(self._value[start : start + _WRITE_BYTES])

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a request is not text")

    def release(self) -> None:
        """The answer is whole, and the connection may now be another request's."""
        self._socket = None

    @contextmanager
    def reset_if_cancelled(self) -> Iterator[None]:
        """Reset a cancelled request's connection. Closing would first send all that it holds."""
        try:
            yield
        except asyncio.CancelledError:
            if self._socket is not None:
                with suppress(OSError):  # it has closed already
                    self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
                    self._transport.abort()
            raise


def watch_socket(made: Any) -> None:
    """Have the system break its connection if the far machine stops answering."""
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {
        "TCP_KEEPIDLE": _KEEP_ALIVE_SECONDS,
        "TCP_KEEPALIVE": _KEEP_ALIVE_SECONDS,  # macOS's name for it
        "TCP_KEEPINTVL": _KEEP_ALIVE_SECONDS,
        "TCP_KEEPCNT": _STALL_SECONDS // _KEEP_ALIVE_SECONDS,
        "TCP_SYNCNT": _DIAL_RETRIES,
        "TCP_USER_TIMEOUT": _STALL_SECONDS * 1000,
    }
    for name, value in options.items():
        with suppress(AttributeError, OSError):  # no system has them all
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError, wire.PeerError, UnicodeError) as error:
        raise ClusterUnreachable(f"{address}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "wrong token: every node and client needs the same PEERMR_TOKEN"
    if isinstance(error, aiohttp.ClientConnectorError):
        reason = error.os_error
        if isinstance(reason, ssl.SSLError):
            return "what listens there is not a peermr node"
        if isinstance(reason, socket.gaierror):
            return "unknown host name"
        return os.strerror(reason.errno).lower() if reason.errno else "connection failed"
    return str(error) or "the connection broke"
