"""The lines of a file and their byte offsets, a block at a time.

A line ends at LF, CRLF or CR, as in Python's text files. It belongs to the range of bytes in which
it begins, so ranges that cover a file give each line once, wherever their borders fall.
"""

import codecs
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from peermr.errors import InputError
from peermr.formats.compression import codec_of, open_decompressed
from peermr.formats.interface import BATCH_BYTES as BATCH_BYTES
from peermr.formats.interface import raise_error as raise_error

MAX_LINE_BYTES = 64 << 20
OVERRUN_BYTES = 4 << 10  # read past a range's end, which nearly always finishes its last line
WHOLE_FILE = 1 << 62  # an end that no file reaches
BOM = "\ufeff"

LINE_END = re.compile(rb"\r?\n|\r(?=[^\n])")  # not a final CR, whose LF may be still unread
# UTF-16 text without a BOM is often valid UTF-8, and would be read as nonsense without a word.
_WIDE_START = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[^\0]\0){3}|(?:\0[^\0]){3}")


class Lines(NamedTuple):
    offsets: list[int]  # one for each line, and then the end of the last
    texts: list[str]
    undecodable: dict[int, InputError]  # by index; such a line's text has U+FFFD in it


@lru_cache(maxsize=16)
def is_bytewise(encoding: str) -> bool:
    """Whether ASCII bytes always stand for themselves, so that a reader can begin anywhere."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return True
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    return all(characters) and characters[:128] == list(map(chr, range(128)))


def can_seek_lines(path: str, encoding: str) -> bool:
    return codec_of(path) is None and is_bytewise(encoding)


def check_not_wide(head: bytes, path: str, encoding: str) -> None:
    if is_bytewise(encoding) and _WIDE_START.match(head):
        raise InputError(
            f"the file begins like UTF-16 or UTF-32, not {encoding}; name its encoding with "
            "--encoding (such as utf-16, or utf-16-le if it has no byte order mark)",
            path,
            0,
        )


def describe_undecodable(error: UnicodeError, encoding: str, end: int) -> str:
    """`end` is the offset in the file just past the bytes that were being decoded."""
    problem = f"the text is not valid {encoding} ({error})"
    if isinstance(error, UnicodeDecodeError):
        offset = end - len(error.object) + error.start
        problem = f"byte {error.object[error.start]:#04x} at offset {offset} is not {encoding} text"
    return f"{problem}; name the file's encoding with --encoding (such as cp1252 or utf-16-le)"


def read_blocks(
    file: BinaryIO, path: str, start: int, end: int, block_bytes: int = BATCH_BYTES
) -> Iterator[tuple[int, bytes]]:
    """The lines that begin from `start` up to `end`, as (offset, bytes of whole lines).

    A compressed file is read whole, whatever the range.
    """
    if codec_of(path) is not None:
        with open_decompressed(file, path) as content:
            yield from _cut_blocks(content, path, 0, WHOLE_FILE, block_bytes)
    elif start < end:
        # The line that holds the byte before `start` is the previous range's.
        before = max(start - 1, 0)
        file.seek(before)
        for offset, data in _cut_blocks(file, path, before, end, block_bytes):
            if offset < start:
                first = LINE_END.search(data)
                if first is None or first.end() == len(data):
                    continue
                offset, data = offset + first.end(), data[first.end() :]
            yield offset, data


def _cut_blocks(
    file: BinaryIO, path: str, offset: int, end: int, block_bytes: int
) -> Iterator[tuple[int, bytes]]:
    data = b""
    while offset < end:
        # Doubling the read for a long line keeps its cost linear.
        wanted = max(min(block_bytes, end - offset + OVERRUN_BYTES), len(data))
        more = file.read(min(wanted, MAX_LINE_BYTES))
        data += more
        if len(data) > MAX_LINE_BYTES and all(
            data.find(byte, 0, MAX_LINE_BYTES + 1) < 0 for byte in (b"\n", b"\r")
        ):
            raise _line_too_long(path, offset)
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
    file: BinaryIO,
    path: str,
    start: int,
    end: int,
    encoding: str,
    *,
    keep_ends: bool = False,
    block_bytes: int = BATCH_BYTES,
) -> Iterator[Lines]:
    """Decoded lines. Unless `can_seek_lines`, the file is read whole, whatever the range."""
    blocks: Iterator[Lines]
    if is_bytewise(encoding):
        blocks = (
            _decode_block(offset, data, path, encoding, keep_ends)
            for offset, data in read_blocks(file, path, start, end, block_bytes)
        )
    else:
        blocks = _decode_stream(file, path, encoding, keep_ends, block_bytes)
    for lines in blocks:
        if lines.offsets[0] == 0:
            lines.texts[0] = lines.texts[0].removeprefix(BOM)
        yield lines


def _decode_block(offset: int, data: bytes, path: str, encoding: str, keep_ends: bool) -> Lines:
    if offset == 0:
        check_not_wide(data, path, encoding)
    if codecs.lookup(encoding).name == "utf-8-sig":
        encoding = "utf-8"  # or a U+FEFF would vanish wherever a block happens to begin
    offsets = line_offsets(offset, data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return _decode_each(offsets, data.splitlines(keep_ends), path, encoding)
    if keep_ends:
        return Lines(offsets, io.StringIO(text, newline="").readlines(), {})
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    texts = text.split("\n")
    del texts[len(offsets) - 1 :]
    return Lines(offsets, texts, {})


def _decode_each(offsets: list[int], raw_lines: list[bytes], path: str, encoding: str) -> Lines:
    lines = Lines(offsets, [], {})
    for index, raw in enumerate(raw_lines):
        try:
            lines.texts.append(raw.decode(encoding))
        except UnicodeDecodeError as error:
            message = describe_undecodable(error, encoding, offsets[index] + len(raw))
            lines.undecodable[index] = InputError(message, path, offsets[index])
            lines.texts.append(raw.decode(encoding, "replace"))
    return lines


def _decode_stream(
    file: BinaryIO, path: str, encoding: str, keep_ends: bool, block_bytes: int
) -> Iterator[Lines]:
    """For encodings such as UTF-16, whose line ends show only after decoding."""
    measure = codecs.getincrementalencoder(encoding)("replace").encode
    lines = Lines([0], [], {})
    with open_decompressed(file, path) as content:
        text = io.TextIOWrapper(content, encoding, newline="")
        try:
            while line := text.readline(MAX_LINE_BYTES + 2):
                bare = line.rstrip("\r\n")
                if len(bare) > MAX_LINE_BYTES:
                    raise _line_too_long(path, lines.offsets[-1])
                lines.offsets.append(lines.offsets[-1] + len(measure(line)))
                lines.texts.append(line if keep_ends else bare)
                if lines.offsets[-1] - lines.offsets[0] >= block_bytes:
                    following = Lines(lines.offsets[-1:], [], {})
                    yield lines
                    lines = following
        except UnicodeError as error:
            raise InputError(describe_undecodable(error, encoding, content.tell()), path) from None
        finally:
            if not text.closed:
                text.detach()  # or it would close the caller's file
    if lines.texts:
        yield lines
