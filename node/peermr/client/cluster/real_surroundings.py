"""A Follower's surroundings in a real client: asyncio, threads, nodes and files."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from peermr.client.cluster.connection import Conversation
from peermr.client.cluster.download import download
from peermr.client.cluster.surroundings import Transfer
from peermr.client.cluster.upload import group_blocks, place_inputs, stored_sources, upload
from peermr.client.cluster.waiting import LiveNodes, in_thread, stop
from peermr.client.observer import Observer
from peermr.job.sharing.stored import Stored
from peermr.net.remote import Remote
from peermr.storage import state_folder
from peermr.storage.output.claims import open_output
from peermr.storage.output.commit import OutputStore
from peermr.storage.output.holders import LocalHolders
from peermr.storage.owners import this_host
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import Status
from peermr_protocol.records.spec import Claim, JobSpec, Source

T = TypeVar("T")


class RealSurroundings:
    def __init__(self, line: Conversation, remote: Remote, observer: Observer) -> None:
        self.host = this_host()
        self.line = line
        self.holders = LocalHolders()
        self.nodes = LiveNodes(remote)
        self._observer = observer
        self.stored: list[Stored] = []
        """The job's bulk is added to this, and can be sent again for as long as it is kept."""

    def now(self) -> float:
        return time.monotonic()

    def wall_time(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def within(self, seconds: float, work: Coroutine[Any, Any, T]) -> T:
        async with asyncio.timeout(seconds):
            return await work

    def start(self, transfer: Callable[[], Coroutine[Any, Any, None]]) -> Transfer:
        return asyncio.create_task(transfer())

    async def stop(self, transfer: Transfer) -> None:
        assert isinstance(transfer, asyncio.Task)
        await stop(transfer)

    def open_output(self, claim: Claim) -> OutputStore:
        return open_output(claim)

    async def use_store(self, action: Callable[[], T]) -> T:
        return await in_thread(action)

    def see_nodes(self, status: Status) -> None:
        self.nodes.update(status)

    async def place_inputs(self, spec: JobSpec) -> JobSpec:
        spec = await place_inputs(spec, self.nodes, self._observer, self.stored)
        if cut := [source for source in spec.sources if source.blocks]:
            await in_thread(state_folder.remember_sources, spec.id, cut)
        return spec

    def recall_sources(self, job: str) -> list[Source]:
        return state_folder.recall_sources(job)

    def stored_sources(self, blocks: set[str]) -> list[Source]:
        return stored_sources(blocks)

    def forget_sources(self, job: str) -> None:
        state_folder.forget_sources(job)

    async def upload(self, sources: list[Source], blocks: set[str]) -> None:
        groups = [group for group in group_blocks(sources) if group[0].id in blocks]
        await upload(groups, self.nodes, self._observer)

    async def download(self, store: OutputStore, offer: Verdict) -> Verdict:
        return await download(store, offer, self.nodes, self._observer)
