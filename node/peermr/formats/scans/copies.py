"""An unpacked copy: the files of a compressed input or an archive, where a map can begin anywhere.

A scan's part holds it as chunks (see chunks.py), of two kinds in any order:

    content     CHUNK_BYTES of the files' bytes, laid end to end, and compressed with lz4
    listing     up to LISTED_FILES of `CopiedFile`, in msgpack

A file that lies as it is in the input, as in a plain tar archive, is only listed.

Each file takes as many places as it has bytes, and one more so that an empty file has a place too.
The places count as spread evenly over the scanned bytes of the input. So the maps' splits are
chosen before anything is known of the content.
"""

import io
import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgpack
import msgspec

from peermr.formats.chunks import make_chunk, read_chunk
from peermr.formats.interface import WHOLE_FILE, InputFile, InputFormat, Quotes, Write
from peermr.formats.lines import line_offsets, read_blocks
from peermr.formats.scans.quoted import Mark, follow_lines, follow_range, whole_records
from peermr.formats.unpacking.files import Unpacked, format_of
from peermr.formats.unpacking.members import MemberContent
from peermr.formats.unpacking.windows import Window, window_on

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

CHUNK_BYTES = 256 << 10
LISTED_FILES = 256
# Up to this size, maps get equally many lines, so that a few slow records get a map each.
SMALL_COPY_BYTES = 256 << 10
MARK_BYTES = 4 << 20
# A copy may take the larger of these. That of usual text is 2 to 6 times its compressed size.
ALWAYS_COPIED_BYTES = 1 << 30
MAX_GROWTH = 16
# Compressing is as slow as unpacking, so it goes on beside that.
_THREADS = 3
_PENDING_CHUNKS = 16
_OFFSET = struct.Struct("<Q")


class CopiedFile(msgspec.Struct, array_like=True):
    place: int  # its first
    size: int
    at: int  # in the content, or else in the input
    is_in_input: bool
    path: str
    in_archive: bool
    found_format: str | None
    folder_columns: dict[str, str | int | None]
    can_cut: bool
    marks: list[Mark]


class Copy(msgspec.Struct, tag=True):
    """Where in the part a copy's chunks lie."""

    places: int
    content: bytearray  # an `_OFFSET` for each chunk
    listings: list[tuple[int, int]]  # the first file's place, and the chunk's offset
    starts: list[int]  # in a small copy, the places at which a line or a whole file begins


class CopyTooLarge(Exception):
    pass


@contextmanager
def copy_writer(write: Write, stored_bytes: int) -> Iterator["CopyWriter"]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_THREADS) as pool:
        yield CopyWriter(write, pool, max(ALWAYS_COPIED_BYTES, MAX_GROWTH * stored_bytes))


class CopyWriter:
    def __init__(self, write: Write, pool: "Executor", most_bytes: int) -> None:
        self._write, self._pool, self._most_bytes = write, pool, most_bytes
        self._copy = Copy(0, bytearray(), [], [])
        self._written = self._content_bytes = 0
        self._held = bytearray()
        self._pending: deque[Future[tuple[bytes, bytes]]] = deque()
        self._listed: list[CopiedFile] = []

    def add(self, format: InputFormat, given: InputFile) -> None:
        place = self._copy.places
        if not (given.seeks_cheaply or given.in_archive):  # its start is read several times
            given = replace(given, file=io.BufferedReader(MemberContent(given.file)))
        can_cut = format.begins_anywhere() and format.can_split(given.path, given.options)
        if place < SMALL_COPY_BYTES:
            starts = _line_starts(format, given) if can_cut else [0]
            self._copy.starts += [place + start for start in starts]
        quotes_of = partial(format.quotes, given) if can_cut else lambda: None
        if given.in_input is not None:
            at, size = given.in_input.start, len(given.in_input)
            quotes = quotes_of() if size > MARK_BYTES else None
            marks = _marks(given, quotes, size) if quotes else []
        else:
            at = self._content_bytes
            marks = self._take(given, quotes_of)
            size = self._content_bytes - at
        self._list(given, at, size, can_cut, marks)

    def add_decoded(self, format: InputFormat, given: InputFile, start: int, end: int) -> None:
        at = self._content_bytes
        for piece in format.decode(given, start, end):
            self._append(piece)
        decoded = replace(given, found_format=format.decoded_as)
        self._list(decoded, at, self._content_bytes - at, True, [])

    def _list(self, given: InputFile, at: int, size: int, can_cut: bool, marks: list[Mark]) -> None:
        where = self._copy.places, size, at, given.in_input is not None
        names = given.path, given.in_archive, given.found_format, dict(given.folder_columns)
        self._listed.append(CopiedFile(*where, *names, can_cut, marks))
        self._copy.places += size + 1
        if len(self._listed) == LISTED_FILES:
            self._write_listing()

    def finish(self) -> Copy:
        self._pending.append(self._pool.submit(make_chunk, bytes(self._held), compress=True))
        self._write_content(keep=0)
        if self._listed:
            self._write_listing()
        if self._copy.places > SMALL_COPY_BYTES:
            self._copy.starts = []
        return self._copy

    def _take(self, given: InputFile, quotes_of: Callable[[], Quotes | None]) -> list[Mark]:
        """Copy a file's bytes. The quotes of a large one are followed on the way."""
        file, marks = given.file, []
        file.seek(0)
        piece = file.read(CHUNK_BYTES)
        if len(piece) < CHUNK_BYTES:
            self._append(piece)
            return []
        quotes = quotes_of()
        file.seek(0)
        if quotes is None:
            while piece := file.read(CHUNK_BYTES):
                self._append(piece)
            return []
        are_open = False
        for offset, lines in read_blocks(given, 0, WHOLE_FILE):
            self._append(lines)
            skipped = max(quotes.start - offset, 0)
            (are_open,) = follow_lines(quotes, offset + skipped, lines[skipped:], [are_open])
            marks.append((offset + len(lines), are_open))
        return marks

    def _append(self, data: bytes) -> None:
        self._content_bytes += len(data)
        self._held += data
        while len(self._held) >= CHUNK_BYTES:
            payload = bytes(memoryview(self._held)[:CHUNK_BYTES])
            del self._held[:CHUNK_BYTES]
            self._pending.append(self._pool.submit(make_chunk, payload, compress=True))
            self._write_content(keep=_PENDING_CHUNKS)

    def _write_content(self, *, keep: int) -> None:
        while len(self._pending) > keep:
            self._copy.content += _OFFSET.pack(self._write_chunk(self._pending.popleft().result()))

    def _write_listing(self) -> None:
        # Unlike msgspec, msgpack can hold the name of a member that is not in UTF-8.
        listed = msgpack.packb(msgspec.to_builtins(self._listed), unicode_errors="surrogatepass")
        offset = self._write_chunk(make_chunk(listed, compress=True))
        self._copy.listings.append((self._listed[0].place, offset))
        self._listed = []

    def _write_chunk(self, chunk: tuple[bytes, bytes]) -> int:
        if (offset := self._written) + sum(map(len, chunk)) > self._most_bytes:
            raise CopyTooLarge
        for piece in chunk:
            self._write(piece)
            self._written += len(piece)
        return offset


def _line_starts(format: InputFormat, given: InputFile) -> list[int]:
    """Those of a small file. A format that has no lines may be cut anywhere."""
    given.file.seek(0)
    data = given.file.read(SMALL_COPY_BYTES)
    if not format.keyed_by_offset:
        return list(range(0, len(data) + 1, len(data) // 256 + 1))
    first = quotes.start if data and (quotes := format.quotes(given)) else 0
    return [start for start in line_offsets(0, data)[:-1] if start >= first]


def _marks(given: InputFile, quotes: Quotes, size: int) -> list[Mark]:
    marks = [(0, False)]
    for start, end in pairwise(range(0, size, MARK_BYTES)):
        marks.append((end, follow_range(given, quotes, start, end, [marks[-1][1]])[0]))
    return marks


class CopyReader:
    """`stored` describes the input, and has the copy's part for its file."""

    def __init__(
        self, copy: Copy, scanned: range, stored: InputFile, open_input: Callable[[], InputFile]
    ) -> None:
        self._copy, self._scanned = copy, scanned
        self._stored, self._open_input = stored, open_input
        self._chunk, self._chunk_number = b"", -1

    def place_at(self, offset: int) -> int:
        """The place that an offset in the input stands for."""
        copy, scanned, share = self._copy, self._scanned, offset - self._scanned.start
        if not copy.starts or share in (0, len(scanned)):
            return share * copy.places // len(scanned)
        nearest = (2 * share * len(copy.starts) + len(scanned)) // (2 * len(scanned))
        return copy.starts[nearest] if nearest < len(copy.starts) else copy.places

    def files(self, format: InputFormat, low: int, high: int) -> Iterator[Unpacked]:
        """Those with a place from `low` up to `high`, or if they are not cut, with their first."""
        for file in self._listed(low, high):
            start, end = max(low - file.place, 0), min(high - file.place, file.size)
            if start == 0 and (end == file.size or not file.can_cut):
                yield Unpacked(self._open(file, {}))
            elif file.can_cut and start < end:
                kept = self._stored.kept
                if kept.get("file", ())[:2] != (self._scanned, file.place):
                    kept["file"] = self._scanned, file.place, {}
                given = self._open(file, kept["file"][2])
                yield whole_records(format_of(given, format), given, start, end, file.marks)

    def _listed(self, low: int, high: int) -> Iterator[CopiedFile]:
        listings = self._copy.listings if low < high else []
        first = bisect_right(listings, low, key=lambda listing: listing[0]) - 1
        for place, offset in listings[first:]:
            if place >= high:
                return
            self._stored.will_read(offset, offset + 1)
            self._stored.file.seek(offset)
            listed = msgpack.unpackb(read_chunk(self._stored.file), unicode_errors="surrogatepass")
            for file in msgspec.convert(listed, list[CopiedFile]):
                if low <= file.place + file.size and file.place < high:
                    yield file

    def _open(self, file: CopiedFile, kept: dict[str, Any]) -> InputFile:
        place = range(file.at, file.at + file.size)
        if file.is_in_input:
            content = window_on(self._open_input(), place)
        else:
            content = io.BufferedReader(Window(self._read_at, self._expect, place))
        return replace(
            self._stored,
            file=content,
            path=file.path,
            in_archive=file.in_archive,
            seeks_cheaply=True,
            folder_columns=file.folder_columns,
            found_format=file.found_format,
            kept=kept,
        )

    def _offset_of(self, chunk: int) -> int:
        content, at = self._copy.content, chunk * _OFFSET.size
        return int(_OFFSET.unpack_from(content, at)[0]) if at < len(content) else WHOLE_FILE

    def _expect(self, start: int, end: int) -> None:
        chunks = start // CHUNK_BYTES, end // CHUNK_BYTES + 1
        self._stored.will_read(*map(self._offset_of, chunks))

    def _read_at(self, offset: int, size: int) -> memoryview:
        number, start = divmod(offset, CHUNK_BYTES)
        if number != self._chunk_number:
            self._stored.file.seek(self._offset_of(number))
            self._chunk, self._chunk_number = read_chunk(self._stored.file), number
        return memoryview(self._chunk)[start : start + size]
