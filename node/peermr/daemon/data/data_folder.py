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
kept/                            finished work of jobs that stopped early; see kept_work.py
blocks/
logs/                            task logs, unless the node was given another place
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from peermr.errors import Refused

RECORD_VERSION = 1
# Version 1 has the same shape, but its release would drop the newer options of a stored job.
_LAYOUT_VERSION = 2
_LAYOUT = b"peermr data folder, version %d\n" % _LAYOUT_VERSION
_ANY_LAYOUT = re.compile(rb"peermr data folder, version (\d+)\n")
_OWN_NAMES = {
    "ledger": r"specs|outcomes|members.*",
    "jobs": r"[0-9a-f]{12}",
    "blocks": r"[0-9a-f]{64}.*",
    "logs": r"job-[0-9a-f]{12}",
}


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
        self._folders = (self.ledger, self.specs, self.outcomes, self.jobs, self.blocks, self.logs)
        self._lock_path = root / "peermr.lock"
        self._lock: int | None = None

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
        self.set_up()
        try:
            yield
        finally:
            self._unlock()

    def set_up(self) -> None:
        """Make what is missing, and take the lock. Raises Refused."""
        self._unlock()
        try:
            self._lock = self._take_lock()
        except BlockingIOError:
            raise Refused(
                f"another node is using the data folder {self.root}; give each its own --data-dir"
            ) from None
        except OSError as error:
            raise Refused(f"cannot use the data folder {self.root}: {error}") from error

    def is_intact(self) -> bool:
        """Whether all that `set_up` made is still there."""
        try:
            return (
                self._lock is not None
                and os.path.samestat(os.fstat(self._lock), self._lock_path.stat())
                and os.pread(self._lock, 100, 0) == _LAYOUT
                and all(folder.is_dir() for folder in self._folders)
            )
        except OSError:
            return False

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def _take_lock(self) -> int:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._lock_path.exists():
            self._refuse_foreign_files()
        descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        with open(descriptor, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            layout = file.read(100)
            if layout != _LAYOUT:
                if (named := _ANY_LAYOUT.match(layout)) and int(named[1]) > _LAYOUT_VERSION:
                    raise Refused(
                        f"the data folder {self.root} was made by another version of peermr; "
                        "use that version, or another --data-dir"
                    )
                # It is new, older or damaged. Every record in the folder names its own version.
                file.truncate(os.pwrite(descriptor, _LAYOUT, 0))
            for folder in self._folders:
                folder.mkdir(mode=0o700, exist_ok=True)
            return os.dup(descriptor)

    def _refuse_foreign_files(self) -> None:
        """A node deletes what it does not know in its folders, so they must be its own.

        With no lock file they may still be: a node goes on writing after its folder is deleted.
        """
        for name, own in _OWN_NAMES.items():
            folder = self.root / name
            if folder.is_file() or not all(re.fullmatch(own, p.name) for p in folder.glob("*")):
                raise Refused(
                    f"{self.root} is not a peermr data folder, and already holds `{name}`; "
                    "give --data-dir a new or empty folder"
                )


def remove(*paths: str | Path) -> None:
    """Delete files and folders as far as possible. A node's next start tries the rest again."""
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                os.unlink(path)
