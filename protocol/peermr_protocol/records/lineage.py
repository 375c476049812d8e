"""How one stage's result becomes the next one's input, and how mixed runs are told apart.

A stage's basis is a hash over the results of all stages before it. Every map output and receipt
names its basis, and only those with the same one are combined. So two coordinators that chose
different results for a random step can never mix the later steps' work, and a stage needs no
decision file of its own.
"""

import hashlib
from collections.abc import Iterable, Sequence

from peermr_protocol.records.attempts import (
    Attempt,
    Counters,
    Failure,
    MapOutput,
    Order,
    Part,
    Receipt,
    SkippedRecord,
    Tally,
    Verdict,
)
from peermr_protocol.records.spec import JobSpec, Note, Notes, Record, Stage


class Basis(Record, frozen=True):
    """What the finished stages hand on. The default is the job's start."""

    id: str = ""
    tally: Tally = Tally()
    parts: tuple[Part, ...] = ()
    samples: tuple[Part, ...] = ()

    def verdict(self) -> Verdict:
        """The job's success, once every stage has been passed."""
        return Verdict("succeeded", self.parts, self.tally)


class MapTotals(Record, frozen=True):
    """What a complete set of a stage's map outputs adds up to."""

    digest: str
    tally: Tally


def digest_of(pieces: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()[:32]


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    """Add in the order given: callers keep task order, so that float sums never vary."""
    counted = list(tallies)
    counters: Counters = {}
    notes: Notes = {}
    for tally in counted:
        for kind, note in tally.notes.items():
            notes[kind] = notes.get(kind, Note()) + note
        for name, amount in tally.counters.items():
            counters[name] = counters.get(name, 0) + amount
    return Tally(
        # msgpack holds no wider integer.
        {name: n if abs(n) < 1 << 63 else float(n) for name, n in sorted(counters.items())},
        tuple(record for tally in counted for record in tally.skipped),
        sum(tally.input_records for tally in counted),
        sum(tally.input_bytes for tally in counted),
        dict(sorted(notes.items())),
    )


def one_skip_too_many(skipped: Sequence[SkippedRecord], limit: int) -> Failure | None:
    if len(skipped) <= limit:
        return None
    last = skipped[limit]
    cause = f"{last.error} (one more bad record than --skip-bad-records {limit} allows)"
    return Failure("input", cause, path=last.path, offset=last.offset)


def advance(basis: Basis, stage: Stage, receipts: Sequence[Receipt]) -> Basis:
    """Pass a stage, given one receipt for each of its parts, in order."""
    assert [receipt.attempt.index for receipt in receipts] == list(range(stage.parts))
    assert len({receipt.digest for receipt in receipts}) == 1, "parts of two runs are mixed"
    parts = tuple(receipt.part for receipt in receipts)
    checksums = [part.sha256 for part in parts]
    if stage.sampling:
        return Basis(digest_of([basis.id, *checksums]), basis.tally, basis.parts, parts)
    tally = add_tallies([basis.tally, receipts[0].map_tally, *(r.tally for r in receipts)])
    return Basis(digest_of([basis.id, ascii(tally.counters), *checksums]), tally, parts)


def map_order(spec: JobSpec, basis: Basis, attempt: Attempt) -> Order:
    parts = basis.parts[attempt.index :: spec.stages[attempt.stage].maps]
    return Order(attempt, basis.tally.counters, parts, basis.samples)


def map_totals(outputs: Sequence[MapOutput]) -> MapTotals:
    """`outputs` has one output of each of the stage's maps, in order."""
    assert [output.attempt.index for output in outputs] == list(range(len(outputs)))
    digest = digest_of(output.digest for output in outputs)
    return MapTotals(digest, add_tallies(output.tally for output in outputs))


def reduce_order(basis: Basis, attempt: Attempt, maps: MapTotals) -> Order:
    # The maps' tally may be large, so only the first reducer carries it into its receipt.
    map_tally = Tally() if attempt.index else maps.tally
    return Order(attempt, basis.tally.counters, digest=maps.digest, map_tally=map_tally)
