"""A seekable file over anything that can be read at an offset."""

import io
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

# A request fetches this much ahead at most: few round trips, and little memory.
READ_AHEAD_BYTES = 4 << 20
# A read in a new place may be only a look at a header. Each read that follows on fetches more.
_FIRST_BYTES = 16 << 10
_GROWTH = 4
TAIL_BYTES = 4 << 20

Tail = dict[int, bytes]  # pieces of a file's last TAIL_BYTES, by their offsets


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
    """Over a function that fetches at least one of the bytes from a start up to an end.

    It fetches ahead in the range where reads are expected, which at first is the whole file.
    Elsewhere it does so only for as long as reads follow on.
    """

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        super().__init__(size)
        self._fetch = fetch
        self._block, self._block_start = b"", 0
        self._expected = range(size)
        self._ahead_bytes = 0
        self.tail: Tail | None = None
        """If set, readers of one file share in it what they fetch near its end."""

    def expect(self, start: int, end: int) -> None:
        self._expected = range(start, end)

    def _read_at(self, offset: int, target: memoryview) -> int:
        if not 0 <= offset - self._block_start < len(self._block):
            size = min(self._bytes_to_fetch(offset, len(target)), READ_AHEAD_BYTES)
            self._block = self._block_at(offset, min(offset + size, self._size))
            self._block_start = offset
        data = memoryview(self._block)[offset - self._block_start :][: len(target)]
        target[: len(data)] = data
        return len(data)

    def _block_at(self, start: int, end: int) -> bytes:
        if self.tail is None or start < self._size - TAIL_BYTES:
            return self._fetch(start, end)
        block = self.tail.get(start) or self._fetch(start, end)
        if sum(map(len, self.tail.values())) <= TAIL_BYTES:
            self.tail[start] = block
        return block

    def _bytes_to_fetch(self, offset: int, wanted: int) -> int:
        if offset in self._expected:
            self._ahead_bytes = 0
            return self._expected.stop - offset
        follows_on = offset == self._block_start + len(self._block)
        grown = min(self._ahead_bytes * _GROWTH, READ_AHEAD_BYTES) if follows_on else 0
        self._ahead_bytes = max(grown, _FIRST_BYTES)
        return max(self._ahead_bytes, wanted)
