"""Getting a job's input to nodes that cannot see it: as blocks, sent once and copied onward."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from peermr.client.cluster.pace import Pace, TooSlow
from peermr.client.cluster.waiting import LiveNodes, for_each, in_thread, stop
from peermr.client.observer import Observer
from peermr.errors import ClusterUnreachable, NodeError
from peermr.job.sharing.stored import Stored, own_block, store
from peermr.storage.blocks import block_id, cut_blocks
from peermr.storage.input.sources import check_pin, open_source, pin, speakers
from peermr.storage.output.claims import open_output
from peermr.storage.urls import is_url
from peermr_protocol.records.agreement import files_of
from peermr_protocol.records.attempts import Part
from peermr_protocol.records.bulk import bulk_blocks, outline, pack_bulk
from peermr_protocol.records.resuming import with_work, work_of
from peermr_protocol.records.spec import BLOCK_BYTES, BLOCK_COPIES, Claim, JobSpec, Source, Split

# These three together bound the client's memory, whatever the input's size.
_GROUPS_AT_ONCE = 3
_BATCH_BYTES = BLOCK_BYTES
_BATCH_BLOCKS = 256
_FILE_BYTES = 16 << 10  # making a block's file takes about as long as sending this much
# A round that lost a node is followed by another, once the roster has had time to show the loss.
_ROUNDS = 5
_ROUND_PAUSE_SECONDS = 0.5
# Nodes copy blocks among themselves while the client sends more. At the end it waits for as long as
# copies keep coming, and leaves the rest to the coordinator.
_BATCHES_BEING_COPIED = 6
LAST_COPIES_SECONDS = 0.5

_Call = Callable[[], Awaitable[None]]
_Paced = Callable[[str, int, _Call, Sequence[str]], Awaitable[None]]


class Block(Struct, frozen=True):
    id: str
    source: Source
    offset: int

    @property
    def size(self) -> int:
        return min(BLOCK_BYTES, self.source.size - self.offset)


async def place_inputs(
    spec: JobSpec, nodes: LiveNodes, observer: Observer, keep: list[Stored]
) -> JobSpec:
    """Find out what all the nodes see, upload the rest, and return the spec that says so.

    The job's bulk, if it has one, is stored and added to `keep`, in case the nodes lose it.
    """
    claim_visible, unseen = await _ask_nodes(spec, nodes)
    if await in_thread(_check_urls, None if claim_visible else spec.claim, unseen):
        # The nodes may have met an outage, which has just been seen to be over.
        claim_visible, unseen = await _ask_nodes(spec, nodes)
        await in_thread(_check_urls, None if claim_visible else spec.claim, unseen)
    spec = replace(spec, claim_visible=claim_visible)
    packed = pack_bulk(spec)
    spec, kept = (spec, []) if claim_visible else await _with_work_in_blocks(spec, observer)
    if not unseen and packed is None and not spec.shared and not kept:
        return spec
    if files := sum(not source.spooled for source in unseen):
        observer.on_note(f"not every node sees {files:,} of the input files: they go as blocks")
    ids = await _find_block_ids(unseen, observer)
    spec = replace(
        spec, sources=tuple(replace(each, blocks=ids.get(each)) for each in spec.sources)
    )
    if packed is not None:
        keep.append(await in_thread(store, [packed]))
        spec = outline(spec, keep[-1].blocks)
    groups = group_blocks([*spec.sources, *kept, *stored_sources(bulk_blocks(spec))], spec.splits)
    if not await upload(groups, nodes, observer) and files:
        observer.on_note("uploaded nothing: the nodes hold every block already")
    return spec


async def _with_work_in_blocks(spec: JobSpec, observer: Observer) -> tuple[JobSpec, list[Source]]:
    """The spec with blocks for the kept work that tasks read, and that work's staged files."""
    if spec.keeping is None or not (work := work_of(spec)):
        return spec, []
    output, last = open_output(spec.claim), spec.keeping.stages[-1]
    final = last.parts if spec.stages[-1].reducers else last.maps
    read = (each for each in work if each.partitioning or not each.key.startswith(final))
    parts = [part for part in files_of(read) if part.version]
    sources = await in_thread(lambda: [_staged_source(output.path_of(p), p) for p in parts])
    staged = {part.name: source for part, source in zip(parts, sources, strict=True)}
    ids = await _find_block_ids(sources, observer)

    def in_blocks(part: Part) -> Part:
        return replace(part, blocks=ids[staged[part.name]]) if part.name in staged else part

    placed = (
        replace(each, part=in_blocks(each.part), extras=tuple(map(in_blocks, each.extras)))
        for each in work
    )
    return with_work(spec, placed), [replace(each, blocks=ids[each]) for each in sources]


def _staged_source(path: str, part: Part) -> Source:
    return Source(path, part.size, part.version) if is_url(path) else pin(path)


async def _ask_nodes(spec: JobSpec, nodes: LiveNodes) -> tuple[bool, list[Source]]:
    """Whether all nodes see the claim, and the sources that some node does not see."""
    views = await nodes.ask_all(lambda node: nodes.remote.sees(node, spec.claim, spec.sources))
    seen = map(all, zip(*(sees_sources for _, sees_sources in views.values()), strict=True))
    may_outlive_client = spec.claim.owner is None  # whose temporary files go when it does
    unseen = [
        source
        for source, is_seen in zip(spec.sources, seen, strict=True)
        if not is_seen or (source.spooled and may_outlive_client)
    ]
    return all(sees_claim for sees_claim, _ in views.values()), unseen


def _check_urls(claim: Claim | None, sources: Sequence[Source]) -> bool:
    """Raise StoreUnavailable if a store is silent for this client too. False if none was asked."""
    asked = [source for source in dict.fromkeys(speakers(sources)) if is_url(source.path)]
    for source in asked:
        check_pin(source)
    if claim is None or not is_url(claim.output):
        return bool(asked)
    open_output(claim).check_claim()
    return True


async def _find_block_ids(
    sources: Sequence[Source], observer: Observer
) -> dict[Source, tuple[str, ...]]:
    ids: dict[Source, tuple[str, ...]] = {}
    done_bytes, total_bytes = 0, sum(source.size for source in sources)

    def read() -> Iterator[int]:
        unreported_bytes = 0
        for source in sources:
            found = []
            with open_source(source) as file:
                for id, data in cut_blocks(file):
                    found.append(id)
                    unreported_bytes += len(data)
                    if unreported_bytes >= BLOCK_BYTES:
                        yield unreported_bytes
                        unreported_bytes = 0
            ids[source] = tuple(found)

    reading = read()
    while step_bytes := await in_thread(lambda: next(reading, 0)):
        done_bytes += step_bytes
        observer.on_transfer("checksum", done_bytes, total_bytes)
    return ids


def stored_sources(blocks: Iterable[str]) -> list[Source]:
    """A source for each of these blocks that this process has stored."""
    paths = filter(None, map(own_block, blocks))
    return [Source(str(p), p.stat().st_size, "", blocks=(p.name,), spooled=True) for p in paths]


def group_blocks(
    sources: Sequence[Source], tasks: Iterable[Sequence[Split]] = ()
) -> list[list[Block]]:
    """Each distinct block once: with the first map task that reads it, or else by itself."""
    grouped: set[str] = set()

    def take(source: Source, start: int, end: int) -> Iterator[Block]:
        for index in range(start // BLOCK_BYTES, -(-min(end, source.size) // BLOCK_BYTES)):
            if source.blocks and source.blocks[index] not in grouped:
                grouped.add(source.blocks[index])
                yield Block(source.blocks[index], source, index * BLOCK_BYTES)

    groups = [
        [block for split in splits for block in take(sources[split.source], split.start, split.end)]
        for splits in tasks
    ]
    groups += [[block] for source in sources for block in take(source, 0, source.size)]
    return [group for group in groups if group]


async def upload(
    groups: Sequence[Sequence[Block]],
    nodes: LiveNodes,
    observer: Observer,
) -> int:
    """Give every block its copies, and return the bytes that this client had to send.

    Slow nodes are passed over, and the coordinator makes the copies that are then lacking.
    NodeError if a file has changed. ClusterUnreachable if a block ends up on no node.
    """
    sent_bytes = 0
    trouble = ""
    for number in range(_ROUNDS):
        if number:
            await asyncio.sleep(_ROUND_PAUSE_SECONDS)
        nodes.slow.clear()
        attempt = _Round(nodes, observer)
        try:
            await attempt.run(groups)
        except ClusterUnreachable as error:
            trouble = str(error)
            continue
        sent_bytes += attempt.sent_bytes
        # Copies that still fail in the second round are left for the coordinator to make.
        if attempt.is_whole(groups) and (number or not attempt.causes):
            return sent_bytes
        trouble = attempt.causes[-1] if attempt.causes else "the nodes that held it were lost"
    raise ClusterUnreachable(f"cannot upload the input ({trouble})")


class _Round:
    """One try at placing all blocks, starting from what the nodes say they hold."""

    def __init__(self, nodes: LiveNodes, observer: Observer) -> None:
        self.sent_bytes = 0
        self.causes: list[str] = []
        self._nodes = nodes
        self._observer = observer
        self._pace = Pace(nodes, nodes.remote.send_padding)
        self._usable: list[str] = []
        self._copying: set[asyncio.Task[None]] = set()
        self._holders: defaultdict[str, list[str]] = defaultdict(list)
        self._load_bytes: Counter[str] = Counter()
        self._total_bytes = 0

    async def run(self, groups: Sequence[Sequence[Block]]) -> None:
        sizes = {block.id: block.size for group in groups for block in group}
        remote = self._nodes.remote
        folder = next((str(path.parent) for path in map(own_block, sizes) if path), "")
        held = await self._nodes.ask_all(
            partial(remote.held_blocks, ids=sizes, spare=True, folder=folder)
        )
        self._usable = sorted(held)
        for node in self._usable:
            for id in held[node]:
                self._holders[id].append(node)
        self._total_bytes = sum(size for id, size in sizes.items() if not self._holders[id])
        async with self._pace:
            try:
                await for_each(groups, self._place, _GROUPS_AT_ONCE)
                while self._copying and await self._await_a_copy(LAST_COPIES_SECONDS):
                    pass
            finally:
                await stop(*self._copying)

    def is_whole(self, groups: Sequence[Sequence[Block]]) -> bool:
        return all(self._live_holders(block) for group in groups for block in group)

    def _live_holders(self, block: Block) -> list[str]:
        return [node for node in self._holders[block.id] if node in self._nodes.addresses]

    async def _place(self, group: Sequence[Block]) -> None:
        held = Counter(node for block in group for node in self._holders[block.id])
        ranked = sorted(self._usable, key=lambda node: (-held[node], self._load_bytes[node]))
        for home in ranked[:BLOCK_COPIES]:
            self._load_bytes[home] += sum(block.size for block in group)
        for batch in _batches(group):
            for node in ranked:
                if node in self._usable:
                    await self._send([b for b in batch if not self._live_holders(b)], node)
            while len(self._copying) >= _BATCHES_BEING_COPIED:
                await self._await_a_copy(None)
            self._copying.add(asyncio.create_task(self._copy_on(batch, ranked)))

    async def _send(self, blocks: Sequence[Block], node: str) -> None:
        if not blocks:
            return
        data = await in_thread(_read_blocks, blocks)
        put = partial(self._nodes.remote.put_blocks, node, data)
        if await self._move(self._pace.transfer, put, blocks, node):
            self.sent_bytes += sum(map(len, data))
            self._total_bytes = max(self._total_bytes, self.sent_bytes)
            self._observer.on_transfer("upload", self.sent_bytes, self._total_bytes)

    async def _copy_on(self, batch: Sequence[Block], ranked: Sequence[str]) -> None:
        """Have nodes copy a batch from each other, in their order, until it has its copies."""
        for node in ranked:
            by_holder: defaultdict[str, list[Block]] = defaultdict(list)
            for block in batch:
                holders = self._live_holders(block)
                if node not in holders and 0 < len(holders) < BLOCK_COPIES:
                    by_holder[holders[-1]].append(block)
            for holder, blocks in by_holder.items():
                if node in self._usable:
                    pull = partial(self._pull, node, blocks, holder)
                    await self._move(self._pace.copy, pull, blocks, node)

    async def _pull(self, node: str, blocks: Sequence[Block], holder: str) -> None:
        ids = [block.id for block in blocks]
        await self._nodes.request(holder, self._nodes.remote.pull_blocks(node, ids, holder))

    async def _move(self, paced: _Paced, call: _Call, blocks: Sequence[Block], node: str) -> bool:
        """Returns whether the blocks have reached the node. If not, it may be passed over."""
        size = sum(block.size + _FILE_BYTES for block in blocks)
        try:
            await paced(node, size, call, [other for other in self._usable if other != node])
        except TooSlow:
            is_unusable = node in self._nodes.slow
        except ClusterUnreachable as error:
            self.causes.append(str(error))
            is_unusable = True
        else:
            for block in blocks:
                self._holders[block.id].append(node)
            return True
        if is_unusable and node in self._usable:
            self._usable.remove(node)
        return False

    async def _await_a_copy(self, seconds: float | None) -> bool:
        """Returns whether any batch got its copies in that time."""
        done, _ = await asyncio.wait(
            self._copying, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
        )
        self._copying -= done
        for task in done:
            task.result()
        return bool(done)


def _batches(group: Sequence[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    size = 0
    for block in group:
        if size + block.size > _BATCH_BYTES or len(batch) == _BATCH_BLOCKS:
            yield batch
            batch, size = [], 0
        batch.append(block)
        size += block.size
    yield batch


def _read_blocks(blocks: Sequence[Block]) -> list[bytes]:
    contents = []
    for block in blocks:
        if path := own_block(block.id):
            contents.append(path.read_bytes())
            continue
        with open_source(block.source) as file:
            file.seek(block.offset)
            contents.append(file.read(BLOCK_BYTES))
        if block_id(contents[-1]) != block.id:
            raise NodeError(f"input {block.source.path} has changed since the job was submitted")
    return contents
