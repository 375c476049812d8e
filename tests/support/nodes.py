"""Real node processes on loopback, to start, freeze, kill and restart.

with Cluster(tmp_path) as cluster:
    first, second, third = cluster.start(3, slots=1)
    cluster.coordinator().kill()
"""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from peermr.errors import ClusterUnreachable
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr_protocol.records.messages import Status, Watch

PATIENCE_SECONDS = 60


def wait_until(condition, what="the condition", timeout_seconds=PATIENCE_SECONDS):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def is_alive(process):
    """For a psutil.Process or a pid. A zombie counts as dead."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class NodeProcess:
    """One node. `settings` are fields of NodeConfig; `env` is its whole environment, if given.

    `prefix` is a command that prepares something and then executes the node's.
    """

    def __init__(self, folder, *, env=None, prefix=(), **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.settings = {"slots": 1, "data_dir": str(self.data_dir), **settings}
        self.env = env
        self.prefix = prefix
        self.process = None
        # Bound here, so that the address is known and can be dialled before the node is up.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Start, or start again on the same address and data folder."""
        assert not self.running
        listener = self._listener or wait_until(self._bind_again, f"port {self.port} to be free")
        self._listener = None
        with listener, (self.folder / "node.log").open("ab") as log:
            config = {**self.settings, "listen_fd": listener.fileno()}
            self.process = subprocess.Popen(
                [*self.prefix, sys.executable, "-P", "-m", "peermr.daemon", json.dumps(config)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                pass_fds=[fd for name, fd in config.items() if name.endswith("_fd")],
            )
        return self

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    def terminate(self):
        """Ask it to leave, and return its exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def freeze(self):
        """Stop the node's own process. Its workers run on."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def log(self):
        return (self.folder / "node.log").read_text(errors="replace")

    def status(self, job=None):
        """The cluster's Status if this node coordinates, else None."""
        # In a thread, so that async tests can call it too.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self._ask_status(job)).result()

    def close(self):
        if self._listener is not None:
            self._listener.close()
        if self.running:
            descendants = self.descendants()
            self.kill()
            wait_until(lambda: not any(map(is_alive, descendants)), "the workers to exit")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _bind_again(self):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", self.port))

    async def _ask_status(self, job):
        with suppress(ClusterUnreachable, TimeoutError):
            async with Remote(load_token()) as remote, asyncio.timeout(2):
                link = await remote.link(self.address)
                await link.send(Watch(job))
                answer = await link.receive()
                await link.close()
                return answer if isinstance(answer, Status) else None


class Cluster:
    """Nodes that join each other. The end of `with` kills them; a failure prints their logs."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.nodes = []

    @property
    def addresses(self):
        """As `--cluster` takes them."""
        return ",".join(node.address for node in self.nodes)

    def start(self, count=1, **settings):
        """Add nodes, wait until the coordinator counts all that run, and return the new ones."""
        first = len(self.nodes)
        new = [NodeProcess(self.folder / f"node-{first + n}", **settings) for n in range(count)]
        self.nodes += new
        for node in new:
            node.settings.setdefault("join", [each.address for each in self.nodes])
            node.start()
        self.coordinator()
        return new

    def coordinator(self, among=None):
        """Wait until one node coordinates exactly the running nodes (or `among`), and return it."""

        def find():
            nodes = among or [node for node in self.nodes if node.running]
            assert nodes, "no node is running"
            for node in nodes:
                status = node.status()
                if status is not None and status.settled:
                    alive = {each.address for each in status.nodes if each.alive}
                    if alive == {each.address for each in nodes}:
                        return node
            return None

        return wait_until(find, "a coordinator of all the nodes")

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        for node in self.nodes:
            node.close()
        for node in self.nodes:
            if kind is not None and node.process is not None:
                print(f"--- {node.address}\n{node.log()}")
