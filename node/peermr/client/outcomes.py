"""Outcomes that a client reaches without a coordinator."""

import time

from msgspec.structs import replace

from peermr_protocol.jobs import JobSpec
from peermr_protocol.status import JobStatus, Progress
from peermr_protocol.tasks import Verdict


def initial_status(spec: JobSpec) -> JobStatus:
    steps = [stage for stage in spec.stages if not stage.sampling]
    return JobStatus(
        spec.id,
        spec.name,
        "running",
        spec.claim,
        spec.submitted_at,
        output_format=spec.output_format,
        steps=len(steps),
        maps=Progress(sum(step.maps for step in steps)),
        shuffle=Progress(sum(step.maps * step.reducers for step in steps)),
        reduces=Progress(sum(step.reducers for step in steps)),
    )


def ended_status(job: JobStatus, verdict: Verdict) -> JobStatus:
    def final(progress: Progress) -> Progress:
        done = progress.total if verdict.state == "succeeded" else progress.done
        return Progress(progress.total, done)

    return replace(
        job,
        state=verdict.state,
        finished_at=time.time(),
        step=job.steps - 1 if verdict.state == "succeeded" else job.step,
        maps=final(job.maps),
        shuffle=final(job.shuffle),
        reduces=final(job.reduces),
        tally=verdict.tally,
        output_bytes=sum(part.size for part in verdict.parts),
        output_records=sum(part.records for part in verdict.parts),
        failure=verdict.failure,
        offer=None,
        missing_blocks=(),
    )
