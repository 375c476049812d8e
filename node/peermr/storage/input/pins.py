"""Pinning a local file, and telling later whether a path still leads to that very content.

A pin is `MTIME-INODE`, followed by `;NAME=VALUE` for each further proof. Size and modification time
must always match. Beyond those, a file is the pinned one if it has the same inode and change time.
Otherwise its `sha256` decides, where the pin has one. Without that, the inode alone must do or, on
a mount that makes up its inode numbers, the `mount`'s source.
"""

import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from peermr.errors import NodeError
from peermr.storage.files import checksum_of
from peermr.storage.mounts import exists_after_all, mount_of
from peermr.storage.store_errors import explain
from peermr_protocol.records.spec import Source

# This much of each input is read for checksums while the job is planned: a few milliseconds' worth.
CHECKSUM_BYTES = 8 << 20
CHECKSUM_FILES = 64
CHECKSUM_DIGITS = 32

UNPROVEN_COPY = "has the size and time of the job's input, but may be another file"


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(f"read input {path}", error) from error


def changed(source: Source) -> NodeError:
    return NodeError(
        f"input {source.path} has changed since the job was submitted, "
        "or is a different file on this machine"
    )


def pin_files(files: Sequence[tuple[str, os.stat_result]]) -> list[Source]:
    sources = []
    bytes_left, files_left = CHECKSUM_BYTES, CHECKSUM_FILES
    mounts: dict[int, str | None] = {}
    for path, status in files:
        version = f"{status.st_mtime_ns}-{status.st_ino}"
        if files_left and status.st_size <= bytes_left:
            bytes_left, files_left = bytes_left - status.st_size, files_left - 1
            version += _checksum_proof(path, status)
        else:
            if status.st_dev not in mounts:
                mounts[status.st_dev] = _mount_proof(path)
            if mount := mounts[status.st_dev]:
                version = f"{status.st_mtime_ns}-0;mount={mount}"
            else:
                version += f";ctime={status.st_ctime_ns}"  # which tells kept work from other work
        sources.append(Source(path, status.st_size, version))
    return sources


def with_checksum(source: Source) -> Source:
    """A pin that also holds for a copy. This reads the whole file."""
    if ";sha256=" in source.version:
        return source
    proof = _checksum_proof(source.path, check_pin(source))
    check_pin(source)
    return replace(source, version=source.version.partition(";ctime=")[0] + proof)


def proofs_of(source: Source) -> dict[str, str]:
    return dict(proof.split("=") for proof in source.version.split(";")[1:])


def check_pin(source: Source) -> os.stat_result:
    with reading(source.path):
        try:
            status = os.stat(source.path)
        except FileNotFoundError:
            exists_after_all(source.path)
            status = os.stat(source.path)
    identity, proofs = source.version.partition(";")[0], proofs_of(source)
    modified, _, inode = identity.rpartition("-")
    if (status.st_size, str(status.st_mtime_ns)) != (source.size, modified):
        raise changed(source)
    is_same_inode = str(status.st_ino) == inode
    if "sha256" in proofs:
        is_untouched = is_same_inode and str(status.st_ctime_ns) == proofs["ctime"]
        if not is_untouched and _checksum(source.path, status) != proofs["sha256"]:
            raise changed(source)
    elif not is_same_inode and _mount_proof(source.path) != proofs.get("mount", ""):
        raise NodeError(f"{changed(source)}: it {UNPROVEN_COPY}")
    return status


def _checksum_proof(path: str, status: os.stat_result) -> str:
    return f";ctime={status.st_ctime_ns};sha256={read_checksum(path)}"


def _checksum(path: str, status: os.stat_result) -> str:
    return _remembered_checksum(path, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=1024)
def _remembered_checksum(path: str, *identity: int) -> str:
    """Every task checks its input twice, and a worker runs many tasks."""
    return read_checksum(path)


def read_checksum(path: str) -> str:
    with reading(path), open(path, "rb") as file:
        return checksum_of(file)[:CHECKSUM_DIGITS]


def _mount_proof(path: str) -> str | None:
    mount = mount_of(path)
    if mount.has_lasting_inodes:
        return None
    return hashlib.sha256(repr(tuple(mount)).encode()).hexdigest()[:16]
