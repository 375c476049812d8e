"""The few operations that claiming, deciding and publishing are made of.

The rules in `commit` assume that a process may stop for any time, or for good, between any two.
All raise OSError, and none makes a missing parent folder.
"""

import os
import shutil
import sys
from typing import BinaryIO, Protocol

from peermr.storage import files
from peermr.storage.output.staging import PartWriter

_WRITE_BACK_BYTES = 8 << 20


class Store(Protocol):
    """What both a file system and an object store can do."""

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, path: str, data: bytes, *, sync: bool) -> None: ...

    def create(self, path: str, data: bytes) -> None:
        """Create the whole file in one step, or leave the one that is there. Read it back."""

    def names(self, folder: str) -> list[str]:
        """Empty if there is no such folder."""

    def size(self, path: str) -> int | None:
        """None if nothing is there."""

    def remove(self, path: str) -> None:
        """Delete a file or a tree, as far as possible."""

    def sync_folder(self, path: str) -> None: ...

    def create_part(self, name: str, path: str) -> PartWriter: ...

    def open(self, path: str, size: int) -> BinaryIO: ...


class Disk(Store, Protocol):
    """What only a file system can do."""

    def make_folder(self, path: str) -> None: ...

    def link(self, source: str, target: str) -> None: ...

    def rename(self, source: str, target: str) -> None:
        """Fails if the target is a folder with anything in it."""


class LocalDisk:
    def read(self, path: str) -> bytes | None:
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes, *, sync: bool) -> None:
        files.write_file(path, data, sync=sync)

    def create(self, path: str, data: bytes) -> None:
        # Opening with "x" would show an empty file first.
        temporary = files.temporary_path(path)
        try:
            files.write_file(temporary, data, sync=True)
            os.link(temporary, path)
        except OSError:
            if not os.path.exists(path):
                raise
        finally:
            files.discard(temporary)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except FileNotFoundError:
            return []

    def size(self, path: str) -> int | None:
        try:
            return os.lstat(path).st_size
        except FileNotFoundError:
            return None

    def remove(self, path: str) -> None:
        files.discard(path)
        shutil.rmtree(path, ignore_errors=True)

    def sync_folder(self, path: str) -> None:
        files.sync_folder(path)

    def create_part(self, name: str, path: str) -> PartWriter:
        return _FilePartWriter(name, path)

    def open(self, path: str, size: int) -> BinaryIO:
        return open(path, "rb")

    def make_folder(self, path: str) -> None:
        os.mkdir(path)

    def link(self, source: str, target: str) -> None:
        os.link(source, target)

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)


class _FilePartWriter(PartWriter):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, os.path.dirname(path))
        self._path = path
        # Two clients may download the same part, while a third has linked it into the output.
        self._temporary = files.temporary_path(path)
        self._file = open(self._temporary, "xb")  # noqa: SIM115 - closed by _seal or _discard
        self._sent = 0

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        unsent = self._size - self._sent
        if unsent >= _WRITE_BACK_BYTES and sys.platform == "linux":
            # This starts writing them out, so that the task need not idle through a long fsync.
            os.posix_fadvise(self._file.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent = self._size

    def _seal(self) -> tuple[str, ...]:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        os.rename(self._temporary, self._path)
        return ()

    def _discard(self) -> None:
        files.discard(self._temporary)
        # Closing the raw file drops the buffer, which a full disk would refuse once more.
        self._file.raw.close()
