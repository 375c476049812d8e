"""A client's decisions in one job's life: claim, submit, watch, and do what only a client can.

Nothing here touches the world except through `Surroundings`, so the simulator runs this very code.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from peermr.client.cluster.collect import (
    CANCELLED,
    collect,
    conclude,
    end_orphans,
    failure,
    wrong_host,
)
from peermr.client.cluster.surroundings import Surroundings, Transfer
from peermr.client.observer import Observer
from peermr.errors import BlockUnavailable, ClusterUnreachable, LostTouch, NodeError, Refused
from peermr.storage.store_errors import OutcomeUnknown, PartDamaged, StoreUnavailable
from peermr_protocol import timing
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import Accepted, Cancel, Collected, Status, Submit, Watch
from peermr_protocol.records.outcomes import ended_status, initial_status
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

T = TypeVar("T")

# Makes the claim, given the state of each job that the cluster knows.
MakeClaim = Callable[[Mapping[str, str]], JobSpec]

# Long enough for a whole cluster to be restarted.
JOB_PATIENCE_SECONDS = 60.0
_UPLOAD_PATIENCE_SECONDS = 10.0
# How long an interrupted user waits for the cluster, before the client ends the job by itself.
_CANCEL_SECONDS = 2.0
_RETRY_SECONDS = 0.25
_STORE_RETRY_SECONDS = 1.0


class Follower:
    """One conversation about one job. Transfers run beside it, so that it never misses a status."""

    def __init__(self, around: Surroundings, observer: Observer) -> None:
        self.is_accepted = False
        self.has_seen_it_run = False
        self._around = around
        self._line = around.line
        self._observer = observer
        self._id = ""
        self._job: JobStatus | None = None
        self._claimed: JobSpec | None = None
        self._spec: JobSpec | None = None  # kept in case a new coordinator does not know the job
        self._may_have_started = False
        self._awaits_acceptance = False
        self._transfer: Transfer | None = None
        self._decided: Verdict | None = None
        self._failing_since: float | None = None

    async def run(
        self,
        draft: JobSpec,
        make_claim: MakeClaim,
        known_jobs: Sequence[JobStatus],
        *,
        detach: bool,
        owned: bool,
    ) -> JobStatus:
        """Claim, submit and, unless detached, wait. After an interruption, call `interrupt`.

        If this client can do no more, a job that it has not `owned` is left for a later `wait`.
        """
        self._id, self._job = draft.id, initial_status(draft)
        spec = await self._claim(make_claim, known_jobs, owned=owned)
        try:
            await end_orphans(self._around, spec.claim, known_jobs)
            await self._submit_and_await_acceptance(spec)
            self._around.holders.end_submitting(spec.id)
            return self._job if detach else await self.wait()
        except (ClusterUnreachable, NodeError) as error:
            if self.is_accepted and not owned:
                raise LostTouch(spec.id, _explain(error)) from error
            job = await self._abandon(failure(str(error)))
            # Tasks may run before the acceptance arrives, so a job that was sent has failed.
            was_taken = self.is_accepted or (self._may_have_started and not detach)
            if not was_taken and job.state != "succeeded":
                raise Refused(str(error)) from error
            return job
        except Refused:
            await self._abandon(CANCELLED)
            raise

    async def interrupt(self) -> None:
        """End the job of a `run` that was cut short, and tell the observer how it ended."""
        if self._claimed is None:
            self._around.holders.give_up(self._id)
            return
        try:
            self._observer.on_abandoned(await self._abandon(CANCELLED))
        except OutcomeUnknown as error:
            self._observer.on_trouble(str(error))

    async def take_up(self, job_id: str, *, cancel: bool = False) -> JobStatus:
        """The outcome of a job that was submitted earlier, after asking for its end if `cancel`."""
        self._id, self.is_accepted = job_id, True
        await self._line.ask(Watch(job_id))
        while self._job is None:
            await self._step()
        self._line.patience_seconds = JOB_PATIENCE_SECONDS
        try:
            if cancel and self._job.state == "running":
                await self.cancel()
            return await self.wait()
        except (ClusterUnreachable, NodeError) as error:
            raise LostTouch(job_id, _explain(error)) from error

    async def cancel(self) -> None:
        self._spec = None
        await self.stop_transfer()
        await self._line.ask(Cancel(self._id))

    async def wait(self) -> JobStatus:
        assert self._job is not None
        while self._job.state == "running":
            await self._step()
        self._around.forget_sources(self._id)
        return self._job

    async def stop_transfer(self) -> None:
        transfer, self._transfer = self._transfer, None
        if transfer is not None:
            await self._around.stop(transfer)

    async def _claim(
        self, make_claim: MakeClaim, known_jobs: Sequence[JobStatus], *, owned: bool
    ) -> JobSpec:
        holders = self._around.holders
        states = {job.id: job.state for job in known_jobs}

        def claim() -> JobSpec:
            # Noted at once, because the caller may be interrupted before it gets the result.
            self._claimed = make_claim(states)
            return self._claimed

        if not owned:
            holders.begin_submitting(self._id)
        try:
            return await self._insist(lambda: self._around.use_store(claim))
        except StoreUnavailable as error:
            holders.give_up(self._id)
            raise Refused(str(error)) from error
        except Refused:
            holders.end_submitting(self._id)
            raise

    async def _submit_and_await_acceptance(self, spec: JobSpec) -> None:
        assert self._job is not None
        self._line.patience_seconds = JOB_PATIENCE_SECONDS
        # Watching comes before submitting, so that every status after the acceptance shows the job.
        await self._line.ask(Watch(spec.id))
        self._transfer = self._around.start(partial(self._place_and_submit, spec))
        while not self.is_accepted and self._job.state == "running":
            await self._step()

    async def _abandon(self, verdict: Verdict) -> JobStatus:
        """End the job, with the cluster's help or without it, so that nothing is left staged."""
        assert self._claimed is not None and self._job is not None
        await self.stop_transfer()
        if self._spec is not None and verdict.state == "cancelled":
            with suppress(TimeoutError, ClusterUnreachable, NodeError, Refused):
                return await self._around.within(_CANCEL_SECONDS, self._cancel_and_wait())
            await self.stop_transfer()
        self._around.forget_sources(self._id)
        try:
            # The cluster need not be told: nodes that come back will read the decision file.
            verdict = await conclude(self._around, self._claimed.claim, verdict)
            self._around.holders.end_submitting(self._id)
        except NodeError as error:
            self._around.holders.give_up(self._id)
            if self._may_have_started:
                raise OutcomeUnknown(self._id, str(error)) from error
        return ended_status(self._job, verdict, self._around.wall_time())

    async def _cancel_and_wait(self) -> JobStatus:
        await self.cancel()
        return await self.wait()

    async def _step(self) -> None:
        reply = await self._line.receive()
        if isinstance(reply, Accepted | messages.Rejected) and reply.job != self._id:
            return  # for the job that had this link before, and ended sooner than it was stored
        if isinstance(reply, Accepted):
            self.is_accepted, self._awaits_acceptance = True, False
            self._line.withdraw(Submit)
        elif isinstance(reply, messages.Rejected):
            self._spec = None
            raise Refused(reply.reason)
        elif isinstance(reply, Status):
            await self._on_status(reply)

    async def _on_status(self, status: Status) -> None:
        if status.settled:
            self._around.see_nodes(status)
            self._observer.on_cluster(status)
        job = next((job for job in status.jobs if job.id == self._id), None)
        if job is not None:
            self._job = job
            self._observer.on_job(job)
            if job.state != "running":
                self.is_accepted = True
                return  # whatever became of a transfer no longer matters
            self.has_seen_it_run = True
        if self._transfer is not None and self._transfer.done():
            transfer, self._transfer = self._transfer, None
            transfer.result()
        if not status.settled:
            return
        if job is None:
            if self.is_accepted and not self._awaits_acceptance:
                await self._on_unknown()
        elif self._transfer is None and self._decided is None:
            self._do_what_is_asked(job)

    async def _on_unknown(self) -> None:
        if self._job is not None and self._decided is not None:
            self._job = ended_status(self._job, self._decided, self._around.wall_time())
        elif self._spec is not None:
            self._observer.on_note("the new coordinator does not know the job: submitting it again")
            await self._submit(self._spec)
        else:
            raise unknown_job(self._id)

    def _do_what_is_asked(self, job: JobStatus) -> None:
        if job.offer is not None:
            self._transfer = self._around.start(partial(self._collect, job, job.offer))
        elif job.missing_blocks:
            self._transfer = self._around.start(partial(self._resend, job))
        else:
            self._failing_since = None

    async def _place_and_submit(self, spec: JobSpec) -> None:
        while True:
            try:
                placed = await self._insist(partial(self._around.place_inputs, spec))
                break
            except ClusterUnreachable as error:
                await self._pause_or_give_up(error)
        self._failing_since = None
        await self._submit(placed)

    async def _submit(self, spec: JobSpec) -> None:
        self._spec, self._awaits_acceptance, self._may_have_started = spec, True, True
        await self._line.ask(Submit(spec))

    async def _collect(self, job: JobStatus, offer: Verdict) -> None:
        once = partial(collect, self._around, job.claim, offer)
        try:
            # Nodes offer a job that they were waiting on only once their own patience is used up.
            self._decided = await (once() if job.waiting_for else self._insist(once))
        except BlockUnavailable as error:
            await self._pause_or_give_up(error)
        except PartDamaged as error:
            # The next try downloads a part again, unless it was staged from kept work.
            if any(part.version and part.attempt in error.parts for part in offer.parts):
                await self._line.ask(messages.Damaged(job.id, error.failure()))
            await self._pause_or_give_up(error)
        else:
            await self._line.ask(Collected(job.id, self._decided))

    async def _resend(self, job: JobStatus) -> None:
        sources = list(self._spec.sources) if self._spec else self._around.recall_sources(job.id)
        missing = set(job.missing_blocks)
        sources += self._around.stored_sources(missing)
        if not sources and job.claim.host != self._around.host:
            raise wrong_host(job.claim, "send its input again")
        try:
            if not any(missing.intersection(source.blocks or ()) for source in sources):
                raise NodeError("this machine has no record of the files that they came from")
            await self._insist(partial(self._around.upload, sources, missing))
        except ClusterUnreachable as error:
            await self._pause_or_give_up(error)
        except NodeError as error:
            await self._collect(job, failure(f"blocks of the input were lost, and {error}"))

    async def _insist(self, action: Callable[[], Awaitable[T]]) -> T:
        """Take a step again for as long as a store's outage may last."""
        deadline: float | None = None
        while True:
            try:
                return await action()
            except StoreUnavailable as error:
                if deadline is None:
                    deadline = self._around.now() + timing.STORE_PATIENCE_SECONDS
                    self._observer.on_trouble(f"{error}; waiting for it")
                elif self._around.now() > deadline:
                    raise
                await self._around.sleep(_STORE_RETRY_SECONDS)

    async def _pause_or_give_up(self, error: Exception) -> None:
        """Pause before a failed transfer is tried again, or raise if it has long been failing."""
        now = self._around.now()
        if self._failing_since is None:
            self._failing_since = now
        patience_seconds = JOB_PATIENCE_SECONDS if self.is_accepted else _UPLOAD_PATIENCE_SECONDS
        if now - self._failing_since > patience_seconds:
            raise ClusterUnreachable(str(error)) from error
        await self._around.sleep(_RETRY_SECONDS)


def _explain(error: Exception) -> str:
    is_silence = isinstance(error, StoreUnavailable)
    return f"{error}, so the job's outcome is not known yet" if is_silence else str(error)


def unknown_job(job_id: str) -> Refused:
    return Refused(f"the cluster knows no job {job_id}; `peermr status` lists those that it does")
