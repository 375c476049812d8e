"""The bytes of a batch's stream, which only the client and the worker read.

To the worker go lists of byte strings: their number (u32), their lengths (u64 each), and the
strings. The first list is a setup's id, the setup itself or nothing, and the calls' payloads. If
the worker sends `WANTS_SETUP`, a second list holds the setup.

From the worker come frames: a kind (u8), a length (u64), and that many bytes. Each call has any
number of `TOLD`, and then a `RESULT` or an `UNFIT`. All numbers are little-endian.
"""

import struct
from collections.abc import Callable, Sequence

RESULT, UNFIT, TOLD, WANTS_SETUP = range(4)
FRAME_HEAD = struct.Struct("<BQ")


def list_head(strings: Sequence[bytes]) -> bytes:
    return struct.pack(f"<I{len(strings)}Q", len(strings), *map(len, strings))


def read_list(read: Callable[[int], bytes]) -> list[bytes]:
    (count,) = struct.unpack("<I", read(4))
    return list(map(read, struct.unpack(f"<{count}Q", read(8 * count))))


class FrameReader:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._lacking = FRAME_HEAD.size  # bytes, before there is anything to read

    def read(self, data: bytes) -> list[tuple[int, bytes]]:
        """The kind and the bytes of each frame that `data` completes."""
        self._pieces.append(data)
        self._lacking -= len(data)
        if self._lacking > 0:
            return []
        data = b"".join(self._pieces)
        self._pieces.clear()
        frames = []
        unpack, head, size = FRAME_HEAD.unpack_from, FRAME_HEAD.size, len(data)
        start, end = 0, head
        while end <= size:
            kind, length = unpack(data, start)
            end += length
            if end > size:
                break
            frames.append((kind, data[start + head : end]))
            start, end = end, end + head
        self._pieces.append(data[start:])
        self._lacking = end - size
        return frames
