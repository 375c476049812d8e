"""Naming the process that a job cannot outlive, and proving later that it is dead."""

import contextlib
import os

from peermr_protocol.records.spec import Claim

# Start times are reckoned from the boot time, which moves when the clock is set.
START_TOLERANCE_SECONDS = 2.0


def this_host() -> str:
    return os.uname().nodename


def this_process() -> str:
    """`pid start namespace`: the start time tells it from a later process with the same pid."""
    import psutil

    return f"{os.getpid()} {psutil.Process().create_time() - psutil.boot_time():.2f} {_namespace()}"


def owner_is_dead(claim: Claim) -> bool:
    """False wherever this process has no way of knowing."""
    if claim.owner is None or claim.host != this_host():
        return False
    pid, started, namespace = claim.owner.split(" ")
    if namespace != _namespace():
        return False
    import psutil

    try:
        process = psutil.Process(int(pid))
        drift = process.create_time() - psutil.boot_time() - float(started)
        return abs(drift) > START_TOLERANCE_SECONDS or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(int(pid))


def _namespace() -> str:
    with contextlib.suppress(OSError):  # only Linux has pid namespaces
        return os.readlink("/proc/self/ns/pid")
    return "-"
