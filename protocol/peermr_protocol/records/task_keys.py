"""A task's key: a hash of all that its result depends on, except for the code.

Each begins with one of its stage's two keys and a `-`, so that a client can tell which kept work
may fit a job without knowing what the job's earlier stages will write.
"""

from peermr_protocol.records.attempts import Attempt, Order
from peermr_protocol.records.lineage import Basis, digest_of
from peermr_protocol.records.spec import JobSpec


def map_key(spec: JobSpec, order: Order) -> str:
    assert spec.keeping is not None
    attempt, splits = order.attempt, spec.keeping.splits
    stage = spec.stages[attempt.stage]
    sources = [
        (number, splits[each.splits[0] + unit])
        for number, each in enumerate(stage.inputs if splits else ())
        if each.stage is None
        for unit in each.dealt(each.splits[1] - each.splits[0], attempt.index)[0]
    ]
    pieces = [(piece.input, piece.part.sha256, piece.start, piece.end) for piece in order.pieces]
    scans = [each.part.sha256 for each in order.scans]
    seen = sources, pieces, scans, order.counters, sorted(order.findings.items()), attempt.index
    return f"{spec.keeping.stages[attempt.stage].maps}-{digest_of([ascii(seen)])}"


def reduce_key(spec: JobSpec, basis: Basis, attempt: Attempt) -> str:
    assert spec.keeping is not None
    seen = basis.id, attempt.index, sorted(basis.findings.items())
    return f"{spec.keeping.stages[attempt.stage].parts}-{digest_of([ascii(seen)])}"
