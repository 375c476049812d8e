"""A task's key, which is a hash of all that its result depends on; and its seed.

Each key begins with one of its stage's two keys and a `-`, so that a client can tell which kept
work may fit a job without knowing what the job's earlier stages will write.

Two things show only as a task runs: whether it asks for its index, and whether it stages files in
the output's format. Its work is then kept under a narrower key, and is looked for under them all.
"""

from peermr_protocol.records.attempts import Attempt, Order
from peermr_protocol.records.lineage import Basis, digest_of
from peermr_protocol.records.spec import MAX_MAPS, JobSpec, Split, Stage

_SEEDS = 1 << 31


def map_key(spec: JobSpec, order: Order) -> str:
    assert spec.keeping is not None
    attempt, splits = order.attempt, spec.keeping.splits
    stage, keys = spec.stages[attempt.stage], spec.keeping.stages[attempt.stage]
    sources = [
        (number, splits[each.splits[0] + unit])
        for number, each in enumerate(stage.inputs if splits else ())
        if each.stage is None
        for unit in each.dealt(each.splits[1] - each.splits[0], attempt.index)[0]
    ]
    # Samples decide only where its pairs go, which is settled when a kept output is used.
    samples = {
        number
        for number, each in enumerate(stage.inputs)
        if each.stage is not None and spec.stages[each.stage].kind == "sampling"
    }
    pieces = [
        (piece.input, piece.part.sha256, piece.part.place, piece.start, piece.end)
        for piece in order.pieces
        if piece.input not in samples
    ]
    place = keys.by_place and (attempt.index, stage.maps)
    findings = sorted(order.findings.items())
    seen = sources, pieces, order.counters, findings, place, seed_of(spec, attempt)
    return f"{keys.maps}-{digest_of([ascii(seen)])}"


def reduce_key(spec: JobSpec, basis: Basis, attempt: Attempt) -> str:
    assert spec.keeping is not None
    seen = basis.id, attempt.index, sorted(basis.findings.items())
    return f"{spec.keeping.stages[attempt.stage].parts}-{digest_of([ascii(seen)])}"


def narrowed(spec: JobSpec, key: str, index: int, *, by_index: bool, by_output: bool) -> str:
    """The key under which a task's work is kept."""
    if not key or spec.keeping is None:
        return key
    return key + f"-{index}" * by_index + f"-{spec.keeping.output}" * by_output


def variants(spec: JobSpec, key: str, index: int) -> list[str]:
    """All the keys under which work that fits a task may have been kept."""
    both = False, True
    return [narrowed(spec, key, index, by_index=i, by_output=o) for i in both for o in both]


def is_incremental(spec: JobSpec) -> bool:
    return spec.keeping is not None and spec.keeping.mode == "incremental"


def seed_of(spec: JobSpec, attempt: Attempt) -> int:
    """A task's seed. In an incremental run, a map's follows from the split that it reads."""
    stage = spec.stages[attempt.stage]
    may_have_origin = attempt.kind == "map" and is_incremental(spec)
    if may_have_origin and (origin := _origin_of(spec, stage, attempt.index)):
        return seed_of_split(spec, stage, *origin)
    kind = 2 if stage.kind == "sampling" else int(attempt.kind == "reduce")
    number = (stage.step * 3 + kind) * MAX_MAPS + attempt.index
    # Multiplying by an odd number scatters the numbers, and leaves no two equal.
    return (number + 1) * 0x61C88647 % _SEEDS


def seed_of_split(spec: JobSpec, stage: Stage, inputs: tuple[int, ...], split: Split) -> int:
    """The seed of a map whose records come from a split, through the numbered `inputs`."""
    assert spec.keeping is not None
    label, repeat = spec.sources[split.source].label, spec.keeping.repeats.get(split.source)
    place = stage.step, stage.kind, inputs, label, repeat, split.start
    return int(digest_of([ascii(place)]), 16) % _SEEDS


def _origin_of(spec: JobSpec, stage: Stage, index: int) -> tuple[tuple[int, ...], Split] | None:
    """The split that a map reads first, or that its part was made of by maps alone."""
    for number, each in enumerate(stage.inputs):
        earlier = None if each.stage is None else spec.stages[each.stage]
        count = earlier.parts if earlier else each.splits[1] - each.splits[0]
        units, _, shares = each.dealt(count, index)
        if each.whole or not units:
            continue
        if earlier is None:
            splits = spec.splits[each.splits[0] + units[0]]
            return ((number,), splits[0]) if splits else None
        found = None if earlier.reducers or shares > 1 else _origin_of(spec, earlier, units[0])
        return found and ((number, *found[0]), found[1])
    return None
