"""The files in a zip archive."""

import io
import stat
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import BinaryIO

from peermr.errors import InputError, PeermrError
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.formats.unpacking.members import (
    Allowance,
    ArchiveMember,
    MemberContent,
    MemberNames,
    member_path,
)
from peermr.notes import note

_ENCRYPTED = 1
_UTF8_NAME = 1 << 11
_FIELD_HEADER = struct.Struct("<HH")  # of each extra field: its kind and its size
_UNICODE_PATH = 0x7075
_END_RECORD = b"PK\5\6"
_END_RECORD_BYTES = 22 + 0xFFFF  # with the longest comment
_MANY = 0xFFFF  # in place of a count that needs more than two bytes


class _Listing:
    """A worker keeps it for its next task, since a long list takes longer to read than a split."""

    def __init__(self, given: InputFile) -> None:
        with _explaining(given.path):
            self.archive = zipfile.ZipFile(given.file)
            _check_listing(given.file, self.archive.infolist())
        members = self.members = sorted(self.archive.infolist(), key=attrgetter("header_offset"))
        self.starts = [member.header_offset for member in members]
        self.unpacked_bytes = sum(member.file_size for member in members)
        self.names = MemberNames(given.path, lambda: map(_name_of, filter(_is_file, members)))


def _listing_of(given: InputFile) -> _Listing:
    listing: _Listing = given.kept.get("zip") or given.kept.setdefault("zip", _Listing(given))
    listing.archive.fp = given.file
    return listing


def member_starts(given: InputFile) -> list[int]:
    return _listing_of(given).starts


def zip_members(
    given: InputFile, allowance: Allowance, start: int, end: int
) -> Iterator[ArchiveMember]:
    """Those that begin from `start` up to `end`, in the order in which they are stored."""
    path, listing = given.path, _listing_of(given)
    archive, names, starts = listing.archive, listing.names, listing.starts
    allowance.spend(listing.unpacked_bytes)
    first, stop = bisect_left(starts, start), bisect_left(starts, end)
    given.will_read(start, starts[stop] if stop < len(starts) else WHOLE_FILE)
    for member in filter(_is_file, listing.members[first:stop]):
        if (inner := member_path(path, _name_of(member))) is None:
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            note("special_members", example=inner)
            continue
        if member.flag_bits & _ENCRYPTED:
            raise InputError("this member has a password; unpack the archive first", inner)
        guard = partial(_explaining, inner)
        with guard():
            content = archive.open(member)
        yield ArchiveMember(inner, io.BufferedReader(MemberContent(content, guard)), names)


def _is_file(member: zipfile.ZipInfo) -> bool:
    return bool(member.file_size) or not _name_of(member).endswith("/")


def _name_of(member: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 without saying so. Any other name is in code page 437."""
    name = member.orig_filename
    if not member.flag_bits & _UTF8_NAME:
        stored = name.encode("cp437")
        with suppress(UnicodeDecodeError):
            name = (_unicode_path(member.extra, stored) or stored).decode()
    return name.partition("\0")[0].replace("\\", "/")  # as some Windows programs write them


def _unicode_path(extra: bytes, stored: bytes) -> bytes | None:
    """The name in UTF-8 that a program may have put beside one in its own code page."""
    while len(extra) >= _FIELD_HEADER.size:
        kind, size = _FIELD_HEADER.unpack_from(extra)
        field, extra = extra[_FIELD_HEADER.size :][:size], extra[_FIELD_HEADER.size + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            return field[5:]
    return None


def _check_listing(file: BinaryIO, members: list[zipfile.ZipInfo]) -> None:
    """The list of members has no checksum, and zipfile passes over an entry that damage hides."""
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - _END_RECORD_BYTES, 0))
    count = int.from_bytes(file.read().rpartition(_END_RECORD)[2][6:8], "little")
    if count not in (_MANY, len(members) & _MANY):
        raise zipfile.BadZipFile(f"it lists {len(members)} of its {count} members")
    if not all(0 <= member.header_offset < size for member in members):
        raise zipfile.BadZipFile("a member lies outside it")


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise InputError(f"{error}; unpack the zip archive first".lower(), path) from None
    except Exception as error:  # each method of compression has an exception of its own
        if isinstance(error, PeermrError | MemoryError) or getattr(error, "errno", None):
            raise
        message = f"the file is damaged, or is not a zip archive ({str(error) or 'cut short'})"
        raise InputError(message, path) from None
