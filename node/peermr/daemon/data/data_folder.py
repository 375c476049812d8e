"""Where a node keeps what.

peermr.lock                      held by the running node; names the layout's version
ledger/specs/<job>               one record each
ledger/outcomes/<job>
ledger/members
jobs/<job>/maps/<attempt>.runs   a finished map's regions
jobs/<job>/maps/<attempt>.done   its record, written last
jobs/<job>/receipts/<attempt>    for parts that are blocks
jobs/<job>/unfinished            the attempts under way, once the node has restarted mid-job
jobs/<job>/scratch/<name>/       an attempt's fetched regions, or a worker's merge files
jobs/<job>/code/                 the job's code, and the working folder of its workers
blocks/
logs/                            task logs, unless the node was given another place
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from peermr.errors import Refused

RECORD_VERSION = 1
_LAYOUT = b"peermr data folder, version 1\n"


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.ledger = root / "ledger"
        self.specs = self.ledger / "specs"
        self.outcomes = self.ledger / "outcomes"
        self.members = self.ledger / "members"
        self.jobs = root / "jobs"
        self.blocks = root / "blocks"
        self.logs = root / "logs"

    def job(self, job: str) -> Path:
        return self.jobs / job

    def maps(self, job: str) -> Path:
        return self.jobs / job / "maps"

    def map_runs(self, job: str, attempt: str) -> str:
        # A shuffle asks M×R times, and making a Path costs as much as opening the file.
        return f"{self.jobs}/{job}/maps/{attempt}.runs"

    def map_record(self, job: str, attempt: str) -> Path:
        return self.maps(job) / f"{attempt}.done"

    def receipts(self, job: str) -> Path:
        return self.jobs / job / "receipts"

    def unfinished(self, job: str) -> Path:
        return self.jobs / job / "unfinished"

    def scratch(self, job: str) -> Path:
        return self.jobs / job / "scratch"

    def code(self, job: str) -> Path:
        return self.jobs / job / "code"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Set the folder up, and keep other nodes out of it."""
        try:
            lock = self._lock()
        except BlockingIOError:
            raise Refused(
                f"another node is using the data folder {self.root}; give each its own --data-dir"
            ) from None
        except OSError as error:
            raise Refused(f"cannot use the data folder {self.root}: {error}") from error
        try:
            yield
        finally:
            os.close(lock)

    def _lock(self) -> int:
        lock_path = self.root / "peermr.lock"
        folders = (self.ledger, self.jobs, self.blocks, self.logs)
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A node deletes what it does not know in these folders, so they must be its own.
        taken = [folder.name for folder in folders if folder.exists()]
        if taken and not lock_path.exists():
            raise Refused(
                f"{self.root} is not a peermr data folder, and already holds `{taken[0]}`; "
                "give --data-dir a new or empty folder"
            )
        with open(os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            layout = file.read(100)
            if not layout:
                file.write(_LAYOUT)
            elif layout != _LAYOUT:
                raise Refused(
                    f"the data folder {self.root} was made by another version of peermr; "
                    "use that version, or another --data-dir"
                )
            for folder in (*folders, self.specs, self.outcomes):
                folder.mkdir(mode=0o700, exist_ok=True)
            return os.dup(file.fileno())


def remove(*paths: str | Path) -> None:
    """Delete files and folders as far as possible. A node's next start tries the rest again."""
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                os.unlink(path)
