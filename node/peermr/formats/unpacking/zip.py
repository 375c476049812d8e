"""The files in a zip archive."""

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


def zip_members(
    file: BinaryIO, path: str, allowance: Allowance, start: int, end: int
) -> Iterator[tuple[str, MemberContent]]:
    """Those that begin from `start` up to `end`, in the order in which they are stored."""
    with _explaining(path):
        archive = zipfile.ZipFile(file)
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    allowance.spend(sum(member.file_size for member in members))
    for member in members:
        name = member.filename.replace("\\", "/")  # as some Windows programs write them
        if name.endswith("/") or not start <= max(member.header_offset, 0) < end:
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
