"""A seekable file over anything that can be read at an offset."""

import io
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

# Each request fetches this much ahead: few round trips, and little waste past a split's end.
READ_AHEAD_BYTES = 4 << 20


class RangeReader(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0
        self.error: Exception | None = None
        """Why a read failed. It is kept, since the code that read may have swallowed it."""

    @abstractmethod
    def _read_at(self, offset: int, target: memoryview) -> int:
        """Fill the start of `target` with at least one byte, and say with how many."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise ValueError("cannot seek before the start of a file")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        try:
            count = self._read_at(self._position, target) if target else 0
        except Exception as error:
            self.error = error
            raise
        self._position += count
        return count

    def readall(self) -> bytes:
        # The inherited method asks for 8 KB at a time.
        data = bytearray(max(0, self._size - self._position))
        rest = memoryview(data)
        while rest:
            rest = rest[self.readinto(rest) :]
        return bytes(data)


class BlockwiseReader(RangeReader):
    """Over a function that fetches at least one of the bytes from a start up to an end."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        super().__init__(size)
        self._fetch = fetch
        self._block, self._block_start = b"", 0

    def _read_at(self, offset: int, target: memoryview) -> int:
        if not 0 <= offset - self._block_start < len(self._block):
            self._block = self._fetch(offset, min(offset + READ_AHEAD_BYTES, self._size))
            self._block_start = offset
        data = memoryview(self._block)[offset - self._block_start :][: len(target)]
        target[: len(data)] = data
        return len(data)
