"""What clients keep in the user's state folder.

logs/        what tasks printed on embedded clusters, which are gone by the time anyone asks
own/JOB      empty: the job ran on an embedded cluster. Locked while it runs.
sources/JOB  the files that a running job's blocks were cut from, to send lost ones again
holders/JOB  the process that is submitting the job, or that it was given up (see output/holders.py)

A job runs without any of these, so a folder that cannot be written is no error.
"""

import fcntl
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from peermr.storage.files import JOB_ID, write_atomically
from peermr_protocol.records.spec import Source

_SOURCES_VERSION = 2  # version 1 had no columns from folders, and no formats to choose from
_KEPT_FILES = 200


def state_folder() -> Path:
    return platformdirs.user_state_path("peermr")


def task_log_folder(*, create: bool = False) -> Path:
    folder = state_folder() / "logs"
    if create:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def running_own_job(job_id: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(_new_path("own", job_id).open("w")), fcntl.LOCK_EX)
        yield


def is_own_job(job_id: str) -> bool:
    return (state_folder() / "own" / job_id).exists()


def own_job_is_running(job_id: str) -> bool:
    try:
        with (state_folder() / "own" / job_id).open() as mark:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def remember_sources(job_id: str, sources: Sequence[Source]) -> None:
    from peermr_protocol import wire

    with suppress(OSError):
        data = wire.pack(sources, _SOURCES_VERSION)
        write_atomically(_new_path("sources", job_id), data, sync=False)


def recall_sources(job_id: str) -> list[Source]:
    from peermr_protocol import wire

    for version in range(_SOURCES_VERSION, 0, -1):
        with suppress(OSError, wire.PeerError):
            data = (state_folder() / "sources" / job_id).read_bytes()
            return list(wire.unpack(data, list[Source], version))
    return []


def forget_sources(job_id: str) -> None:
    with suppress(OSError):
        (state_folder() / "sources" / job_id).unlink()


def note_holder(job_id: str, holder: str) -> None:
    with suppress(OSError):
        write_atomically(_new_path("holders", job_id), holder.encode(), sync=False)


def recall_holder(job_id: str) -> str | None:
    try:
        return (state_folder() / "holders" / job_id).read_text() or None
    except OSError:
        return None


def forget_holder(job_id: str) -> None:
    with suppress(OSError):
        (state_folder() / "holders" / job_id).unlink()


def _new_path(kind: str, job_id: str) -> Path:
    folder = state_folder() / kind
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if len(names := os.listdir(folder)) >= 2 * _KEPT_FILES:
        paths = [folder / name for name in names if re.fullmatch(JOB_ID, name)]
        with suppress(OSError):  # another client is pruning too
            for path in sorted(paths, key=lambda path: path.stat().st_mtime)[:-_KEPT_FILES]:
                path.unlink()
    return folder / job_id
