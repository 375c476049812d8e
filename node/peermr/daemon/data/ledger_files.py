"""The ledger on disk, and what else a node finds again after a restart. Every call blocks."""

import logging
from pathlib import Path
from typing import Any

from peermr.core.rules import CorruptData
from peermr.daemon.data.data_folder import RECORD_VERSION, DataFolder, remove, unpack_record
from peermr.formats.runs import find_regions
from peermr.storage.files import is_temporary, unique_name, write_atomically
from peermr_protocol import wire
from peermr_protocol.events import Saved, StoreUnfinished
from peermr_protocol.records.attempts import Attempt, MapOutput, Receipt
from peermr_protocol.records.spec import Address, JobSpec
from peermr_protocol.records.status import JobStatus

log = logging.getLogger(__name__)


class LedgerFiles:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._unreadable: set[Path] = set()
        self._unknown_folders: set[str] = set()  # in jobs/; they may be a user's

    def load(self, blocks: tuple[str, ...]) -> Saved:
        """Read everything back, and remove what ended jobs and unfinished attempts left."""
        folder = self._folder
        for place in (folder.ledger, folder.specs, folder.outcomes):
            remove(*(path for path in place.iterdir() if is_temporary(path.name)))
        outcomes: dict[str, JobStatus] = self._read_all(folder.outcomes, JobStatus)
        specs: dict[str, JobSpec] = self._read_all(folder.specs, JobSpec)
        for job in specs.keys() & outcomes.keys():
            del specs[job]
            remove(folder.specs / job)

        outputs: list[MapOutput] = []
        receipts: list[Receipt] = []
        unfinished: list[Attempt] = []
        for path in sorted(folder.jobs.iterdir()):
            job = path.name
            if job in specs:
                remove(folder.scratch(job), folder.code(job))
                outputs += self._finished_maps(job)
                receipts += self._read_all(folder.receipts(job), Receipt).values()
                if folder.unfinished(job).exists():
                    unfinished += self._read(folder.unfinished(job), tuple[Attempt, ...]) or ()
            elif job in outcomes or self._is_orphan(job):
                remove(path)
            else:
                self._unknown_folders.add(job)

        members = folder.members.exists() and self._read(folder.members, tuple[Address, ...])
        return Saved(
            specs=tuple(sorted(specs.values(), key=lambda spec: spec.submitted_at)),
            outcomes=tuple(sorted(outcomes.values(), key=lambda job: job.finished_at or 0)),
            members=members or (),
            outputs=tuple(outputs),
            receipts=tuple(receipts),
            blocks=blocks,
            unfinished=tuple(unfinished),
        )

    def store_spec(self, spec: JobSpec) -> None:
        if spec.id in self._unknown_folders:  # so it is this job's, and half of it may be missing
            self._unknown_folders.remove(spec.id)
            remove(self._folder.scratch(spec.id), self._folder.code(spec.id))
        self._write(self._folder.specs / spec.id, spec, sync=True)

    def store_outcome(self, outcome: JobStatus) -> None:
        # No sync: the decision file is the record, and this only a cache of it.
        self._write(self._folder.outcomes / outcome.id, outcome)
        self._remove(self._folder.specs / outcome.id)

    def forget_outcome(self, job: str) -> None:
        # The spec is still there if the disk was too full for the outcome.
        self._remove(self._folder.specs / job)
        self._remove(self._folder.outcomes / job)

    def store_members(self, members: tuple[str, ...]) -> None:
        self._write(self._folder.members, members)

    def store_receipt(self, receipt: Receipt) -> None:
        folder = self._folder.receipts(receipt.attempt.job)
        folder.mkdir(parents=True, exist_ok=True)
        self._write(folder / receipt.attempt.id, receipt)

    def store_unfinished(self, note: StoreUnfinished) -> None:
        self._folder.job(note.job).mkdir(exist_ok=True)
        self._write(self._folder.unfinished(note.job), note.attempts)

    def _is_orphan(self, job: str) -> bool:
        """Whether a node worked in this folder of jobs/, for a job that its ledger has lost."""
        return self._folder.specs / job not in self._unreadable and self._folder.has_work(job)

    def _finished_maps(self, job: str) -> list[MapOutput]:
        outputs = []
        leftovers = set(self._folder.maps(job).glob("*"))
        for record in sorted(path for path in leftovers if path.suffix == ".done"):
            runs = Path(self._folder.map_runs(job, record.stem))
            try:
                output: MapOutput = wire.unpack(record.read_bytes(), MapOutput, RECORD_VERSION)
                find_regions(runs, 0)
            except (OSError, wire.PeerError, CorruptData):
                continue  # never synced, or in an earlier release's format; the map can run again
            outputs.append(output)
            leftovers -= {record, runs}
        remove(*leftovers)
        return outputs

    def _read_all(self, folder: Path, kind: Any) -> dict[str, Any]:
        # No id has a dot: such a name is an interrupted write, or a file that was set aside.
        paths = sorted(path for path in folder.glob("*") if "." not in path.name)
        return {path.name: record for path in paths if (record := self._read(path, kind))}

    def _read(self, path: Path, kind: Any) -> Any:
        try:
            return unpack_record(path.read_bytes(), kind)
        except (OSError, wire.PeerError) as error:
            log.warning("cannot read %s, and will go on without it: %s", path, error)
            self._unreadable.add(path)
            return None

    def _write(self, path: Path, record: object, *, sync: bool = False) -> None:
        if path in self._unreadable:
            aside = path.with_suffix(".unreadable")
            aside = path.rename(f"{aside}.{unique_name()}" if aside.exists() else aside)
            self._unreadable.remove(path)
            log.warning("kept the unreadable %s as %s", path, aside.name)
        write_atomically(path, wire.pack(record, RECORD_VERSION), sync=sync)

    def _remove(self, path: Path) -> None:
        if path not in self._unreadable:
            remove(path)
