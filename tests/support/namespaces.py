"""Nodes on machines that share no files with their client. Needs root.

with Site(tmp_path, machines=3) as site:
    site.start(3)
    (site.home / "words.txt").write_text("a b")   # no node can see this
    site.peermr("run", job, "words.txt")
"""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from scripts.lab.isolation import seeing
from scripts.lab.network import Network, obstacle
from tests.support.command import COMMAND, finish
from tests.support.nodes import Cluster, NodeProcess, wait_until

OBSTACLE = obstacle()
needs_namespaces = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))


class Machine(NodeProcess):
    """`peermr node` in its own network and mount namespace.

    Where the client has its home, this machine has the folder `view`.
    """

    def __init__(self, site, namespace, folder, flags):
        self.site = site
        self.namespace = namespace
        self.folder = folder
        self.data_dir = folder / "data"
        self.view = folder / "view"
        self.view.mkdir(parents=True)
        self.address = f"{namespace.host}:7470"
        self.flags = flags
        self.process = None
        self._listener = None

    def start(self):
        assert not self.running
        stand_ins = {self.site.home: self.view, **self.site.stand_ins}
        flags = ["--listen", self.address, "--join", self.site.addresses, "--slots", "1"]
        node = [*COMMAND, "node", "--data-dir", self.data_dir, *flags, *self.flags]
        with (self.folder / "node.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.namespace.prefix, *seeing(stand_ins), *node],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
            )
        return self

    def status(self, job=None):
        return self.site.in_hub(lambda: asyncio.run(self._ask_status(job)))

    def blocks(self):
        return [path for path in (self.data_dir / "blocks").rglob("*") if path.is_file()]

    def cached_bytes(self):
        total = 0
        for path in self.blocks():
            with suppress(FileNotFoundError):  # evicted just now
                total += path.stat().st_size
        return total


class Site(Cluster):
    """Machines on one network, and a client on its hub whose current folder is `home`."""

    def __init__(self, folder, machines):
        super().__init__(folder)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.stand_ins = {}  # for the client and the nodes alike
        self.network = Network(machines)

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.network)
            stack.push(super().__exit__)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.__exit__(*exception)

    def add(self, *flags):
        """One more machine, whose node is not yet started."""
        number = len(self.nodes)
        folder = self.folder / f"node-{number}"
        self.nodes.append(Machine(self, self.network.machines[number], folder, flags))
        return self.nodes[-1]

    def start(self, count=1, flags=()):
        new = [self.add(*flags) for _ in range(count)]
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

    def in_hub(self, function):
        """Call it from the client's place on the network."""
        with ThreadPoolExecutor(1, initializer=self.network.hub.enter) as thread:
            return thread.submit(function).result()

    def launch(self, *arguments, env=None):
        """Start a client command."""
        prefix = [*self.network.hub.prefix, *seeing(self.stand_ins)]
        client = subprocess.Popen(
            [*prefix, *COMMAND, *map(str, arguments)],
            cwd=self.home,
            env={**os.environ, "PEERMR_CLUSTER": self.addresses, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(client)
        self._stack.callback(client.kill)
        return client

    def peermr(self, *arguments, status=0, env=None):
        return finish(self.launch(*arguments, env=env), status)

    def await_job(self, job_id, condition, what):
        """Wait until the job's status meets the condition."""

        def is_met():
            statuses = (node.status(job_id) for node in self.nodes if node.running)
            status = next(filter(None, statuses), None)
            return status is not None and any(map(condition, status.jobs))

        wait_until(is_met, what)
