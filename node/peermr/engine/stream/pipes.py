"""Between the bytes in a stream job's pipes and the engine's pairs.

A line ends at LF alone. Its key is the bytes before its first tab, and its value is all the rest,
that tab included, so that joining the two gives the line back whatever its shape.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any, BinaryIO

from peermr.engine.task_inputs import OpenInput
from peermr.errors import InputError
from peermr.formats.interface import BATCH_BYTES, raise_error
from peermr.formats.lines import MAX_LINE_BYTES

LinePairs = list[tuple[Any, bytes]]
Feed = Callable[[LinePairs], None]

_BLOCK_BYTES = 32 << 10
_find_pairs = re.compile(rb"([^\t\n]*)([^\n]*)\n").findall


def input_lines(each: OpenInput) -> Iterator[bytes]:
    """A split's lines, in pieces. The last line gets its LF if it lacks one."""
    if each.of.format.decodes:
        for _, texts in each.batches(raise_error):
            yield "\n".join([*texts, ""]).encode()
        return
    pieces = _ended(_split_bytes(each))
    yield from each.of.limit.of_lines(pieces) if each.of.limit else pieces


def _ended(pieces: Iterator[bytes]) -> Iterator[bytes]:
    piece = b"\n"
    for piece in pieces:
        yield piece
    if not piece.endswith(b"\n"):
        yield b"\n"


def _split_bytes(each: OpenInput) -> Iterator[bytes]:
    """The lines that begin in a split. The `bytes` format would end them at CR too."""
    given, start, end = each.content
    file = given.file
    position = file.seek(max(start - 1, 0))
    if start:  # the line that holds the byte before it is the previous split's
        position += sum(map(len, _rest_of_line(file)))
    piece = b"\n"
    while position < end and (piece := file.read(min(end - position, BATCH_BYTES))):
        position += len(piece)
        yield piece
    if not piece.endswith(b"\n"):
        yield from _rest_of_line(file)


def _rest_of_line(file: BinaryIO) -> Iterator[bytes]:
    while piece := file.readline(BATCH_BYTES):
        yield piece
        if piece.endswith(b"\n"):
            return


def joined_lines(keys: list[bytes], values: list[bytes]) -> bytes:
    return b"".join(chain.from_iterable(zip(keys, values, repeat(b"\n"))))


def shuffled_pairs(block: bytes) -> LinePairs:
    return _find_pairs(block)


def output_pairs(block: bytes) -> LinePairs:
    """For lines that are only written, and so need no key."""
    return list(zip(block.split(b"\n")[:-1], repeat(b"")))


class LineCutter:
    """Takes a program's output as it comes, and passes it on in batches of whole lines.

    Batches decide when a buffer spills, so they follow from the bytes alone, never from how the
    pipe happened to deliver them.
    """

    def __init__(self, parse: Callable[[bytes], LinePairs], feed: Feed) -> None:
        self._parse = parse
        self._feed = feed
        self._held = bytearray()

    def add(self, data: bytes) -> None:
        searched = max(len(self._held), _BLOCK_BYTES)
        self._held += data
        while end := self._held.find(b"\n", searched) + 1:
            self._pass_on(end)
            searched = _BLOCK_BYTES
        if len(self._held) > _BLOCK_BYTES + MAX_LINE_BYTES:
            raise InputError(f"a command wrote a line of more than {MAX_LINE_BYTES >> 20} MB")

    def close(self) -> None:
        if self._held:
            if not self._held.endswith(b"\n"):
                self._held += b"\n"
            self._pass_on(len(self._held))

    def _pass_on(self, end: int) -> None:
        pairs = self._parse(bytes(self._held[:end]))
        del self._held[:end]
        self._feed(pairs)
