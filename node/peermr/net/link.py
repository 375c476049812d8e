"""One end of a link: a WebSocket that carries one packed message in each binary frame."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import ClientError, ClientWebSocketResponse, WSCloseCode, WSMsgType

from peermr.errors import ClusterUnreachable, Refused
from peermr_protocol import wire
from peermr_protocol.records.messages import Message

if TYPE_CHECKING:
    from aiohttp.web import WebSocketResponse

CLOSE_SECONDS = 0.5  # a frozen peer never answers a close
_MAX_REASON_BYTES = 123  # all that a close frame holds


def pack_message(message: Message) -> bytes:
    data = wire.pack(message)
    if len(data) >= wire.MAX_MESSAGE_BYTES:
        raise Refused(
            f"a {type(message).__name__} message of {len(data) >> 20} MiB is over the limit of "
            f"{wire.MAX_MESSAGE_BYTES >> 20} MiB"
        )
    return data


class Link:
    def __init__(self, socket: "ClientWebSocketResponse | WebSocketResponse", peer: str) -> None:
        self._socket = socket
        self.peer = peer
        self.reason = ""
        """Why the link closed, once `receive` has returned None."""
        self.broke_protocol = False
        """Whether it closed because one end could not accept what the other sent."""

    async def send(self, message: Message) -> None:
        """Raises ClusterUnreachable on a closed link, and Refused for an oversized message."""
        await self.send_packed(pack_message(message))

    async def send_packed(self, data: bytes) -> None:
        try:
            await self._socket.send_bytes(data)
        except (ClientError, OSError) as error:
            raise ClusterUnreachable(f"{self.peer}: {self.reason or 'the link closed'}") from error

    async def receive(self) -> Message | None:
        """The next message, or None when the link has closed."""
        frame = await self._socket.receive()
        if frame.type is WSMsgType.BINARY:
            try:
                return wire.unpack_message(frame.data)
            except wire.PeerError as error:
                await self.close(f"bad message: {error}")
        elif frame.type is WSMsgType.TEXT:
            await self.close("bad message: text where msgpack belongs")
        elif frame.type is WSMsgType.CLOSE and frame.data == WSCloseCode.MESSAGE_TOO_BIG:
            self._note("the other side said: the message is too big", broke_protocol=True)
        elif frame.type is WSMsgType.CLOSE and frame.extra:
            self._note(f"the other side said: {frame.extra}", broke_protocol=True)
        else:
            self._note(str(frame.data) if frame.type is WSMsgType.ERROR else "the link closed")
        return None

    async def close(self, complaint: str = "") -> None:
        """Close the link, and tell the other side what it did wrong, if anything."""
        self._note(complaint or "the link closed", broke_protocol=bool(complaint))
        code = WSCloseCode.POLICY_VIOLATION if complaint else WSCloseCode.OK
        text = complaint.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")
        with suppress(TimeoutError, ClientError, OSError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._socket.close(code=code, message=text.encode())

    def _note(self, reason: str, *, broke_protocol: bool = False) -> None:
        if not self.reason:
            self.reason, self.broke_protocol = reason, broke_protocol
