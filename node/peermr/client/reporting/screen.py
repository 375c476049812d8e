"""A running job on stderr: a line for each event, and its progress as bars or as plain lines."""

import dataclasses
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Self

from peermr.client.observer import FIRST_PROGRESS_SECONDS, Observer
from peermr.client.outputs.resuming import describe_kept
from peermr.client.reporting.notebook import NotebookBars, in_notebook
from peermr.client.reporting.progress import ProgressView, view_of_job, view_of_transfer
from peermr.client.reporting.terminal import Tone, counted, is_terminal, say
from peermr.client.reporting.wordings import Remark, remarks_at_start
from peermr.errors import one_line
from peermr_protocol.records.messages import Status
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.client.planning import PlannedJob
    from peermr.client.reporting.bars import Bars


class _Lines:
    """Progress where no bars can be drawn, as in a log file."""

    seconds_between_updates = 2.0

    def __init__(self) -> None:
        self._last_line = ""

    def show(self, view: ProgressView) -> None:
        if view.line != self._last_line:
            self._last_line = view.line
            say(view.line)


class Screen(Observer):
    """The command's view of a job. `PythonScreen` changes only where its lines go."""

    def __init__(self, *, shows_progress: bool = True) -> None:
        self.cluster: Status | None = None
        self._shows_progress = shows_progress
        self._display: Bars | NotebookBars | _Lines | None = None
        self._due_at: float | None = None
        self._pointed_out: set[Remark] = set()
        self._is_introduced = False
        self._is_waiting = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if close := getattr(self._display, "close", None):
            close()

    def announce(self, plan: "PlannedJob") -> "PlannedJob":
        """Point out the plan's early notes. Run the plan that this returns: it also points out the
        notes that are made when the output is claimed."""
        self._on_spec(plan.draft)
        return dataclasses.replace(plan, on_claim=self._on_spec)

    def on_cluster(self, status: Status) -> None:
        before, self.cluster = self.cluster, status
        for node in status.nodes:
            if node.problem:
                self._point_out_once(Remark(f"node {node.address}", quoted=node.problem))
        if before is None:
            return
        were_alive = {node.address for node in before.nodes if node.alive}
        alive = {node.address for node in status.nodes if node.alive}
        for address in sorted(were_alive - alive):
            self._point_out(Remark(f"node {address} was lost; {counted(len(alive), 'node')} left"))
        for address in sorted(alive - were_alive):
            self._say(f"node {address} joined")
        if status.ballot != before.ballot:
            self._say(
                f"node {status.ballot.node} was elected coordinator (term {status.ballot.term})"
            )

    def on_job(self, job: JobStatus) -> None:
        if job.state == "running" and not self._is_introduced and self.cluster is not None:
            self._is_introduced = True
            self._introduce(job, self.cluster)
        for address, reason in job.benched.items():
            self._point_out_once(Remark(f"node {address} is benched for this job", quoted=reason))
        if job.lacks_node:
            self._point_out_once(Remark("waiting for a node to join", quoted=job.lacks_node))
        if job.waiting_for and not self._is_waiting:
            self._point_out(Remark("waiting for a store to answer", quoted=job.waiting_for))
        self._is_waiting = job.waiting_for is not None
        if job.state != "running":
            self._show_end(job)
        elif not (job.offer and job.offer.parts):  # else the client shows its download
            self._show(view_of_job(job))

    def on_transfer(self, action: str, done_bytes: int, total_bytes: int) -> None:
        self._show(view_of_transfer(action, done_bytes, total_bytes))

    def on_note(self, text: str) -> None:
        self._say(text)

    def on_trouble(self, text: str) -> None:
        self._point_out(Remark(text))

    def on_abandoned(self, job: JobStatus) -> None:
        self._show_end(job)
        if job.state == "succeeded":
            self._point_out(Remark(f"job {job.id} had already succeeded: its output is whole"))
            return
        self._say(f"job {job.id} was cancelled", "warning")
        if kept := describe_kept(job):
            self._point_out(Remark(kept))

    def _on_spec(self, spec: JobSpec) -> None:
        for remark in remarks_at_start(spec.notes):
            self._point_out_once(remark)

    def _introduce(self, job: JobStatus, cluster: Status) -> None:
        if self._shows_progress:
            alive = [node.info.slots for node in cluster.nodes if node.alive and node.info]
            place = f"{counted(len(alive), 'node')} with {counted(sum(alive), 'slot')}"
            self._say(f"job {job.id} ({one_line(job.name)}) runs on {place}")

    def _point_out_once(self, remark: Remark) -> None:
        if remark not in self._pointed_out:
            self._pointed_out.add(remark)
            self._point_out(remark)

    def _point_out(self, remark: Remark) -> None:
        """Tell of something that the user should know, even with progress turned off."""
        self._say("\n".join(remark.lines()), "warning")

    def _say(self, line: str, tone: Tone = "plain") -> None:
        with self._room_to_write():
            say(line, tone)

    def _room_to_write(self) -> AbstractContextManager[None]:
        # The bars may be another job's. If nobody has loaded them, there are none.
        bars = sys.modules.get("peermr.client.reporting.bars")
        return getattr(bars, "bars_cleared", nullcontext)()

    def _show(self, view: ProgressView) -> None:
        now = time.monotonic()
        self._due_at = self._due_at or now + FIRST_PROGRESS_SECONDS
        if self._shows_progress and now >= self._due_at:
            self._display = self._display or _new_display()
            self._display.show(view)
            self._due_at = now + self._display.seconds_between_updates

    def _show_end(self, job: JobStatus) -> None:
        if isinstance(self._display, NotebookBars):
            self._display.show(view_of_job(job))


def _new_display() -> "Bars | NotebookBars | _Lines":
    if in_notebook():
        return NotebookBars()
    if not is_terminal():
        return _Lines()
    from peermr.client.reporting.bars import Bars

    return Bars()
