"""What a node keeps of jobs that stopped early, for a later run with `--resume`. All calls block.

    kept/<job>-<unique>/claim       the job's claim, which says who may use the rest
    kept/<job>-<unique>/maps/       as they lay in the job's own folder
    kept/<job>-<unique>/receipts/

A node that lives only as long as its client keeps these beside its folder, in a place that all such
nodes of the user share. Whoever renames an entry first has it.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from peermr.daemon.data.data_folder import (
    RECORD_VERSION,
    DataFolder,
    read_record,
    remove,
    remove_if_empty,
)
from peermr.errors import NodeError
from peermr.storage.files import UNIQUE_NAME, unique_name
from peermr.storage.outages import brief_patience
from peermr.storage.output.claims import open_output
from peermr_protocol import wire
from peermr_protocol.records.attempts import MapOutput, Receipt
from peermr_protocol.records.resuming import continues, reuse
from peermr_protocol.records.spec import Claim, JobSpec
from peermr_protocol.records.status import JobStatus

KEEP_SECONDS = 7 * 24 * 3600
# A disk is short with less than this free, or less than a tenth of a small one.
MIN_FREE_BYTES = 2 << 30
OWN_NODE_PREFIX = "peermr-node-"


class KeptWork:
    def __init__(self, root: Path, *, is_shared: bool = False) -> None:
        self._root = root
        self._is_shared = is_shared

    @classmethod
    def of_node(cls, folder: DataFolder, *, is_own: bool) -> "KeptWork":
        return cls.of_own_nodes(folder.root.parent) if is_own else cls(folder.kept)

    @classmethod
    def of_own_nodes(cls, temp_folder: Path) -> "KeptWork":
        return cls(temp_folder / f"peermr-kept-{os.getuid()}", is_shared=True)

    def on_outcome(self, folder: DataFolder, outcome: JobStatus) -> None:
        """A node that was away may learn of a later job for an output only by its outcome."""
        claim = outcome.claim

        def is_outdated(earlier: Claim) -> bool:
            is_still_of_use = outcome.keeps_work and continues(claim, earlier)
            is_past = _is_same_output(earlier, claim) and earlier.number < claim.number
            return is_past and not is_still_of_use

        self.discard(is_outdated)
        if outcome.keeps_work:
            self.keep(folder, claim)

    def keep(self, folder: DataFolder, claim: Claim) -> None:
        """Move a job's finished work here. If that fails, the work can be done again."""
        found = [
            path for path in (folder.maps(claim.job), folder.receipts(claim.job)) if _list(path)
        ]
        if not found:
            return
        with suppress(OSError):
            self._root.mkdir(mode=0o700, exist_ok=True)
            if _is_private(self._root):
                entry = self._root / f"{claim.job}-{unique_name()}"
                entry.mkdir()
                try:
                    # The claim comes first: an entry without one would never be deleted.
                    (entry / "claim").write_bytes(wire.pack(claim, RECORD_VERSION))
                    for path in found:
                        path.rename(entry / path.name)
                except OSError:
                    remove(entry)

    def keep_from_orphans(self) -> None:
        """Clear away the own nodes that were killed in a job together with their client."""
        for path in self._root.parent.glob(f"{OWN_NODE_PREFIX}*") if self._is_shared else ():
            folder = DataFolder(path)
            is_own = _is_private(path) and folder.is_marked_temporary()
            if is_own and _list(folder.specs) and not folder.is_in_use():
                remove_own_node(path)

    def take(
        self, folder: DataFolder, spec: JobSpec
    ) -> tuple[tuple[MapOutput, ...], tuple[Receipt, ...]]:
        """Give a new job what it may use, and drop the rest of what was kept for its output."""
        outputs: list[MapOutput] = []
        receipts: list[Receipt] = []
        if spec.claim.resumable is not None and spec.claim.number:
            self.keep_from_orphans()
        for entry, earlier in self._entries():
            if not _is_same_output(earlier, spec.claim):
                continue
            if not continues(spec.claim, earlier):
                remove(entry)
                continue
            taken = folder.scratch(spec.id) / entry.name
            with suppress(OSError):
                taken.parent.mkdir(parents=True, exist_ok=True)
                entry.rename(taken)
                outputs += _take_maps(taken / "maps", earlier, folder, spec)
                receipts += _take_receipts(taken / "receipts", earlier, folder, spec)
            remove(taken)
        self._remove_if_empty()
        return tuple(outputs), tuple(receipts)

    def discard(self, is_unwanted: Callable[[Claim], bool]) -> list[tuple[str, int]]:
        """Returns the output and the size in bytes of each entry that was removed."""
        removed = []
        for entry, claim in self._entries():
            if is_unwanted(claim):
                with suppress(OSError):
                    removed.append((claim.output, sum(p.stat().st_size for p in entry.glob("*/*"))))
                remove(entry)
        self._remove_if_empty()
        return removed

    def sweep(self) -> None:
        """Drop what is a week old and then, while the disk is short, the oldest of the rest."""
        with suppress(OSError):
            for kept_at, entry in sorted((e.stat().st_mtime, e) for e, _ in self._entries()):
                disk = shutil.disk_usage(entry)
                is_short = disk.free < min(MIN_FREE_BYTES, disk.total // 10)
                if is_short or time.time() - kept_at > KEEP_SECONDS:
                    remove(entry)
                    self._remove_if_empty()

    def _entries(self) -> Iterator[tuple[Path, Claim]]:
        """The folders that `keep` made: each is named for the claim that it holds."""
        for entry in _list(self._root) if _is_private(self._root) else ():
            named = re.fullmatch(f"(.+)-{UNIQUE_NAME}", entry.name)
            if named and not entry.is_symlink():
                claim = read_record(entry / "claim", Claim)
                if claim and claim.job == named[1]:
                    yield entry, claim

    def _remove_if_empty(self) -> None:
        if self._is_shared:
            remove_if_empty(self._root)


def _is_private(folder: Path) -> bool:
    """Workers unpickle what lies there, and anyone can make a folder in the temp folder."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return is_own and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def remove_own_node(root: Path) -> None:
    """Such a node never returns to learn how its jobs ended, so their output stores are asked."""
    folder = DataFolder(root)
    for claim in folder.claims():
        with suppress(NodeError), brief_patience():
            if claim.resumable is not None and open_output(claim).keeps_work():
                KeptWork.of_own_nodes(root.parent).keep(folder, claim)
    remove(root)


def _is_same_output(earlier: Claim, claim: Claim) -> bool:
    # With no shared disk, one path on two machines is two outputs.
    is_same_place = earlier.host == claim.host or "://" in claim.output
    return continues(claim, earlier) or (earlier.output == claim.output and is_same_place)


def _take_maps(
    kept: Path, earlier: Claim, folder: DataFolder, spec: JobSpec
) -> Iterator[MapOutput]:
    folder.maps(spec.id).mkdir(exist_ok=True)
    for record in kept.glob("*.done"):
        runs, found = record.with_suffix(".runs"), read_record(record, MapOutput)
        if found and runs.exists() and (output := reuse(found, earlier, spec)):
            runs.rename(folder.map_runs(spec.id, output.attempt.id))
            packed = wire.pack(output, RECORD_VERSION)
            folder.map_record(spec.id, output.attempt.id).write_bytes(packed)
            yield output


def _take_receipts(
    kept: Path, earlier: Claim, folder: DataFolder, spec: JobSpec
) -> Iterator[Receipt]:
    """Their parts are blocks, which are of use only to a job whose nodes cannot see its claim."""
    for path in () if spec.claim_visible else _list(kept):
        if (found := read_record(path, Receipt)) and (receipt := reuse(found, earlier, spec)):
            folder.receipts(spec.id).mkdir(exist_ok=True)
            (folder.receipts(spec.id) / path.name).write_bytes(wire.pack(receipt, RECORD_VERSION))
            yield receipt


def _list(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
