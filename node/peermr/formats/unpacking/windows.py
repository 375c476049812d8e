"""A range of a larger file's bytes, as a file of its own."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

from peermr.formats.interface import InputFile


def window_on(outer: InputFile, place: range) -> BinaryIO:
    def read_at(offset: int, size: int) -> bytes:
        outer.file.seek(offset)
        return outer.file.read(size)

    return io.BufferedReader(Window(read_at, outer.will_read, place))


class Window(io.RawIOBase):
    """`read_at` gives some of the bytes at an offset, and `expect` hears which are read next."""

    def __init__(
        self,
        read_at: Callable[[int, int], bytes | memoryview],
        expect: Callable[[int, int], None],
        place: range,
    ) -> None:
        self._read_at, self._expect, self._place = read_at, expect, place
        self._position = 0

    def expect(self, start: int, end: int) -> None:
        place = self._place
        self._expect(place.start + start, min(place.start + end, place.stop))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._place))[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), len(self._place) - self._position)
        data = self._read_at(self._place.start + self._position, size) if size > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
