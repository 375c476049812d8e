"""The environments that a user's nodes and clients have built on this machine.

    KEY/site-packages/   a whole environment, which a rename has put there
    KEY.part/            one that is being built, or whose build was killed
    downloads/           uv's own cache, so that environments share what they have in common
    resolved/            the versions that requirements came to, and which of those are missing

Each folder but the last has a lock file. Whoever uses the folder holds that, and the system lets go
when the holder dies. Only a folder that nobody holds is removed.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import platformdirs

from peermr.sizes import parse_size

SITE = "site-packages"  # by this name, peermr tells a library's files from the user's own
SIZE_VARIABLE = "PEERMR_PACKAGE_CACHE"
MAX_ENVIRONMENTS = 20
DOWNLOADS = "downloads"
RESOLVED = "resolved"

_DEFAULT_SIZE = "20G"
_MAX_RESOLVED = 500
_LOCK = "held"  # a whole environment's has its size in it
_OURS = re.compile(rf"([0-9a-f]{{24}}|{DOWNLOADS})(\.part)?")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("peermr") / "packages"


def hold(folder: Path, how: int = fcntl.LOCK_SH) -> IO[bytes] | None:
    """Keep a folder until the result is closed. None if it is not there."""
    while True:
        try:
            lock = open(folder / _LOCK, "a+b", 0)  # noqa: SIM115
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(lock, how)
            with suppress(FileNotFoundError):  # it was renamed meanwhile
                if os.path.samestat(os.fstat(lock.fileno()), os.stat(folder / _LOCK)):
                    if how == fcntl.LOCK_SH:
                        os.utime(lock.fileno())
                    return lock
        except BaseException:
            lock.close()
            raise
        lock.close()


def make_and_hold(folder: Path, how: int = fcntl.LOCK_SH) -> IO[bytes]:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    while (lock := hold(folder, how)) is None:
        folder.mkdir(exist_ok=True)
    return lock


def keep(path: Path, data: bytes) -> None:
    """Write a small file in `RESOLVED`, if that can be done."""
    with suppress(OSError):
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_bytes(data)
        draft.rename(path)
        if len(files := list(path.parent.iterdir())) > _MAX_RESOLVED:
            for old in sorted(files, key=os.path.getmtime)[: _MAX_RESOLVED // 2]:
                old.unlink()


def empty(folder: Path) -> None:
    """Remove all but its lock from a folder that the caller holds alone."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK:
            path.unlink()


def files_in(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def limit_bytes() -> int:
    return parse_size(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE, SIZE_VARIABLE)


def trim(root: Path, most_bytes: int) -> None:
    """Remove what killed builds have left, and down to the bounds what was used longest ago."""
    found: dict[Path, tuple[float, int]] = {}
    for folder in [each for each in root.iterdir() if _OURS.fullmatch(each.name)]:
        with suppress(OSError, ValueError):  # another process is trimming too
            if folder.suffix:
                _remove(folder)
            elif folder.name == DOWNLOADS:  # it only saves time, so it goes first
                stats = (file.lstat() for file in files_in(folder))
                found[folder] = 0.0, sum(each.st_size for each in stats if each.st_nlink == 1)
            else:
                lock = folder / _LOCK
                found[folder] = lock.stat().st_mtime, int(lock.read_bytes() or 0)
    for folder in sorted(found, key=found.__getitem__):
        is_large = sum(size for _, size in found.values()) > most_bytes
        are_many = sum(each.name != DOWNLOADS for each in found) > MAX_ENVIRONMENTS
        if is_large or (are_many and folder.name != DOWNLOADS):
            with suppress(OSError):
                _remove(folder)
                del found[folder]


def _remove(folder: Path) -> None:
    """Raises BlockingIOError if somebody holds it."""
    if lock := hold(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        with lock:
            shutil.rmtree(folder.rename(folder.with_name(f"{os.urandom(12).hex()}.part")))
