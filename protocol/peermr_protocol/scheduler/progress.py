"""A job's state, as clients see it."""

from msgspec.structs import replace

from peermr_protocol.lineage import add_tallies
from peermr_protocol.scheduler.job import JobRun
from peermr_protocol.scheduler.tasks import Phase
from peermr_protocol.status import JobStatus, Progress
from peermr_protocol.tasks import Tally, Verdict


def describe(job: JobRun) -> JobStatus:
    return replace(
        _describe(job, job.receipts.passed),
        offer=job.offer,
        missing_blocks=job.missing_blocks,
    )


def describe_outcome(job: JobRun, decided: Verdict) -> JobStatus:
    succeeded = decided.state == "succeeded"
    status = _describe(job, len(job.spec.stages) if succeeded else job.receipts.passed)
    return replace(
        status,
        state=decided.state,
        tally=decided.tally if succeeded else status.tally,
        failure=decided.failure,
        output_bytes=sum(part.size for part in decided.parts),
        output_records=sum(part.records for part in decided.parts),
        skew=job.history.skew(),
    )


def _describe(job: JobRun, passed: int) -> JobStatus:
    spec = job.spec
    steps = [stage for stage in spec.stages if not stage.sampling]
    finished = [stage for stage in spec.stages[:passed] if not stage.sampling]
    maps = Progress(sum(s.maps for s in steps), sum(s.maps for s in finished))
    reduces = Progress(sum(s.reducers for s in steps), sum(s.reducers for s in finished))
    regions = sum(s.maps * s.reducers for s in finished)
    tally = Tally()
    run = job.last_run
    if run and run.number == passed and not run.stage.sampling:
        maps, reduces, tally = _plus(maps, run.maps), _plus(reduces, run.reduces), run.tally
        regions += run.reduces.done * run.stage.maps + sum(
            run.stage.maps if task.running else max(work.regions for work in task.attempts)
            for task in run.reduces.active
        )
    return JobStatus(
        spec.id,
        spec.name,
        "running",
        spec.claim,
        spec.submitted_at,
        output_format=spec.output_format,
        step=min(len(finished), len(steps) - 1),
        steps=len(steps),
        maps=maps,
        shuffle=Progress(sum(s.maps * s.reducers for s in steps), regions),
        reduces=reduces,
        tally=replace(add_tallies([job.receipts.basis.tally, tally]), skipped=()),
        shuffle_bytes=job.history.shuffle_bytes,
        attempts=job.history.counts(),
        benched=job.commit.reasons() | job.blame.reasons(),
    )


def _plus(progress: Progress, phase: Phase) -> Progress:
    running = sum(bool(task.running) for task in phase.active)
    return Progress(progress.total, progress.done + phase.done, running)
