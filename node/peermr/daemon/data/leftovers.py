"""Removing what nodes that have ended left on this machine. All calls block."""

import os
import re
import stat
from pathlib import Path

from peermr.daemon.data.data_folder import DataFolder, read_record, remove, remove_if_empty
from peermr.storage.files import UNIQUE_NAME
from peermr_protocol.records.spec import Claim


def clear_temp_folder(temp_folder: Path) -> None:
    """Remove the data folders of a run's own nodes that were killed with their client."""
    for path in temp_folder.glob("peermr-node-*"):
        folder = DataFolder(path)
        is_own = _is_private(path) and folder.is_marked_temporary()
        if is_own and any(folder.specs.glob("*")) and not folder.is_in_use():
            remove(path)
    drop_kept_maps(temp_folder / f"peermr-kept-{os.getuid()}")


def drop_kept_maps(root: Path) -> None:
    """Remove the map outputs that release 0.2 kept, in folders named for the claim inside."""
    if not _is_private(root):
        return
    for entry in root.glob("*"):
        if (named := re.fullmatch(f"(.+)-{UNIQUE_NAME}", entry.name)) and not entry.is_symlink():
            claim = read_record(entry / "claim", Claim)
            if claim and claim.job == named[1]:
                remove(entry)
    remove_if_empty(root)


def _is_private(folder: Path) -> bool:
    """Whether a folder is this user's, and closed to the writes of others."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return is_own and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
