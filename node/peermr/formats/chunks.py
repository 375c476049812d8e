"""Chunks: the checksummed frames that runs and `records` files are made of.

    u8  flags          bit 0: the payload is an lz4 block
    u64 size           of the payload as stored
    u32 payload CRC
    u32 header CRC     of the 13 bytes above, so that a damaged size is never believed
        payload

Numbers are little-endian. A payload is a pickle of protocol 5, which every Python since 3.8 reads.
"""

import io
import math
import pickle
import struct
from typing import IO, Any
from zlib import crc32

_LZ4 = 1
_FIELDS = struct.Struct("<BQI")
_CRC_BYTES = 4
HEADER_BYTES = _FIELDS.size + _CRC_BYTES
_PICKLE_PROTOCOL = 5
_FROZENSET = pickle.FROZENSET[0]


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


def skip_chunk(file: IO[bytes]) -> int:
    """Go past the chunk at the file's position, and return the new position."""
    return file.seek(read_sealed(file, _FIELDS)[1], io.SEEK_CUR)


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise CorruptData("it is cut short")
    return data


class _Pieces:
    """A file for a pickler, that stops it at a limit."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []
        self.room: float = 0

    def write(self, piece: bytes | pickle.PickleBuffer) -> None:
        data = piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece  # a large array
        self.room -= len(data)
        if self.room < 0:
            raise TooLarge
        self.pieces.append(data)


class Encoder:
    """Pickles equal values to equal bytes.

    Pickle's memo writes an object that it has met before as a reference, so its output depends
    on which strings happen to be shared, and so on a worker's history. Here the memo is off,
    which is faster too. Only a value that contains itself needs it.
    """

    def __init__(self) -> None:
        self._file = _Pieces()
        self._pickler: pickle.Pickler | None = None  # making one costs as much as a small value

    def encode(self, value: object, limit_bytes: float = math.inf) -> bytes:
        # Without the memo, CPython's C pickler loses count of its depth at each frozenset, and
        # raises KeyError after 50. So one is reused only if it met none, and did not fail.
        pickler, self._pickler = self._pickler or pickle.Pickler(self._file, _PICKLE_PROTOCOL), None
        try:
            try:
                data = self._dump(pickler, value, limit_bytes)
            except KeyError:
                return self._dump(pickle._Pickler(self._file, _PICKLE_PROTOCOL), value, limit_bytes)
        except (ValueError, RecursionError):
            return pickle.dumps(value, _PICKLE_PROTOCOL)
        if _FROZENSET not in data:
            self._pickler = pickler
        return data

    def _dump(self, pickler: Any, value: object, limit_bytes: float) -> bytes:
        file = self._file
        file.room = limit_bytes
        pickler.fast = True
        try:
            pickler.dump(value)
            return b"".join(file.pieces)
        finally:
            file.pieces.clear()
