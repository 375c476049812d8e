import asyncio
from types import SimpleNamespace

from peermr.daemon.concurrency import Threads
from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.storage.blocks import BlockStore


class BusyThreads:
    """Its one call waits for its turn, as it would behind the removal of a large folder."""

    def __init__(self):
        self.queued, self.turn, self.done = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def run(self, function, *arguments):
        self.queued.set()
        await self.turn.wait()
        self.done.set()
        return function(*arguments)


async def test_an_eviction_that_had_to_wait_keeps_what_jobs_have_asked_for_since(tmp_path):
    store, removals = BlockStore(tmp_path), BusyThreads()
    promised, named, _ = blocks = [store.put(data) for data in (b"a", b"b", b"c")]
    keeper = BlockKeeper(
        store,
        blocks,
        0,
        address="here",
        node=SimpleNamespace(needed_blocks=set),
        announce=lambda change: None,
        remote=None,
        tasks=None,
        disk=Threads(1),
        removals=removals,
    )
    sweeping = asyncio.create_task(keeper.keep_in_bounds())
    await removals.queued.wait()
    assert await keeper.held([promised], spare=True) == [promised]
    keeper.stop_sparing([named])
    removals.turn.set()
    await removals.done.wait()
    sweeping.cancel()
    assert set(store.ids()) == {promised, named}
