"""A client's part in one job's life: submit it, watch it, and do what only its client can."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Self

from peermr.client.cluster.assembling import await_assembly
from peermr.client.cluster.calls import LiveNodes, in_thread
from peermr.client.cluster.collect import collect, failure, wrong_host
from peermr.client.cluster.connection import NODES, PATIENCE_SECONDS, Connection, Conversation
from peermr.client.cluster.upload import group_blocks, place_inputs, upload
from peermr.client.observer import Observer
from peermr.errors import BlockUnavailable, ClusterUnreachable, NodeError, Refused
from peermr.storage import state_folder
from peermr.storage.output.claims import open_output
from peermr.storage.owners import this_host
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import Accepted, Cancel, Collected, Status, Submit, Watch
from peermr_protocol.records.outcomes import ended_status, initial_status
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

# Long enough for a whole cluster to be restarted.
JOB_PATIENCE_SECONDS = 60.0
# How long an interrupted user waits for the cluster, before the client ends the job by itself.
_CANCEL_SECONDS = 2.0
_RETRY_SECONDS = 0.25


class Follower:
    """One conversation about one job. Transfers run beside it, so that it never misses a status."""

    def __init__(self, connection: Connection, observer: Observer) -> None:
        self.is_accepted = False
        self._conversation = Conversation(connection, NODES)
        self._conversation.on_lost = lambda why: observer.on_note(f"lost the coordinator ({why})")
        self._nodes = LiveNodes(connection.remote)
        self._observer = observer
        self._id = ""
        self._job: JobStatus | None = None
        self._spec: JobSpec | None = None  # kept in case a new coordinator does not know the job
        self._awaits_acceptance = False
        self._transfer: asyncio.Task[None] | None = None
        self._decided: Verdict | None = None
        self._failing_since: float | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stop_transfer()
        await self._conversation.__aexit__(*exception)

    async def roster(self, expected: Callable[[], set[str]] = set) -> Status:
        """The next settled view of the nodes, after waiting a while for those that are expected."""
        status, _ = await await_assembly(self._conversation, expected)
        self._nodes.update(status)
        return status

    async def submit(self, spec: JobSpec) -> JobStatus:
        """Return once every reachable node has stored the job. Call `roster` first."""
        self._id, self._job = spec.id, initial_status(spec)
        self._conversation.patience_seconds = JOB_PATIENCE_SECONDS
        # Watching comes before submitting, so that every status after the acceptance shows the job.
        await self._conversation.ask(Watch(spec.id))
        self._start_transfer(self._place_and_submit(spec))
        while not self.is_accepted and self._job.state == "running":
            await self._step()
        return self._job

    async def find(self, job_id: str) -> JobStatus:
        """Take up a job that was submitted earlier."""
        self._id, self.is_accepted = job_id, True
        await self._conversation.ask(Watch(job_id))
        while self._job is None:
            await self._step()
        self._conversation.patience_seconds = JOB_PATIENCE_SECONDS
        return self._job

    async def cancel(self) -> None:
        self._spec = None
        await self._stop_transfer()
        await self._conversation.ask(Cancel(self._id))

    async def wait(self) -> JobStatus:
        """The job's outcome."""
        assert self._job is not None
        while self._job.state == "running":
            await self._step()
        state_folder.forget_sources(self._id)
        return self._job

    async def abandon(self, spec: JobSpec, verdict: Verdict) -> JobStatus:
        """End the job, with the cluster's help or without it, so that nothing is left staged."""
        await self._stop_transfer()
        if self._spec is not None and verdict.state == "cancelled":
            with suppress(TimeoutError, ClusterUnreachable, NodeError, Refused):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self.cancel()
                    return await self.wait()
            await self._stop_transfer()
        # The cluster need not be told: nodes that come back will read the decision file.
        with suppress(NodeError):
            verdict = await in_thread(open_output(spec.claim).conclude, verdict)
        state_folder.forget_sources(spec.id)
        return ended_status(self._job or initial_status(spec), verdict, time.time())

    async def _step(self) -> None:
        reply = await self._receive()
        if isinstance(reply, Accepted):
            self.is_accepted, self._awaits_acceptance = True, False
            self._conversation.withdraw(Submit)
        elif isinstance(reply, messages.Rejected):
            self._spec = None
            raise Refused(reply.reason)
        elif isinstance(reply, Status):
            await self._on_status(reply)

    async def _receive(self) -> messages.Message:
        reply = await self._conversation.receive()
        if self._transfer is not None and self._transfer.done():
            transfer, self._transfer = self._transfer, None
            transfer.result()
        return reply

    async def _on_status(self, status: Status) -> None:
        if status.settled:
            self._nodes.update(status)
            self._observer.on_cluster(status)
        job = next((job for job in status.jobs if job.id == self._id), None)
        if job is not None:
            self._job = job
            self._observer.on_job(job)
            is_free = self._transfer is None and self._decided is None
            if job.state == "running" and status.settled and is_free:
                self._do_what_is_asked(job)
        elif status.settled and self.is_accepted and not self._awaits_acceptance:
            await self._on_unknown()

    async def _on_unknown(self) -> None:
        if self._job is not None and self._decided is not None:
            self._job = ended_status(self._job, self._decided, time.time())
        elif self._spec is not None:
            self._observer.on_note("the new coordinator does not know the job: submitting it again")
            await self._submit(self._spec)
        else:
            raise unknown_job(self._id)

    def _do_what_is_asked(self, job: JobStatus) -> None:
        if job.offer is not None:
            self._start_transfer(self._collect(job, job.offer))
        elif job.missing_blocks:
            self._start_transfer(self._resend(job))
        else:
            self._failing_since = None

    async def _place_and_submit(self, spec: JobSpec) -> None:
        while True:
            try:
                spec = await place_inputs(spec, self._nodes, self._observer)
                break
            except ClusterUnreachable as error:
                await self._pause_or_give_up(error)
        self._failing_since = None
        if cut := [source for source in spec.sources if source.blocks]:
            await in_thread(state_folder.remember_sources, spec.id, cut)
        await self._submit(spec)

    async def _submit(self, spec: JobSpec) -> None:
        self._spec, self._awaits_acceptance = spec, True
        await self._conversation.ask(Submit(spec))

    async def _collect(self, job: JobStatus, offer: Verdict) -> None:
        try:
            self._decided = await collect(job.claim, offer, self._nodes, self._observer)
        except BlockUnavailable as error:
            await self._pause_or_give_up(error)
        else:
            await self._conversation.ask(Collected(job.id, self._decided))

    async def _resend(self, job: JobStatus) -> None:
        sources = self._spec.sources if self._spec else state_folder.recall_sources(job.id)
        missing = set(job.missing_blocks)
        groups = [group for group in group_blocks(sources) if group[0].id in missing]
        if not sources and job.claim.host != this_host():
            raise wrong_host(job.claim, "send its input again")
        try:
            if not groups:
                raise NodeError("this machine has no record of the files that they came from")
            await upload(groups, self._nodes, self._observer)
        except ClusterUnreachable as error:
            await self._pause_or_give_up(error)
        except NodeError as error:
            await self._collect(job, failure(f"blocks of the input were lost, and {error}"))

    async def _pause_or_give_up(self, error: ClusterUnreachable | BlockUnavailable) -> None:
        """An outdated roster can make a transfer fail, so it is tried again for a while."""
        self._failing_since = self._failing_since or time.monotonic()
        patience_seconds = JOB_PATIENCE_SECONDS if self.is_accepted else PATIENCE_SECONDS
        if time.monotonic() - self._failing_since > patience_seconds:
            raise ClusterUnreachable(str(error)) from error
        await asyncio.sleep(_RETRY_SECONDS)

    def _start_transfer(self, transfer: Coroutine[Any, Any, None]) -> None:
        self._transfer = asyncio.create_task(transfer)

    async def _stop_transfer(self) -> None:
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            transfer.cancel()
            await asyncio.gather(transfer, return_exceptions=True)


def unknown_job(job_id: str) -> Refused:
    return Refused(f"the cluster knows no job {job_id}; `peermr status` lists those that it does")
