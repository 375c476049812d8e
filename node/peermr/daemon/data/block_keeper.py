"""This node's blocks: taking them in, lending them, copying them, and keeping them in bounds."""

import asyncio
import io
import logging
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.workers.channel import Borrow
from peermr.errors import BlockUnavailable, ClusterUnreachable
from peermr.net.remote import SLOW_REQUEST_SECONDS, Remote
from peermr.storage.blocks import BlockStore
from peermr.storage.files import sync_folder
from peermr_protocol.events import BlocksChanged
from peermr_protocol.node import Node

log = logging.getLogger(__name__)

SPARE_SECONDS = 900.0  # from an upload to the submission of the job that it is for
_SWEEP_PAUSE_SECONDS = 1.0
_MAX_COPIES = 2

_Getter = Callable[[], Awaitable[bytes | None]]


class BlockKeeper:
    def __init__(
        self,
        store: BlockStore,
        held: Iterable[str],
        limit_bytes: int,
        *,
        address: str,
        node: Node,
        announce: Callable[[BlocksChanged], None],
        remote: Remote,
        tasks: Tasks,
        disk: Threads,
        removals: Threads,
    ) -> None:
        self._store = store
        self._held = set(held)  # as the state machine was last told
        self._limit_bytes = limit_bytes
        self._address = address
        self._node = node
        self._announce = announce
        self._remote = remote
        self._tasks = tasks
        self._disk = disk
        self._removals = removals
        self._spared: dict[str, float] = {}  # blocks that no job names yet, and since when
        self._uncached: set[str] = set()  # blocks that go as soon as no job needs them
        self._clients = Counter[str]()  # for each block of a shared value, how many hold it
        self._evictable: set[str] = set()  # the eviction under way sees changes to this
        self._writing_since: list[float] = []  # for each running task
        self._copying: dict[str, asyncio.Task[None]] = {}
        self._giving: set[tuple[str, str]] = set()  # node and block
        self._copy_turns = asyncio.Semaphore(_MAX_COPIES)
        self._sweep_due = asyncio.Event()

    async def put(self, blocks: Sequence[bytes]) -> None:
        for data in blocks:
            await self._keep(data)

    async def held(self, ids: Iterable[str], *, spare: bool, folder: str = "") -> list[str]:
        """Those of the blocks that are here or in `folder`. They can be spared like new ones."""
        wanted = list(ids)
        if folder:
            self._spare(wanted)
            await self._disk.run(self._store.link_from, folder, wanted)
        elif spare:
            self._spare(block for block in wanted if block in self._held)
        found = await self._disk.run(self._touch, wanted)
        self._changed(added=found)
        if folder:  # a worker that loads a job ahead may have asked other nodes for them already
            for block in self._copying.keys() & set(found):
                self._copying.pop(block).cancel()
        return found

    async def pull(self, ids: Iterable[str], source: str) -> None:
        if source not in self._node.peers:
            raise ClusterUnreachable(f"{source} is not one of the cluster's living nodes")
        wanted = list(ids)
        here = set(await self.held(wanted, spare=True))
        self._spare(wanted)
        self._changed(removed=set(wanted) - here)
        for block in dict.fromkeys(block for block in wanted if block not in here):
            await asyncio.wait([self._begin_copy(block, partial(self._ask, block, [source]))])
            if block not in self._held:
                raise ClusterUnreachable(
                    f"{source} does not hold block {block}, or it was not kept"
                )

    async def open(self, block: str, ask: Sequence[str]) -> BinaryIO:
        """A verified block, from here or from a living node in `ask`. Empty if there is none."""
        if file := await self._disk.run(self._open, block):
            return file
        self._mark_missing(block)
        peers = set(self._node.peers)
        return io.BytesIO(await self._ask(block, filter(peers.__contains__, ask)) or b"")

    async def borrow(self, block: str, holders: Sequence[str]) -> bytes | None:
        """Get a block that is not here from any node that has it, without storing it."""
        self._mark_missing(block)
        nodes = list(dict.fromkeys([*holders, *self._node.peers]))
        data = await self._ask(block, nodes)
        coordinator = self._node.coordinator
        if data is None and coordinator is not None:
            others = [node for node in nodes if node != self._address]
            return await self._ask(block, [coordinator], relay_to=others)
        return data

    def lender(self, holders: Sequence[str] = ()) -> Callable[[Borrow], Awaitable[bytes | None]]:
        """What answers a worker that lacks a block. It asks `holders` first."""

        async def lend(wish: Borrow) -> bytes | None:
            if not wish.to_map:
                return await self.borrow(wish.block, holders)
            if await self.held([wish.block], spare=False):  # it has come since the worker looked
                return b""
            self._mark_missing(wish.block)
            self.never_cache([wish.block])
            if wish.block not in self._clients:  # as on a node that its client cannot dial
                self._spare([wish.block])
            copy = self._begin_copy(wish.block, partial(self.borrow, wish.block, holders))
            await asyncio.wait([copy])
            return b"" if wish.block in self._held else None

        return lend

    async def read(self, block: str) -> bytes:
        """A block from here or from any node. BlockUnavailable if none has it."""
        data = await self._disk.run(self._read, block) or await self.borrow(block, ())
        if data is None:
            raise BlockUnavailable(f"no node can supply block {block[:12]}")
        return data

    def copy(self, holders: Mapping[str, Sequence[str]]) -> None:
        for block, nodes in holders.items():
            self._begin_copy(block, partial(self.borrow, block, nodes))

    async def give(self, node: str, blocks: Sequence[str]) -> None:
        """Send blocks to a node that cannot dial this one."""
        wanted = [(node, block) for block in blocks if (node, block) not in self._giving]
        self._giving.update(wanted)
        try:
            for _, block in wanted:
                async with self._copy_turns:
                    if data := await self._disk.run(self._read, block):
                        await self._remote.put_blocks(node, [data])
                    else:
                        self._mark_missing(block)
        except (OSError, ClusterUnreachable) as error:
            log.debug("cannot give blocks to %s: %s", node, error)
        finally:
            self._giving.difference_update(wanted)

    def stop_needless_copies(self) -> None:
        """Stop copying the blocks that nothing needs, which may keep a slow link busy."""
        if self._copying:
            for block in self._copying.keys() - self._wanted():
                self._copying.pop(block).cancel()

    def sync(self, ids: Iterable[str]) -> None:
        """Make those of the blocks that are here outlast a power cut. This blocks."""
        for block in ids:
            with suppress(FileNotFoundError), open(self._store.folder / block, "rb") as file:
                os.fsync(file.fileno())
        sync_folder(str(self._store.folder))

    @contextmanager
    def worker_writing(self) -> Iterator[None]:
        """Spare the blocks that appear meanwhile, however long a part takes to write."""
        self._writing_since.append(since := time.monotonic())
        try:
            yield
        finally:
            self._writing_since.remove(since)

    async def adopt(self, ids: Sequence[str]) -> None:
        """Announce the blocks that a worker has written."""
        self._changed(added=await self._disk.run(self._touch, ids))

    def stop_sparing(self, ids: Iterable[str]) -> None:
        """A job names these blocks now, and they may go when it ends."""
        for block in ids:
            self._spared.pop(block, None)
            self._evictable.discard(block)

    def never_cache(self, ids: Iterable[str]) -> None:
        """Have these go as soon as nothing needs them: they hold code, params or shared values."""
        self._uncached.update(ids)

    def hold(self, ids: Collection[str]) -> None:
        """Keep these for a client, also if they come only later."""
        self._clients.update(ids)
        self._evictable.difference_update(ids)
        self.never_cache(ids)

    def release(self, ids: Collection[str]) -> None:
        if ids:
            self._clients -= Counter(ids)
            self.stop_sparing(ids)
            self.sweep_soon()

    def sweep_soon(self) -> None:
        self._sweep_due.set()

    async def keep_in_bounds(self) -> None:
        while True:
            self._sweep_due.clear()
            try:
                await self._sweep()
            except OSError as error:
                log.warning("cannot evict blocks: %s", error)
            await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
            try:
                async with asyncio.timeout(SPARE_SECONDS if self._spared else None):
                    await self._sweep_due.wait()
            except TimeoutError:
                continue

    async def _sweep(self) -> None:
        before = set(self._held)
        found = set(await self._disk.run(lambda: list(self._store.ids())))
        # A block that nobody announced is part of what a running attempt is writing.
        self._spare(found - self._held)
        oldest = min([time.monotonic() - SPARE_SECONDS, *self._writing_since])
        self._spared = {block: since for block, since in self._spared.items() if since >= oldest}
        self._changed(added=found, removed=before - found)
        if self._uncached:
            await self._evict(found & self._uncached, 0)
            self._uncached &= self._held | self._wanted()
        await self._evict(found, self._limit_bytes)

    async def _evict(self, blocks: set[str], limit_bytes: int) -> None:
        if blocks:
            self._evictable = blocks - self._wanted()
            evicted = await self._removals.run(self._store.evict, limit_bytes, self._evictable)
            self._changed(removed=evicted)

    def _wanted(self) -> set[str]:
        return self._node.needed_blocks() | self._spared.keys() | self._clients.keys()

    async def _keep(self, data: bytes, checked_id: str | None = None) -> None:
        try:
            async with asyncio.timeout(SLOW_REQUEST_SECONDS):  # the caller has no deadline
                block = await self._disk.run(self._store.put, data, checked_id)
        except TimeoutError:
            raise OSError(f"the disk of {self._store.folder} does not answer") from None
        self._spare([block])
        self._changed(added=[block])

    def _begin_copy(self, block: str, get: _Getter) -> asyncio.Task[None]:
        """The task that copies a block here: a new one, or the one that is under way."""
        if block not in self._copying:
            self._copying[block] = self._tasks.start(self._copy(block, get))
        return self._copying[block]

    async def _copy(self, block: str, get: _Getter) -> None:
        try:
            async with self._copy_turns:
                if block not in self._held and (data := await get()) is not None:
                    is_for_a_job_to_come = block in self._spared
                    await self._keep(data, block)
                    if not is_for_a_job_to_come:
                        self.stop_sparing([block])
        except OSError as error:
            log.warning("cannot keep a copy of a block: %s", error)
        finally:
            if self._copying.get(block) is asyncio.current_task():
                del self._copying[block]

    def _spare(self, ids: Iterable[str]) -> None:
        spared = dict.fromkeys(ids, time.monotonic())
        if of_code := self._uncached.intersection(spared):
            for block in of_code & self._node.needed_blocks():  # sent again, and to go with its job
                del spared[block]
        self._spared.update(spared)
        self._evictable.difference_update(spared)

    def _mark_missing(self, block: str) -> None:
        """A block could not be read. If it was corrupt, the store has deleted it."""
        if block in self._held:
            self._changed(removed=[block])

    def _changed(self, added: Iterable[str] = (), removed: Iterable[str] = ()) -> None:
        change = BlocksChanged(
            tuple(sorted(set(added) - self._held)), tuple(sorted(self._held.intersection(removed)))
        )
        if change.added or change.removed:
            self._held.update(change.added)
            self._held.difference_update(change.removed)
            self._announce(change)
            self.sweep_soon()

    async def _ask(
        self, block: str, nodes: Iterable[str], relay_to: Sequence[str] = ()
    ) -> bytes | None:
        for node in nodes:
            if node != self._address:
                try:
                    if (data := await self._remote.get_block(node, block, relay_to)) is not None:
                        return data
                except ClusterUnreachable as error:
                    log.debug("cannot ask for block %s: %s", block, error)
        return None

    def _touch(self, ids: Iterable[str]) -> list[str]:
        found = [block for block in ids if self._store.has(block)]
        self._store.touch(found)
        return found

    def _read(self, block: str) -> bytes | None:
        with self._open(block) or io.BytesIO() as file:
            return file.read() or None

    def _open(self, block: str) -> BinaryIO | None:
        try:
            path = self._store.path(block)
            return None if path is None else path.open("rb")
        except FileNotFoundError:
            return None  # evicted just now
