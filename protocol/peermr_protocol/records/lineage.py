"""How a stage's result becomes the input of later ones, and how mixed runs are told apart.

A stage's basis is a hash over the results of all stages before it. Every map output and receipt
names its basis, and only those with the same one are combined. So two coordinators that chose
different results for a random step can never mix the later steps' work, and a stage needs no
decision file of its own.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from peermr_protocol.records.agreement import disputes, files_of, tasks_to_repeat
from peermr_protocol.records.attempts import (
    Attempt,
    Counters,
    Findings,
    FinishedMap,
    MapOutput,
    Order,
    Part,
    Piece,
    Question,
    Receipt,
    Scanned,
    SkippedRecord,
    StepTotals,
    Tally,
    Verdict,
)
from peermr_protocol.records.spec import NOTE_EXAMPLES, JobSpec, Note, Notes, Record, Split, Stage
from peermr_protocol.records.tally_limits import unsettled

_PROFILED_FUNCTIONS = 100

ByteRange = tuple[tuple[str, ...], int, int]  # a file's blocks, if it has any; a start; an end


class Basis(Record, frozen=True):
    """What the finished stages hand on."""

    id: str = ""
    tally: Tally = Tally()
    parts: dict[int, tuple[Part, ...]] = {}  # by stage: the last, and those still to be read
    steps: tuple[StepTotals, ...] = ()
    findings: Findings = {}  # see agreement.py
    extras: tuple[Part, ...] = ()  # what all steps so far have for the output's folders
    scans: dict[int, tuple[Scanned, ...]] = {}  # by source

    def verdict(self) -> Verdict:
        """The job's success, once every stage has been passed."""
        notes = dict(self.tally.notes)
        differing = [f"{name}: {', '.join(v)}" for name, v in self.tally.versions.items() if v[1:]]
        if differing:
            notes["differing_versions"] = Note(len(differing), tuple(differing[:NOTE_EXAMPLES]))
        tally = replace(self.tally, notes=notes, versions={}, seeds={})
        files = self.parts[max(self.parts)] + self.extras
        parts = tuple(replace(part, terms=None) for part in files)
        return Verdict("succeeded", parts, tally, steps=self.steps)

    def needs(self, stage: Stage) -> bool:
        """Whether the next stage has anything to do."""
        return stage.kind != "finishing" or bool(self.findings)


class MapTotals(Record, frozen=True):
    """What a complete set of a stage's map outputs adds up to."""

    digest: str
    tally: Tally


def first_basis(spec: JobSpec) -> Basis:
    return Basis(tally=Tally(notes=spec.notes))


def digest_of(pieces: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()[:32]


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    """Add in the order given: callers keep task order, so that float sums never vary."""
    counters: Counters = {}
    notes: Notes = {}
    versions: dict[str, set[str]] = {}
    profile: dict[str, float] = {}
    seeds: dict[str, int] = {}
    questions: dict[str, Question] = {}
    skipped: list[SkippedRecord] = []
    input_records = input_bytes = extra_files = 0
    for tally in tallies:
        skipped += tally.skipped
        seeds |= tally.seeds
        input_records += tally.input_records
        input_bytes += tally.input_bytes
        extra_files += tally.extra_files
        for name, seconds in tally.profile.items():
            profile[name] = profile.get(name, 0.0) + seconds
        for name, seen in tally.versions.items():
            versions.setdefault(name, set()).update(seen)
        for kind, note in tally.notes.items():
            notes[kind] = notes.get(kind, Note()) + note
        for name, question in tally.questions.items():
            questions[name] = questions.get(name, Question()) + question
        for name, amount in tally.counters.items():
            counters[name] = counters.get(name, 0) + amount
    return Tally(
        # msgpack holds no wider integer.
        {name: n if abs(n) < 1 << 63 else float(n) for name, n in sorted(counters.items())},
        tuple(skipped),
        input_records,
        input_bytes,
        dict(sorted(notes.items())),
        profile=dict(sorted(profile.items(), key=lambda item: -item[1])[:_PROFILED_FUNCTIONS]),
        versions={name: tuple(sorted(seen)) for name, seen in sorted(versions.items())},
        extra_files=extra_files,
        seeds=seeds,
        questions=questions,
    )


def advance(spec: JobSpec, basis: Basis, receipts: Sequence[Receipt]) -> Basis:
    """Pass a stage, given one receipt for each of its parts, in order."""
    number = receipts[0].attempt.stage
    stage, later = spec.stages[number], spec.stages[number + 1 :]
    assert [receipt.attempt.index for receipt in receipts] == list(range(stage.parts))
    assert len({receipt.digest for receipt in receipts}) == 1, "parts of two runs are mixed"
    assert not tasks_to_repeat(spec, receipts), "parts do not agree"
    files = list(files_of(receipts))
    parts = tuple(part for part in files if not part.place)
    checksums = [part.sha256 for part in parts]
    wanted = {each.stage for reader in later for each in reader.inputs}
    by_stage = {n: kept for n, kept in basis.parts.items() if n in wanted} | {number: parts}
    if stage.kind == "sampling":
        return replace(basis, id=digest_of([basis.id, *checksums]), parts=by_stage)
    tally = add_tallies([basis.tally, receipts[0].map_tally, *(r.tally for r in receipts)])
    tally = replace(tally, questions=unsettled(tally))
    if stage.kind == "scan":
        scans: dict[int, tuple[Scanned, ...]] = {}
        for (split,), part in zip(spec.splits[slice(*stage.inputs[0].splits)], parts, strict=True):
            scans[split.source] = (*scans.get(split.source, ()), Scanned(split, part))
        return Basis(digest_of([basis.id, *checksums]), tally, scans=scans)
    totals = StepTotals(
        sum(part.records for part in parts),
        sum(part.size for part in parts),
        receipts[0].map_tally.shuffle_bytes if stage.users_reducers else 0,
        max(receipt.finished_at for receipt in receipts),
    )
    kept = [part for part in basis.extras if not (part.terms and stage.kind == "finishing")]
    extras = (*kept, *(part for part in files if part.place))
    return Basis(
        digest_of([basis.id, ascii(tally.counters), *checksums]),
        tally,
        by_stage,
        steps=(*basis.steps, totals),
        findings=disputes(parts + extras) if later and later[0].kind == "finishing" else {},
        extras=extras,
        scans=basis.scans,
    )


def with_findings(basis: Basis, receipts: Sequence[Receipt]) -> Basis:
    """The basis with what these parts disagree on, for the `tasks_to_repeat`."""
    return replace(basis, findings=basis.findings | disputes(files_of(receipts)))


def pieces_of(basis: Basis, stage: Stage, index: int) -> Iterator[Piece]:
    """What a map reads of earlier stages."""
    for number, each in enumerate(stage.inputs):
        if each.stage is not None:
            parts = basis.parts[each.stage]
            units, share, shares = each.dealt(len(parts), index)
            for unit in units:
                size = parts[unit].size
                start, end = size * share // shares, size * (share + 1) // shares
                yield Piece(number, parts[unit], start, end)


def own_ranges(spec: JobSpec, basis: Basis, stage: Stage, index: int) -> list[list[ByteRange]]:
    """For each part or entry of `splits` that a map reads, unless all maps do: its bytes."""
    found = [
        [_bytes_of(spec, basis, split) for split in splits]
        for number, splits in spec.splits_of(stage, index)
        if not stage.inputs[number].whole
    ]
    pieces = (p for p in pieces_of(basis, stage, index) if not stage.inputs[p.input].whole)
    return found + [[(piece.part.blocks, piece.start, piece.end)] for piece in pieces]


def _bytes_of(spec: JobSpec, basis: Basis, split: Split) -> ByteRange:
    """Where a split's bytes lie: in its source, or in the copy that a scan has made of it."""
    for each in basis.scans.get(split.source, ()):
        start, size, part = each.split.start, each.split.end - each.split.start, each.part
        if 0 <= split.start - start < size < 2 * part.size:
            low, high = ((at - start) * part.size // size for at in (split.start, split.end))
            return part.blocks, low, high
    return spec.sources[split.source].blocks or (), split.start, split.end


def _scans_for(spec: JobSpec, basis: Basis, stage: Stage, index: int) -> tuple[Scanned, ...]:
    entries = spec.splits_of(stage, index) if basis.scans else ()
    ends = {split.source: split.end for _, splits in entries for split in splits}
    scans = (each for source in ends for each in basis.scans.get(source, ()))
    return tuple(each for each in scans if each.split.start < ends[each.split.source])


def map_order(spec: JobSpec, basis: Basis, attempt: Attempt) -> Order:
    stage, findings = spec.stages[attempt.stage], basis.findings
    pieces = list(pieces_of(basis, stage, attempt.index))
    if stage.kind == "finishing":  # which also shares out what lies in the output's folders
        extras = _extras_to_finish(spec, basis, attempt)
        pieces += [Piece(0, part, 0, part.size) for part in extras]
        groups = [piece.part.terms.group for piece in pieces if piece.part.terms]
        findings = {group: findings[group] for group in groups if group in findings}
    scans = _scans_for(spec, basis, stage, attempt.index)
    return Order(attempt, basis.tally.counters, tuple(pieces), scans, findings=findings)


def _extras_to_finish(spec: JobSpec, basis: Basis, attempt: Attempt) -> list[Part]:
    """A finishing map's share of the extras. In an incremental run, that is one task's."""
    extras, maps = [part for part in basis.extras if part.terms], spec.stages[attempt.stage].maps
    if spec.keeping is not None and spec.keeping.mode == "incremental":
        tasks = [part.attempt for part in basis.parts[attempt.stage - 1]]
        # Those of earlier steps come first.
        if len(tasks) == maps and extras and extras[0].attempt in tasks:
            return [part for part in extras if part.attempt == tasks[attempt.index]]
    start, end = (len(extras) * (attempt.index + n) // maps for n in (0, 1))
    return extras[start:end]


def map_totals(outputs: Sequence[MapOutput]) -> MapTotals:
    """`outputs` hold each of the stage's maps once, in order."""
    maps = [each for output in outputs for each in output.maps]
    return totals_of(maps, sum(sum(output.heat) for output in outputs))


def totals_of(maps: Sequence[FinishedMap], shuffle_bytes: int) -> MapTotals:
    assert [each.attempt.index for each in maps] == list(range(len(maps)))
    tally = replace(add_tallies(each.tally for each in maps), shuffle_bytes=shuffle_bytes)
    return MapTotals(digest_of(each.digest for each in maps), tally)


def reduce_order(basis: Basis, attempt: Attempt, maps: MapTotals) -> Order:
    # The maps' tally may be large, so only the first reducer carries it into its receipt.
    map_tally = Tally() if attempt.index else maps.tally
    return Order(
        attempt,
        basis.tally.counters,
        digest=maps.digest,
        map_tally=map_tally,
        findings=basis.findings,
    )
