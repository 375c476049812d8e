"""Records as msgpack: the pair `[version, value]`, checked against the record's type when read."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import msgpack
import msgspec

from peermr_protocol.records.messages import Message

PROTOCOL_VERSION = 3
MAX_MESSAGE_BYTES = 256 << 20

T = TypeVar("T")

_FAULTS = (
    *(ValueError, TypeError, LookupError, AttributeError),
    *(msgpack.UnpackException, msgspec.MsgspecError),
)


class PeerError(Exception):
    """The other side sent or stored something that breaks the protocol."""


class OtherRelease(PeerError):
    """What the other side sent or stored is not this release's, and cannot be read whole."""


def pack(value: object, version: int = PROTOCOL_VERSION) -> bytes:
    """Whatever is stored or hashed needs a version of its own, which outlasts the protocol's."""
    with suppress(UnicodeEncodeError):  # only the slower library takes a lone surrogate
        return msgspec.msgpack.encode((version, value))
    plain = msgspec.to_builtins(value, builtin_types=(bytes,))
    packed: bytes = msgpack.packb((version, plain), unicode_errors="surrogatepass")
    return packed


def unpack(
    data: bytes,
    kind: type[T] | Any,
    version: int = PROTOCOL_VERSION,
    upgrade: Callable[[Any], None] | None = None,
) -> T:
    """`upgrade` may change the plain data, before it is checked."""
    if upgrade is None:
        with suppress(*_FAULTS, RecursionError):  # the slower way may do, or says what is wrong
            found, direct = _decoder(cast(Hashable, kind)).decode(data)
            if found == version:
                return cast(T, direct)
    holder = _holder(cast(Hashable, kind))
    try:
        found, plain = msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass")
        if msgspec.convert(found, int) != version:
            raise OtherRelease(f"version {found} where this peermr speaks {version}")
        if upgrade:
            upgrade(plain)
        value: T = msgspec.convert([plain], holder, builtin_types=(bytes,)).value
    except _FAULTS as error:
        if field := re.match(r"Object contains unknown field (`[^`]{,40}`)", str(error)):
            raise OtherRelease(f"unknown field {field[1]}") from error
        raise PeerError(f"malformed: {str(error).replace('`$[0]', '`$'):.200}") from error
    return value


@cache
def _decoder(kind: Any) -> Any:
    return msgspec.msgpack.Decoder(tuple[int, kind])


@cache
def _holder(kind: Any) -> Any:
    """msgspec studies a struct once, but a union at each use: that would be 100 µs a message."""
    return msgspec.defstruct("Holder", [("value", kind)], array_like=True)


def unpack_message(data: bytes) -> Message:
    try:
        return unpack(data, Message)
    except OtherRelease as error:
        raise OtherRelease(f"{error}; all nodes and clients need the same release") from error
