"""A cluster for scripts that hurt it mid-job. A thread follows its status through all failovers."""

import asyncio
import math
import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from peermr.client.cluster.connection import Connection, Conversation
from peermr.net.token import load_token
from peermr_protocol.records.messages import Watch
from tests.support.nodes import ProcessCluster, Trouble, wait_until
from tests.support.site import Site


class WatchedCluster:
    """Nodes of one slot each, on loopback or in namespaces. `assemble` starts them.

    Within `with`, this process has the cluster's token and folders.
    """

    def __init__(self, folder, size, *, in_namespaces=False):
        self.folder = Path(folder)
        self.temp = self.folder / "temp"
        self.temp.mkdir(parents=True)
        self.processes = Site(folder, size) if in_namespaces else ProcessCluster(folder)
        self.processes.prints_logs = False
        self.nodes = self.processes.nodes
        self.network = self.processes.network if in_namespaces else None
        # Unasked, a coordinator reports four times a second: too seldom to aim at a short job.
        self.ask_seconds = 0.02
        self._size = size
        self._newest = -math.inf, None
        self._is_closing = False

    def __enter__(self):
        environment = {
            "PEERMR_TOKEN": os.urandom(24).hex(),
            "XDG_STATE_HOME": str(self.folder / "state"),
            "TMPDIR": str(self.temp),
        }
        with ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, environment))
            stack.enter_context(self.processes)
            for _ in range(self._size):
                # Linux may share the cores out by session, and each node's workers have their
                # own. In one session, all the nodes together would get as much as one worker.
                self.processes.add().has_own_session = True
            self._thread = threading.Thread(target=lambda: asyncio.run(self._watch()))
            self._thread.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        with self._stack:
            self._is_closing = True
            self._thread.join()

    def status(self, since):
        """The newest settled status, if it came after this `time.monotonic()`."""
        came_at, status = self._newest
        return status if came_at > since else None

    def coordinator(self, status):
        return next(node for node in self.nodes if node.address == status.ballot.node)

    def assemble(self):
        """Start or wake every node, and wait until one coordinates them all."""
        for node in self.nodes:
            node.thaw()
            if not node.should_run:
                node.start()
        since = time.monotonic()
        wait_until(lambda: self._is_whole(self.status(since)), "a coordinator of all the nodes")

    def start_client(self, *arguments, **options):
        with (self.folder / "client.log").open("ab") as log:
            return self.processes.launch(*arguments, stdout=log, stderr=log, cwd=None, **options)

    def check_client(self, client):
        if client.wait() != 0:
            said = (self.folder / "client.log").read_text(errors="replace")
            raise Trouble(f"the client exited with status {client.returncode}:\n{said[-2000:]}")

    def check_nodes(self):
        for node in self.nodes:
            if node.should_run and not node.running:
                raise Trouble(f"{node.name} exited by itself; its log is in {node.folder}")

    def _is_whole(self, status):
        self.check_nodes()
        alive = [each for each in status.nodes if each.alive and each.info] if status else ()
        return {each.info.pid for each in alive} == {node.pid for node in self.nodes}

    async def _watch(self):
        addresses = [node.address for node in self.nodes]
        # With `check_nodes`, a connection waits for nodes that have yet to start.
        connection = Connection(addresses, load_token(), check_nodes=lambda: None)
        conversation = Conversation(connection, Watch(), patience_seconds=math.inf)
        async with connection, conversation, asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._listen(conversation))
            while not self._is_closing:
                await conversation.ask(Watch())
                await asyncio.sleep(self.ask_seconds)
            listening.cancel()

    async def _listen(self, conversation):
        while True:
            status = await conversation.settled_status()
            self._newest = time.monotonic(), status


def running_job(status):
    return next((job for job in status.jobs if job.state == "running"), None) if status else None
