"""The files in a tar archive."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from peermr.errors import InputError
from peermr.formats.interface import InputFile
from peermr.formats.unpacking.members import (
    Allowance,
    ArchiveMember,
    MemberContent,
    MemberNames,
    member_path,
)
from peermr.formats.unpacking.windows import window_on
from peermr.notes import note

_MAX_HEADER_BYTES = 16 << 20  # tarfile reads a long name or a list of attributes whole


def tar_members(given: InputFile, allowance: Allowance) -> Iterator[ArchiveMember]:
    file, path = given.file, given.path
    size = file.seek(0, io.SEEK_END) if given.seeks_cheaply else 0
    file.seek(0)
    guard = partial(_explaining, path)
    headers = _strict_headers(path, allowance)
    # Reading on past the blocks of zeros finds archives that were joined, and a codec's checksum.
    with guard(), tarfile.TarFile(fileobj=file, tarinfo=headers, ignore_zeros=True) as archive:

        def list_files() -> list[str]:
            with guard():
                return [member.name for member in archive.getmembers() if not member.isdir()]

        names = MemberNames(path, list_files)
        for member in archive:
            if member.isdir() or (inner := member_path(path, member.name)) is None:
                continue
            if not (member.isreg() or member.islnk()):
                note("special_members", example=inner)
                continue
            place = range(member.offset_data, member.offset_data + member.size)
            if member.isreg() and not member.issparse() and place.stop <= size:
                allowance.spend(len(place))
                yield ArchiveMember(inner, window_on(given, place), names, place)
                continue
            try:
                content = archive.extractfile(member)
            except (KeyError, RecursionError):
                content = None
            if content is None:
                raise InputError("this hard link leads to no file in the archive", inner)
            allowance.spend(content.raw.size)  # type: ignore[attr-defined]
            yield ArchiveMember(inner, io.BufferedReader(MemberContent(content, guard)), names)


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, ValueError) as error:
        raise _damaged(path, error) from None


def _damaged(path: str, cause: object) -> InputError:
    return InputError(f"the file is damaged, or is not a tar archive ({cause})", path)


def _strict_headers(path: str, allowance: Allowance) -> type[tarfile.TarInfo]:
    """By itself, tarfile takes a damaged or missing header for the end of the archive."""
    after_zeros = False

    class Header(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            nonlocal after_zeros
            allowance.spend(tarfile.BLOCKSIZE)
            try:
                header = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if kind == "EOFHeaderError" or (kind == "EmptyHeaderError" and after_zeros):
                    after_zeros = True
                    raise
                raise _damaged(path, error if "Invalid" in kind else "it is cut short") from None
            after_zeros = False
            return header

        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            if not self.isreg() and self.size > _MAX_HEADER_BYTES:
                raise _damaged(path, f"a header of {self.size:,} bytes")
            return super()._proc_member(archive)  # type: ignore[misc]

    return Header
