"""Outputs in a folder that several users write to, such as /tmp or /scratch.

Claims lie in `.peermr/`, which belongs to whoever came first. A user who may not write there, or
who could be robbed there of what the folder's sticky bit protects, has `.peermr-UID/` instead.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from peermr.errors import Refused
from peermr_protocol.records.spec import CONTROL_FOLDER


def is_control_folder(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(CONTROL_FOLDER)}(-\d+)?", name) is not None


def usable_control_folders(folder: str) -> list[str]:
    """The names of those in a local folder that may hold claims of this user."""
    is_closed = not os.access(f"{folder}/{CONTROL_FOLDER}", os.W_OK)
    return [_personal_name()] if is_closed else [CONTROL_FOLDER, _personal_name()]


def choose_control_folder(output: str) -> str:
    """The name of the folder, beside a local output, that holds this user's claims on it."""
    place = Path(output)
    common, personal = place.parent / CONTROL_FOLDER, place.parent / _personal_name()
    if _is_mine(personal) and os.path.lexists(personal / place.name):
        return personal.name
    nearest = common / place.name if os.path.lexists(common / place.name) else common
    if not os.path.lexists(nearest) or _is_mine(nearest):
        return common.name
    is_guarded = place.parent.stat().st_mode & stat.S_ISVTX and not _is_mine(common)
    return personal.name if is_guarded or not os.access(nearest, os.W_OK) else common.name


def refuse_other_users_output(output: str, control: str) -> None:
    """Refuse an output that another user has claimed, in a control folder of their own."""
    place = Path(output)
    own = place.parent / control
    if control != CONTROL_FOLDER and os.path.lexists(own) and not _is_mine(own):
        raise Refused(f"cannot claim output {output}: {own} belongs to another user")
    with suppress(OSError):
        if control == CONTROL_FOLDER and not place.parent.stat().st_mode & 0o022:
            return  # nobody else writes here, and the folder may be large
        for name in filter(is_control_folder, os.listdir(place.parent)):
            other = place.parent / name
            if name == control or _is_mine(other):
                continue
            is_being_written = any((other / place.name).glob("*.staging"))
            if is_being_written or _owner(place) == _owner(other):
                raise Refused(
                    f"output {output} belongs to a job of another user (uid {_owner(other)}), "
                    "so even --overwrite leaves it alone; choose another name"
                )


def _personal_name() -> str:
    return f"{CONTROL_FOLDER}-{os.geteuid()}"


def _owner(path: Path) -> int | None:
    try:
        return path.lstat().st_uid
    except OSError:
        return None


def _is_mine(path: Path) -> bool:
    if (owner := _owner(path)) in (None, os.geteuid()):
        return owner is not None
    import tempfile

    # Some mounts give the files of this user to another.
    with suppress(OSError), tempfile.TemporaryFile(dir=path.parent) as probe:
        return os.fstat(probe.fileno()).st_uid == owner
    return False
