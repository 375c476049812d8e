"""Chunks: the checksummed frames that runs and `records` files are made of.

    u8  flags          bit 0: the payload is an lz4 block
    u64 size           of the payload as stored
    u32 payload CRC
    u32 header CRC     of the 13 bytes above, so that a damaged size is never believed
        payload

Numbers are little-endian.
"""

import io
import struct
from typing import IO, Protocol

from zlib_ng.zlib_ng import crc32  # several times as fast as zlib's, with the same sums

from peermr.core.rules import CorruptData

_LZ4 = 1
_FIELDS = struct.Struct("<BQI")
_CRC_BYTES = 4
_HEADER_BYTES = _FIELDS.size + _CRC_BYTES
_CRC_OF_SEALED = 0x2144DF1C  # of any bytes that are followed by their own CRC, and of no others


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def seal(fields: bytes) -> bytes:
    """Append a checksum."""
    return fields + crc32(fields).to_bytes(_CRC_BYTES, "little")


def sealed_size(layout: struct.Struct) -> int:
    return layout.size + _CRC_BYTES


def read_sealed(file: Readable, layout: struct.Struct) -> tuple[int, ...]:
    return unseal(file.read(layout.size + _CRC_BYTES), layout)


def unseal(data: bytes, layout: struct.Struct) -> tuple[int, ...]:
    if len(data) != layout.size + _CRC_BYTES:
        raise CorruptData("it is cut short")
    if crc32(data) != _CRC_OF_SEALED:
        raise CorruptData("a checksum does not match")
    return layout.unpack_from(data)


def make_chunk(payload: bytes, *, compress: bool = False) -> tuple[bytes, bytes]:
    """The header, and the bytes to store after it."""
    flags = 0
    if compress:
        import lz4.block

        flags, payload = _LZ4, lz4.block.compress(payload)
    return seal(_FIELDS.pack(flags, len(payload), crc32(payload))), payload


def read_chunk(file: Readable) -> bytes:
    """The payload of the chunk at the file's position."""
    flags, size, checksum = unseal(file.read(_HEADER_BYTES), _FIELDS)
    if len(payload := file.read(size)) != size:
        raise CorruptData("it is cut short")
    if crc32(payload) != checksum:
        raise CorruptData("a checksum does not match")
    if flags & _LZ4:
        import lz4.block

        payload = lz4.block.decompress(payload)
    return payload


def read_size(file: Readable) -> int:
    """Read the header of the chunk at the file's position, for the size of what it stores."""
    return read_sealed(file, _FIELDS)[1]


def skip_chunk(file: IO[bytes]) -> int:
    """Go past the chunk at the file's position, and return the new position."""
    return file.seek(read_size(file), io.SEEK_CUR)
