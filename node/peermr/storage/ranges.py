"""A seekable file over anything that can be read at an offset."""

import io
from abc import abstractmethod
from typing import Any


class RangeReader(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0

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
        count = self._read_at(self._position, target) if target else 0
        self._position += count
        return count

    def readall(self) -> bytes:
        # The inherited method asks for 8 KB at a time.
        data = bytearray(max(0, self._size - self._position))
        rest = memoryview(data)
        while rest:
            rest = rest[self.readinto(rest) :]
        return bytes(data)
