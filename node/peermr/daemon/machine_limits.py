"""What this machine, or the container that the node runs in, has room for."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath

from peermr.errors import Refused
from peermr.hiding import GPU_VARIABLE
from peermr_protocol.records.spec import MAX_GPUS

_SLOT_BYTES = 356 << 20  # the default --memory, and 100 MiB for the worker itself
_NODE_BYTES = 100 << 20
_FILES_PER_SLOT = 3
_FILES_PER_NODE = 64
_ENOUGH_FILES = 1 << 20  # the hard limit may be infinite, which the soft one may not


def default_slots(root: Path = Path("/")) -> int:
    """One for each core that this process may use, within its cgroups' CPU and memory limits."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _cgroups(root, "cpu"):
        match _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [quota, period] if quota > 0:
                limits.append(math.ceil(quota / period))
    limits += ((size - _NODE_BYTES) // _SLOT_BYTES for size in _memory_limits(root))
    return max(1, min(limit or 1 for limit in limits))


def default_memory(nodes: int = 1, root: Path = Path("/")) -> int:
    """Each node's share of the machine's memory, or of its cgroups' limit, less its own needs."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(0, min([installed, *_memory_limits(root)]) // nodes - _NODE_BYTES)


def find_gpus(count: int | None = None, root: Path = Path("/")) -> tuple[str, ...]:
    """The GPUs that this process may use, or the first `count`, by the names that CUDA takes.

    A `count` is believed, unless CUDA_VISIBLE_DEVICES names fewer. Raises Refused.
    """
    if (visible := os.environ.get(GPU_VARIABLE)) is None:
        if count is None:  # a container has only its own, which CUDA numbers from 0
            count = len(list(root.glob("dev/nvidia[0-9]*")))
        return tuple(map(str, range(min(count, MAX_GPUS))))
    # CUDA too stops at the first that is no name, such as -1.
    names = takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, map(str.strip, visible.split(",")))
    found = tuple(dict.fromkeys(names))[:MAX_GPUS]
    if count is not None and count > len(found):
        raise Refused(
            f"{count} GPUs are to be offered, but {GPU_VARIABLE}={visible!r} names {len(found)}"
        )
    return found[:count]


def memory_kills() -> int:
    """How many processes the kernel has killed for lack of memory, in any cgroup. 0 if unknown."""
    with suppress(OSError):
        if found := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(found[1])
    return 0


def _memory_limits(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "memory"):
        yield from _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of their parents, in cgroup versions 1 and 2.

    A container sees its own group as the top folder, and those below it may then not exist.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                for each in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / controllers / each


def _numbers(group: Path, *names: str) -> list[int]:
    """Empty if a file is missing, or says "max"."""
    try:
        return [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []


def allow_open_files(slots: int) -> None:
    """Raise this process's limit as far as it may go: the usual 1,024 is too few for many slots."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else hard
    while wanted > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
        except (ValueError, OSError):  # macOS has a lower limit than it tells
            wanted = wanted * 7 // 8
    if (needed := _FILES_PER_NODE + _FILES_PER_SLOT * slots) > soft:
        raise Refused(
            f"{slots:,} slots need {needed:,} open files, and `ulimit -n` allows {soft:,}; "
            "raise that, or lower --slots"
        )
