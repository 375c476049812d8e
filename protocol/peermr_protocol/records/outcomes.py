"""A job's first and last status: for a coordinator, or for a client that ends it without one."""

from collections.abc import Iterable, Sequence

from msgspec.structs import astuple, replace

from peermr_protocol.records.attempts import StepTotals, Verdict
from peermr_protocol.records.spec import JobSpec, Stage
from peermr_protocol.records.status import JobStatus, Progress, StepStatus

LISTED_SKIPS = 100
_LISTED_INPUTS = 3  # few, since every node keeps the last outcomes


def is_users_step(stage: Stage) -> bool:
    """The stages that peermr adds before and after a step are not counted in a job's progress."""
    return stage.kind in ("step", "joining")


def initial_status(spec: JobSpec) -> JobStatus:
    steps = [
        StepStatus(
            stage.label,
            maps=Progress(stage.maps),
            shuffle=Progress(stage.maps * stage.users_reducers),
            reduces=Progress(stage.users_reducers),
        )
        for stage in filter(is_users_step, spec.stages)
    ]
    inputs = spec.sources[: len(spec.sources) - len(spec.code.large_files)]
    job = JobStatus(
        spec.id,
        spec.name,
        "running",
        spec.claim,
        spec.submitted_at,
        output_format=spec.output_format,
        partition_by=spec.partition_by,
        keeping=spec.keeping.mode if spec.keeping else "unasked",
        inputs=tuple(source.label for source in inputs[:_LISTED_INPUTS]),
        input_count=len(inputs),
        params=spec.shown_params,
        steps=len(steps),
    )
    return with_steps(job, steps)


def with_steps(job: JobStatus, steps: Sequence[StepStatus]) -> JobStatus:
    """The status with these steps, and with their sums."""

    def total(each: Iterable[Progress]) -> Progress:
        return Progress(*map(sum, zip(*map(astuple, each), strict=True)))

    return replace(
        job,
        by_step=tuple(steps),
        maps=total(step.maps for step in steps),
        shuffle=total(step.shuffle for step in steps),
        reduces=total(step.reduces for step in steps),
    )


def seconds_of(steps: Sequence[StepTotals], began_at: float, now: float) -> list[float]:
    """How long each took. The workers' clocks have dated them, and may be wrong."""
    seconds, start = [], began_at
    for step in steps:
        end = max(min(step.finished_at, now), start)
        seconds.append(end - start)
        start = end
    return seconds


def finished_step(step: StepStatus, totals: StepTotals, seconds: float) -> StepStatus:
    maps, shuffle, reduces = (
        Progress(p.total, p.total) for p in (step.maps, step.shuffle, step.reduces)
    )
    return StepStatus(step.label, "done", maps, shuffle, reduces, 1.0, seconds, totals.records)


def ended_status(job: JobStatus, verdict: Verdict, finished_at: float | None) -> JobStatus:
    """A coordinator gives no `finished_at`: its ledger adds that."""
    succeeded = verdict.state == "succeeded"

    def final(progress: Progress) -> Progress:
        return Progress(progress.total, progress.total if succeeded else progress.done)

    if succeeded:
        job = replace(job, tally=verdict.tally, unlisted_skips=0)
    if verdict.steps:
        shuffle_bytes = sum(step.shuffle_bytes for step in verdict.steps)
        job = replace(job, finished_steps=verdict.steps[: job.steps], shuffle_bytes=shuffle_bytes)
    by_step = [
        replace(step, state="stopped", maps=final(step.maps), reduces=final(step.reduces))
        if step.state == "running"
        else step
        for step in job.by_step
    ]
    seconds = seconds_of(job.finished_steps, job.submitted_at, finished_at or job.submitted_at)
    for number, (step, totals) in enumerate(zip(by_step, job.finished_steps, strict=False)):
        if step.state != "done":
            by_step[number] = finished_step(step, totals, seconds[number])
    return replace(
        job,
        by_step=tuple(by_step),
        seconds_left=None,
        state=verdict.state,
        finished_at=finished_at,
        step=job.steps - 1 if succeeded else job.step,
        maps=final(job.maps),
        shuffle=final(job.shuffle),
        reduces=final(job.reduces),
        output_bytes=sum(part.size for part in verdict.parts),
        output_records=sum(part.records for part in verdict.parts),
        failure=verdict.failure,
        keeps_work=verdict.keeps_work,
        offer=None,
        missing_blocks=(),
        waiting_for=None,
        lacks_node=None,
        building=(),
    )


def with_few_skips(job: JobStatus) -> JobStatus:
    """The status as a ledger keeps it: every node stores that, and sends it to each that joins."""
    listed = job.tally.skipped[:LISTED_SKIPS]
    unlisted = job.skipped_records - len(listed)
    return replace(job, tally=replace(job.tally, skipped=listed), unlisted_skips=unlisted)
