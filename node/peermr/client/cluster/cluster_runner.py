"""Running planned jobs on one cluster. The command line and both Python APIs go through here."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from peermr.client.cluster.calls import in_thread
from peermr.client.cluster.collect import failure
from peermr.client.cluster.connection import Connection
from peermr.client.cluster.following import Follower, unknown_job
from peermr.client.observer import Observer
from peermr.client.options import checked_job_id
from peermr.client.planning import Plan
from peermr.errors import ClusterUnreachable, LostTouch, NodeError, Refused
from peermr.launch.embedded import EmbeddedCluster
from peermr.storage.state_folder import running_own_job
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import Status, Watch
from peermr_protocol.records.spec import Code, JobSpec
from peermr_protocol.records.status import JobStatus


class ClusterRunner:
    def __init__(
        self, addresses: Sequence[str], token: str, embedded: EmbeddedCluster | None = None
    ) -> None:
        self._embedded = embedded
        self._has_assembled = embedded is None
        self.connection = Connection(addresses, token, self._check_nodes if embedded else None)

    async def __aenter__(self) -> Self:
        await self.connection.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.connection.__aexit__(*exception)

    async def run(
        self, plan: Plan, observer: Observer, *, detach: bool = False, outlives: bool = True
    ) -> JobStatus:
        """Claim, submit and, unless detached, wait. Cancelling this call cancels the job.

        If the cluster goes away, a job that `outlives` its client is left for a later `wait`.
        """
        claimed: list[JobSpec] = []  # filled even if this call is cancelled meanwhile
        async with Follower(self.connection, observer) as follower:
            status = await self._assembled(follower)
            observer.on_cluster(status)
            _check_python(plan.draft.code, status)
            owned = self._embedded is not None
            with ExitStack() as marks:
                try:
                    await in_thread(lambda: claimed.append(plan.claim(owned=owned)))
                    if self._embedded is not None:
                        self._embedded.has_worked = True
                        marks.enter_context(running_own_job(plan.draft.id))
                    job = await follower.submit(claimed[0])
                    return job if detach else await follower.wait()
                except (ClusterUnreachable, NodeError) as error:
                    if not follower.is_accepted:
                        await follower.abandon(claimed[0], failure(str(error)))
                        raise Refused(str(error)) from error
                    if outlives and not owned:
                        raise LostTouch(plan.draft.id, str(error)) from error
                    return await follower.abandon(claimed[0], failure(str(error)))
                except (Exception, asyncio.CancelledError) as error:
                    if claimed:
                        job = await follower.abandon(claimed[0], Verdict("cancelled"))
                        if not isinstance(error, Refused):
                            observer.on_abandoned(job)
                    raise

    async def wait(self, job_id: str, observer: Observer, *, cancel: bool = False) -> JobStatus:
        """A job's outcome, after asking for its end if `cancel`. Leaving early harms nothing."""
        async with Follower(self.connection, observer) as follower:
            job = await follower.find(checked_job_id(job_id))
            try:
                if cancel and job.state == "running":
                    await follower.cancel()
                return await follower.wait()
            except (ClusterUnreachable, NodeError) as error:
                raise LostTouch(job_id, str(error)) from error

    async def job_status(self, job_id: str) -> JobStatus:
        status = await self.connection.status(Watch(checked_job_id(job_id)))
        if not status.jobs:
            raise unknown_job(job_id)
        return status.jobs[0]

    async def assemble(self) -> Status:
        """Make first contact. With an embedded cluster, wait until all its nodes have joined."""
        async with Follower(self.connection, Observer()) as follower:
            return await self._assembled(follower)

    async def _assembled(self, follower: Follower) -> Status:
        if self._embedded is None or self._has_assembled:
            return await follower.roster()
        status = await follower.roster(self._embedded.running)
        self._has_assembled = True
        return status

    def _check_nodes(self) -> None:
        assert self._embedded is not None
        if not self._embedded.running():
            raise ClusterUnreachable(f"every node has exited{self._embedded.last_words()}")


def _check_python(code: Code, status: Status) -> None:
    if code.python is None:
        return
    for node in status.nodes:
        if node.alive and node.info and node.info.python.split(".")[:2] != code.python.split("."):
            raise Refused(
                f"node {node.address} runs Python {node.info.python}, and cannot load functions "
                f"that Python {code.python} pickled; put them in a job file, which runs on any"
            )
