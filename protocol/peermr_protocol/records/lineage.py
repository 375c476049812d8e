"""How one stage's result becomes the next one's input, and how mixed runs are told apart.

A stage's basis is a hash over the results of all stages before it. Every map output and receipt
names its basis, and only those with the same one are combined. So two coordinators that chose
different results for a random step can never mix the later steps' work, and a stage needs no
decision file of its own.
"""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from peermr_protocol.records.attempts import (
    Attempt,
    Counters,
    MapOutput,
    Order,
    Part,
    Receipt,
    SkippedRecord,
    StepTotals,
    Tally,
    Verdict,
)
from peermr_protocol.records.resuming import NOTHING_REUSED, is_reused
from peermr_protocol.records.spec import NOTE_EXAMPLES, JobSpec, Note, Notes, Record, Stage

_PROFILED_FUNCTIONS = 100


class Basis(Record, frozen=True):
    """What the finished stages hand on. The default is the job's start."""

    id: str = ""
    tally: Tally = Tally()
    parts: tuple[Part, ...] = ()
    samples: tuple[Part, ...] = ()
    steps: tuple[StepTotals, ...] = ()
    keyed_tables: tuple[str, ...] = ()  # see `with_keyed_tables`
    schemas: tuple[bytes, ...] = ()
    extras: tuple[Part, ...] = ()  # what all steps so far have for the output's folders

    def verdict(self) -> Verdict:
        """The job's success, once every stage has been passed."""
        notes = dict(self.tally.notes)
        if is_reused(self.tally):
            notes.pop(NOTHING_REUSED, None)
        differing = [f"{name}: {', '.join(v)}" for name, v in self.tally.versions.items() if v[1:]]
        if differing:
            notes["differing_versions"] = Note(len(differing), tuple(differing[:NOTE_EXAMPLES]))
        tally = replace(self.tally, notes=notes, versions={})
        return Verdict("succeeded", self.parts + self.extras, tally, steps=self.steps)


class MapTotals(Record, frozen=True):
    """What a complete set of a stage's map outputs adds up to."""

    digest: str
    tally: Tally


def digest_of(pieces: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()[:32]


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    """Add in the order given: callers keep task order, so that float sums never vary."""
    counters: Counters = {}
    notes: Notes = {}
    versions: dict[str, set[str]] = {}
    profile: dict[str, float] = {}
    skipped: list[SkippedRecord] = []
    input_records = input_bytes = extra_files = 0
    for tally in tallies:
        skipped += tally.skipped
        input_records += tally.input_records
        input_bytes += tally.input_bytes
        extra_files += tally.extra_files
        for name, seconds in tally.profile.items():
            profile[name] = profile.get(name, 0.0) + seconds
        for name, seen in tally.versions.items():
            versions.setdefault(name, set()).update(seen)
        for kind, note in tally.notes.items():
            notes[kind] = notes.get(kind, Note()) + note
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
    )


def advance(basis: Basis, stage: Stage, receipts: Sequence[Receipt]) -> Basis:
    """Pass a stage, given one receipt for each of its parts, in order."""
    assert [receipt.attempt.index for receipt in receipts] == list(range(stage.parts))
    assert len({receipt.digest for receipt in receipts}) == 1, "parts of two runs are mixed"
    assert not lacking_keys(receipts), "a part has left out keys that the output needs"
    files = [part for receipt in receipts for part in (receipt.part, *receipt.extras)]
    parts = tuple(part for part in files if not part.place)
    checksums = [part.sha256 for part in parts]
    if stage.sampling:
        return replace(basis, id=digest_of([basis.id, *checksums]), samples=parts)
    tally = add_tallies([basis.tally, receipts[0].map_tally, *(r.tally for r in receipts)])
    totals = StepTotals(
        sum(part.records for part in parts),
        sum(part.size for part in parts),
        0 if stage.joins else receipts[0].map_tally.shuffle_bytes,
        max(receipt.finished_at for receipt in receipts),
    )
    basis_id = digest_of([basis.id, ascii(tally.counters), *checksums])
    # A finishing stage replaces the drafts in the folders too.
    kept = [part for part in basis.extras if part.is_users_file or not stage.finishes]
    return Basis(
        basis_id,
        tally,
        parts,
        steps=(*basis.steps, totals),
        schemas=_schemas_of(parts),
        extras=(*kept, *(part for part in files if part.place)),
    )


def _schemas_of(drafts: Iterable[Part]) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(p.layout.schema for p in drafts if p.layout and p.layout.schema))


def table_of(folder: str) -> str:
    """Other tools read folders such as `lang=de` and `lang=en` as one table, so they must agree."""
    return "/".join(name.partition("=")[0] + "=" * ("=" in name) for name in folder.split("/"))


def lacking_keys(receipts: Sequence[Receipt]) -> list[int]:
    """The tasks that must run again, since they took None for no key and other pairs have keys.

    Values stand alone only if all of a table's pairs have the key None, which no one task can know.
    """
    mixed = _mixed_tables(receipts)
    return [r.attempt.index for r in receipts if mixed and mixed & _tables([r], keyless=True)]


def with_keyed_tables(basis: Basis, receipts: Sequence[Receipt]) -> Basis:
    """The same basis, on which the tasks that were `lacking_keys` write None as a key."""
    return replace(
        basis, keyed_tables=tuple(sorted({*basis.keyed_tables, *_mixed_tables(receipts)}))
    )


def _mixed_tables(receipts: Sequence[Receipt]) -> set[str]:
    return _tables(receipts, keyless=True) & _tables(receipts, keyless=False)


def _tables(receipts: Iterable[Receipt], *, keyless: bool) -> set[str]:
    """Those with a pair that was written without a key, or with one. The job's own is ""."""
    return {
        table_of(part.place)
        for receipt in receipts
        for part in (receipt.part, *receipt.extras)
        if part.layout and (part.layout.keyless if keyless else part.records - part.layout.keyless)
    }


def _with_share_of_extras(order: Order, basis: Basis, maps: int) -> Order:
    drafts = [part for part in basis.extras if not part.is_users_file]
    start, end = (len(drafts) * (order.attempt.index + n) // maps for n in (0, 1))
    tables: dict[str, list[Part]] = {table_of(part.place): [] for part in drafts[start:end]}
    for part in drafts:
        tables.get(table_of(part.place), []).append(part)
    schemas = {table: _schemas_of(parts) for table, parts in tables.items()}
    return replace(order, extras=tuple(drafts[start:end]), folder_schemas=schemas)


def input_of_map(basis: Basis, stage: Stage, index: int) -> tuple[Part, int, int]:
    """The part that a map of a later step reads, and the start and end of its share of that."""
    shares = stage.maps // len(basis.parts)
    part, share = basis.parts[index // shares], index % shares
    return part, part.size * share // shares, part.size * (share + 1) // shares


def map_order(spec: JobSpec, basis: Basis, attempt: Attempt) -> Order:
    stage = spec.stages[attempt.stage]
    order = Order(attempt, basis.tally.counters, samples=basis.samples)
    order = replace(order, schemas=basis.schemas, keyed_tables=basis.keyed_tables)
    if stage.finishes:
        order = _with_share_of_extras(order, basis, stage.maps)
    if not 0 < len(basis.parts) < stage.maps:
        return replace(order, parts=basis.parts[attempt.index :: stage.maps])
    part, start, end = input_of_map(basis, stage, attempt.index)
    return replace(order, parts=(part,), part_range=(start, end))


def map_totals(outputs: Sequence[MapOutput]) -> MapTotals:
    """`outputs` has one output of each of the stage's maps, in order."""
    assert [output.attempt.index for output in outputs] == list(range(len(outputs)))
    digest = digest_of(output.digest for output in outputs)
    tally = add_tallies(output.tally for output in outputs)
    shuffle_bytes = sum(sum(output.heat) for output in outputs)
    return MapTotals(digest, replace(tally, shuffle_bytes=shuffle_bytes))


def reduce_order(basis: Basis, attempt: Attempt, maps: MapTotals) -> Order:
    # The maps' tally may be large, so only the first reducer carries it into its receipt.
    map_tally = Tally() if attempt.index else maps.tally
    return Order(
        attempt,
        basis.tally.counters,
        digest=maps.digest,
        map_tally=map_tally,
        keyed_tables=basis.keyed_tables,
    )
