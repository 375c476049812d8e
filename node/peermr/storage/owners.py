"""Naming this machine and its processes, and proving later that such a process has died."""

import contextlib
import os
import socket
import sys
import threading
import time
import zlib
from pathlib import Path

from peermr.storage.files import write_atomically
from peermr.storage.mounts import mount_of
from peermr.storage.state_folder import state_folder
from peermr_protocol.records.spec import Claim

# Start times are reckoned from the boot time, which moves when the clock is set.
START_TOLERANCE_SECONDS = 2.0
_PARENT_CHECK_SECONDS = 0.5


def this_host() -> str:
    """The name by which claims tell this machine from others."""
    # A Mac takes a new name from each network that it joins.
    return first_host_name(remember=True) if sys.platform == "darwin" else os.uname().nodename


def first_host_name(*, remember: bool) -> str:
    """The host name that this machine had when it was remembered in the state folder.

    Its files there carry that name. Where machines may share the folder, it is the present name.
    """
    present, folder = os.uname().nodename, state_folder()
    with contextlib.suppress(OSError):
        if remember:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A container has another mark, and so has a machine to which the folder was copied.
        mark = f"{_machine_id()} {_namespace()} {folder.stat().st_ino}"
        path = folder / f"host-{zlib.crc32(mark.encode()):08x}"
        if remember and not path.exists():
            write_atomically(path, os.fsencode(present), sync=True)
        first = os.fsdecode(path.read_bytes())
        if first and first != present and not mount_of(str(folder)).is_shared:
            return first
    return present


def _machine_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/etc/machine-id").read_bytes().hex()
    return "-"


def start_time(pid: int) -> float:
    """Seconds after boot, which tell a process from a later one with the same pid."""
    if pid == os.getpid():
        with contextlib.suppress(OSError):  # every job asks, and importing psutil takes a while
            ticks = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]
            return int(ticks) / os.sysconf("SC_CLK_TCK")
    import psutil

    booted = psutil.boot_time()  # first: psutil up to 7.0 reckons from its last reading of it
    return float(psutil.Process(pid).create_time() - booted)


def is_same_process(pid: int, started: float) -> bool:
    """Whether the process that had this pid and `start_time` is still running."""
    import psutil

    try:
        # On macOS a start time moves by as much as the clock is set, so there the pid must do.
        is_same = (
            sys.platform == "darwin" or abs(start_time(pid) - started) <= START_TOLERANCE_SECONDS
        )
        return is_same and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        # A process that may not be looked at counts as the same one.
        return bool(psutil.pid_exists(pid))


def this_process() -> str:
    """A claim's owner: `pid start namespace`."""
    return f"{os.getpid()} {start_time(os.getpid()):.2f} {_namespace()}"


def has_died(process: str | None, host: str) -> bool:
    """Whether a process that `this_process` named on `host` has died. False if unknown."""
    if process is None or host != this_host():
        return False
    pid, started, namespace = process.split(" ")
    return namespace == _namespace() and not is_same_process(int(pid), float(started))


def owner_is_dead(claim: Claim) -> bool:
    return has_died(claim.owner, claim.host)


def end_with_parent(lifeline: int, parent_pid: int) -> None:
    """Make a socket from the parent reach its end once the parent has died.

    It would not by itself while a fork of the parent lives on, such as a process pool's worker.
    """

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_CHECK_SECONDS)
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(lifeline)) as end:
            end.shutdown(socket.SHUT_RD)

    threading.Thread(target=watch, name="peermr-parent", daemon=True).start()


def _namespace() -> str:
    with contextlib.suppress(OSError):  # only Linux has pid namespaces
        return os.readlink("/proc/self/ns/pid")
    return "-"
