"""What `peermr status` prints."""

from collections.abc import Iterator

from peermr.client.reporting.progress import name_of_caller, step_rows
from peermr.client.reporting.summary import describe_plain_core
from peermr.client.reporting.terminal import counted, duration, table, time_left
from peermr_protocol.records.messages import Status
from peermr_protocol.records.needs import show_memory
from peermr_protocol.records.status import CallerStatus, JobStatus, NodeStatus

_SHOWN_ENDED_JOBS = 10


def status_lines(status: Status) -> list[str]:
    alive = sum(node.alive for node in status.nodes)
    lines = [
        f"{alive} of {counted(len(status.nodes), 'node')} alive; "
        f"{status.ballot.node} coordinates, in term {status.ballot.term}",
        "",
        *table(
            [
                ("NODE", "STATE", "BUSY", "PID", "PYTHON", "PEERMR", "MEMORY", "GPUS", "FREE"),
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
        of_callers = "CALLER", "SLOTS", "CALLS DONE", "RUNNING", "WAITING"
        lines += [*table([of_callers, *map(_caller_row, status.callers)]), ""]
    if not status.jobs:
        return [*lines, "no jobs"]
    ended = [job.id for job in status.jobs if job.state != "running"]
    hidden = set(ended[:-_SHOWN_ENDED_JOBS])
    jobs = [job for job in status.jobs if job.id not in hidden]
    heads = "JOB", "NAME", "STATE", "MAPS", "REDUCES", "TIME"
    lines += table([heads, *(_job_row(job, status) for job in jobs)])
    lines += [line for job in jobs if job.state == "running" for line in _about_running(job)]
    if hidden:
        lines.append(f"and {counted(len(hidden), 'earlier job')}, listed by --json")
    return lines


def _about_running(job: JobStatus) -> Iterator[str]:
    yield f"job {job.id}:"
    yield from table([(row.name, f"{row.share:.0%}", row.detail) for row in step_rows(job)], "  ")
    yield from (f"job {job.id} benched {node}: {why}" for node, why in job.benched.items())
    if job.building:
        yield f"job {job.id} is building its environment on {', '.join(job.building)}"
    if job.waiting_for:
        yield f"job {job.id} waits for a store to answer: {job.waiting_for}"
    if job.lacks_node:
        yield f"job {job.id} waits for a node to join: {job.lacks_node}"
    if job.missing_blocks:
        yield f"job {job.id} has lost input; `peermr wait` sends it again"
    elif all(each.done == each.total and not each.running for each in (job.maps, job.reduces)):
        yield f"job {job.id} has all its parts; `peermr wait` can publish them"


def _node_row(node: NodeStatus, coordinator: str) -> tuple[str, ...]:
    state = "coordinator" if node.address == coordinator else "alive" if node.alive else "lost"
    if (info := node.info) is None:
        return node.address, state, *[""] * 7
    free = [counted(node.free_slots, "slot"), show_memory(node.free_memory_bytes)]
    free += [counted(node.free_gpus, "GPU")] * bool(info.gpus)
    return (
        node.address,
        state,
        f"{node.busy_slots}/{info.slots}",
        str(info.pid),
        info.python,
        info.peermr,
        f"{show_memory(node.busy_memory_bytes)}/{show_memory(info.memory_bytes)}",
        f"{node.busy_gpus}/{info.gpus}",
        ", ".join(free) * node.alive,
    )


def _caller_row(caller: CallerStatus) -> tuple[str, ...]:
    counts = caller.slots, caller.done, caller.running, caller.waiting
    return name_of_caller(caller), *(f"{count:,}" for count in counts)


def _job_row(job: JobStatus, status: Status) -> tuple[str, ...]:
    took = (job.finished_at or job.submitted_at) - job.submitted_at
    left = "" if job.seconds_left is None else f", {time_left(job.seconds_left)}"
    return (
        job.id,
        job.name,
        job.state,
        f"{job.maps.done}/{job.maps.total}",
        f"{job.reduces.done}/{job.reduces.total}",
        duration(status.ages.get(job.id, took)) + left,
    )
