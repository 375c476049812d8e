import asyncio

import pytest

from peermr.daemon import open_links as links_module
from peermr.daemon.concurrency import Tasks
from peermr.daemon.open_links import OpenLinks
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr_protocol.events import LinkClosed
from peermr_protocol.records.messages import Status, Warn, Watch


@pytest.fixture
async def linked(node):
    """Links with link 1 open to the node, and the queue of their events."""
    events, tasks = asyncio.Queue(), Tasks()
    async with Remote(load_token()) as remote:
        links = OpenLinks(events.put_nowait, remote, tasks)
        links.dial(1, node.address)
        links.send(1, Watch(nodes_only=True))
        assert isinstance((await events.get()).message, Status)
        yield links, events, tasks
        await tasks.close(30)
    assert not tasks.crash.done()


async def next_close(events):
    while not isinstance(event := await events.get(), LinkClosed):
        pass
    return event


async def test_a_frozen_peer_overflows_its_queue_and_is_let_go(node, linked, monkeypatch):
    links, events, _ = linked
    monkeypatch.setattr(links_module, "MAX_QUEUED_BYTES", 4 << 20)
    before = asyncio.all_tasks()
    node.freeze()
    try:
        for _ in range(64):
            links.send(1, Warn("x" * (1 << 20)))
            await asyncio.sleep(0)
        assert await next_close(events) == LinkClosed(1, "messages are not being read")
        _, still_open = await asyncio.wait(before - {asyncio.current_task()}, timeout=30)
        assert not still_open
    finally:
        node.thaw()


async def test_a_link_closed_by_the_peer_is_reported(linked):
    links, events, _ = linked
    links.send(1, Warn("no request"))
    assert (await next_close(events)).link == 1
