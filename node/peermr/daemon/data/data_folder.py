"""Where a node keeps what.

peermr.lock                      held by the running node; names the layout's version
temporary                        the folder's own name, if it is to go when its node does
ledger/specs/<job>               one record each
ledger/outcomes/<job>
ledger/members
jobs/<job>/maps/<attempt>.runs   a finished map's regions
jobs/<job>/maps/<attempt>.done   its record, written last
jobs/<job>/receipts/<attempt>    for parts that are blocks
jobs/<job>/unfinished            the attempts under way, once the node has restarted mid-job
jobs/<job>/scratch/<name>/       an attempt's fetched regions
jobs/<job>/code/                 the job's code
workers/<name>/                  a worker's working folder, and its merge files
workers/preview.<job>/           the files of a job that workers load ahead
kept/                            map outputs that release 0.2 kept, until the node starts
blocks/
logs/                            task logs, unless the node was given another place

A node takes only an empty folder or its own. Users may still put files there later, and earlier
releases took any folder. So nothing is deleted for lying here, but only for being the node's.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from peermr.errors import Refused
from peermr.storage.files import ATTEMPT_ID, JOB_ID, UNIQUE_NAME, checksum_of, is_temporary
from peermr_protocol.records.spec import BLOCK_BYTES, Claim, JobSpec

RECORD_VERSION = 1
# Earlier versions have the same shape, but their releases cannot read a newer job whole.
_LAYOUT_VERSION = 3
_LAYOUT = b"peermr data folder, version %d\n" % _LAYOUT_VERSION
_ANY_LAYOUT = re.compile(rb"peermr data folder, version (\d+)\n")
_MEMBERS = r"members(\.unreadable.*)?"
_BLOCK = "[0-9a-f]{64}"
_WORKER = rf"worker\.{UNIQUE_NAME}|preview\.{JOB_ID}"
_OWN_NAMES = {
    "ledger": f"specs|outcomes|{_MEMBERS}",
    "jobs": JOB_ID,
    "blocks": _BLOCK,
    "workers": _WORKER,
    "logs": f"job-{JOB_ID}",
    "kept": f"{JOB_ID}-{UNIQUE_NAME}",
}


class DataFolder:
    def __init__(self, root: Path, *, is_temporary: bool = False) -> None:
        self.root = root
        self.ledger = root / "ledger"
        self.specs = self.ledger / "specs"
        self.outcomes = self.ledger / "outcomes"
        self.members = self.ledger / "members"
        self.jobs = root / "jobs"
        self.blocks = root / "blocks"
        self.logs = root / "logs"
        self.kept = root / "kept"
        self.workers = root / "workers"
        self._folders = (self.ledger, self.specs, self.outcomes, self.jobs, self.blocks, self.logs)
        self._lock_path = root / "peermr.lock"
        self._lock: int | None = None
        self._temporary_mark = root / "temporary"
        self._is_temporary = is_temporary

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

    def preview(self, job: str) -> Path:
        return self.workers / f"preview.{job}"

    def code(self, job: str) -> Path:
        return self.jobs / job / "code"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Set the folder up, and keep other nodes out of it."""
        self.set_up()
        remove(*(path for path in self.workers.glob("*") if re.fullmatch(_WORKER, path.name)))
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

    def is_marked_temporary(self) -> bool:
        """Whether it is the folder of a run's own node, and neither a copy nor a namesake."""
        try:
            return self._temporary_mark.read_bytes() == os.fsencode(self.root.resolve().name)
        except OSError:
            return False

    def is_in_use(self) -> bool:
        """Whether a running node has it."""
        try:
            with self._lock_path.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def ended_jobs(self) -> set[str]:
        return _jobs_in(self.outcomes)

    def unfinished_jobs(self) -> set[str]:
        return _jobs_in(self.specs) - self.ended_jobs()

    def claims(self) -> list[Claim]:
        """The claims of all the jobs whose specs lie here."""
        specs = (read_record(self.specs / job, JobSpec) for job in sorted(_jobs_in(self.specs)))
        return [spec.claim for spec in specs if spec is not None]

    def has_work(self, job: str) -> bool:
        """Whether this folder of jobs/ holds files with names that only a node's tasks give."""
        path = self.job(job)
        if not re.fullmatch(JOB_ID, job) or path.is_symlink():
            return False
        work = (
            file for place in ("maps", "receipts", "scratch") for file in path.glob(f"{place}/*")
        )
        own_name = rf"{ATTEMPT_ID}(\.runs)?|worker\.\d+(\.input)?|{_WORKER}\.input"
        return any(re.fullmatch(own_name, file.name) for file in work)

    def delete(self) -> None:
        """Delete an ended node's folder, once its kept work and logs are gone. Added files stay."""
        known = _jobs_in(self.specs) | self.ended_jobs()
        remove(
            *(self.job(job) for job in _jobs_in(self.jobs) if job in known or self.has_work(job))
        )
        for job in known:  # its node may have been killed before it had made the first log
            remove_if_empty(self.logs / f"job-{job}")
        record = rf"{JOB_ID}(\.unreadable.*)?"
        names = {
            self.ledger: _MEMBERS,
            self.blocks: _BLOCK,
            self.workers: _WORKER,
            self.specs: record,
            self.outcomes: record,
        }
        for folder, own in names.items():
            for path in folder.glob("*"):
                if re.fullmatch(own, path.name) or is_temporary(path.name):
                    remove(path)
        remove(self._lock_path)
        for folder in (*reversed(self._folders), self.kept, self.workers, self.root):
            remove_if_empty(folder)

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def _take_lock(self) -> int:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._has_sound_lock() and (foreign := next(self._foreign_files(), None)):
            raise Refused(
                f"{self.root} is not a peermr data folder, and already holds "
                f"`{foreign.relative_to(self.root)}`; give --data-dir a new or empty folder"
            )
        descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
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
            if self._is_temporary:
                self._temporary_mark.write_bytes(os.fsencode(self.root.resolve().name))
            return os.dup(descriptor)

    def _has_sound_lock(self) -> bool:
        try:
            with self._lock_path.open("rb") as lock:
                return _ANY_LAYOUT.match(lock.read(100)) is not None
        except FileNotFoundError:
            return False

    def _foreign_files(self) -> Iterator[Path]:
        """What shows that a folder with no sound lock file is neither empty nor a node's remains.

        A node leaves such remains if it goes on writing while its folder is deleted.
        """
        for path in _shown(self.root):
            if path == self._lock_path:
                if path.stat().st_size and not (self.specs.is_dir() and self.outcomes.is_dir()):
                    yield path
            elif path.name in _OWN_NAMES and path.is_dir():
                yield from (entry for entry in _shown(path) if not self._looks_own(entry))
            elif not (path == self._temporary_mark and self._is_temporary):
                yield path

    def _looks_own(self, path: Path) -> bool:
        if not re.fullmatch(_OWN_NAMES[path.parent.name], path.name):
            return is_temporary(path.name)
        # A node would replace or evict these files on their name alone.
        if path == self.members:
            return path.read_bytes()[:1] in (b"", b"\x92")  # how a stored record begins
        if path.parent == self.blocks:
            with path.open("rb") as block:
                return path.stat().st_size <= BLOCK_BYTES and checksum_of(block) == path.name
        return True


def unpack_record(data: bytes, kind: Any) -> Any:
    """A record that this release or an earlier one has stored. Raises PeerError."""
    from peermr.daemon.data.older_records import unpack_any_release

    return unpack_any_release(data, kind, RECORD_VERSION)


def read_record(path: Path, kind: Any) -> Any:
    """None if it cannot be read."""
    from peermr_protocol import wire

    try:
        return unpack_record(path.read_bytes(), kind)
    except (OSError, wire.PeerError):
        return None


def _jobs_in(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("*") if re.fullmatch(JOB_ID, path.name)}


def _shown(folder: Path) -> list[Path]:
    """Its entries, without those that even an empty disk or a new home folder has."""
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name != "lost+found")


def remove_if_empty(folder: str | Path) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def remove(*paths: str | Path) -> None:
    """Delete files and folders as far as possible. A node's next start tries the rest again."""
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                os.unlink(path)
