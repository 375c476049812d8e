"""A job or calls under faults: strikes as the work gets on, cures in time, and tells the story."""

import signal
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from subprocess import Popen

from peermr_protocol.records.messages import Ballot, Status
from peermr_protocol.records.status import JobStatus
from tests.support.chaos import calling
from tests.support.chaos.faults import INTERRUPT, STOP_CLIENT, Cure, Fault, Striker, stop_client
from tests.support.nodes import POLL_SECONDS, Trouble
from tests.support.watched import WatchedCluster, running_job


class Storm:
    _work = "the job"

    def __init__(self, cluster: WatchedCluster, faults: list[Fault], output: Path) -> None:
        self.landed = 0
        self._cluster = cluster
        self._faults = deque(faults)
        self._striker = Striker(cluster.network)
        self._output = output
        self._replaced = _inode_of(output)
        self._cures: dict[Cure, float] = {}  # with the time at which each is due
        self._started_at = self._struck_at = time.monotonic()
        self._is_interrupted = False
        self._ballot: Ballot | None = None
        self._alive = {node.address for node in cluster.nodes}

    def tell(self, line: str) -> None:
        print(f"{time.monotonic() - self._started_at:7.2f} s  {line}", flush=True)

    def run(self, command: Sequence[str], timeout_seconds: float) -> None:
        is_interrupted = any(fault.kind == INTERRUPT for fault in self._faults)
        self._resumes = is_interrupted and "--incremental" not in command
        self._client = self._start_client(command)
        while self._client.poll() is None or self._is_interrupted:
            if self._client.poll() is not None:
                self._is_interrupted = False
                if self._is_published():  # the signal came too late to cancel the job
                    self._cure(float("inf"))
                    return
                self.tell("run it again" + " with --resume" * self._resumes)
                self._client, self._struck_at = self._start_client(command), time.monotonic()
            now = time.monotonic()
            if now > self._started_at + timeout_seconds:
                raise Trouble(f"{self._work} did not end in {timeout_seconds:g} s")
            self._cluster.check_nodes()
            self._cure(now)
            if status := self._cluster.status(self._struck_at):
                self._narrate(status)
                self._strike_if_due(status)
            time.sleep(POLL_SECONDS / 2)
        self._cluster.check_client(self._client)
        self.tell(f"{self._work} succeeded")
        self._cure(float("inf"))

    def _start_client(self, command: Sequence[str]) -> Popen[str]:
        flags = "-o", self._output, *["--resume"] * self._resumes
        return self._cluster.start_client(*flags, program=command)

    def _is_published(self) -> bool:
        return _inode_of(self._output) not in (None, self._replaced)

    def _progress(self, status: Status) -> tuple[int, int, str] | None:
        """How much of how much is done, and the same in words."""
        if (job := running_job(status)) is None:
            return None
        return job.maps.done + job.reduces.done, job.maps.total + job.reduces.total, _describe(job)

    def _cure(self, now: float) -> None:
        for cure in [cure for cure, due_at in self._cures.items() if due_at <= now]:
            del self._cures[cure]
            cure.apply()
            self.tell(cure.story)

    def _narrate(self, status: Status) -> None:
        coordinator = self._cluster.coordinator(status).name
        alive = {node.address for node in status.nodes if node.alive}
        if status.ballot != self._ballot:
            self._alive.add(status.ballot.node)
            self.tell(f"  {coordinator} coordinates, in term {status.ballot.term}")
        for verb, addresses in (("has lost", self._alive - alive), ("gains", alive - self._alive)):
            if names := [node.name for node in self._cluster.nodes if node.address in addresses]:
                self.tell(f"  {coordinator} {verb} {' '.join(names)}")
        self._ballot, self._alive = status.ballot, alive

    def _strike_if_due(self, status: Status) -> None:
        progress, coordinator = self._progress(status), self._cluster.coordinator(status)
        if not self._faults or not progress or not coordinator.is_awake or self._is_published():
            return
        if self._is_interrupted:
            return
        done, total, words = progress
        if done < int(self._faults[0].progress * total):
            return
        up = [node for node in self._cluster.nodes if node.is_awake]
        fault, story, cure = self._faults.popleft(), "SIGINT the client", None
        if fault.kind == INTERRUPT:
            self._client.send_signal(signal.SIGINT)
            self._is_interrupted = True
        elif fault.kind == STOP_CLIENT:
            story, cure = stop_client(fault, self._client)
        else:
            story, cure = self._striker.strike(fault, up, coordinator)
        # Looked at afterwards, since the status may be out of date.
        has_landed = not self._is_published()
        self.landed += has_landed
        self._struck_at = time.monotonic()
        self.tell(f"{story} ({words if has_landed else 'too late: the output is there'})")
        if cure is not None:
            self._cures[cure] = self._struck_at + cure.after_seconds


class CallStorm(Storm):
    _work = "the client"

    def _start_client(self, command: Sequence[str]) -> Popen[str]:
        arguments = self._output.parent, len(self._cluster.nodes)
        return self._cluster.start_client(*arguments, program=[sys.executable, calling.__file__])

    def _progress(self, status: Status) -> tuple[int, int, str] | None:
        if not status.callers:
            return None
        total = calling.CALLS_PER_ROUND * calling.ROUNDS_PER_NODE * len(self._cluster.nodes)
        (caller,) = status.callers
        return caller.done, total, f"calls {caller.done}/{total}, on {caller.slots} slots"


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _describe(job: JobStatus) -> str:
    phases = {"maps": job.maps, "reduces": job.reduces}
    return ", ".join(f"{name} {p.done}/{p.total}" for name, p in phases.items() if p.total)
