"""Writing local files so that no reader ever sees half of one."""

import contextlib
import errno
import fcntl
import os
import re
from typing import Any

from peermr.errors import shorten

TEMPORARY_SUFFIX = ".tmp"
# Patterns for the names that peermr draws at random, and by which it knows its own files.
UNIQUE_NAME = "[0-9a-f]{16}"
JOB_ID = "[0-9a-f]{12}"
ATTEMPT_ID = r"[0-9a-f]{12}-\d+"


def unique_name() -> str:
    return os.urandom(8).hex()


def temporary_path(path: str | os.PathLike[str]) -> str:
    return f"{os.fspath(path)}.{unique_name()}{TEMPORARY_SUFFIX}"


def is_temporary(name: str) -> bool:
    """Whether `temporary_path` made this name. A user's `draft.tmp` is not such a name."""
    return re.fullmatch(rf".+\.{UNIQUE_NAME}\{TEMPORARY_SUFFIX}", name) is not None


def write_file(path: str, data: bytes | bytearray | memoryview, *, sync: bool) -> None:
    with open(path, "wb") as file:
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        # On macOS, all that fsync has written may still lie in the drive's own cache.
        if hasattr(fcntl, "F_FULLFSYNC"):
            with contextlib.suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def discard(path: str | os.PathLike[str]) -> None:
    """Remove a leftover. Failing to must not hide the error that left it."""
    with contextlib.suppress(OSError):
        os.unlink(path)


def write_atomically(
    path: str | os.PathLike[str], data: bytes | bytearray | memoryview, *, sync: bool
) -> None:
    """Replace a file in one step. With `sync`, the new content also outlasts a power cut."""
    temporary = temporary_path(path)
    try:
        write_file(temporary, data, sync=sync)
        os.replace(temporary, path)
    except BaseException:
        discard(temporary)
        raise
    if sync:
        sync_folder(os.path.dirname(temporary) or ".")


def absolute_path(path: str) -> str:
    """Like `abspath`, which however takes `link/..` for the folder that holds the link."""
    names = path.split("/")
    if ".." in names:
        end = len(names) - names[::-1].index("..")
        path = os.path.join(os.path.realpath("/".join(names[:end])), *names[end:])
    return os.path.abspath(path)


def checksum_of(file: Any) -> str:
    """The SHA-256 of all that is left in a binary file."""
    import hashlib

    return hashlib.file_digest(file, "sha256").hexdigest()


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{type(error).__name__}: {shorten(str(error), 300)}"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe_scratch_error(error: BaseException, folder: str | os.PathLike[str]) -> str:
    """What went wrong with peermr's own files in `folder` and, for a full disk, the way out."""
    if not is_disk_full(error):
        return str(error)
    return (
        f"cannot write the job's working files in {folder}: {describe_error(error)}; make room "
        "there, or choose a larger disk: with TMPDIR for a run's own nodes, and with --data-dir "
        "for `peermr node`"
    )
