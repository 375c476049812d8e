"""A job's first and last status: for a coordinator, or for a client that ends it without one."""

from msgspec.structs import replace

from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import JobSpec, Stage
from peermr_protocol.records.status import JobStatus, Progress

LISTED_SKIPS = 100


def is_users_step(stage: Stage) -> bool:
    """The stages that peermr adds before and after a step are not counted in a job's progress."""
    return stage.kind in ("step", "joining")


def initial_status(spec: JobSpec) -> JobStatus:
    steps = [stage for stage in spec.stages if is_users_step(stage)]
    return JobStatus(
        spec.id,
        spec.name,
        "running",
        spec.claim,
        spec.submitted_at,
        output_format=spec.output_format,
        partition_by=spec.partition_by,
        keeping=spec.keeping.mode if spec.keeping else "unasked",
        steps=len(steps),
        maps=Progress(sum(step.maps for step in steps)),
        shuffle=Progress(sum(step.maps * step.users_reducers for step in steps)),
        reduces=Progress(sum(step.users_reducers for step in steps)),
    )


def ended_status(job: JobStatus, verdict: Verdict, finished_at: float | None) -> JobStatus:
    succeeded = verdict.state == "succeeded"

    def final(progress: Progress) -> Progress:
        return Progress(progress.total, progress.total if succeeded else progress.done)

    if succeeded:
        job = replace(job, tally=verdict.tally, unlisted_skips=0)
    if verdict.steps:
        shuffle_bytes = sum(step.shuffle_bytes for step in verdict.steps)
        job = replace(job, finished_steps=verdict.steps[: job.steps], shuffle_bytes=shuffle_bytes)
    return replace(
        job,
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
