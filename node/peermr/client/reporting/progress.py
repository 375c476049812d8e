"""A job's progress in words, for a terminal, a log file, a notebook and `peermr status`."""

from typing import NamedTuple

from peermr.client.reporting.terminal import counted, duration, size, time_left
from peermr.errors import one_line
from peermr_protocol.records.needs import show_needs
from peermr_protocol.records.status import CallerStatus, JobStatus, StepStatus

_SHOWN_STEPS = 8


class ProgressRow(NamedTuple):
    name: str
    share: float  # how much is done, from 0 to 1
    detail: str


class ProgressView(NamedTuple):
    title: str
    rows: list[ProgressRow]
    line: str  # in place of the rows where nothing is redrawn, so it does not change with the clock
    times: str = ""  # so far, and left


def view_of_job(job: JobStatus) -> ProgressView:
    rows, parts = step_rows(job), [_tasks(step) for step in job.by_step[job.step :][:1]]
    if job.steps > 1:
        parts.insert(0, f"step {job.step + 1}/{job.steps}")
    if job.building:
        rows.insert(0, ProgressRow("build", 0.0, f"on {counted(len(job.building), 'node')}"))
        parts.insert(0, f"build {rows[0].detail}")
    left = "" if job.seconds_left is None else time_left(job.seconds_left)
    times = ", ".join(filter(None, [duration(sum(step.seconds for step in job.by_step)), left]))
    title = f"job {job.id} ({job.name}): {job.state}"
    return ProgressView(title, rows, "  ".join(filter(None, [*parts, left])), times)


def view_of_transfer(action: str, done_bytes: int, total_bytes: int) -> ProgressView:
    detail = f"{size(done_bytes)} of {size(total_bytes)}"
    row = ProgressRow(action, done_bytes / total_bytes if total_bytes else 1.0, detail)
    return ProgressView("peermr", [row], f"{action} {detail}")


def name_of_caller(caller: CallerStatus) -> str:
    """With what its calls need, which tells the clients of one process apart."""
    needs = "; ".join(filter(None, map(show_needs, caller.needs)))
    return (caller.name or caller.id) + f", {needs}" * bool(needs)


def step_rows(job: JobStatus) -> list[ProgressRow]:
    """Of many steps, those around the current one."""
    first = max(min(job.step - _SHOWN_STEPS // 2, job.steps - _SHOWN_STEPS), 0)
    return [
        ProgressRow(f"step {number}", step.share, _detail(step))
        for number, step in enumerate(job.by_step[first : first + _SHOWN_STEPS], first + 1)
    ]


def _detail(step: StepStatus) -> str:
    parts = ["waiting" if step.state == "waiting" else duration(step.seconds)]
    if step.state in ("running", "stopped"):
        parts.append(_tasks(step))
    if step.records or step.state == "done":
        parts.append(f"wrote {counted(step.records, 'record')}")
    if step.label:
        parts.append(f"({one_line(step.label)})")
    return "  ".join(parts)


def _tasks(step: StepStatus) -> str:
    phases = {"map": step.maps, "shuffle": step.shuffle, "reduce": step.reduces}
    return "  ".join(f"{name} {p.done:,}/{p.total:,}" for name, p in phases.items() if p.total)
