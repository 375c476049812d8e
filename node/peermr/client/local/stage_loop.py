"""A whole job in this process, task by task, giving the bytes that a cluster would."""

import sys
from contextlib import closing, redirect_stdout
from pathlib import Path

from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.sort.runs import Region, find_regions
from peermr.job.definition import Job
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    MapOutput,
    Order,
    Receipt,
    TaskKind,
    Verdict,
)
from peermr_protocol.records.lineage import (
    Basis,
    add_tallies,
    advance,
    digest_of,
    map_order,
    one_skip_too_many,
)
from peermr_protocol.records.spec import JobSpec


def run_sequentially(
    spec: JobSpec, staging: Staging, folder: Path, job: Job | None = None
) -> Verdict:
    """Run every stage, with `folder` for scratch files. The caller concludes the job.

    A `job` that is given is run as it is, in place of the spec's code.
    """
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    runner = TaskRunner(spec, Workspace(folder / "code", folder, staging), job)
    basis = Basis()
    with closing(runner), redirect_stdout(sys.stderr):
        for number, stage in enumerate(spec.stages):
            receipts = _run_stage(spec, runner, basis, number, folder)
            if isinstance(receipts, Failure):
                return Verdict("failed", failure=receipts)
            basis = advance(basis, stage, receipts)
    return basis.verdict()


def _run_stage(
    spec: JobSpec, runner: TaskRunner, basis: Basis, number: int, folder: Path
) -> list[Receipt] | Failure:
    stage = spec.stages[number]

    def attempt(kind: TaskKind, index: int) -> Attempt:
        return Attempt(f"s{number}-{kind}-{index}", spec.id, kind, number, index, basis=basis.id)

    paths = [folder / f"map-{index}" for index in range(stage.maps)]
    outputs: list[MapOutput] = []
    receipts: list[Receipt] = []
    skipped = list(basis.tally.skipped)
    for index, path in enumerate(paths):
        result = runner.run_map(map_order(spec, basis, attempt("map", index)), path)
        if isinstance(result, Failure):
            return result
        skipped += result.tally.skipped
        if failure := one_skip_too_many(skipped, spec.skip_bad_records):
            return failure
        if isinstance(result, MapOutput):
            outputs.append(result)
        else:
            receipts.append(result)

    digest = digest_of(output.digest for output in outputs)
    map_tally = add_tallies(output.tally for output in outputs)
    for reducer in range(stage.reducers):
        regions = [
            Region(index, str(path), offset, size)
            for index, path in enumerate(paths)
            for offset, size in find_regions(path, reducer)
        ]
        order = Order(
            attempt("reduce", reducer), basis.tally.counters, digest=digest, map_tally=map_tally
        )
        receipt = runner.run_reduce(order, regions)
        if isinstance(receipt, Failure):
            return receipt
        receipts.append(receipt)
    for path in paths:
        path.unlink(missing_ok=True)
    return receipts
