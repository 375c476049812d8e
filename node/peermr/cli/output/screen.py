"""A running job on stderr: bars on a terminal, plain lines anywhere else."""

import os
import sys
import time
from typing import TYPE_CHECKING, Self

from peermr.cli.output.terminal import Tone, counted, one_line, say, size
from peermr.client.observer import FIRST_PROGRESS_SECONDS, Observer, ProgressRows, progress_of
from peermr.client.outputs.resuming import describe_kept
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.cli.output.bars import Bars

_BAR_SECONDS = 0.1
_LINE_SECONDS = 2.0


class Screen(Observer):
    def __init__(self, *, shows_progress: bool = True) -> None:
        self._shows_progress = shows_progress
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bars: Bars | None = None
        self._due_at: float | None = None
        self._last_line = ""
        self.cluster: Status | None = None
        self._benched: set[str] = set()
        self._is_introduced = False
        self._is_waiting = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bars is not None:
            self._bars.close()

    def on_cluster(self, status: Status) -> None:
        before, self.cluster = self.cluster, status
        known = {node.problem for node in before.nodes} if before else set()
        for node in status.nodes:
            if node.problem and node.problem not in known:
                self._say(f"node {node.address}: {one_line(node.problem)}", "warning")
        if before is None:
            return
        were_alive = {node.address for node in before.nodes if node.alive}
        alive = {node.address for node in status.nodes if node.alive}
        for address in sorted(were_alive - alive):
            self._say(f"node {address} was lost; {counted(len(alive), 'node')} left", "warning")
        for address in sorted(alive - were_alive):
            self._say(f"node {address} joined")
        if status.ballot != before.ballot:
            self._say(
                f"node {status.ballot.node} was elected coordinator (term {status.ballot.term})"
            )

    def on_job(self, job: JobStatus) -> None:
        if not self._shows_progress:
            return
        if job.state == "running" and not self._is_introduced and self.cluster is not None:
            self._is_introduced = True
            alive = [node.info.slots for node in self.cluster.nodes if node.alive and node.info]
            place = f"{counted(len(alive), 'node')} with {counted(sum(alive), 'slot')}"
            self._say(f"job {job.id} ({one_line(job.name)}) runs on {place}")
        for address, reason in job.benched.items():
            if address not in self._benched:
                self._benched.add(address)
                self._say(f"node {address} is benched for this job: {one_line(reason)}", "warning")
        if job.waiting_for and not self._is_waiting:
            self._say(f"waiting for a store to answer: {one_line(job.waiting_for)}", "warning")
        self._is_waiting = job.waiting_for is not None
        if job.state != "running" or (job.offer and job.offer.parts):  # the download has the floor
            return
        self._show(progress_of(job))

    def on_transfer(self, action: str, done_bytes: int, total_bytes: int) -> None:
        detail = f"{size(done_bytes)} of {size(total_bytes)}"
        self._show({action: (done_bytes, total_bytes, detail)})

    def on_note(self, text: str) -> None:
        self._say(text)

    def on_abandoned(self, job: JobStatus) -> None:
        if job.state == "succeeded":
            self._say(f"job {job.id} had already succeeded: its output is whole")
        else:
            self._say(f"job {job.id} was cancelled", "warning")
            if kept := describe_kept(job):
                self._say(kept)

    def _say(self, line: str, tone: Tone = "plain") -> None:
        if self._bars is None:
            say(line, tone)
        else:
            self._bars.say(line, tone)

    def _show(self, rows: ProgressRows) -> None:
        now = time.monotonic()
        self._due_at = self._due_at or now + FIRST_PROGRESS_SECONDS
        if now < self._due_at:
            return
        if self._is_terminal:
            from peermr.cli.output.bars import Bars

            self._bars = self._bars or Bars()
            self._bars.show(rows)
            self._due_at = now + _BAR_SECONDS
        elif (
            line := "  ".join(f"{name} {row[2]}" for name, row in rows.items())
        ) != self._last_line:
            say(line)
            self._last_line, self._due_at = line, now + _LINE_SECONDS
