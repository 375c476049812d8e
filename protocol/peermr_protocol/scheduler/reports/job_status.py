"""A job's state, as clients see it."""

from collections.abc import Iterator

from msgspec.structs import astuple, replace

from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.outcomes import (
    ended_status,
    finished_step,
    initial_status,
    is_users_step,
)
from peermr_protocol.records.status import JobStatus, Progress, StepStatus
from peermr_protocol.scheduler.job_run import JobRun
from peermr_protocol.scheduler.task_queue import Phase


def describe_outcome(job: JobRun, decided: Verdict) -> JobStatus:
    """The ledger adds the time."""
    status = ended_status(describe(job), decided, None)
    return replace(status, idle=job.history.idle)


def describe(job: JobRun) -> JobStatus:
    spec, passed, status = job.spec, job.receipts.passed, initial_status(job.spec)
    finished = [stage for stage in spec.stages[:passed] if is_users_step(stage)]
    by_step = tuple(_describe_steps(job, status.by_step))
    regions = sum(s.maps * s.users_reducers for s in finished)
    basis = job.receipts.basis
    tallies, skips = [replace(basis.tally, skipped=())], len(basis.tally.skipped)
    shuffle_bytes = sum(step.shuffle_bytes for step in basis.steps)
    run = job.last_run
    if run and run.number == passed and is_users_step(run.stage):
        skips = run.limits.skips
        tallies.append(run.tally())
        shuffle_bytes += run.shuffle_bytes
        if run.stage.users_reducers:
            regions += run.reduces.done * run.stage.maps + sum(
                run.stage.maps if task.running else max(work.regions for work in task.attempts)
                for task in run.reduces.active
            )
    left = job.forecast.seconds_left
    return replace(
        status,
        step=min(len(finished), status.steps - 1),
        by_step=by_step,
        seconds_left=None if left is None else round(left, 2),
        maps=_sum([step.maps for step in by_step]),
        shuffle=Progress(status.shuffle.total, regions),
        reduces=_sum([step.reduces for step in by_step]),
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


def _describe_steps(job: JobRun, steps: tuple[StepStatus, ...]) -> Iterator[StepStatus]:
    seconds, totals = job.step_seconds(), job.receipts.basis.steps
    yield from map(finished_step, steps, totals, seconds)
    for step in steps[len(totals) :][:1]:
        step = replace(step, state="running", seconds=job.age_seconds - sum(seconds))
        run = job.last_run
        if run and run.number == job.receipts.passed and is_users_step(run.stage):
            maps = _progress(run.maps)
            reduces = _progress(run.reduces) if run.stage.users_reducers else Progress()
            number, share = job.forecast.step_share
            if number != run.stage.step or not share:
                share = (maps.done + reduces.done) / (maps.total + reduces.total)
            step = replace(step, maps=maps, reduces=reduces, share=share, records=run.written[0])
        yield step
    yield from steps[len(totals) + 1 :]


def _progress(phase: Phase) -> Progress:
    running = sum(any(not work.is_waiting for work in task.running) for task in phase.active)
    return Progress(len(phase.tasks), phase.done, running)


def _sum(each: list[Progress]) -> Progress:
    return Progress(*map(sum, zip(*map(astuple, each), strict=True)))
