"""A client with one node behind a slow link, or with all of them behind its own."""

import os
from contextlib import AsyncExitStack

import pytest

from peermr.client.cluster.pace import Pace, TooSlow
from peermr.client.cluster.waiting import LiveNodes
from peermr.net.remote import Remote
from peermr.net.token import load_token
from tests.support.nodes import ProcessCluster
from tests.support.throttle import Throttle

BLOCK = os.urandom(300_000)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("node")) as cluster:
        yield cluster.start()[0]


async def send(node, rates):
    """Send a block over the first of these links, each of which stands for a node."""
    async with AsyncExitStack() as stack:
        nodes = LiveNodes(remote := await stack.enter_async_context(Remote(load_token())))
        links = [stack.enter_context(Throttle(rate)) for rate in rates]
        for link in links:
            link.target_port = node.port
        first, *others = nodes.addresses = tuple(link.address for link in links)
        async with Pace(nodes, remote.send_padding) as pace:
            await pace.transfer(
                first, len(BLOCK), lambda: remote.put_blocks(first, [BLOCK]), others
            )
        return nodes.slow


async def test_a_node_that_is_far_slower_than_another_is_passed_over(node):
    with pytest.raises(TooSlow):
        await send(node, [5_000, 50_000_000])


async def test_a_node_is_waited_for_where_the_others_are_slower_still(node):
    assert await send(node, [200_000, 20_000]) == set()
