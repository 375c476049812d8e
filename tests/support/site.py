"""Nodes on machines that share no files with their client. Needs root.

with Site(tmp_path, machines=3) as site:
    site.start(3)
    (site.home / "words.txt").write_text("a b")   # no node can see this
    site.peermr("run", job, "words.txt")
"""

from contextlib import suppress

from peermr.net.addresses import DEFAULT_PORT
from tests.support.command import COMMAND, finish
from tests.support.network import BridgedNetwork, seeing
from tests.support.nodes import FROZEN_SECONDS, NodeProcess, ProcessCluster, wait_until


class SiteNode(NodeProcess):
    """`peermr node` in its own network and mount namespace.

    Where the client has its home, this machine has the folder `view`.
    """

    def __init__(self, site, namespace, folder, flags):
        self.site = site
        self.namespace = namespace
        self.flags = flags
        super().__init__(folder)
        self.view = folder / "view"
        self.view.mkdir()

    def start(self):
        stand_ins = {self.site.home: self.view, **self.site.stand_ins}
        flags = ["--listen", self.address, "--join", self.site.addresses, "--slots", "1"]
        node = [*COMMAND, "node", "--data-dir", self.data_dir, *flags, *self.flags]
        return self._spawn([*self.namespace.prefix, *seeing(stand_ins), *node], cwd=self.folder)

    def blocks(self):
        return [path for path in (self.data_dir / "blocks").rglob("*") if path.is_file()]

    def cached_bytes(self):
        total = 0
        for path in self.blocks():
            with suppress(FileNotFoundError):  # evicted just now
                total += path.stat().st_size
        return total

    def _reserve_address(self):
        return f"{self.namespace.host}:{DEFAULT_PORT}"


class Site(ProcessCluster):
    """Machines on one network, and a client on its hub whose current folder is `home`."""

    def __init__(self, folder, machines):
        super().__init__(folder)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.stand_ins = {}  # for the client and the nodes alike
        self.network = BridgedNetwork(machines)

    def __enter__(self):
        self._stack.enter_context(self.network)
        return self

    def add(self, flags=()):
        """One more machine, whose node is not yet started."""
        namespace = self.network.machines[len(self.nodes)]
        return self._keep(SiteNode(self, namespace, self._next_folder(), flags))

    def launch(self, *arguments, **options):
        prefix = seeing(self.stand_ins)
        return super().launch(*arguments, prefix=prefix, **{"cwd": self.home, **options})

    def peermr(self, *arguments, status=0, env=None):
        return finish(self.launch(*arguments, env=env), status)

    def await_job(self, job_id, condition, what):
        """Wait until the job's status meets the condition."""

        def is_met():
            statuses = (node.status(job_id, FROZEN_SECONDS) for node in self.nodes if node.running)
            status = next(filter(None, statuses), None)
            return status is not None and any(map(condition, status.jobs))

        wait_until(is_met, what)
