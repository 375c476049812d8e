"""`peermr node` processes with a token and folders of their own, to kill, stop and restart."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from peermr.net.addresses import DEFAULT_PORT
from peermr_protocol.records.messages import Status

from .network import Namespace
from .watcher import Watcher

PEERMR = (sys.executable, "-P", "-m", "peermr")
PATIENCE_SECONDS = 60.0
POLL_SECONDS = 0.02


class Trouble(Exception):
    """The cluster did not do what it should."""


def becomes_true(condition: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


class Node:
    def __init__(
        self, name: str, address: str, cluster: "Cluster", machine: Namespace | None
    ) -> None:
        self.name = name
        self.address = address
        self.machine = machine
        self.data_dir = cluster.folder / name
        self.log = cluster.folder / f"{name}.log"
        self.environment = dict(cluster.environment)
        self.process: subprocess.Popen[bytes] | None = None  # None: it is meant to be down
        self._cluster = cluster
        self._frozen: list[psutil.Process] = []
        self._log_start = 0

    @property
    def is_up(self) -> bool:
        return self.process is not None and not self._frozen

    def start(self) -> None:
        command = [*(self.machine.prefix if self.machine else ()), *PEERMR, "node", "--slots", "1"]
        command += ["--listen", self.address, "--join", self._cluster.addresses]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*command, "--data-dir", self.data_dir],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                # Linux may share the cores out by session, and each node's workers have their
                # own. In this one, all the nodes together would get as much as one worker.
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None
        self.thaw()

    def leave(self) -> None:
        assert self.process is not None
        # No program can answer a signal while its interpreter is still starting.
        if not becomes_true(lambda: b"listening on" in self.log.read_bytes()[self._log_start :]):
            raise Trouble(f"{self.name} did not start")
        self.process.terminate()
        has_left = becomes_true(lambda: self.process and self.process.poll() is not None)
        if not has_left or self.process.returncode != 0:
            raise Trouble(f"{self.name} did not leave cleanly on SIGTERM")
        self.process = None

    def freeze(self, *, workers_too: bool) -> None:
        assert self.process is not None
        node = psutil.Process(self.process.pid)
        self._frozen = [node, *(node.children(recursive=True) if workers_too else ())]
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def thaw(self) -> None:
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self._frozen = []


class Cluster:
    """Nodes of one slot each: on loopback, or on `machines`, which the caller must reach."""

    def __init__(self, folder: Path, size: int, machines: Sequence[Namespace] = ()) -> None:
        self.folder = folder
        self.temp = folder / "temp"
        self._token = os.urandom(24).hex()
        self._size = size
        self._machines = machines
        self.environment = os.environ | {
            "PEERMR_TOKEN": self._token,
            "XDG_STATE_HOME": str(folder / "state"),
            "TMPDIR": str(self.temp),
        }

    def __enter__(self) -> Self:
        self.temp.mkdir(parents=True)
        with ExitStack() as self._stack:
            self.nodes = [self._make_node(index) for index in range(self._size)]
            self.addresses = ",".join(node.address for node in self.nodes)
            self.watcher = self._stack.enter_context(Watcher(self.addresses, self._token))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def assemble(self) -> None:
        """Start or wake every node, and wait until one coordinates them all."""
        for node in self.nodes:
            node.thaw()
            if node.process is None:
                node.start()
        since = time.monotonic()
        if not becomes_true(lambda: self._is_whole(self.watcher.status(since))):
            raise Trouble("the nodes did not agree on one coordinator")

    def coordinator(self, status: Status) -> Node:
        return next(node for node in self.nodes if node.address == status.ballot.node)

    def start_client(self, *arguments: str | Path) -> "subprocess.Popen[bytes]":
        with (self.folder / "client.log").open("ab") as log:
            client = subprocess.Popen(
                [*PEERMR, *arguments, "--cluster", self.addresses],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
            )
        self._stack.callback(client.wait)
        self._stack.callback(client.kill)
        return client

    def check_client(self, client: "subprocess.Popen[bytes]") -> None:
        if client.wait() != 0:
            said = (self.folder / "client.log").read_text(errors="replace")
            raise Trouble(f"the client exited with status {client.returncode}:\n{said[-2000:]}")

    def check_nodes(self) -> None:
        for node in self.nodes:
            if node.process is not None and node.process.poll() is not None:
                raise Trouble(f"{node.name} exited by itself; see {node.log}")

    def _is_whole(self, status: Status | None) -> bool:
        self.check_nodes()
        pids = (
            {each.info.pid for each in status.nodes if each.alive and each.info} if status else ()
        )
        return pids == {node.process.pid for node in self.nodes if node.process}

    def _make_node(self, index: int) -> Node:
        machine = self._machines[index] if self._machines else None
        address = f"{machine.host}:{DEFAULT_PORT}" if machine else self._reserve_address()
        node = Node(f"node-{index + 1}", address, self, machine)
        self._stack.callback(node.kill)
        return node

    def _reserve_address(self) -> str:
        # Bound but not listening: the node can take the port, and nobody else gets it while the
        # node is down.
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"
