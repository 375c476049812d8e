"""The lines of a file and their byte offsets, a block at a time.

A line ends at LF, CRLF or CR, as in Python's text files. It belongs to the range of bytes in which
it begins, so ranges that cover a file give each line once, wherever their borders fall.
"""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from peermr.core import COMPILED
from peermr.core.text import cut_lines
from peermr.errors import InputError
from peermr.formats.encodings import (
    BOM,
    START_BYTES,
    check_not_utf8,
    check_start,
    describe_undecodable,
    is_bytewise,
    is_utf8,
)
from peermr.formats.interface import WHOLE_FILE, InputFile

MAX_LINE_BYTES = 64 << 20
OVERRUN_BYTES = 4 << 10  # read past a range's end, which nearly always finishes its last line

LINE_END = re.compile(rb"\r?\n|\r(?=[^\n])")  # not a final CR, whose LF may be still unread


class Lines(NamedTuple):
    offsets: list[int]  # one for each line, and then the end of the last
    texts: list[str]
    undecodable: dict[int, InputError]  # by index; such a line's text has U+FFFD in it


def longest_line(given: InputFile) -> int:
    """The limit is for files that have no line ends. What peermr wrote, a task has held before."""
    return WHOLE_FILE if given.layout else MAX_LINE_BYTES


def read_blocks(
    given: InputFile, start: int, end: int, *, may_stop: bool = False
) -> Iterator[tuple[int, bytes]]:
    """The lines that begin from `start` up to `end`, as (offset, bytes of whole lines).

    If the caller `may_stop` after the first few, little is fetched ahead.
    """
    if start >= end:
        return
    # The line that holds the byte before `start` is the previous range's.
    before = max(start - 1, 0)
    given.will_read(before, (start if may_stop else end) + OVERRUN_BYTES)
    given.file.seek(before)
    for offset, data in _cut_blocks(given, before, end):
        if offset < start:
            first = LINE_END.search(data)
            if first is None or first.end() == len(data):
                continue
            offset, data = offset + first.end(), data[first.end() :]
        yield offset, data


def _cut_blocks(given: InputFile, offset: int, end: int) -> Iterator[tuple[int, bytes]]:
    data, limit = b"", longest_line(given)
    while offset < end:
        # Doubling the read for a long line keeps its cost linear.
        wanted = max(min(given.batch_bytes, end - offset + OVERRUN_BYTES), len(data))
        more = given.file.read(min(wanted, limit))
        data += more
        if len(data) > limit and all(data.find(byte, 0, limit + 1) < 0 for byte in b"\n\r"):
            raise _line_too_long(given.path, offset)
        if last := LINE_END.search(data, min(end - offset - 1, len(data))):
            cut = last.end()
        elif more:
            cut = data.rfind(b"\n") + 1
            cut = data.rfind(b"\r", cut, -1) + 1 or cut
        else:
            cut = len(data)
        if cut:
            yield offset, data[:cut]
            offset, data = offset + cut, data[cut:]
        elif not more:
            return


def _line_too_long(path: str, offset: int) -> InputError:
    message = f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB"
    return InputError(f"{message}; a job's own reader(file) can read such a file", path, offset)


def line_offsets(offset: int, data: bytes) -> list[int]:
    """Where each line of a block begins, and then where the last one ends."""
    # Iterating over a file is a third faster than splitting, but knows only LF.
    lines = data.splitlines(keepends=True) if b"\r" in data else io.BytesIO(data)
    return list(accumulate(map(len, lines), initial=offset))


def read_lines(
    given: InputFile, start: int, end: int, *, keep_ends: bool = False
) -> Iterator[Lines]:
    """Decoded lines. Unless the encoding `is_bytewise`, the whole file's, whatever the range."""
    if not is_bytewise(given.options.encoding):
        return _decode_stream(given, keep_ends)
    blocks = read_blocks(given, start, end)
    return (decode_block(given, offset, data, keep_ends=keep_ends) for offset, data in blocks)


def decode_block(given: InputFile, offset: int, data: bytes, *, keep_ends: bool) -> Lines:
    if offset == 0:
        check_start(given, data)
    else:
        check_not_utf8(given, data)
    # With utf-8-sig, a U+FEFF would vanish wherever a block happens to begin.
    encoding = "utf-8" if is_utf8(given.options.encoding) else given.options.encoding
    if COMPILED and encoding == "utf-8" and not keep_ends and (cut := cut_lines(data, offset)):
        return _without_mark(given, Lines(*cut, {}))
    offsets = line_offsets(offset, data)
    try:
        lines = Lines(offsets, _split(data.decode(encoding), len(offsets) - 1, keep_ends), {})
    except UnicodeDecodeError:
        lines = _decode_each(given, offsets, data, encoding, keep_ends)
    return _without_mark(given, lines)


def _split(text: str, count: int, keep_ends: bool) -> list[str]:
    if keep_ends:
        return io.StringIO(text, newline="").readlines()
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    texts = text.split("\n")
    del texts[count:]
    return texts


def _without_mark(given: InputFile, lines: Lines) -> Lines:
    if lines.offsets[0] == 0 and not given.layout:  # peermr writes no mark, so there it is data
        lines.texts[0] = lines.texts[0].removeprefix(BOM)
    return lines


def _decode_each(
    given: InputFile, offsets: list[int], data: bytes, encoding: str, keep_ends: bool
) -> Lines:
    lines = Lines(offsets, [], {})
    for index, raw in enumerate(data.splitlines(keep_ends)):
        try:
            lines.texts.append(raw.decode(encoding))
        except UnicodeDecodeError as error:
            message = describe_undecodable(given, error, offsets[index] + len(raw), data)
            lines.undecodable[index] = InputError(message, given.path, offsets[index])
            lines.texts.append(raw.decode(encoding, "replace"))
    return lines


def _decode_stream(given: InputFile, keep_ends: bool) -> Iterator[Lines]:
    """For encodings such as UTF-16, whose line ends show only after decoding."""
    file, encoding = given.file, given.options.encoding
    file.seek(0)
    check_start(given, file.read(START_BYTES))
    file.seek(0)
    measure = codecs.getincrementalencoder(encoding)("replace").encode
    lines = Lines([0], [], {})
    text = io.TextIOWrapper(file, encoding, newline="")
    try:
        while line := text.readline(MAX_LINE_BYTES + 2):
            bare = line.rstrip("\r\n")
            if len(bare) > MAX_LINE_BYTES:
                raise _line_too_long(given.path, lines.offsets[-1])
            lines.offsets.append(lines.offsets[-1] + len(measure(line)))
            lines.texts.append(line if keep_ends else bare)
            if lines.offsets[-1] - lines.offsets[0] >= given.batch_bytes:
                following = Lines(lines.offsets[-1:], [], {})
                yield _without_mark(given, lines)
                lines = following
    except UnicodeError as error:
        raise InputError(describe_undecodable(given, error, file.tell(), b""), given.path) from None
    finally:
        if not text.closed:
            text.detach()  # or it would close the caller's file
    if lines.texts:
        yield _without_mark(given, lines)
