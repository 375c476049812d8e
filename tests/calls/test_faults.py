"""Calls on real nodes, while nodes, links and clients fail."""

import asyncio
import ctypes
import json
import os
import re
import select
import socket
import subprocess
import sys
from concurrent.futures import wait

import aiohttp
import psutil
import pytest

import peermr
from peermr.net import routes
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr.net.tunnel import RELAY_PATH
from peermr_protocol import wire
from tests.calls.work import Gate
from tests.support import command
from tests.support.nodes import PATIENCE_SECONDS, POLL_SECONDS, ProcessCluster, is_alive, wait_until

WAITS_FOR_EVER = """
import os, sys, time, peermr

def sleep():
    print(os.getpid(), flush=True)
    time.sleep(1000)

executor = peermr.connect(sys.argv[1]).executor()
executor.submit(abs, -1).result()
[executor.submit(sleep) for _ in range(10)][0].result()
"""


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


@pytest.fixture
def cluster(tmp_path):
    with ProcessCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Two nodes of one slot. Only the second has the package `rare`."""
    folder = tmp_path_factory.mktemp("calls")
    (folder / "site").mkdir()
    (folder / "site" / "rare.py").write_text("VALUE = 7")
    with ProcessCluster(folder) as nodes:
        nodes.start(1)
        nodes.start(1, env=os.environ | {"PYTHONPATH": str(folder / "site")})
        yield nodes


@pytest.fixture
def executor(nodes):
    with peermr.connect(nodes.addresses) as connection:
        yield connection.executor()


def runs(gate):
    return sorted(path.stem for path in gate.folder.glob("*.*"))


def results(futures):
    return [future.result(PATIENCE_SECONDS) for future in futures]


def test_only_the_calls_of_lost_nodes_run_again_down_to_the_last_node(cluster, gate):
    cluster.start(3)
    with peermr.connect(cluster.addresses) as connection:
        executor = connection.executor()
        held = {name: executor.submit(gate, name) for name in "abc"}
        quick = [executor.submit(pow, n, 2) for n in range(2000)]
        wait_until(lambda: len(gate.arrivals()) == 3)
        workers, lost = gate.arrivals(), []
        for _ in range(2):
            doomed = cluster.coordinator()
            theirs = {process.pid for process in doomed.descendants()}
            lost += [name for name, pid in workers.items() if pid in theirs]
            doomed.kill()
        cluster.coordinator()
        gate.open()
        assert results(held.values()) == list("abc")
        assert results(quick) == [n * n for n in range(2000)]
    assert len(lost) == 2
    assert runs(gate) == sorted([*"abc", *lost])


def test_a_node_that_lacks_a_package_fails_no_call(nodes):
    def use(module, n):
        return __import__(module).VALUE + n

    with peermr.connect(nodes.addresses) as connection:
        executor = connection.executor()
        futures = [executor.submit(use, "rare", n) for n in range(200)]
        assert results(futures) == list(range(7, 207))
        assert list(connection.imap(use, ["rare"] * 2000, range(2000))) == list(range(7, 2007))
        with pytest.raises(ModuleNotFoundError, match="nowhere"):
            executor.submit(use, "nowhere", 0).result(PATIENCE_SECONDS)


def test_a_call_that_holds_the_gil_holds_up_no_neighbour(executor, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")

    def work(n):
        if n == 500:  # it blocks until the test opens the other end
            os.close(ctypes.PyDLL(None).open(bytes(fifo), os.O_RDONLY))
        return n

    results([executor.submit(work, 0) for _ in range(1000)])
    futures = [executor.submit(work, n) for n in range(1000)]
    stuck = futures.pop(500)
    assert not wait(futures, PATIENCE_SECONDS).not_done
    assert not stuck.done()
    fifo.write_bytes(b"")
    assert stuck.result(PATIENCE_SECONDS) == 500


def test_status_shows_a_client_until_it_dies_and_its_slots_are_freed(nodes, tmp_path):
    def status(*flags):
        return command.peermr("status", "--cluster", nodes.addresses, *flags).stdout

    program = command.write(tmp_path / "waits.py", WAITS_FOR_EVER)
    words = [sys.executable, program, nodes.addresses]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as client:
        try:
            workers = [int(client.stdout.readline()) for _ in range(2)]
            wait_until(lambda: [c for c in nodes.coordinator().status().callers if c.done])
            assert re.search(rf"waits.py \(process {client.pid} on .*\) +2 +1 +2 +8\n", status())
            (caller,) = json.loads(status("--json"))["callers"]
            assert (caller["slots"], caller["done"], caller["unfinished"]) == (2, 1, 10)
        finally:
            client.kill()
    wait_until(lambda: not any(map(is_alive, workers)), "the client's workers to end")
    coordinator = nodes.coordinator()
    wait_until(lambda: not any(node.busy_slots for node in coordinator.status().nodes))
    wait_until(lambda: not coordinator.status().callers)


def test_results_far_beyond_any_window_cost_the_nodes_no_memory(nodes, executor):
    def peaks():
        states = (open(f"/proc/{node.pid}/status").read() for node in nodes.nodes)  # noqa: SIM115
        return [int(re.search(r"VmHWM:\s+(\d+)", state)[1]) << 10 for state in states]

    if sys.platform != "linux":
        pytest.skip("it reads /proc")
    before, size = peaks(), 60 << 20
    futures = [executor.submit(bytes.__mul__, byte, size) for byte in (b"a", b"b")]
    assert results(futures) == [b"a" * size, b"b" * size]
    assert all(peak - earlier < size // 2 for peak, earlier in zip(peaks(), before, strict=True))


def test_a_call_that_prints_faster_than_its_client_reads_loses_nothing(executor, capsys):
    executor.submit(lambda: print("x" * 20_000_000)).result(PATIENCE_SECONDS)
    assert len(capsys.readouterr().out) == 20_000_001


async def test_a_node_relays_only_to_its_peers_and_for_holders_of_the_token(nodes):
    async def status(token, target):
        path = RELAY_PATH.format(node=target) + routes.Padding.path
        url, data = f"https://{nodes.nodes[0].address}{path}", wire.pack(routes.Padding())
        async with Remote(token) as remote, remote.session.post(url, data=data) as answer:
            return answer.status

    peer = nodes.nodes[1].address
    async with asyncio.timeout(PATIENCE_SECONDS):
        while await status(load_token(), peer) != 200:  # until it has the roster
            await asyncio.sleep(POLL_SECONDS)
    with pytest.raises(aiohttp.ClientError):
        await status("another token", peer)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        assert await status(load_token(), f"127.0.0.1:{stranger.getsockname()[1]}") == 503
        assert not select.select([stranger], [], [], 0)[0]


def test_dying_workers_leave_no_descriptor_behind(nodes):
    def descriptors():
        return sum(psutil.Process(node.pid).num_fds() for node in nodes.nodes)

    with peermr.connect(nodes.addresses) as connection:
        executor = connection.executor()
        results([executor.submit(abs, n) for n in range(100)])
        before = descriptors()
        for future in [executor.submit(os._exit, 1) for _ in range(5)]:
            with pytest.raises(peermr.CallFailed, match="lost its worker 4 times"):
                future.result(PATIENCE_SECONDS)
        wait_until(lambda: descriptors() <= before, "the workers' pipes to be closed")
