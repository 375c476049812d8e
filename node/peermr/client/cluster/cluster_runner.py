"""Running planned jobs on one cluster. The command line and both Python APIs go through here."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from typing import Self

from msgspec.structs import replace

from peermr.client.ahead.announcing import announcing_on
from peermr.client.ahead.previews import Announce
from peermr.client.cluster.assembling import await_assembly
from peermr.client.cluster.connection import BRIEF, NODES, Connection, Conversation
from peermr.client.cluster.fitting import fit_to_nodes
from peermr.client.cluster.following import Follower, unknown_job
from peermr.client.cluster.holding import Holding
from peermr.client.cluster.real_surroundings import RealSurroundings
from peermr.client.cluster.waiting import in_thread
from peermr.client.observer import Observer
from peermr.client.options import checked_job_id
from peermr.client.planning import PlannedJob
from peermr.errors import ClusterUnreachable, LostTouch, Refused
from peermr.job.sharing.stored import Stored, blocks_of
from peermr.launch.embedded import EmbeddedCluster
from peermr.storage.output.claims import resolve_place, shows_output
from peermr.storage.owners import this_host
from peermr.storage.state_folder import running_own_job
from peermr_protocol.records.messages import Status, Watch
from peermr_protocol.records.needs import declared_needs, shortfall
from peermr_protocol.records.spec import Code, JobSpec
from peermr_protocol.records.status import JobStatus

_MOUNT_CACHE_SECONDS = 65.0  # NFS believes what it has seen of a folder for up to a minute
_SIZING_OWN_NODES = (
    ". Nodes of your own divide this machine, and are sized by --nodes, --slots, --node-memory and "
    "--node-gpus, or by the keywords of `connect`"
)
_LOOK_AGAIN_SECONDS = 0.1


class ClusterRunner:
    def __init__(
        self,
        addresses: Sequence[str],
        token: str,
        embedded: EmbeddedCluster | None = None,
        *,
        client: str = "",
    ) -> None:
        """With a `client`, the nodes keep workers and values under that id until this exits."""
        self._addresses = addresses
        self._client = client
        self._values: Holding | None = None
        self._embedded = embedded
        self._token = token
        self._has_assembled = embedded is None
        self.connection = Connection(addresses, token, self._check_nodes if embedded else None)
        self.connection.client = client or self.connection.client

    @property
    def values(self) -> Holding:
        assert self._values is not None
        return self._values

    def twin(self) -> "ClusterRunner":
        """Another runner of the same client, not yet entered, for another event loop."""
        twin = ClusterRunner(self._addresses, self._token, self._embedded, client=self._client)
        twin._has_assembled = self._has_assembled
        return twin

    def announcing(self) -> AbstractContextManager[Announce]:
        """What tells the nodes of a job while it is being imported. Any thread may use it."""
        return announcing_on(self._loop, self.connection, self._token)

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        await self.connection.__aenter__()
        if self._client:
            self._values = Holding(self.connection)
            self.connection.on_nodes = self._values.follow
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._values is not None:
            await self._values.close()
        await self.connection.__aexit__(*exception)

    async def run(
        self,
        plan: PlannedJob,
        observer: Observer,
        *,
        detach: bool = False,
        outlives: bool = True,
        stored: list[Stored] | None = None,
    ) -> JobStatus:
        """Claim, submit and, unless detached, wait. Cancelling this call cancels the job.

        If the cluster goes away, a job that `outlives` its client is left for a later `wait`.
        `stored` are the shared and large values that its pickles refer to. Its bulk joins them.
        """
        stored = [] if stored is None else stored
        if self._values is not None:
            self._values.hold(stored)
        draft = replace(plan.draft, client=self._client, shared=blocks_of(stored))
        plan = dataclasses.replace(plan, draft=draft)
        owned = self._embedded is not None or not outlives

        def make_claim(job_states: Mapping[str, str]) -> JobSpec:
            states = {**(status.ended or {}), **job_states}
            return plan.claim(owned=owned, job_states=states)

        if self._embedded is None and plan.overwrite and plan.keys and plan.keys.mode != "unasked":
            await self._end_rivals(plan.draft.claim.output)
        async with self._following(BRIEF, observer) as (follower, around):
            status = await self._assembled(around.line)
            around.see_nodes(status)
            around.stored = stored
            observer.on_cluster(status)
            _check_python(plan.draft.code, status)
            _check_needs(plan.draft, status, are_own=self._embedded is not None)
            if plan.keys is not None and self._embedded is None:
                found = frozenset(n.info.installation for n in status.nodes if n.alive and n.info)
                keys = dataclasses.replace(plan.keys, installations=found)
                plan = dataclasses.replace(plan, keys=keys)
            with ExitStack() as marks:
                nodes = None if self._embedded else around.nodes
                plan = await fit_to_nodes(plan, nodes, self._token, marks)
                if self._embedded is not None:
                    self._embedded.has_worked = True
                    marks.enter_context(running_own_job(plan.draft.id))
                try:
                    job = await follower.run(
                        plan.draft, make_claim, status.jobs, detach=detach, owned=owned
                    )
                except (Refused, LostTouch):
                    raise
                except (Exception, asyncio.CancelledError):
                    await follower.interrupt()
                    raise
            if follower.is_accepted:
                await around.line.leave_link()
        await _await_output(job)
        return job

    async def wait(self, job_id: str, observer: Observer, *, cancel: bool = False) -> JobStatus:
        """A job's outcome, after asking for its end if `cancel`. Leaving early harms nothing."""
        async with self._following(NODES, observer) as (follower, _):
            job = await follower.take_up(checked_job_id(job_id), cancel=cancel)
        if follower.has_seen_it_run:
            await _await_output(job)
        return job

    async def job_status(self, job_id: str) -> JobStatus:
        status = await self.connection.status(Watch(checked_job_id(job_id)))
        if not status.jobs:
            raise unknown_job(job_id)
        return status.jobs[0]

    async def assemble(self) -> Status:
        """Make first contact. With an embedded cluster, wait until all its nodes have joined."""
        async with Conversation(self.connection, NODES) as conversation:
            return await self._assembled(conversation)

    async def _end_rivals(self, output: str) -> None:
        """Cancel the jobs that write this output, so that the work on their nodes is kept."""
        place = this_host(), resolve_place(output)
        for job in (await self.connection.status(BRIEF)).jobs:
            if job.state == "running" and (job.claim.host, job.claim.output) == place:
                with suppress(Refused, LostTouch):
                    await self.wait(job.id, Observer(), cancel=True)

    async def _assembled(self, conversation: Conversation) -> Status:
        if self._embedded is None or self._has_assembled:
            return await conversation.settled_status()
        status, _ = await await_assembly(conversation, self._embedded.running)
        self._has_assembled = True
        return status

    @asynccontextmanager
    async def _following(
        self, watch: Watch, observer: Observer
    ) -> AsyncIterator[tuple[Follower, RealSurroundings]]:
        async with Conversation(self.connection, watch) as conversation:
            conversation.on_lost = lambda why: observer.on_note(f"lost the coordinator ({why})")
            around = RealSurroundings(conversation, self.connection.remote, observer)
            follower = Follower(around, observer)
            try:
                yield follower, around
            finally:
                await follower.stop_transfer()

    def _check_nodes(self) -> None:
        assert self._embedded is not None
        if not self._embedded.running():
            raise ClusterUnreachable(f"every node has exited{self._embedded.last_words()}")


async def _await_output(job: JobStatus) -> None:
    """Wait until this machine sees a published output, which a mount's cache may hide."""
    if job.state == "succeeded" and job.claim.host == this_host():
        deadline = time.monotonic() + _MOUNT_CACHE_SECONDS
        while time.monotonic() < deadline:
            if await in_thread(shows_output, job.claim):
                return
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)


def _check_needs(spec: JobSpec, status: Status, *, are_own: bool) -> None:
    nodes = [node.info for node in status.nodes if node.alive and node.info]
    for needs in declared_needs(spec):
        if cause := shortfall(nodes, needs):
            raise Refused(cause + _SIZING_OWN_NODES * are_own)


def _check_python(code: Code, status: Status) -> None:
    if code.python is None:
        return
    for node in status.nodes:
        if node.alive and node.info and node.info.python.split(".")[:2] != code.python.split("."):
            raise Refused(
                f"node {node.address} runs Python {node.info.python}, and cannot load functions "
                f"that Python {code.python} pickled; put them in a job file, which runs on any"
            )
