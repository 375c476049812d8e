"""Ending a job whose nodes cannot: download the parts they offer, then decide and publish."""

from contextlib import suppress

from msgspec.structs import replace

from peermr.client.cluster.calls import LiveNodes, for_each, in_thread
from peermr.client.observer import Observer
from peermr.errors import BlockUnavailable, ClusterUnreachable, NodeError, Refused
from peermr.storage.output.claims import open_output, sees_claim
from peermr.storage.output.commit import OutputStore
from peermr.storage.owners import this_host
from peermr_protocol.records.attempts import Failure, Part, Verdict
from peermr_protocol.records.spec import Claim

_PARTS_AT_ONCE = 3


def failure(message: str) -> Verdict:
    return Verdict("failed", failure=Failure("input", message))


async def collect(claim: Claim, offer: Verdict, nodes: LiveNodes, observer: Observer) -> Verdict:
    """Carry out an offer, and return what was decided.

    BlockUnavailable if a part has been lost; the coordinator then has it made again. Refused if
    this is the wrong machine. NodeError if the output cannot be written, which leaves the job
    waiting for another try.
    """
    if not await in_thread(sees_claim, claim):
        if claim.host != this_host():
            raise wrong_host(claim, "publish its output" if offer.parts else "end it")
        if offer.state != "succeeded":
            return offer
        return failure(f"the claim on output {claim.output} is gone: was its folder removed?")
    store = open_output(claim)
    try:
        if offer.parts and (await in_thread(store.survey)).decision is None:
            await _Download(store, offer, nodes, observer).run()
    except NodeError:
        # If staging is gone, another client has ended the job, or `conclude` will say why not.
        if await in_thread(_has_staging, store):
            raise
    except _WrongChecksum as error:
        offer = failure(str(error))
    return await in_thread(store.conclude, offer)


def wrong_host(claim: Claim, purpose: str) -> Refused:
    return Refused(
        f"job {claim.job} needs the machine that submitted it to {purpose}: "
        f"run `peermr wait {claim.job}` on {claim.host}"
    )


def _has_staging(store: OutputStore) -> bool:
    with suppress(NodeError):
        store.check()
        return True
    return False


class _WrongChecksum(Exception):
    pass


class _Download:
    def __init__(
        self, store: OutputStore, offer: Verdict, nodes: LiveNodes, observer: Observer
    ) -> None:
        self._store = store
        # A part that has bytes but no blocks needs no download: a node has staged it itself.
        self._parts = [part for part in offer.parts if part.blocks or not part.size]
        self._nodes = nodes
        self._observer = observer
        self._held: dict[str, set[str]] = {}
        self._done_bytes = 0
        self._total_bytes = sum(part.size for part in self._parts)

    async def run(self) -> None:
        ids = [id for part in self._parts for id in part.blocks]
        try:
            self._held = await self._nodes.ask_all(
                lambda node: self._nodes.remote.held_blocks(node, ids)
            )
        except ClusterUnreachable as error:
            raise BlockUnavailable(str(error)) from error
        await for_each(self._parts, self._stage, _PARTS_AT_ONCE)

    async def _stage(self, part: Part) -> None:
        with await in_thread(self._store.create_part, part.name) as writer:
            for id in part.blocks:
                data = await self._fetch(id)
                await in_thread(writer.write, data)
                self._done_bytes += len(data)
                self._observer.on_transfer("download", self._done_bytes, self._total_bytes)
            written = await in_thread(writer.finish, part.records)
        if replace(written, blocks=part.blocks) != part:
            raise _WrongChecksum(f"the blocks of part {part.name} do not add up to its checksum")

    async def _fetch(self, id: str) -> bytes:
        holders = [node for node, held in self._held.items() if id in held]
        # A holder that this client cannot reach may still be within the others' reach.
        unheard = [node for node in self._nodes.addresses if node not in self._held]
        for node in holders or list(self._held)[:1]:
            with suppress(ClusterUnreachable):
                data = await self._nodes.call(node, self._nodes.remote.get_block(node, id, unheard))
                if data is not None:
                    return data
        raise BlockUnavailable(f"no node can supply block {id[:12]} of the output")
