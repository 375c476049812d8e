"""What tar and zip archives share: a member's name, its content, and the limit on their size.

A member's name only ever labels its records. Nothing is opened or created under it.
"""

import io
from collections import UserDict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import IO, Any, BinaryIO, NamedTuple

from peermr.errors import InputError
from peermr.formats.folders.columns import FolderColumns, columns_of_files
from peermr.formats.folders.logged_tables import describe_logged_table, logged_tables
from peermr.notes import note

# An archive may expand to the larger of these. Real text shrinks to a fiftieth at best.
ALWAYS_ALLOWED_BYTES = 1 << 30
MAX_EXPANSION = 500
_HELD_BYTES = 4 << 20


class Allowance:
    """What is left of the bytes that one archive may expand to, with the archives inside it."""

    def __init__(self, path: str, size: int) -> None:
        self._path = path
        self._left = max(ALWAYS_ALLOWED_BYTES, size * MAX_EXPANSION)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InputError(
                f"the archive expands to more than the limit, which is {MAX_EXPANSION} times its "
                f"size or {ALWAYS_ALLOWED_BYTES >> 30} GB; if you trust it, unpack it first",
                self._path,
            )


def member_path(archive: str, name: str) -> str | None:
    """None for a member that is left out, as it would be from a folder."""
    path = f"{archive}/{(inner := _plain(name))}".removesuffix("/")
    if _is_hidden(inner):
        note("hidden_members", example=path)
        return None
    return path


def _plain(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _is_hidden(name: str) -> bool:
    return any(part.startswith(("_", ".")) and part != ".." for part in name.split("/"))


class _LazyColumns(UserDict[str, str | int | None]):
    """Columns that are worked out only if the file's format asks for them."""

    def __init__(self, make: Callable[[], dict[str, str | int | None]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> dict[str, str | int | None]:  # type: ignore[override]
        return self._make()


class MemberNames:
    """What the names of all an archive's files say together.

    They are asked for only when they matter, since a tar archive must be read through for them.
    """

    def __init__(self, archive: str, list_files: Callable[[], Iterable[str]]) -> None:
        self._prefix = f"{archive}/"
        self._list_files = list_files

    def columns_of(self, path: str, outer: FolderColumns) -> FolderColumns:
        """A member's columns, after those of the folders around the archive."""
        name = path.removeprefix(self._prefix)
        if "=" not in name.rpartition("/")[0]:
            return outer
        return _LazyColumns(lambda: {**outer, **self._columns.get(name, {})})

    def refuse_logged_table(self, path: str) -> None:
        if trouble := describe_logged_table([path], self._tables):
            raise InputError(trouble, path)

    @cached_property
    def _names(self) -> list[str]:
        return list(map(_plain, self._list_files()))

    @cached_property
    def _columns(self) -> dict[str, FolderColumns]:
        names = [name for name in self._names if not _is_hidden(name)]
        return dict(zip(names, columns_of_files(names), strict=True))

    @cached_property
    def _tables(self) -> dict[str, str]:
        return logged_tables(self._prefix + name for name in self._names)


class ArchiveMember(NamedTuple):
    path: str
    content: BinaryIO
    names: MemberNames
    place: range | None = None  # set if it is read straight from these bytes of the archive


class MemberContent(io.RawIOBase):
    """The bytes of a file in an archive. `guard` surrounds each read, to explain its errors.

    A reader looks at a file's start and then goes back, so the start is held. In a compressed
    archive, going back would otherwise decompress all the members before it again.
    """

    def __init__(
        self,
        source: IO[bytes],
        guard: Callable[[], AbstractContextManager[None]] = nullcontext,
        allowance: Allowance | None = None,  # for content whose size no header has told
    ) -> None:
        self._source, self._guard, self._allowance = source, guard, allowance
        self._position = self._furthest = 0
        self._start = self._read_at(0, _HELD_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while len(self._start) == _HELD_BYTES and self._read_at(self._furthest, _HELD_BYTES):
                pass
            offset += self._furthest
        self._position = max(0, offset + (self._position if whence == io.SEEK_CUR else 0))
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._start[self._position : self._position + len(buffer)]
        if not data and len(self._start) == _HELD_BYTES:
            data = self._read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_at(self, position: int, size: int) -> bytes:
        with self._guard():
            if self._source.tell() != position:
                self._source.seek(position)
            data = self._source.read(size)
        if data and (new := position + len(data) - self._furthest) > 0:
            self._furthest += new
            if self._allowance is not None:
                self._allowance.spend(new)
        return data
