"""Telling whether a path leads to the client's very folder, without writing anything there."""

import os
from contextlib import suppress
from pathlib import Path

from peermr.storage.mounts import mount_of
from peermr.storage.owners import this_host
from peermr_protocol.records.spec import Folder


def pin_folder(path: str) -> Folder:
    status, mount = os.stat(path), mount_of(path)
    share = mount.source if mount.is_shared else ""
    return Folder(path, status.st_ino, status.st_dev, _this_boot(), this_host(), share)


def sees_folder(folder: Folder, *, may_have_restarted: bool = False) -> bool:
    """Whether the path leads to the pinned folder. An inode alone may be a cloned machine's."""
    try:
        status = os.stat(os.path.join(folder.path, "."))
        has_its_inode = status.st_ino == folder.inode
        if has_its_inode and (status.st_dev, _this_boot()) == (folder.device, folder.boot):
            return True
        here = pin_folder(folder.path)
    except OSError:
        return False
    if here.share or folder.share:  # one of the two machines may be the server
        return has_its_inode or here.share == folder.share
    return may_have_restarted and has_its_inode and here.host == folder.host


def _this_boot() -> str:
    with suppress(OSError):  # only Linux tells
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    return this_host()
