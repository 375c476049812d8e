"""Fetching the parts that the nodes hold as blocks, into the staging that only this client sees."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from peermr.client.cluster.collect import failure
from peermr.client.cluster.pace import Pace, TooSlow
from peermr.client.cluster.waiting import LiveNodes, for_each, in_thread
from peermr.client.observer import Observer
from peermr.errors import BlockUnavailable, ClusterUnreachable
from peermr.storage.output.commit import OutputStore
from peermr_protocol.records.attempts import Part, Verdict
from peermr_protocol.records.spec import BLOCK_BYTES

_PARTS_AT_ONCE = 3


async def download(
    store: OutputStore, offer: Verdict, nodes: LiveNodes, observer: Observer
) -> Verdict:
    """Returns the verdict to propose. BlockUnavailable if a part has been lost."""
    download = _Download(store, offer, nodes, observer)
    try:
        await download.run()
    except _WrongChecksum as error:
        return failure(str(error))
    return replace(offer, parts=tuple(download.staged.get(p.name, p) for p in offer.parts))


class _WrongChecksum(Exception):
    pass


class _Download:
    def __init__(
        self, store: OutputStore, offer: Verdict, nodes: LiveNodes, observer: Observer
    ) -> None:
        self.staged: dict[str, Part] = {}
        self._store = store
        # A part with a stamp, or with bytes but no blocks, lies in staging already.
        self._parts = [p for p in offer.parts if not p.version and (p.blocks or not p.size)]
        self._nodes = nodes
        self._observer = observer
        self._pace = Pace(nodes, nodes.remote.fetch_padding)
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
        async with self._pace:
            await for_each(self._parts, self._stage, _PARTS_AT_ONCE)

    async def _stage(self, part: Part) -> None:
        with await in_thread(self._store.create_part, part.name) as writer:
            for number, id in enumerate(part.blocks):
                data = await self._fetch(id, min(BLOCK_BYTES, part.size - number * BLOCK_BYTES))
                await in_thread(writer.write, data)
                self._done_bytes += len(data)
                self._observer.on_transfer("download", self._done_bytes, self._total_bytes)
            written = await in_thread(writer.finish, part.records)
        if (written.size, written.sha256) != (part.size, part.sha256):
            raise _WrongChecksum(f"the blocks of part {part.name} do not add up to its checksum")
        self.staged[part.name] = replace(part, version=written.version)

    async def _fetch(self, id: str, size: int) -> bytes:
        holders = [node for node, held in self._held.items() if id in held]
        holders.sort(key=lambda node: node in self._nodes.slow)
        # A holder that this client cannot reach may still be within the others' reach.
        unheard = [node for node in self._nodes.addresses if node not in self._held]
        left = holders or list(self._held)[:1]
        while left:
            node = left.pop(0)
            with suppress(ClusterUnreachable, TooSlow):
                call = partial(self._nodes.remote.get_block, node, id, unheard)
                data = await self._pace.transfer(node, size, call, left)
                if data is not None:
                    return data
        raise BlockUnavailable(f"no node can supply block {id[:12]} of the output")
