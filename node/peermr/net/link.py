"""One end of a link: a WebSocket that carries packed messages in binary frames.

A short message is one frame. A long one is cut into pieces, so that both ends can tell a slow link
from a dead one:

    0x00 bytes    a piece, with more to follow
    0x01 bytes    the last piece
    (empty)       a sign of life: now and then while pieces arrive, or on a link that is quiet
"""

import asyncio
import time
from collections.abc import Callable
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

PIECE_BYTES = 4096
# A piece may be this share of what a link has carried in the last second or so. It is small, since
# the buffers in front of a slow link take a few MB at once.
_PIECE_SHARE = 1 / 256
TELL_SECONDS = 0.25
SIGN_OF_LIFE = b""
_MORE, _LAST = b"\x00", b"\x01"  # a whole message begins with neither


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
        self._sending = asyncio.Lock()
        self._pieces = bytearray()
        self._told_at = self._sent_at = self._recent_bytes = 0.0

    async def send(self, message: Message) -> None:
        """Raises ClusterUnreachable on a closed link, and Refused for an oversized message."""
        await self.send_packed(pack_message(message))

    async def send_packed(self, data: bytes) -> None:
        """Messages leave in the order of the calls. Cancelling one spoils the link."""
        try:
            async with self._sending:
                if len(data) <= PIECE_BYTES or len(data) <= (size := self._piece_bytes(len(data))):
                    await self._socket.send_bytes(data)
                    return
                for start in range(0, len(data), size):
                    end = start + size
                    mark = _MORE if end < len(data) else _LAST
                    await self._socket.send_bytes(mark + data[start:end])
        except (ClientError, OSError) as error:
            raise ClusterUnreachable(f"{self.peer}: {self.reason or 'the link closed'}") from error

    async def receive(self, on_heard: Callable[[], None] = lambda: None) -> Message | None:
        """The next message, or None when the link has closed.

        `on_heard` is called for signs of life, and now and then while a long message arrives.
        """
        self._told_at = time.monotonic()
        while (frame := await self._socket.receive()).type is WSMsgType.BINARY:
            try:
                if (data := self._take(frame.data)) is not None:
                    return wire.unpack_message(data)
            except wire.PeerError as error:
                await self.close(f"bad message: {error}")
                return None
            if not frame.data:
                on_heard()
            elif time.monotonic() - self._told_at >= TELL_SECONDS:
                on_heard()
                await self._tell()
        if frame.type is WSMsgType.TEXT:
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

    def _piece_bytes(self, message_bytes: int) -> int:
        """The size of a long message's pieces, which grows with what the link has carried."""
        now = time.monotonic()
        recent_bytes = self._recent_bytes * 0.5 ** (now - self._sent_at)
        self._recent_bytes, self._sent_at = recent_bytes + message_bytes, now
        return max(PIECE_BYTES, int(recent_bytes * _PIECE_SHARE))

    def _take(self, frame: bytes) -> bytes | None:
        """The message that this frame completes, if any."""
        mark = frame[:1]
        if mark not in (_MORE, _LAST):
            return frame or None
        self._pieces += memoryview(frame)[1:]
        if len(self._pieces) >= wire.MAX_MESSAGE_BYTES:
            raise wire.PeerError("it is too big")
        if mark == _MORE:
            return None
        whole, self._pieces = bytes(self._pieces), bytearray()
        return whole

    async def _tell(self) -> None:
        self._told_at = time.monotonic()
        if not self._sending.locked():  # else the other end hears this one anyway
            with suppress(ClusterUnreachable):
                await self.send_packed(SIGN_OF_LIFE)

    def _note(self, reason: str, *, broke_protocol: bool = False) -> None:
        if not self.reason:
            self.reason, self.broke_protocol = reason, broke_protocol
