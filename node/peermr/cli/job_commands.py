"""`peermr status`, `wait`, `cancel` and `logs`."""

import time
from typing import TYPE_CHECKING

import click

from peermr.cli.common import FAILED, chosen_cluster, cluster_flag, json_flag, run_interruptibly
from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import counted, duration, say, table
from peermr.net.token import load_token

if TYPE_CHECKING:
    from peermr_protocol.records.messages import Status
    from peermr_protocol.records.status import CallerStatus, JobStatus, NodeStatus

_SHOWN_ENDED_JOBS = 10


@click.command()
@cluster_flag
@json_flag
def status(cluster: str | None, json: bool) -> None:
    """Show the nodes, the coordinator, the clients that make calls, and the recent jobs."""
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


def status_lines(status: "Status") -> list[str]:
    from peermr.client.reporting.summary import describe_plain_core

    alive = sum(node.alive for node in status.nodes)
    lines = [
        f"{alive} of {counted(len(status.nodes), 'node')} alive; "
        f"{status.ballot.node} coordinates, in term {status.ballot.term}",
        "",
        *table(
            [
                ("NODE", "STATE", "BUSY", "PID", "PYTHON", "PEERMR", "MEMORY", "GPUS"),
                *(_node_row(node, status.ballot.node) for node in status.nodes),
            ]
        ),
        *(f"node {node.address}: {node.problem}" for node in status.nodes if node.problem),
        *(
            f"node {node.address} is building {counted(node.builds, 'environment')}"
            for node in status.nodes
            if node.builds
        ),
        *describe_plain_core(status),
        "",
    ]
    if status.callers:
        heads = "CALLER", "SLOTS", "CALLS DONE", "UNFINISHED"
        lines += [*table([heads, *map(_caller_row, status.callers)]), ""]
    if not status.jobs:
        return [*lines, "no jobs"]
    ended = [job.id for job in status.jobs if job.state != "running"]
    hidden = set(ended[:-_SHOWN_ENDED_JOBS])
    jobs = [job for job in status.jobs if job.id not in hidden]
    lines += table([("JOB", "NAME", "STATE", "MAPS", "REDUCES", "TIME"), *map(_job_row, jobs)])
    for job in jobs:
        if job.state == "running":
            lines += [f"job {job.id} benched {node}: {why}" for node, why in job.benched.items()]
            if job.building:
                lines.append(
                    f"job {job.id} is building its environment on {', '.join(job.building)}"
                )
            if job.waiting_for:
                lines.append(f"job {job.id} waits for a store to answer: {job.waiting_for}")
            if job.lacks_node:
                lines.append(f"job {job.id} waits for a node to join: {job.lacks_node}")
            if job.missing_blocks:
                lines.append(f"job {job.id} has lost input; `peermr wait` sends it again")
            elif not job.maps.running and not job.reduces.running and _has_all_parts(job):
                lines.append(f"job {job.id} has all its parts; `peermr wait` can publish them")
    if hidden:
        lines.append(f"and {counted(len(hidden), 'earlier job')}, listed by --json")
    return lines


def _has_all_parts(job: "JobStatus") -> bool:
    return job.maps.done == job.maps.total and job.reduces.done == job.reduces.total


def _node_row(node: "NodeStatus", coordinator: str) -> tuple[str, ...]:
    from peermr_protocol.records.needs import show_memory

    state = "coordinator" if node.address == coordinator else "alive" if node.alive else "lost"
    if (info := node.info) is None:
        return node.address, state, *[""] * 6
    busy = f"{node.busy_slots}/{info.slots}"
    memory = f"{show_memory(node.busy_memory_bytes)}/{show_memory(info.memory_bytes)}"
    gpus = f"{node.busy_gpus}/{info.gpus}"
    return node.address, state, busy, str(info.pid), info.python, info.peermr, memory, gpus


def _caller_row(caller: "CallerStatus") -> tuple[str, ...]:
    return caller.name or caller.id, str(caller.slots), f"{caller.done:,}", f"{caller.unfinished:,}"


def _job_row(job: "JobStatus") -> tuple[str, ...]:
    return (
        job.id,
        job.name,
        job.state,
        f"{job.maps.done}/{job.maps.total}",
        f"{job.reduces.done}/{job.reduces.total}",
        duration((job.finished_at or time.time()) - job.submitted_at),
    )
