"""How a command ends once its job has."""

from peermr.cli.common import FAILED
from peermr.client.outputs.resuming import describe_kept
from peermr.client.reporting.summary import summary_lines
from peermr.client.reporting.terminal import say
from peermr.errors import JobFailed
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus


def report(job: JobStatus, *, has_output: bool = True, cluster: Status | None = None) -> None:
    """`cluster` is the last view of the nodes; None if the job ran without any."""
    if job.state == "succeeded":
        say("\n".join(summary_lines(job, cluster, has_output=has_output)), "good")
    else:
        say(
            str(JobFailed(job.id, job.failure, describe_kept(job))),
            "error" if job.failure else "warning",
        )


def exit_unless_succeeded(job: JobStatus) -> None:
    if job.state != "succeeded":
        raise SystemExit(FAILED)
