"""What tasks printed, as it lies on disk.

    <log_dir>/job-<job>/<task>.<number>.<attempt>.<writer>.log

A file is plain text and only ever grows, so a reader's cursor is a byte offset. `writer` tells
apart the nodes that share one folder.
"""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from peermr.daemon.data.data_folder import remove, remove_if_empty
from peermr.net.routes import LogPiece
from peermr.storage.files import ATTEMPT_ID, JOB_ID
from peermr_protocol.records.attempts import Attempt

KEPT_JOBS = 100
MAX_READ_BYTES = 4 << 20

_FILE_NAME = re.compile(r"(?P<task>[\w-]+)\.(?P<number>\d+)\.(?P<attempt>[\w-]+)\.(?P<by>\w+)\.log")


def read_logs(
    log_dir: str | Path,
    job: str,
    task: str | None,
    cursors: Mapping[str, int],
    writer: str | None = None,
) -> list[LogPiece]:
    """What follows the cursors, in task order. One call reads a few MB: repeat until empty."""
    pieces = []
    room_bytes = MAX_READ_BYTES
    for path in sorted(_job_folder(log_dir, job).glob("*.log"), key=_natural_order):
        name = _FILE_NAME.fullmatch(path.name)
        if name is None or task not in (None, name["task"]) or writer not in (None, name["by"]):
            continue
        start = cursors.get(name["attempt"], 0)
        try:
            with path.open("rb") as file:
                file.seek(start)
                data, written_at = file.read(room_bytes), os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            continue  # pruned just now
        # A character that is cut short is left for the next call.
        text, used = codecs.utf_8_decode(data, "replace", False)
        if used:
            place = name["attempt"], name["task"], int(name["number"])
            pieces.append(LogPiece(*place, text, start + used, written_at))
        room_bytes -= len(data)
        if not room_bytes:
            break
    return pieces


def append_log(log_dir: Path, attempt: Attempt, writer: str, data: bytes) -> None:
    folder = _job_folder(log_dir, attempt.job)
    if not folder.exists():
        log_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        prune_logs(log_dir, KEPT_JOBS - 1)
        folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / f"{attempt.task}.{attempt.number}.{attempt.id}.{writer}.log").open("ab") as file:
        file.write(data)


def prune_logs(log_dir: Path, kept_jobs: int) -> None:
    # Another node may be pruning too, and the folder may hold files that are not ours.
    ages = {}
    for folder in log_dir.glob("job-*"):
        with suppress(OSError):
            if re.fullmatch(f"job-{JOB_ID}", folder.name) and not folder.is_symlink():
                ages[folder] = folder.stat().st_mtime_ns
    for folder in sorted(ages, key=ages.__getitem__, reverse=True)[kept_jobs:]:
        with suppress(OSError):
            if logs := list(_own_logs(folder)):
                remove(*logs)
                remove_if_empty(folder)


def _own_logs(folder: Path) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            name = _FILE_NAME.fullmatch(entry.name)
            if name and re.fullmatch(ATTEMPT_ID, name["attempt"]):
                yield entry.path


def _job_folder(log_dir: str | Path, job: str) -> Path:
    return Path(log_dir, f"job-{job}")


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.name)
