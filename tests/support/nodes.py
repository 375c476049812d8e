"""Real node processes on loopback, to start, freeze, kill and restart.

with ProcessCluster(tmp_path) as cluster:
    first, second, third = cluster.start(3, slots=1)
    cluster.coordinator().kill()
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from peermr.errors import ClusterUnreachable
from peermr.net.remote import Remote
from peermr.net.token import load_token
from peermr_protocol.records.messages import Status, Watch
from tests.support import command

PATIENCE_SECONDS = 60
POLL_SECONDS = 0.02
FROZEN_SECONDS = 2  # a search among nodes then passes on to the next
ASK_SECONDS = 0.15  # between rounds of asking nodes, since each question costs a TLS handshake


class Trouble(AssertionError):
    """The cluster did not do what it should."""


def wait_until(
    condition, what="the condition", timeout_seconds=PATIENCE_SECONDS, poll_seconds=POLL_SECONDS
):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Trouble(f"gave up waiting for {what}")
        time.sleep(poll_seconds)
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
        self.name = self.folder.name
        self.data_dir = self.folder / "data"
        self.settings = {"slots": 1, "data_dir": str(self.data_dir), **settings}
        self.env = env
        self.prefix = prefix
        self.has_own_session = False
        self.process = None
        self.should_run = False
        self._frozen = []
        self._log_start = 0
        self._stack = ExitStack()
        self.address = self._reserve_address()

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def is_awake(self):
        return self.should_run and not self._frozen

    def start(self):
        """Start, or start again on the same address and data folder."""
        # It listens from here on, so that the node can be dialled before it is up.
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            config = {**self.settings, "listen_fd": listener.fileno()}
            return self._spawn(
                [sys.executable, "-P", "-m", "peermr.daemon", json.dumps(config)],
                pass_fds=[fd for name, fd in config.items() if name.endswith("_fd")],
            )

    def kill(self):
        self.should_run = False
        if self.running:
            self.process.kill()
            self.process.wait()
        self.thaw()

    def restart(self):
        self.kill()
        return self.start()

    def terminate(self):
        """Ask it to leave, and return its exit status."""
        self.process.terminate()
        return self.await_exit()

    def await_exit(self):
        self.should_run = False
        wait_until(lambda: not self.running, f"{self.name} to exit")
        return self.process.returncode

    def await_start(self):
        wait_until(lambda: "listening on" in self.log(self._log_start), f"{self.name} to start")

    def freeze(self, *, workers_too=False):
        self._frozen = [psutil.Process(self.pid), *(self.descendants() if workers_too else ())]
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def thaw(self):
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self._frozen = []

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def log(self, from_byte=0):
        return (self.folder / "node.log").read_bytes()[from_byte:].decode(errors="replace")

    def job_files(self):
        return list((self.data_dir / "jobs").iterdir())

    def status(self, job=None, patience_seconds=PATIENCE_SECONDS):
        """The cluster's Status if this node coordinates, else None."""
        # In a thread, so that async tests can call it too.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self._ask_status(job, patience_seconds)).result()

    def close(self):
        self._stack.close()
        descendants = self.descendants() if self.running else []
        self.kill()
        wait_until(lambda: not any(map(is_alive, descendants)), "the workers to exit")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _reserve_address(self):
        # Bound but not listening: the node can take the port, and nobody else gets it while the
        # node is down.
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def _spawn(self, words, **options):
        assert not self.running
        with (self.folder / "node.log").open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*self.prefix, *words],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=self.has_own_session,
                **options,
            )
        self.should_run = True
        return self

    async def _ask_status(self, job, patience_seconds):
        with suppress(ClusterUnreachable, TimeoutError):
            async with Remote(load_token()) as remote, asyncio.timeout(patience_seconds):
                link = await remote.link(self.address)
                await link.send(Watch(job))
                answer = await link.receive()
                await link.close()
                return answer if isinstance(answer, Status) else None


class ProcessCluster:
    """Nodes that join each other. The end of `with` kills them; a failure prints their logs."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.nodes = []
        self.prints_logs = True
        self._join = []  # shared by the nodes' settings, so that each start has the newest list
        self._stack = ExitStack()

    @property
    def addresses(self):
        """As `--cluster` takes them."""
        return ",".join(node.address for node in self.nodes)

    def add(self, **settings):
        """One more node, which is not yet started."""
        node = NodeProcess(self._next_folder(), **{"join": self._join, **settings})
        self._join.append(node.address)
        return self._keep(node)

    def start(self, count=1, **settings):
        """Add nodes, wait until the coordinator counts all that run, and return the new ones."""
        new = [self.add(**settings) for _ in range(count)]
        for node in new:
            node.start()
        self.coordinator()
        return new

    def revive(self):
        """Start the nodes that a test has killed."""
        for node in self.nodes:
            if not node.running:
                node.start()
        self.coordinator()

    def launch(self, *arguments, env=None, **options):
        """Start a client command on this cluster. It is killed with the nodes."""
        env = {"PEERMR_CLUSTER": self.addresses, **(env or {})}
        client = self._stack.enter_context(command.start(*arguments, env=env, **options))
        self._stack.callback(client.kill)
        return client

    def coordinator(self, among=None):
        """Wait until one node coordinates exactly the running nodes (or `among`), and return it."""

        def find():
            nodes = among or [node for node in self.nodes if node.running]
            assert nodes, "no node is running"
            for node in nodes:
                status = node.status(patience_seconds=FROZEN_SECONDS)
                if status is not None and status.settled:
                    alive = {each.address for each in status.nodes if each.alive}
                    if alive == {each.address for each in nodes}:
                        return node
            return None

        return wait_until(find, "a coordinator of all the nodes", poll_seconds=ASK_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        self._stack.close()
        for node in self.nodes:
            if kind is not None and self.prints_logs and node.process is not None:
                print(f"--- {node.address}\n{node.log()}")

    def _next_folder(self):
        return self.folder / f"node-{len(self.nodes)}"

    def _keep(self, node):
        self.nodes.append(self._stack.enter_context(node))
        return node


def kill_at_once(nodes):
    for node in nodes:
        node.freeze()  # so that none lives to react to another's death
    for node in nodes:
        node.kill()


def leave_at_once(nodes):
    """Have them leave, even if they were started a moment ago, and check that they go cleanly."""
    for node in nodes:
        node.await_start()  # no program can answer a signal while its interpreter is starting
        node.process.terminate()
    for node in nodes:
        if status := node.await_exit():
            raise Trouble(f"{node.name} left with status {status} on SIGTERM")


def await_no_job_files(nodes):
    wait_until(lambda: not any(n.job_files() for n in nodes), "the job's files to be removed")
