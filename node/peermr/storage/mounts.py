"""What network and FUSE mounts do differently from a local disk."""

import contextlib
import os
from typing import NamedTuple

_FUSE = ("fuse", "macfuse", "osxfuse")
# These make up their inode numbers, and may give a file another one at any time.
_WITHOUT_INODES = (*_FUSE, "cifs", "smb", "vfat", "exfat", "msdos")
_SHARED = (
    *(*_FUSE, "cifs", "smb", "afpfs", "webdav", "nfs"),
    *("lustre", "gpfs", "ceph", "beegfs", "9p", "virtiofs"),
)


class Mount(NamedTuple):
    kind: str
    source: str  # such as `user@host:/folder`

    @property
    def has_lasting_inodes(self) -> bool:
        return not self.kind.startswith(_WITHOUT_INODES)

    @property
    def is_shared(self) -> bool:
        return self.kind.startswith(_SHARED)


def mount_of(path: str) -> Mount:
    """The mount that holds the path, or would if the path existed."""
    path = os.path.join(os.path.realpath(path), "")
    mounts = {os.path.join(place, ""): Mount(kind, source) for source, place, kind in _mounts()}
    return mounts.get(max(filter(path.startswith, mounts), key=len, default=""), Mount("", ""))


def _mounts() -> list[list[str]]:
    """The source, place and kind of each. Every job asks, and importing psutil takes a while."""
    with contextlib.suppress(OSError), open("/proc/self/mounts", "rb") as table:
        rows = (line[4:] if line.startswith(b"none ") else line for line in table)
        return [[_unescaped(word) for word in row.split(b" ")[:3]] for row in rows]
    import psutil

    return [[one.device, one.mountpoint, one.fstype] for one in psutil.disk_partitions(all=True)]


def _unescaped(word: bytes) -> str:
    return os.fsdecode(word.decode("unicode_escape").encode("latin-1"))  # a space is in octal


def exists_after_all(path: str) -> bool:
    """Ask the file system itself about a name that seemed absent.

    A mount may remember for a minute that a name was absent, though another machine has made it
    since. It does look again when a program tries to create the name. Linking a folder there is
    such a try, and one that can never succeed.
    """
    parent = os.path.dirname(path)
    if parent == path or not (os.path.lexists(parent) or exists_after_all(parent)):
        return False
    with contextlib.suppress(OSError):
        # Opening a folder makes NFS check whether the folder has changed.
        os.close(os.open(parent, os.O_RDONLY | os.O_DIRECTORY))
        if os.path.isdir(parent):
            os.link(parent, path)
    return os.path.lexists(path)
