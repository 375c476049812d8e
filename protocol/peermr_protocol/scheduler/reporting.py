"""A job's state, as clients see it."""

from msgspec.structs import replace

from peermr_protocol.records.attempts import Tally, Verdict
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.outcomes import ended_status, initial_status
from peermr_protocol.records.status import JobStatus, Progress
from peermr_protocol.scheduler.job_run import JobRun
from peermr_protocol.scheduler.task_queue import Phase


def describe_outcome(job: JobRun, decided: Verdict) -> JobStatus:
    """The ledger adds the time."""
    return replace(ended_status(describe(job), decided, None), skew=job.history.skew())


def describe(job: JobRun) -> JobStatus:
    spec, passed, status = job.spec, job.receipts.passed, initial_status(job.spec)
    finished = [stage for stage in spec.stages[:passed] if not stage.sampling]
    maps = Progress(status.maps.total, sum(s.maps for s in finished))
    reduces = Progress(status.reduces.total, sum(s.reducers for s in finished))
    regions = sum(s.maps * s.reducers for s in finished)
    tally = Tally()
    run = job.last_run
    if run and run.number == passed and not run.stage.sampling:
        maps, reduces, tally = _plus(maps, run.maps), _plus(reduces, run.reduces), run.tally
        regions += run.reduces.done * run.stage.maps + sum(
            run.stage.maps if task.running else max(work.regions for work in task.attempts)
            for task in run.reduces.active
        )
    return replace(
        status,
        step=min(len(finished), status.steps - 1),
        maps=maps,
        shuffle=Progress(status.shuffle.total, regions),
        reduces=reduces,
        tally=replace(add_tallies([job.receipts.basis.tally, tally]), skipped=()),
        shuffle_bytes=job.history.shuffle_bytes,
        attempts=job.history.counts(),
        benched=job.commit.reasons() | job.blame.reasons(),
        offer=job.offer,
        missing_blocks=job.missing_blocks,
    )


def _plus(progress: Progress, phase: Phase) -> Progress:
    running = sum(bool(task.running) for task in phase.active)
    return Progress(progress.total, progress.done + phase.done, running)
