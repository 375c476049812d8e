"""A job's state, as clients see it."""

from msgspec.structs import replace

from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.outcomes import ended_status, initial_status, is_users_step
from peermr_protocol.records.status import JobStatus, Progress
from peermr_protocol.scheduler.job_run import JobRun
from peermr_protocol.scheduler.task_queue import Phase


def describe_outcome(job: JobRun, decided: Verdict) -> JobStatus:
    """The ledger adds the time."""
    status = ended_status(describe(job), decided, None)
    return replace(status, idle=job.history.idle)


def describe(job: JobRun) -> JobStatus:
    spec, passed, status = job.spec, job.receipts.passed, initial_status(job.spec)
    finished = [stage for stage in spec.stages[:passed] if is_users_step(stage)]
    maps = Progress(status.maps.total, sum(s.maps for s in finished))
    reduces = Progress(status.reduces.total, sum(s.users_reducers for s in finished))
    regions = sum(s.maps * s.users_reducers for s in finished)
    basis = job.receipts.basis
    tallies, skips = [replace(basis.tally, skipped=())], len(basis.tally.skipped)
    shuffle_bytes = sum(step.shuffle_bytes for step in basis.steps)
    run = job.last_run
    if run and run.number == passed and is_users_step(run.stage):
        maps, skips = _plus(maps, run.maps), run.limits.skips
        tallies.append(run.tally())
        shuffle_bytes += run.shuffle_bytes
        if run.stage.users_reducers:
            reduces = _plus(reduces, run.reduces)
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
        tally=add_tallies(tallies),
        unlisted_skips=skips,
        finished_steps=basis.steps[: status.steps],
        shuffle_bytes=shuffle_bytes,
        waiting_for=job.unanswered.message if job.unanswered else None,
        lacks_node=job.blame.lacks_node,
        attempts=job.history.counts(),
        skew=job.history.skew(),
        building=job.building,
        benched=job.commit.reasons() | job.blame.reasons(),
        offer=job.offer,
        missing_blocks=job.missing_blocks,
    )


def _plus(progress: Progress, phase: Phase) -> Progress:
    running = sum(any(not work.is_waiting for work in task.running) for task in phase.active)
    return Progress(progress.total, progress.done + phase.done, running)
