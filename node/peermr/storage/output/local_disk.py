"""A Store on this machine's file system, or on one that is mounted here."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

from peermr.storage import files
from peermr.storage.mounts import exists_after_all, mount_of
from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Stamp, T, U
from peermr.storage.owners import this_host
from peermr.storage.store_errors import NO_ANSWER

_WRITE_BACK_BYTES = 512 << 10
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class LocalDisk:
    def __init__(self, *, syncs: bool = True) -> None:
        self._syncs = syncs

    def read(self, path: str) -> bytes | None:
        if self.size(path) is None:
            return None
        try:
            with open(path, "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes, *, sync: bool) -> None:
        files.write_file(path, data, sync=sync and self._syncs)

    def create(self, path: str, data: bytes) -> None:
        # Opening with "x" would show an empty file first.
        temporary = files.temporary_path(path)
        try:
            files.write_file(temporary, data, sync=self._syncs)
            self.link(temporary, path)
        except OSError:
            if self.size(path) is None:
                raise
        finally:
            files.discard(temporary)

    def names(self, folder: str) -> list[str]:
        try:
            return [] if self.size(folder) is None else os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self, path: str) -> int | None:
        return None if (stamp := _stamp(path)) is None else stamp.size

    def stamps(self, folder: str, names: Sequence[str]) -> dict[str, Stamp]:
        return {name: stamp for name in names if (stamp := _stamp(f"{folder}/{name}"))}

    def remove(self, path: str) -> bool:
        errors: list[BaseException] = []

        def on_error(action: object, path: str, details: Any) -> None:
            errors.append(details[1])

        try:
            if os.path.isdir(path):
                shutil.rmtree(path, onerror=on_error)
            else:
                os.unlink(path)
        except OSError as error:
            errors.append(error)
        # Other errors come of another process that deletes or writes here at the same time.
        for met in errors:
            if isinstance(met, OSError) and met.errno in NO_ANSWER:
                raise met
        return not any(isinstance(met, PermissionError) for met in errors)

    def each(self, action: Callable[[T], U], items: Iterable[T]) -> list[U]:
        return list(map(action, items))

    def is_shared_with(self, host: str, path: str) -> bool:
        return host == this_host() or mount_of(path).is_shared

    def sync_folder(self, path: str) -> None:
        if self._syncs:
            files.sync_folder(path)

    def create_part(self, name: str, path: str) -> PartWriter:
        return _FilePartWriter(name, path, self._syncs)

    def open(self, path: str, size: int) -> BinaryIO:
        return open(path, "rb")

    def make_folder(self, path: str, *, private: bool = False) -> None:
        beside = os.stat(os.path.dirname(path)).st_mode if private else 0o777
        group, others = beside & stat.S_IWGRP and 0o070, beside & stat.S_IWOTH and 0o007
        os.mkdir(path, 0o700 | group | others)

    def link(self, source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            raise OSError(
                error.errno,
                f"the file system of {os.path.dirname(target)} has no hard links, as with exFAT, "
                "FAT and some mounts of cloud stores; write the output to another disk, and copy "
                "it there afterwards",
            ) from error

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)


def _stamp(path: str) -> Stamp | None:
    try:
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            if not exists_after_all(path):
                raise
            status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    version = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Stamp(status.st_size, version, stat.S_ISLNK(status.st_mode))


class _FilePartWriter(PartWriter):
    def __init__(self, name: str, path: str, syncs: bool) -> None:
        super().__init__(name, os.path.dirname(path))
        self._syncs = syncs
        self._path = path
        # Two clients may download the same part, while a third has linked it into the output.
        self._temporary = files.temporary_path(path)
        self._file = open(self._temporary, "xb")  # noqa: SIM115 - closed by _seal or _discard
        self._sent = 0

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        unsent = self._size - self._sent
        if self._syncs and unsent >= _WRITE_BACK_BYTES and sys.platform == "linux":
            # This starts writing them out, so that the task need not idle through a long fsync.
            os.posix_fadvise(self._file.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent = self._size

    def _seal(self) -> tuple[str, ...]:
        self._file.flush()
        self._is_synced = not self._may_skip_sync
        if self._is_synced and self._syncs:
            os.fsync(self._file.fileno())
        self._file.close()
        os.rename(self._temporary, self._path)
        if stamp := _stamp(self._path):
            self._version = stamp.version
        return ()

    def _discard(self) -> None:
        files.discard(self._temporary)
        # Closing the raw file drops the buffer, which a full disk would refuse once more.
        self._file.raw.close()
