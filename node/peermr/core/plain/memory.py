"""Varints, and reading bytes with their bounds checked."""

from peermr.core.rules import CorruptData


def varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first. The high bit says that more follow."""
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


class ByteReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __len__(self) -> int:
        return max(len(self._data) - self._at, 0)

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise CorruptData("it is cut short")
        return self._data[start : self._at]

    def take_if(self, expected: bytes) -> bool:
        found = self._data.startswith(expected, self._at)
        self._at += len(expected) if found else 0
        return found

    def take_until(self, end: bytes) -> bytes:
        at = self._data.find(end, self._at)
        if at < 0:
            raise CorruptData("it is cut short")
        return self.take(at + 1 - self._at)[:-1]

    def take_varint(self) -> int:
        number = 0
        for shift in range(0, 64, 7):
            [byte] = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number % (1 << 64)
        raise CorruptData("a number is too long")

    def take_sized(self) -> bytes:
        return self.take(self.take_varint())
