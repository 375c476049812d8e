"""No test, and nothing that a test starts, can reach the real network."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.isolation import is_isolated
from tests.support.namespaces import needs_namespaces
from tests.support.network import BridgedNetwork

pytestmark = needs_namespaces  # so that a fault in what is tested here still sends no packet

DIAL = "import socket, sys; socket.create_connection((sys.argv[1], 9))"


@pytest.fixture(autouse=True)
def only_when_isolated():
    assert is_isolated()


def test_threads_and_processes_are_born_in_the_namespace():
    with ThreadPoolExecutor() as threads:
        assert threads.submit(is_isolated).result()
    devices = subprocess.check_output(["ip", "-brief", "link"], text=True)
    assert sorted(line.split()[0] for line in devices.splitlines()) == ["lo", "outside"]


@pytest.mark.parametrize(
    ("host", "shown"), [("192.0.2.7", "192.0.2.7:9"), ("2001:db8::7", "[2001:db8::7]:9")]
)
def test_the_connection_of_a_child_is_refused_and_noted(host, shown, network_watch):
    child = subprocess.run([sys.executable, "-c", DIAL, host], capture_output=True, text=True)
    assert "ConnectionRefusedError" in child.stderr
    assert network_watch.take_refused() == [shown]


def test_a_machine_is_reached_only_while_its_network_exists(network_watch):
    with BridgedNetwork(1) as network, pytest.raises(ConnectionRefusedError):
        address = network.machines[0].host, 9
        socket.create_connection(address)
    assert network_watch.take_refused() == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    assert network_watch.take_refused() == [f"{address[0]}:9"]


def test_the_audit_hook_refuses_and_notes_too():
    script = """
import socket
from tests.support.isolation import AuditWatch
watch = AuditWatch()
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname())
try:
    socket.create_connection(("192.0.2.7", 9))
except ConnectionRefusedError:
    print(*watch.take_refused())
"""
    root = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root) == b"192.0.2.7:9\n"
