"""The one loop over a job's stages for engines without peermr nodes, and its in-process engine.

An engine only says how a stage's tasks are run. All of them give the bytes that a cluster would.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

from peermr.daemon.machine_limits import find_gpus
from peermr.engine.lifetimes.loads import Load
from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.sort import Region, find_regions
from peermr.job.definition import Job
from peermr.job.environment import Environment, applied, thread_counts, variables_for
from peermr.storage.output.staging import Staging
from peermr_protocol.records.agreement import tasks_to_repeat
from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    MapOutput,
    Receipt,
    TaskKind,
    Verdict,
)
from peermr_protocol.records.lineage import (
    Basis,
    advance,
    first_basis,
    map_order,
    map_totals,
    reduce_order,
    with_findings,
)
from peermr_protocol.records.resuming import Reuse
from peermr_protocol.records.spec import JobSpec, Needs
from peermr_protocol.records.tally_limits import TallyLimits, failure_after_stage

# A job that has counted or skipped too much fails within so many maps.
_RANGE_MAPS = 16

# From a stage's number, its basis and the kept receipts by their tasks' indexes, to a receipt for
# each of its parts, in order.
RunStage = Callable[[int, Basis, dict[int, Receipt]], list[Receipt] | Failure]


def run_stages(spec: JobSpec, run_stage: RunStage) -> Verdict:
    basis, reuse = first_basis(spec), Reuse(spec)

    def receipts_of(number: int, basis: Basis) -> list[Receipt] | Failure:
        kept = {receipt.attempt.index: receipt for receipt in reuse.receipts(basis, number)}
        if len(kept) == spec.stages[number].parts and len({r.digest for r in kept.values()}) == 1:
            return [kept[index] for index in sorted(kept)]
        return run_stage(number, basis, kept)

    for number, stage in enumerate(spec.stages):
        if not basis.needs(stage):
            continue
        receipts = receipts_of(number, basis)
        while not isinstance(receipts, Failure) and tasks_to_repeat(spec, receipts):
            basis = with_findings(basis, receipts)
            receipts = receipts_of(number, basis)
        if isinstance(receipts, Failure):
            return Verdict("failed", failure=receipts)
        basis = advance(spec, basis, receipts)
        if failure := failure_after_stage(spec, basis.tally):
            return Verdict("failed", failure=failure)
    return reuse.verdict(basis)


def run_sequentially(
    spec: JobSpec,
    staging: Staging,
    folder: Path,
    job: Job | Load | None = None,
    environment: Environment | None = None,
) -> Verdict:
    """Run every stage, with `folder` for scratch files. The caller concludes the job.

    A `job`, or a way to load one, takes the place of the spec's code.
    """
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(folder / "code", folder, staging, environment=environment or {})
    runner = TaskRunner(spec, workspace, job)
    with closing(runner), redirect_stdout(sys.stderr):
        return run_stages(spec, partial(_run_stage, spec, Reuse(spec), runner, folder))


@contextmanager
def as_declared(needs: Needs) -> Iterator[None]:
    """Give a task its threads and GPUs, in a process whose other tasks may have other needs."""
    try:
        with applied(variables_for(needs.cpus, find_gpus()[: needs.gpus] if needs.gpus else ())):
            if needs.cpus > 1:
                _set_threads_of_loaded_libraries()
            yield
    finally:
        if needs.cpus > 1:
            _set_threads_of_loaded_libraries()


def _set_threads_of_loaded_libraries() -> None:
    from threadpoolctl import threadpool_limits

    text = thread_counts({})["OMP_NUM_THREADS"].partition(",")[0]
    threadpool_limits(count := max(int(text), 1) if text.isdecimal() else 1)
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.set_cpu_count(count)


def _run_stage(
    spec: JobSpec,
    reuse: Reuse,
    runner: TaskRunner,
    folder: Path,
    number: int,
    basis: Basis,
    kept: dict[int, Receipt],
) -> list[Receipt] | Failure:
    stage = spec.stages[number]

    def attempt(kind: TaskKind, index: int) -> Attempt:
        name = f"s{number}-{kind}-{index}-{len(basis.findings)}"  # a stage may run again
        return Attempt.of(spec, name, kind, number, index, 0, basis.id)

    def path_of(first: Attempt) -> Path:
        return folder / f"map-{first.index}"

    outputs: list[MapOutput] = []
    receipts = [] if stage.reducers else list(kept.values())
    due = [index for index in range(stage.maps) if stage.reducers or index not in kept]
    limits = TallyLimits(spec)
    limits.add(basis.tally)
    for start in range(0, len(due), _RANGE_MAPS):
        indexes = due[start : start + _RANGE_MAPS]
        results: list[MapOutput | Receipt | Failure] = []
        orders = (map_order(spec, basis, attempt("map", index)) for index in indexes)
        with as_declared(stage.map_needs):
            runner.run_maps(map(partial(reuse.keyed, basis), orders), path_of, results.append)
        for result in results:
            if isinstance(result, Failure):
                return result
            for each in result.maps if isinstance(result, MapOutput) else [result]:
                if failure := limits.add(each.tally):
                    return failure
        outputs += (result for result in results if isinstance(result, MapOutput))
        receipts += (result for result in results if isinstance(result, Receipt))

    totals = map_totals(outputs)
    paths = {output.attempt.index: path_of(output.attempt) for output in outputs}
    for reducer in range(stage.reducers):
        if reducer in kept and kept[reducer].digest == totals.digest:
            receipts.append(kept[reducer])
            continue
        regions = [
            Region(index, str(path), offset, size)
            for index, path in paths.items()
            for offset, size in find_regions(path, reducer)
        ]
        order = reduce_order(basis, attempt("reduce", reducer), totals)
        with as_declared(stage.reduce_needs):
            receipt = runner.run_reduce(reuse.keyed(basis, order), regions)
        if isinstance(receipt, Failure):
            return receipt
        receipts.append(receipt)
    for path in paths.values():
        path.unlink(missing_ok=True)
    return sorted(receipts, key=lambda receipt: receipt.attempt.index)
