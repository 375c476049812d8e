"""A real file system for each node's data, in memory, which can be filled. Needs root."""

import ctypes
import errno
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.nodes import NodeProcess

_CLONE_NEWNS = 0x20000
_MARGIN_BYTES = 32 << 20  # for what the node writes while its disk is being shrunk


def hide_mounts() -> str | None:
    """Keep this process's later mounts to itself, so that they end with it. Or say why not."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        return f"cannot make a mount namespace, which needs root: {os.strerror(ctypes.get_errno())}"
    _mount("--make-rprivate", "/")
    return None


@contextmanager
def own_disks(nodes: Sequence[NodeProcess]) -> Iterator[None]:
    """Mounts over each node's folder's `disk`, and moves its data there. After `hide_mounts`."""
    with ExitStack() as stack:
        for node in nodes:
            disk = node.folder / "disk"
            disk.mkdir()
            _mount("-t", "tmpfs", "tmpfs", disk)
            stack.callback(subprocess.run, ["umount", "-n", "--lazy", disk], check=True)
            node.data_dir = disk / "data"
            node.settings["data_dir"] = str(node.data_dir)
        yield


def fill(node: NodeProcess) -> None:
    disk = node.data_dir.parent
    _mount("-o", f"remount,size={shutil.disk_usage(disk).used + _MARGIN_BYTES}", disk)
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def free(node: NodeProcess) -> None:
    disk = node.data_dir.parent
    _mount("-o", "remount,size=50%", disk)
    (disk / "ballast").unlink()


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "-n", *arguments], check=True)
