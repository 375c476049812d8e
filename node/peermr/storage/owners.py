"""Naming a process, such as the one that a job cannot outlive, and proving later that it died."""

import contextlib
import os

from peermr_protocol.records.spec import Claim

# Start times are reckoned from the boot time, which moves when the clock is set.
START_TOLERANCE_SECONDS = 2.0


def this_host() -> str:
    return os.uname().nodename


def start_time(pid: int) -> float:
    """Seconds after boot, which tell a process from a later one with the same pid."""
    import psutil

    return float(psutil.Process(pid).create_time() - psutil.boot_time())


def is_same_process(pid: int, started: float) -> bool:
    """Whether the process that had this pid and `start_time` is still running."""
    import psutil

    try:
        is_same = abs(start_time(pid) - started) <= START_TOLERANCE_SECONDS
        return is_same and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        # A process that may not be looked at counts as the same one.
        return bool(psutil.pid_exists(pid))


def this_process() -> str:
    """A claim's owner: `pid start namespace`."""
    return f"{os.getpid()} {start_time(os.getpid()):.2f} {_namespace()}"


def has_died(process: str | None, host: str) -> bool:
    """Of a name that `this_process` gave on that host. False wherever there is no way to know."""
    if process is None or host != this_host():
        return False
    pid, started, namespace = process.split(" ")
    return namespace == _namespace() and not is_same_process(int(pid), float(started))


def owner_is_dead(claim: Claim) -> bool:
    return has_died(claim.owner, claim.host)


def _namespace() -> str:
    with contextlib.suppress(OSError):  # only Linux has pid namespaces
        return os.readlink("/proc/self/ns/pid")
    return "-"
