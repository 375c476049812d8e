"""`peermr status`, `wait`, `cancel` and `logs`."""

from typing import TYPE_CHECKING

import click

from peermr.cli.common import FAILED, chosen_cluster, cluster_flag, json_flag, run_interruptibly
from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import say
from peermr.net.token import load_token

if TYPE_CHECKING:
    from peermr_protocol.records.messages import Status
    from peermr_protocol.records.status import JobStatus


@click.command()
@cluster_flag
@json_flag
def status(cluster: str | None, json: bool) -> None:
    """Show the nodes, the coordinator, the clients that make calls, and the recent jobs."""
    from peermr.cli.output.status_lines import status_lines
    from peermr.cli.output.to_json import print_json, status_json
    from peermr.client.cluster.connection import Connection

    async def ask() -> "Status":
        async with Connection(addresses, load_token()) as connection:
            return await connection.status()

    with chosen_cluster(cluster) as addresses:
        found = run_interruptibly(ask())
    if json:
        print_json(status_json(found))
    else:
        emit_lines(status_lines(found))


@click.command()
@click.argument("job_id")
@cluster_flag
@json_flag
@click.option("--no-progress", is_flag=True, help="Show no progress while the job runs.")
def wait(job_id: str, cluster: str | None, json: bool, no_progress: bool) -> None:
    """Follow a job to its end.

    If the nodes cannot see the job's output folder, this fetches the output, and must run on the
    machine that submitted the job. Ctrl-C ends the waiting, not the job.
    """
    from peermr.cli.output.outcome import exit_unless_succeeded, report
    from peermr.cli.output.to_json import job_json, print_json

    try:
        job, nodes = _await_end(job_id, cluster, shows_progress=not no_progress)
    except KeyboardInterrupt:
        say(f"job {job_id} goes on; `peermr cancel {job_id}` ends it")
        raise
    if json:
        print_json(job_json(job))
    report(job, cluster=nodes)
    exit_unless_succeeded(job)


@click.command()
@click.argument("job_id")
@cluster_flag
def cancel(job_id: str, cluster: str | None) -> None:
    """Cancel a job. It leaves no output."""
    job, _ = _await_end(job_id, cluster, cancel=True)
    if job.state != "cancelled":
        say(f"job {job.id} had already {job.state}", "warning")
        raise SystemExit(FAILED)
    say(f"job {job.id} was cancelled")


@click.command()
@click.argument("job_id")
@click.option("--task", metavar="TASK", help="Only this one, such as map-3.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@cluster_flag
def logs(job_id: str, task: str | None, follow: bool, cluster: str | None) -> None:
    """Print what a job's tasks printed.

    For a `run` on nodes of its own, this also works after those nodes are gone.
    """
    from peermr.cli.output.log_printer import print_logs

    print_logs(job_id, task, follow, cluster)


def _await_end(
    job_id: str, cluster: str | None, *, cancel: bool = False, shows_progress: bool = False
) -> "tuple[JobStatus, Status | None]":
    from peermr.client.cluster.cluster_runner import ClusterRunner
    from peermr.client.reporting.screen import Screen

    async def follow(screen: Screen) -> "JobStatus":
        async with ClusterRunner(addresses, load_token()) as runner:
            return await runner.wait(job_id, screen, cancel=cancel)

    with chosen_cluster(cluster) as addresses, Screen(shows_progress=shows_progress) as screen:
        return run_interruptibly(follow(screen)), screen.cluster
