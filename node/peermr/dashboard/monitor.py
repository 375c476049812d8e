"""Follows the cluster through failovers, and remembers what no single coordinator does."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterable
from typing import Literal

from peermr.client.cluster.connection import SILENCE_SECONDS, Connection, Conversation
from peermr.dashboard.history import JobHistory, Reign
from peermr.errors import ClusterUnreachable
from peermr_protocol.records.messages import Detail, Inspect, Status, Watch
from peermr_protocol.records.spec import Record
from peermr_protocol.records.status import JobStatus

# Jobs are followed while nobody looks, since a coordinator's memory of attempts dies with it.
FOLLOWED_JOBS = 8
VIEWED_JOBS = 4
KEPT_EVENTS = 200
_RETRY_SECONDS = 0.5
_CLOCK_READINGS = 40  # ten seconds of statuses


class ClusterEvent(Record, frozen=True):
    at: float
    kind: Literal["elected", "lost", "joined"]
    node: str
    term: int


def by_interest(jobs: Iterable[JobStatus]) -> list[JobStatus]:
    """The running jobs, newest first, and then the others, the last to end first."""
    return sorted(
        jobs,
        key=lambda job: (job.state == "running", job.rank or job.finished_at or job.submitted_at),
        reverse=True,
    )


class Monitor:
    def __init__(self, connection: Connection, status: Status) -> None:
        self.status = status
        self.started_at = self.status_at = time.time()
        self.began_at: dict[str, float] = {}  # by this machine's clock, for jobs seen running
        self.events: deque[ClusterEvent] = deque(maxlen=KEPT_EVENTS)
        self.jobs = {job.id: job for job in by_interest(status.jobs)}
        self._connection = connection
        self._problem: str | None = None
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_READINGS)
        self._histories: dict[str, JobHistory] = {}
        self._revisions = itertools.count(1)
        self._viewed: deque[str] = deque(maxlen=VIEWED_JOBS)
        self._awaited: dict[str, bool] = {}  # by job: whether it had ended when it was asked about
        self._complete: set[str] = set()

    @property
    def problem(self) -> str | None:
        """Why `status` is not current."""
        is_silent = time.time() - self.status_at > SILENCE_SECONDS
        return self._problem or (f"{self.status.ballot.node} is silent" if is_silent else None)

    def view(self, job: str) -> JobHistory | None:
        """The job's history, which is followed from now on. None until the coordinator answers."""
        if job not in self._viewed:
            self._viewed.append(job)
        history = self._histories.get(job)
        return history if history and (history.revision or job in self._complete) else None

    async def run(self) -> None:
        async with Conversation(self._connection, Watch()) as conversation:
            conversation.on_lost = self._on_lost
            while True:
                try:
                    await self._take_reply(conversation)
                except ClusterUnreachable as error:
                    self._on_lost(str(error))
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _take_reply(self, conversation: Conversation) -> None:
        reply = await conversation.receive()
        if isinstance(reply, Detail):
            self._on_detail(reply)
        elif isinstance(reply, Status) and not reply.settled:
            self._on_lost(f"{reply.ballot.node} is taking over")
        elif isinstance(reply, Status):
            self._on_status(reply)
            for request in self._due_requests():
                await conversation.ask(request)
                # Its cursor would mean nothing to the next coordinator.
                conversation.withdraw(Inspect)

    def _on_lost(self, reason: str) -> None:
        self._problem = reason
        self._awaited.clear()

    def _on_status(self, status: Status) -> None:
        now, term = time.time(), status.ballot.term
        before, after = _incarnations(self.status), _incarnations(status)
        # The last moment at which they were known to live, which matters after a long election.
        for node, _ in sorted(before.items() - after.items()):
            self.events.append(ClusterEvent(self.status_at, "lost", node, term))
        for node, _ in sorted(after.items() - before.items()):
            self.events.append(ClusterEvent(now, "joined", node, term))
        if _reign(status) != _reign(self.status):
            self.events.append(ClusterEvent(now, "elected", status.ballot.node, term))
            self._awaited.clear()
            self._clock_offsets.clear()
        self.status, self.status_at, self._problem = status, now, None
        self.jobs = {job.id: job for job in by_interest(status.jobs)}
        self._clock_offsets.append(now - status.sent_at)
        sent_at = status.sent_at + self._clock_offset()
        self.began_at = {job: at for job, at in self.began_at.items() if job in self.jobs}
        self.began_at |= {job: sent_at - age for job, age in status.ages.items()}

    def _clock_offset(self) -> float:
        """How far this clock is ahead of the coordinator's. The quickest status tells it best."""
        return min(self._clock_offsets)

    def _due_requests(self) -> list[Inspect]:
        if self._awaited:
            return []
        followed = {*itertools.islice(self.jobs, FOLLOWED_JOBS), *self._viewed} & self.jobs.keys()
        self._histories = {
            job: self._histories.get(job) or JobHistory(self._revisions) for job in followed
        }
        self._complete &= followed
        due = followed - self._complete
        self._awaited = {job: self.jobs[job].state != "running" for job in due}
        reign = _reign(self.status)
        return [Inspect(job, self._histories[job].cursor(reign)) for job in due]

    def _on_detail(self, detail: Detail) -> None:
        if detail.job not in self._awaited:
            return
        if self._awaited.pop(detail.job):
            self._complete.add(detail.job)
        history = self._histories[detail.job]
        reign, incarnations = _reign(self.status), _incarnations(self.status)
        history.merge(reign, detail, incarnations, time.time(), self._clock_offset())


def _reign(status: Status) -> Reign:
    return status.ballot, _incarnations(status).get(status.ballot.node)


def _incarnations(status: Status) -> dict[str, str]:
    return {n.address: n.info.incarnation for n in status.nodes if n.alive and n.info is not None}
