import asyncio
import os
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.errors import ClusterUnreachable
from peermr.storage.blocks import BlockStore, block_id
from tests.daemon.jobs import HandMadeJob, await_roster, call
from tests.support.nodes import ProcessCluster, wait_until


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("pair")) as cluster:
        first, second = cluster.start(2, slots=0)
        await_roster(first, second)
        await_roster(second, first)
        yield first, second


def test_a_node_gets_no_block_from_one_that_is_off_its_roster(node, pair):
    block = block_id(b"of another cluster")
    call("put_blocks", node, [b"of another cluster"])
    assert call("get_block", pair[0], block, [node.address]) is None
    with pytest.raises(ClusterUnreachable, match="not one of the cluster's living nodes"):
        call("pull_blocks", pair[0], [block], node.address)


def test_blocks_are_put_pulled_relayed_and_verified(pair):
    node, other = pair
    blocks = [os.urandom(4 << 20), b"small"]
    big, small = ids = [block_id(data) for data in blocks]
    call("put_blocks", node, blocks)
    assert call("held_blocks", node, [*ids, block_id(b"absent")]) == set(ids)

    assert call("get_block", other, big) is None
    assert call("get_block", other, big, [node.address]) == blocks[0]
    call("pull_blocks", other, [small], node.address)
    assert call("held_blocks", other, ids) == {small}

    (node.data_dir / "blocks" / big).write_bytes(b"rotten")
    with pytest.raises(ClusterUnreachable, match=f"does not hold block {big}"):
        call("pull_blocks", other, ids, node.address)
    assert call("held_blocks", node, ids) == {small}


def test_a_job_runs_on_blocks_which_are_evicted_only_after_it(cluster, tmp_path):
    (holder,) = cluster.start(slots=0, cache_bytes=0)
    (runner,) = cluster.start(cache_bytes=0)
    text, unclaimed = b"b\na\n", b"for a job to come"
    call("put_blocks", holder, [text, unclaimed])
    # The runner's own copy is rotten, so its worker must borrow the holder's.
    call("put_blocks", runner, [text])
    (runner.data_dir / "blocks" / block_id(text)).write_bytes(b"x\ny\n")
    job = HandMadeJob(tmp_path, "def mapper(key, line): yield line.upper(), None", [text.decode()])
    source = replace(job.spec.sources[0], blocks=(block_id(text),))
    job.spec = replace(job.spec, sources=(source,), claim_visible=False)
    os.unlink(source.path)

    (part,) = job.submit(holder).wait(holder).offer.parts
    assert part.blocks == (block_id(b"B\nA\n"),)
    assert call("get_block", runner, part.blocks[0]) == b"B\nA\n"
    wait_until(lambda: (holder.data_dir / "blocks" / part.blocks[0]).exists(), "a second copy")

    job.collect(holder)
    wait_until(lambda: os.listdir(holder.data_dir / "blocks") == [block_id(unclaimed)], "eviction")


def test_a_long_task_keeps_the_first_blocks_of_its_part(cluster, tmp_path):
    impatient = """
from peermr.daemon.data import block_keeper
from peermr.daemon import __main__
import sys
block_keeper.SPARE_SECONDS, block_keeper._SWEEP_PAUSE_SECONDS = 0, 0.01
del sys.argv[1:-1]
__main__.main()
"""
    (node,) = cluster.start(cache_bytes=0, prefix=[sys.executable, "-c", impatient])
    code = """
        def mapper(key, line):
            for number in range(20_000):
                yield f"{number:500}", None
            pause()
    """
    job = HandMadeJob(tmp_path, code)
    job.spec = replace(job.spec, claim_visible=False)
    job.submit(node).paused()
    assert os.listdir(node.data_dir / "blocks")
    abandoned = tmp_path / "abandoned"
    swept = node.data_dir / "blocks" / "abandoned.0123456789abcdef.tmp"
    for text in (b"one", b"two"):  # each causes a sweep, which removes that file
        abandoned.touch()
        os.utime(abandoned, (0, 0))
        abandoned.rename(swept)
        call("put_blocks", node, [text])
        wait_until(lambda: not swept.exists(), "a sweep")
    job.go()
    assert job.wait(node).attempts.started == 1


def test_a_link_to_the_clients_block_ends_the_copy_that_was_under_way(tmp_path):
    async def link_during_a_pull():
        asked, store = asyncio.Event(), BlockStore(tmp_path / "blocks")

        async def never_answer(*_):
            asked.set()
            await asyncio.Future()

        keeper = BlockKeeper(
            *(store, (), 1 << 20),
            address="this:1",
            node=SimpleNamespace(peers=("silent:1",)),
            announce=lambda change: None,
            remote=SimpleNamespace(get_block=never_answer),
            tasks=Tasks(),
            disk=Threads(1),
            removals=Threads(1),
        )
        pulling = asyncio.create_task(keeper.pull([block], "silent:1"))
        await asked.wait()
        assert await keeper.held([block], spare=True, folder=str(tmp_path)) == [block]
        await asyncio.wait_for(pulling, 60)

    block = block_id(b"linked")
    (tmp_path / block).write_bytes(b"linked")
    asyncio.run(link_during_a_pull())
