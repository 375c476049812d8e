"""A job's state, as clients see it."""

from collections.abc import Iterator

from msgspec.structs import replace

from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.lineage import add_tallies
from peermr_protocol.records.outcomes import (
    ended_status,
    finished_step,
    initial_status,
    is_users_step,
    with_steps,
)
from peermr_protocol.records.status import JobStatus, Progress, StepStatus
from peermr_protocol.scheduler.job_run import JobRun
from peermr_protocol.scheduler.stage_run import StageRun
from peermr_protocol.scheduler.task_queue import Phase


def describe_outcome(job: JobRun, decided: Verdict) -> JobStatus:
    """The ledger adds the time."""
    status = ended_status(describe(job), decided, None)
    return replace(status, idle=job.history.idle)


def describe(job: JobRun) -> JobStatus:
    status, basis = initial_status(job.spec), job.receipts.basis
    tallies, skips = [replace(basis.tally, skipped=())], len(basis.tally.skipped)
    shuffle_bytes = sum(step.shuffle_bytes for step in basis.steps)
    if run := _run_of_step(job):
        tallies.append(run.tally())
        skips = run.limits.skips
        shuffle_bytes += run.shuffle_bytes
    left = job.forecast.seconds_left
    return replace(
        with_steps(status, list(_describe_steps(job, status.by_step))),
        step=min(len(basis.steps), status.steps - 1),
        seconds_left=None if left is None else round(left, 2),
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


def _run_of_step(job: JobRun) -> StageRun | None:
    """Of the unfinished step, once its own maps have begun."""
    run = job.last_run
    return run if run and run.number == job.receipts.passed and is_users_step(run.stage) else None


def _describe_steps(job: JobRun, steps: tuple[StepStatus, ...]) -> Iterator[StepStatus]:
    seconds, totals = job.step_seconds(), job.receipts.basis.steps
    yield from map(finished_step, steps, totals, seconds)
    if len(totals) < len(steps):
        age = max(job.age_seconds - sum(seconds), 0.0)
        step, run = replace(steps[len(totals)], state="running", seconds=age), _run_of_step(job)
        yield _with_tasks(step, run, job.forecast.share_of(run)) if run else step
        yield from steps[len(totals) + 1 :]


def _with_tasks(step: StepStatus, run: StageRun, share: float) -> StepStatus:
    step = replace(step, maps=_progress(run.maps), share=share, records=run.written_records)
    if run.stage.users_reducers:
        regions = run.reduces.done * run.stage.maps + sum(
            run.stage.maps if task.running else max(work.regions for work in task.attempts)
            for task in run.reduces.active
        )
        shuffle = Progress(step.shuffle.total, regions)
        step = replace(step, shuffle=shuffle, reduces=_progress(run.reduces))
    return step


def _progress(phase: Phase) -> Progress:
    running = sum(any(not work.is_waiting for work in task.running) for task in phase.active)
    return Progress(len(phase.tasks), phase.done, running)
