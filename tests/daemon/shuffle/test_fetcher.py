"""A Shuffle in the test's process fetches from a real node, whose job is paused in its reducer."""

import asyncio
import os
from pathlib import Path

import pytest

from peermr.daemon.concurrency import Threads
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.shuffle.fetcher import RegionFetcher
from peermr.daemon.shuffle.region_stream import index_stream, read_batches
from peermr.engine.sort import find_regions
from peermr.net.live_requests import LiveRequests
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr_protocol.events import Fetch, FetchEnded
from peermr_protocol.records.attempts import Attempt, Location
from tests.daemon.jobs import HandMadeJob, await_roster
from tests.support.nodes import ProcessCluster

CODE = """
    def mapper(key, line):
        for number in range(int(line)):
            yield number, os.urandom(1000)

    def reducer(key, values):
        pause()
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with ProcessCluster(folder) as cluster:
        (node,) = cluster.start()
        (node.relay,) = cluster.start(slots=0)
        await_roster(node.relay, node)
        inputs = ["0\n", "10\n", "6000\n"]
        # With a timeout, each map has a file of its own.
        job = HandMadeJob(folder, CODE, inputs, reducers=2, task_timeout_seconds=600).submit(node)
        job.paused()
        maps = DataFolder(node.data_dir).maps(job.id)
        node.outputs = sorted(maps.glob("*.runs"), key=os.path.getsize)
        node.locations = tuple(
            Location(index, path.stem, node.address, "") for index, path in enumerate(node.outputs)
        )
        node.reduce = Attempt("reduce", job.id, "reduce", index=1)
        yield node
        assert "Traceback" not in node.log()


@pytest.fixture
async def remote():
    async with Remote(load_token(), LiveRequests()) as remote:
        yield remote


@pytest.fixture
def shuffle(remote, tmp_path):
    return RegionFetcher("this:1", DataFolder(tmp_path), remote, Threads(2))


def read(path, extents):
    data = Path(path).read_bytes()
    return [data[offset : offset + size] for offset, size in extents]


@pytest.mark.parametrize("relayed", [False, True])
async def test_fetched_regions_equal_their_source(source, shuffle, relayed):
    gone = Location(9, "gone", source.address, "")
    via = source.relay.address if relayed else None
    ended = await shuffle.fetch(
        Fetch(source.reduce, source.address, (gone, *source.locations), via)
    )
    assert (ended.fetched, ended.missing) == (source.locations, (gone,))
    assert ended.size > 2 << 20
    for location, path in zip(source.locations, source.outputs, strict=True):
        regions = shuffle.regions(source.reduce.job, "reduce", location)
        fetched = [read(each.path, [(each.offset, each.size)])[0] for each in regions]
        assert fetched == read(path, find_regions(path, 1))


async def test_local_regions_are_read_in_place(source, remote):
    shuffle = RegionFetcher(source.address, DataFolder(source.data_dir), remote, Threads(1))
    await shuffle.fetch(Fetch(source.reduce, source.address, source.locations))
    regions = shuffle.regions(source.reduce.job, "reduce", source.locations[2])
    assert {region.path for region in regions} == {str(source.outputs[2])}


async def test_a_frozen_source_is_unreachable_once_it_is_lost(source, shuffle, remote):
    fetch = Fetch(source.reduce, source.address, source.locations[:2])
    await shuffle.fetch(fetch)
    source.freeze()
    try:
        fetches = asyncio.gather(*(shuffle.fetch(fetch) for _ in range(20)))
        while not (await asyncio.wait([fetches], timeout=0.05))[0]:
            remote.live_requests.keep_only(())
    finally:
        source.thaw()
    assert set(fetches.result()) == {FetchEnded("reduce", source.address)}


async def test_a_relay_dials_no_source_that_is_off_its_roster(source, node, shuffle):
    fetch = Fetch(source.reduce, source.address, source.locations, node.address)
    assert await shuffle.fetch(fetch) == FetchEnded("reduce", source.address)


async def test_a_disk_that_takes_nothing_is_reported(source, shuffle, tmp_path):
    (tmp_path / "jobs").write_text("a file where the folder belongs")
    ended = await shuffle.fetch(Fetch(source.reduce, source.address, source.locations))
    assert ended.fetched == ()
    assert "Not a directory" in ended.disk_error


def test_a_stream_cut_anywhere_gives_only_whole_outputs(source, tmp_path):
    paths = [str(source.outputs[0]), "gone", str(source.outputs[1])]
    stream = b"".join(batch for batch, _ in read_batches(paths, 1))
    stored = tmp_path / "stream"
    stored.write_bytes(stream)
    whole = index_stream(stored)
    assert len(whole) == 3
    for size in reversed(range(len(stream))):
        os.truncate(stored, size)
        assert index_stream(stored) in ([], whole[:1], whole[:2])
