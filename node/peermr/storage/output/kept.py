"""The store of finished work, which lies among an output's claims.

    N.JOB.kept/index        what claim N's job has kept: an `Index`
    N.JOB.kept/NAME.part    the parts that its receipts name
    N.JOB.kept/stamps       by file name, the stamps with which large work was left sound
    N.JOB.staging/taken     the `Index` with which a job begins; if there is none, it keeps nothing

Work passes through staging both ways, by hard links or, on S3, by copies. So tasks never see the
store, and nothing that happens to it can harm a running job. Nothing here is trusted either: a
part is checked when it is taken. Any step may therefore be cut short, repeated or taken late.
"""

import contextlib
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from peermr.storage.output.staged_parts import READ_BACK_BYTES, StagedParts
from peermr.storage.output.store import Store
from peermr.storage.store_errors import NO_ANSWER
from peermr_protocol import wire
from peermr_protocol.records.agreement import files_of
from peermr_protocol.records.attempts import EXTRA_MARK, Part, Receipt, Verdict
from peermr_protocol.records.lineage import digest_of
from peermr_protocol.records.resuming import as_kept
from peermr_protocol.records.spec import Claim, Keeping, KeepingMode, Record, StageKeys

T = TypeVar("T")

FORMAT_VERSION = 1
# A job that stops sooner has little to lose, and keeps its work only if it was asked to.
KEEP_AFTER_SECONDS = 60.0
# So many stopped runs keep work that no later one could use, until a run succeeds.
MAX_STOPPED_RUNS = 4


class Label(Record, frozen=True):
    """What a run's work was made with, beyond its keys."""

    code: str  # a hash; empty if the run has mixed the work of two versions
    facts: bytes = b""  # from which a later client tells what has changed
    steps: tuple[StageKeys, ...] = ()  # of the stages that are the user's steps


class Index(Record, frozen=True):
    label: Label
    work: tuple[Receipt, ...] = ()
    mode: KeepingMode = "unasked"
    keeps_from: float = 0.0  # the time from which the job keeps its work if it stops early
    has_succeeded: bool = False

    @property
    def is_incremental(self) -> bool:
        return self.mode == "incremental"


class KeptWork:
    """The store as one claim's job sees it. Its methods raise OSError."""

    def __init__(
        self,
        store: Store,
        claim: Claim,
        control: str,
        staging: str,
        share: Callable[[str, str, Part], None],
        make_folder: Callable[[str], None],
    ) -> None:
        """`share` gives a file a second path."""
        self._store = store
        self._claim = claim
        self._control = control
        self._own = f"{control}/{claim.number}.{claim.job}.kept"
        self._taken = f"{staging}/taken"
        self._staged = StagedParts(store, staging)
        self._share = share
        self._make_folder = make_folder
        self._checked: list[Part] = []  # what this very process has saved of a success

    def usable(self, mode: str) -> dict[str, Index]:
        """The earlier runs' work by folder, newest first. Only a stopped run can be resumed."""
        found = self._earlier() if mode != "unasked" else {}
        return {
            folder: index
            for folder, index in found.items()
            if index and (mode == "incremental" or not index.has_succeeded)
        }

    def take(self, keeping: Keeping, label: Label, earlier: dict[str, Index]) -> list[Receipt]:
        """Stage the work that may fit the job, and note how the job is to keep its own."""
        stage_keys = {key for stage in keeping.stages for key in (stage.maps, stage.parts)}
        is_incremental = keeping.mode == "incremental"
        work: dict[str, Receipt] = {}
        code = label.code
        for folder, index in earlier.items():
            is_older = index.label.code != label.code
            fitting = [
                as_kept(receipt, by_older_code=is_older)
                for receipt in (() if is_older and is_incremental else index.work)
                if receipt.key.partition("-")[0] in stage_keys and receipt.key not in work
            ]
            stamps = self._load(f"{folder}/stamps", dict[str, str]) if fitting else None
            stage = partial(self._stage, folder, stamps or {})
            for receipt in filter(None, self._store.each(stage, fitting)):
                work[receipt.key] = receipt
                code = "" if is_older else code
        keeps_from = time.time() + KEEP_AFTER_SECONDS if keeping.mode == "unasked" else 0.0
        taken = Index(replace(label, code=code), tuple(work.values()), keeping.mode, keeps_from)
        with _if_possible():
            self._store.write(self._taken, _sealed(taken), sync=False)
        return list(work.values())

    def is_wanted(self, verdict: Verdict) -> bool:
        """Whether the job would keep its work, if it ended so now."""
        return _is_wanted(self._read(self._taken), verdict)

    def save(self, verdict: Verdict) -> Verdict:
        """Keep the job's work, if that is wanted. The verdict that comes back says so."""
        if (taken := self._read(self._taken)) is None or not _is_wanted(taken, verdict):
            return verdict
        has_succeeded, keys = verdict.state == "succeeded", set(verdict.keys)
        finished = {
            receipt.key: receipt
            for receipt in (*taken.work, *self._staged.keyed_receipts())
            # The cause of a skipped record may be gone by the next run, as may the right to skip.
            if not (receipt.tally.skipped or receipt.map_tally.skipped)
            and (receipt.key in keys or not has_succeeded)
        }
        if finished:
            with _if_possible():
                self._make_folder(self._own)
                work = tuple(filter(None, self._store.each(self._keep, finished.values())))
                index = replace(taken, work=work, has_succeeded=has_succeeded)
                self._store.create(f"{self._own}/index", _sealed(index))
                self._checked = [*files_of(work), *verdict.parts] if has_succeeded else []
                return replace(verdict, keeps_work=not has_succeeded)
            self.drop_own()
        return verdict

    def note_stamps(self) -> None:
        """Store the kept files' stamps, so that the next run need not read the untouched ones.

        Links that came and went have changed the stamps since the check, but not the time of the
        last write. A file system that counts whole seconds could hide a write in that same second.
        """
        if sum(part.size for part in self._checked) <= READ_BACK_BYTES:
            return
        written = {f"{p.name}.part": _written(p.version) for p in self._checked if p.is_synced}
        with contextlib.suppress(OSError):
            sound = {
                name: stamp.version
                for name, stamp in self._store.stamps(self._own, list(written)).items()
                if _written(stamp.version) == written[name] and not written[name].endswith("0" * 9)
            }
            self._store.write(f"{self._own}/stamps", _sealed(sound), sync=False)

    def own(self) -> Index | None:
        return self._read(f"{self._own}/index")

    def drop_own(self) -> None:
        self._store.remove(self._own)

    def drop_outdated(self, verdict: Verdict) -> None:
        """Remove the work that a decided job outdates: by a success, a fresh start or more work."""
        if (taken := self._read(self._taken)) is None:
            return
        has_succeeded = verdict.state == "succeeded"
        if not (verdict.keeps_work or (has_succeeded and taken.is_incremental)):
            self.drop_own()  # which was saved for a rival verdict
        own = self.own() if verdict.keeps_work else None
        own_keys, stopped_runs = _keys_of(own.work if own else ()), int(own is not None)
        for folder, index in self._earlier().items():
            if index is None:
                stays = False
            elif index.has_succeeded:
                stays = not (has_succeeded and taken.is_incremental)
            else:
                stays = not has_succeeded and not _keys_of(index.work) <= own_keys
                stays &= not (own and _starts_afresh(own, index))
                stopped_runs += stays
                stays &= stopped_runs <= MAX_STOPPED_RUNS
            if not stays:
                self._store.remove(folder)

    def drop_up_to(self, number: int) -> int | None:
        """Remove the work of that claim and of all before it. Gives its size, if there was any."""
        sizes = []
        for folder in self._folders(number + 1):
            stamps = self._store.stamps(folder, self._store.names(folder))
            sizes.append(sum(stamp.size for stamp in stamps.values()))
            self._store.remove(folder)
        return sum(sizes) if sizes else None

    def _folders(self, below: int) -> list[str]:
        """The kept folders of the claims below a number, newest first."""
        names = map(partial(re.fullmatch, r"(\d+)\.[\w-]+\.kept"), self._store.names(self._control))
        numbered = sorted(((int(name[1]), name[0]) for name in names if name), reverse=True)
        return [f"{self._control}/{name}" for number, name in numbered if number < below]

    def _earlier(self) -> dict[str, Index | None]:
        folders = self._folders(self._claim.number) if self._claim.number else []
        return {folder: self._read(f"{folder}/index") for folder in folders}

    def _read(self, path: str) -> Index | None:
        return self._load(path, Index)

    def _load(self, path: str, kind: type[T]) -> T | None:
        """A stored value, or None if it is absent, damaged or of another version."""
        with _if_possible(), contextlib.suppress(wire.PeerError):
            data = self._store.read(path) or b""
            if data[-4:] == _crc(data[:-4]):
                value: T = wire.unpack(data[:-4], kind, FORMAT_VERSION)
                return value
        return None

    def _stage(self, folder: str, stamps: dict[str, str], receipt: Receipt) -> Receipt | None:
        """Link kept parts into staging, and return their receipt if they or their blocks serve."""
        stem, kept = f"kept-{digest_of([folder, receipt.key])}", list(files_of([receipt]))
        names = [stem, *(f"{stem}{EXTRA_MARK}{number}" for number in range(1, len(kept)))]
        parts = [replace(part, name=name) for part, name in zip(kept, names, strict=True)]

        def stage(file: str, part: Part) -> Part | None:
            before = self._store.stamps(folder, [file]).get(file) if file in stamps else None
            self._link(f"{folder}/{file}", self._staged.part_path(part.name), part)
            # The stamp is read first, so that a later write to a published part changes it.
            if (stamp := self._staged.stamps([part])[0]) is None:
                return None
            is_untouched = before is not None and before.version == stamps[file]
            is_untouched = is_untouched and _written(stamps[file]) == _written(stamp.version)
            # A map's output is checked by the worker that needs it, which can also make it again.
            is_sound = is_untouched or receipt.partitioning or not self._staged.damaged([part])
            return replace(part, version=stamp.version, blocks=()) if is_sound else None

        with _if_possible():
            staged = list(filter(None, map(stage, (f"{old.name}.part" for old in kept), parts)))
            if len(staged) == len(parts):
                return replace(receipt, part=staged[0], extras=tuple(staged[1:]))
        first, *extras = (replace(part, version="") for part in parts)
        return replace(receipt, part=first, extras=tuple(extras)) if first.blocks else None

    def _keep(self, receipt: Receipt) -> Receipt | None:
        with _if_possible():
            for part in files_of([receipt]):
                self._link(self._staged.part_path(part.name), f"{self._own}/{part.name}.part", part)
            return receipt
        return receipt if receipt.blocks else None

    def _link(self, source: str, target: str, part: Part) -> None:
        with contextlib.suppress(FileExistsError):
            self._share(source, target, part)


def _is_wanted(taken: Index | None, verdict: Verdict) -> bool:
    if taken is None:
        return False
    return taken.is_incremental if verdict.state == "succeeded" else time.time() >= taken.keeps_from


def _starts_afresh(run: Index, earlier: Index) -> bool:
    """Whether a run was told to do the earlier one's steps again, with other code."""
    has_same_steps = not {s.maps for s in run.label.steps}.isdisjoint(
        s.maps for s in earlier.label.steps
    )
    return run.mode == "unasked" and has_same_steps and run.label.code != earlier.label.code


def _sealed(value: object) -> bytes:
    """A packed value with a CRC, since no other checksum covers a receipt's own fields."""
    data = wire.pack(value, FORMAT_VERSION)
    return data + _crc(data)


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _written(version: str) -> str:
    """The time of a file's last write, with which its version on a disk begins."""
    return version.partition("-")[0]


def _keys_of(work: Iterable[Receipt]) -> set[str]:
    return {receipt.key for receipt in work}


@contextlib.contextmanager
def _if_possible() -> Iterator[None]:
    """Ignore any OSError but a store's silence, since kept work can be done again."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ANSWER:
            raise
