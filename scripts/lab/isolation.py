"""Running a command with its own view of some files and folders. Needs root."""

from collections.abc import Mapping
from pathlib import Path

_MOUNT_AND_RUN = """
while [ "$1" != -- ]; do mount -n --bind "$1" "$2" || exit; shift 2; done
shift
exec "$@"
"""


def seeing(stand_ins: Mapping[Path, Path]) -> list[str]:
    """A prefix for a command, which finds at each of these paths its stand-in.

    The mounts are in a namespace of the command's own, and end with it. The pid stays the same.
    """
    pairs = [str(path) for place, stand_in in stand_ins.items() for path in (stand_in, place)]
    return ["unshare", "--mount", "sh", "-c", _MOUNT_AND_RUN, "sh", *pairs, "--"]
