"""The files in a zip archive."""

import io
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from peermr.errors import InputError, PeermrError
from peermr.formats.unpacking.members import Allowance, MemberContent, member_path
from peermr.notes import note

_ENCRYPTED = 1
_END_RECORD = b"PK\5\6"
_END_RECORD_BYTES = 22 + 0xFFFF  # with the longest comment
_MANY = 0xFFFF  # in place of a count that needs more than two bytes


def zip_members(
    file: BinaryIO, path: str, allowance: Allowance, start: int, end: int
) -> Iterator[tuple[str, MemberContent]]:
    """Those that begin from `start` up to `end`, in the order in which they are stored."""
    with _explaining(path):
        archive = zipfile.ZipFile(file)
        _check_listing(file, archive.infolist())
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    allowance.spend(sum(member.file_size for member in members))
    for member in members:
        name = member.filename.replace("\\", "/")  # as some Windows programs write them
        if (name.endswith("/") and not member.file_size) or not start <= member.header_offset < end:
            continue
        if (inner := member_path(path, name)) is None:
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            note("special_members", example=inner)
            continue
        if member.flag_bits & _ENCRYPTED:
            raise InputError("this member has a password; unpack the archive first", inner)
        guard = partial(_explaining, inner)
        with guard():
            content = archive.open(member)
        yield inner, MemberContent(content, guard)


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
