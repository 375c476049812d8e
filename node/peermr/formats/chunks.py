"""Chunks: the checksummed frames that runs and `records` files are made of.

    u8  flags          bit 0: the payload is an lz4 block
    u64 size           of the payload as stored
    u32 payload CRC
    u32 header CRC     of the 13 bytes above, so that a damaged size is never believed
        payload

Numbers are little-endian. A payload is a pickle of protocol 5, which every Python since 3.8 reads.
"""

import pickle
import struct
from typing import IO
from zlib import crc32

_LZ4 = 1
_FIELDS = struct.Struct("<BQI")
_CRC_BYTES = 4
HEADER_BYTES = _FIELDS.size + _CRC_BYTES
_PICKLE_PROTOCOL = 5


class CorruptData(Exception):
    """Stored bytes are cut short, or are not the ones that were written."""


class TooLarge(Exception):
    """A value's encoding would pass the limit that was set for it."""


def seal(fields: bytes) -> bytes:
    """Append a checksum."""
    return fields + crc32(fields).to_bytes(_CRC_BYTES, "little")


def sealed_size(layout: struct.Struct) -> int:
    return layout.size + _CRC_BYTES


def read_sealed(file: IO[bytes], layout: struct.Struct) -> tuple[int, ...]:
    data = _read_exactly(file, sealed_size(layout))
    if seal(data[: layout.size]) != data:
        raise CorruptData("a checksum does not match")
    return layout.unpack_from(data)


def make_chunk(payload: bytes, *, compress: bool = False) -> tuple[bytes, bytes]:
    """The header, and the bytes to store after it."""
    flags = 0
    if compress:
        import lz4.block

        flags, payload = _LZ4, lz4.block.compress(payload)
    return seal(_FIELDS.pack(flags, len(payload), crc32(payload))), payload


def read_chunk(file: IO[bytes]) -> bytes:
    """The payload of the chunk at the file's position."""
    flags, size, checksum = read_sealed(file, _FIELDS)
    payload = _read_exactly(file, size)
    if crc32(payload) != checksum:
        raise CorruptData("a checksum does not match")
    if flags & _LZ4:
        import lz4.block

        payload = lz4.block.decompress(payload)
    return payload


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise CorruptData("it is cut short")
    return data


class _Pieces:
    """A file for a pickler, that stops it at a limit."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.room: float = 0

    def write(self, piece: bytes) -> None:
        self.room -= len(piece)
        if self.room < 0:
            raise TooLarge
        self.pieces.append(piece)


class Encoder:
    """Pickles equal values to equal bytes.

    Pickle's memo writes an object that it has met before as a reference, so its output depends
    on which strings happen to be shared, and so on a worker's history. Here the memo is off,
    which is faster too. Only a value that contains itself needs it.
    """

    def __init__(self) -> None:
        self._file = _Pieces()
        self._pickler = self._new_pickler()

    def encode(self, value: object, limit_bytes: float = float("inf")) -> bytes:
        file = self._file
        file.room = limit_bytes
        try:
            self._pickler.dump(value)
            return b"".join(file.pieces)
        except Exception as error:
            self._pickler = self._new_pickler()  # one that failed keeps half a pickle
            if isinstance(error, ValueError | RecursionError):
                return pickle.dumps(value, _PICKLE_PROTOCOL)
            raise
        finally:
            file.pieces.clear()

    def _new_pickler(self) -> pickle.Pickler:
        pickler = pickle.Pickler(self._file, _PICKLE_PROTOCOL)
        pickler.fast = True
        return pickler
