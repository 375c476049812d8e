"""Who gets in, and what a bad message from a token holder costs."""

import asyncio
import os
import socket
import ssl
from contextlib import suppress

import aiohttp
import psutil
import pytest

from peermr.errors import ClusterUnreachable
from peermr.net import routes
from peermr.net.remote import Remote
from peermr.net.tls import client_context
from peermr.net.token import load_token
from peermr.storage.input.sources import pin
from peermr.storage.output.claims import make_claim
from peermr_protocol import wire
from peermr_protocol.records.messages import Cancel, Hello, Watch
from peermr_protocol.records.status import NodeInfo
from tests.support.nodes import ProcessCluster, wait_until

REQUEST = b"POST /logs HTTP/1.1\r\nHost: node\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
HELLO = wire.pack(Hello(NodeInfo("127.0.0.1:1", "life", 0), 0, None, (), (), ()))


def answer_to_request(node, context):
    with (
        socket.create_connection(("127.0.0.1", node.port), 30) as plain,
        suppress(OSError),
        context.wrap_socket(plain) if context else plain as connection,
    ):
        connection.sendall(REQUEST)
        return connection.recv(100)
    return b""


def trusting(context):
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def test_only_a_token_holder_is_answered(node):
    old = client_context(load_token())
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
    strangers = {
        "plain HTTP": None,
        "no token": trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)),
        "wrong token": trusting(client_context("x" * 32)),
        "TLS 1.2": old,
    }
    assert [
        name for name, tls in strangers.items() if b"HTTP" in answer_to_request(node, tls)
    ] == []
    assert b"HTTP" in answer_to_request(node, client_context(load_token()))


async def test_a_failed_call_names_its_cause(node):
    async with Remote("x" * 32) as remote:
        with pytest.raises(ClusterUnreachable, match=f"{node.address}: wrong token"):
            await remote.link(node.address)
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            with pytest.raises(ClusterUnreachable, match="connection refused"):
                await remote.held_blocks(f"127.0.0.1:{deaf.getsockname()[1]}", [])


def test_no_socket_to_a_frozen_node_outlasts_its_client(node):
    async def leave():
        async with Remote(load_token()) as remote, remote.hold(node.address, "client"):
            node.freeze()
        return [each for each in psutil.Process().net_connections() if node.port in each.raddr]

    try:
        assert asyncio.run(leave()) == []
    finally:
        node.thaw()


async def test_a_proxy_in_the_environment_is_not_used(node, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with Remote(load_token()) as remote:
            assert await remote.logs(node.address, "job", None, {}) == []


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        ([b"\xc1 no msgpack"], "malformed"),
        ([wire.pack({"type": "Cancel", "job": "../up"})], "malformed"),
        ([wire.pack(Watch(), version=99)], "version 99 where this peermr speaks"),
        ([wire.pack({"type": "Watch", "newer": 1})], "unknown field `newer`; .* same release"),
        ([HELLO, wire.pack(Watch())], "Watch has no place on this link"),
    ],
    ids=["garbage", "bad id", "wrong version", "unknown field", "out of place"],
)
async def test_a_bad_message_drops_its_link_with_a_reason(node, frames, reason):
    async with Remote(load_token()) as remote:
        bystander, link = await remote.link(node.address), await remote.link(node.address)
        for frame in frames:
            await link.send_packed(frame)
        while await link.receive() is not None:
            pass
        assert link.broke_protocol
        with pytest.raises(ClusterUnreachable, match=reason):
            await link.send(Watch())
        await bystander.send(Watch())
        assert await bystander.receive() is not None


FAULTY_SCHEDULER = """
from peermr_protocol.scheduler.scheduler import Scheduler
Scheduler.cancel = lambda self, job: {}["a fault of our own"]
"""


async def test_a_fault_of_the_node_itself_stops_it_and_is_not_blamed_on_the_peer(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_SCHEDULER)
    with ProcessCluster(tmp_path) as cluster:
        (node,) = cluster.start(env=os.environ | {"PYTHONPATH": str(tmp_path)})
        async with Remote(load_token()) as remote:
            link = await remote.link(node.address)
            await link.send(Cancel("job"))
            assert await link.receive() is None
            assert not link.broke_protocol
        wait_until(lambda: not node.running, "the node to stop")
        assert node.process.returncode == 1
        assert "KeyError: 'a fault of our own'" in node.log()


async def test_an_oversized_message_is_refused_by_its_header(node):
    tls = client_context(load_token())
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port, ssl=tls)
    writer.write(
        b"GET /link HTTP/1.1\r\nHost: node\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"\x82\xff" + (wire.MAX_MESSAGE_BYTES + 1).to_bytes(8) + bytes(100))
    close = await reader.readexactly(4)
    writer.close()
    assert (close[0], int.from_bytes(close[2:])) == (0x88, aiohttp.WSCloseCode.MESSAGE_TOO_BIG)


@pytest.mark.parametrize(
    "call",
    [routes.ReadLogs("../..", None, {}), routes.GetRegions("job", 0, ("../x",))],
    ids=["logs", "regions"],
)
async def test_a_path_is_not_an_id(node, call):
    async with Remote(load_token()) as remote:
        with pytest.raises(ClusterUnreachable, match="bad request"):
            async with remote.stream(node.address, call, 30):
                pass


async def test_a_node_says_what_it_sees(node, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("text")
    sources = [pin(str(tmp_path / name)) for name in "ab"]
    output = str(tmp_path / "out")
    claim = make_claim("job", output, sources=[], overwrite=False, owned=False, part_suffix="")
    (tmp_path / "b").write_text("another file")
    async with Remote(load_token()) as remote:
        assert await remote.sees(node.address, claim, sources) == (True, [True, False])
