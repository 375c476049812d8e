"""How a job uses the work that earlier jobs have finished.

A piece of such work is a receipt with its task's key. The client has put its parts into the job's
staging, and the receipt into the spec. It then stands for any task with that key, and is handled
like any other: digests and bases still decide what may be combined. A map that feeds a shuffle has
no part, so its kept output goes to a worker, in place of the work of making it.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from peermr_protocol import wire
from peermr_protocol.records.attempts import Attempt, Order, Receipt, Tally, TaskKind, Verdict
from peermr_protocol.records.lineage import Basis, map_order
from peermr_protocol.records.outcomes import is_users_step
from peermr_protocol.records.spec import JobSpec, Note, Stage
from peermr_protocol.records.task_keys import is_incremental, map_key, reduce_key, variants

# Kinds of note. The first three count tasks, and name their steps.
REUSED_MAPS = "reused_maps"
REUSED_REDUCES = "reused_reduces"
REUSED_WITH_OLDER_CODE = "reused_with_older_code"
NOTHING_REUSED = "nothing_reused"  # every resuming job has it, until it ends with reused work
_MARKS = (REUSED_MAPS, REUSED_REDUCES, REUSED_WITH_OLDER_CODE)

_VERSION = 1
# So that a spec still fits in a message. The work that is left out of it is done again.
MAX_BYTES_WITH_WORK = wire.MAX_MESSAGE_BYTES * 7 // 8


def is_reused(tally: Tally) -> bool:
    return REUSED_MAPS in tally.notes or REUSED_REDUCES in tally.notes


def work_of(spec: JobSpec) -> tuple[Receipt, ...]:
    """The kept work that may fit the job."""
    if spec.keeping is not None and spec.keeping.work:
        with suppress(wire.PeerError):
            return tuple(wire.unpack(spec.keeping.work, tuple[Receipt, ...], _VERSION))
    return ()


def with_work(spec: JobSpec, work: Iterable[Receipt]) -> JobSpec:
    if spec.keeping is None:
        return spec
    work = tuple(work)
    bare = replace(spec, keeping=replace(spec.keeping, work=b"", blocks=()))
    room = max(0, MAX_BYTES_WITH_WORK - len(wire.pack(bare))) if work else 0
    while len(packed := wire.pack(work, _VERSION) if work else b"") > room:
        work = work[: len(work) * room // len(packed)]
    blocks = tuple(dict.fromkeys(block for receipt in work for block in receipt.blocks))
    return replace(spec, keeping=replace(spec.keeping, work=packed, blocks=blocks))


def as_kept(receipt: Receipt, *, by_older_code: bool) -> Receipt:
    """The receipt without what was true only of the run that it comes from."""

    def lasting(tally: Tally) -> Tally:
        notes = {kind: note for kind, note in tally.notes.items() if kind not in _MARKS}
        notes |= {REUSED_WITH_OLDER_CODE: Note()} if by_older_code else {}  # until it is counted
        return replace(tally, notes=notes, profile={})

    return replace(receipt, tally=lasting(receipt.tally), map_tally=lasting(receipt.map_tally))


class Reuse:
    """Gives one job's tasks their keys, and finds the kept work that has them."""

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        usable = (each for each in work_of(spec) if not (spec.claim_visible and each.blocks))
        self._work = {receipt.key: receipt for receipt in usable}
        self._is_incremental = is_incremental(spec)
        self._keys: dict[str, None] = {}  # of the tasks of all the stages that it was asked about

    def keyed(self, basis: Basis, order: Order) -> Order:
        spec, attempt = self._spec, order.attempt
        if spec.keeping is None:
            return order
        if attempt.kind == "reduce":
            return replace(order, key=reduce_key(spec, basis, attempt))
        kept = self._find(key := map_key(spec, order), attempt)
        if kept is None or not kept.partitioning:
            return replace(order, key=key)
        tally = _counted(kept.tally, spec.stages[attempt.stage], REUSED_MAPS, 1)
        return replace(order, key=key, kept=replace(kept, tally=tally))

    def receipts(self, basis: Basis, number: int) -> list[Receipt]:
        """The kept receipts of those of a stage's parts that need not be made again."""
        if not (self._work or self._is_incremental):
            return []
        spec, stage = self._spec, self._spec.stages[number]

        def attempts(kind: TaskKind, count: int) -> list[Attempt]:
            return [Attempt.of(spec, "kept", kind, number, n, 0, basis.id) for n in range(count)]

        maps = {map_key(spec, map_order(spec, basis, a)): a for a in attempts("map", stage.maps)}
        reduces = {reduce_key(spec, basis, a): a for a in attempts("reduce", stage.reducers)}
        for key, attempt in (maps | reduces).items():
            self._keys |= dict.fromkeys(variants(spec, key, attempt.index))
        found = [
            (kept, attempt)
            for key, attempt in (reduces or maps).items()
            if (kept := self._find(key, attempt)) and not kept.partitioning
        ]
        is_whole = len(found) == stage.parts
        spared_maps = (
            stage.maps if is_whole else sum(bool(self._find(*each)) for each in maps.items())
        )
        kind, tasks = (REUSED_REDUCES, stage.users_reducers) if reduces else (REUSED_MAPS, 1)
        return [
            replace(
                kept,
                attempt=replace(attempt, id=kept.part.attempt),
                tally=_counted(kept.tally, stage, kind, min(tasks, 1)),
                map_tally=_counted(kept.map_tally, stage, REUSED_MAPS, spared_maps * bool(reduces)),
                finished_at=spec.submitted_at,
            )
            for kept, attempt in found
        ]

    def verdict(self, basis: Basis) -> Verdict:
        """The job's success, once every stage has been passed."""
        verdict = basis.verdict()
        notes = dict(verdict.tally.notes)
        if is_reused(verdict.tally):
            notes.pop(NOTHING_REUSED, None)
        keys = tuple(self._keys) if self._is_incremental else ()
        return replace(verdict, tally=replace(verdict.tally, notes=notes), keys=keys)

    def _find(self, key: str, attempt: Attempt) -> Receipt | None:
        keys = variants(self._spec, key, attempt.index) if self._work else ()
        return next((self._work[each] for each in keys if each in self._work), None)


def _counted(tally: Tally, stage: Stage, kind: str, tasks: int) -> Tally:
    """The tally with a note of how many tasks were reused, if they are of a user's step."""
    notes = dict(tally.notes)
    is_older = notes.pop(REUSED_WITH_OLDER_CODE, None) is not None
    if tasks and is_users_step(stage):
        notes[kind] = Note(tasks, (f"step {stage.step + 1}",))
        notes |= {REUSED_WITH_OLDER_CODE: notes[kind]} if is_older else {}
    return replace(tally, notes=notes)
