"""A job on real nodes whose every phase a test can hold, so that a fault falls at a known point.

The gates are `map-N` and `reduce-N` (or `map` and `reduce` for all) in the tasks, and `fetch`,
`decide`, `publish` and `retire` in the nodes.
"""

import json
import os
from collections import Counter, namedtuple
from contextlib import ExitStack, suppress
from pathlib import Path

import peermr
from peermr.storage.files import write_atomically
from tests.support.command import read_parts, staged
from tests.support.gating.gates import HOLD
from tests.support.nodes import PATIENCE_SECONDS, ProcessCluster, wait_until

GATING = Path(__file__).parent / "gating"
LINES = [f"line-{n} w{n % 7} w{n % 101}" for n in range(600)]

Arrival = namedtuple("Arrival", "gate node pid")


class GatedCluster(ProcessCluster):
    """Its nodes' own gates are those of the GatedJob with the same folder."""

    def start(self, count=1, *, python_path=(), **settings):
        gates = self.folder / "gates"
        gates.mkdir(exist_ok=True)
        path = os.pathsep.join(map(str, [GATING, *python_path]))
        env = os.environ | {"PYTHONPATH": path, "GATES": str(gates)}
        return super().start(count, env=env, **settings)


class GatedJob:
    def __init__(self, folder, cluster):
        self.folder = Path(folder)
        self.input = self.folder / "input.txt"
        self.output = self.folder / "output"
        self._gates = self.folder / "gates"
        self._gates.mkdir(parents=True, exist_ok=True)
        (self._gates / "arrivals").touch()
        self.input.write_text("".join(f"{line}\n" for line in LINES))
        self._cluster = cluster
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def at(self, gate, statement, *, once=False):
        rule = self._gates / f"{gate}.{'once' if once else 'all'}"
        write_atomically(rule, statement.encode(), sync=False)

    def hold(self, *gates, once=False):
        for gate in gates:
            self.at(gate, HOLD, once=once)

    def let_through(self, *tasks):
        """Exempt these tasks from the rule for their kind."""
        for task in tasks:
            self.at(task, "pass")

    def release(self, gate="*"):
        for rule in self._gates.glob(f"{gate}.*"):
            rule.unlink(missing_ok=True)

    def arrivals(self, gate):
        """At one task's gate, or at all of a kind. Oldest first."""
        lines = (self._gates / "arrivals").read_text().split("\n")[:-1]
        return [
            Arrival(name, next(n for n in self._cluster.nodes if str(n.data_dir) in command), pid)
            for name, pid, command in map(json.loads, lines)
            if gate in (name, name.partition("-")[0])
        ]

    def await_arrivals(self, gate, count=1):
        wait_until(lambda: len(self.arrivals(gate)) >= count, f"{count} arrivals at {gate}")
        return self.arrivals(gate)

    def repeated(self, *kinds):
        """The tasks that ran to their last record more than once."""
        runs = Counter(
            each.gate for kind in kinds or ("map", "reduce") for each in self.arrivals(kind)
        )
        return {task for task, count in runs.items() if count > 1}

    def submit(self, maps, reducers, *, random=False, backups=False, **options):
        """Backups are off unless asked for, since a held task would get one after some time."""
        self._settings = {"maps": maps, "reducers": reducers}
        self._client = self._stack.enter_context(peermr.connect(self._cluster.addresses))
        self._handle = self._client.run(
            GATING / "job.py",
            self.input,
            output=self.output,
            params={"gates": self._gates} | ({"random": 1} if random else {}),
            backups=backups,
            detach=True,
            **self._settings,
            **options,
        )
        self.id = self._handle.id

    def await_status(self, condition):
        wait_until(lambda: condition(self._handle.status()), "the job to get there")

    def wait(self):
        return self._handle.wait(PATIENCE_SECONDS).status

    def finish(self):
        """Wait for the job, and compare it with an undisturbed run."""
        status = self.wait()
        parts = read_parts(self.output)
        assert staged(self.output) == []
        no_rules = self.folder / "no-rules"
        no_rules.mkdir()
        expected = self._client.run(
            GATING / "job.py",
            self.input,
            output=self.folder / "sequential",
            params={"gates": no_rules},
            sequential=True,
            **self._settings,
        )
        assert parts == read_parts(expected.output)
        assert status.tally.counters == expected.counters
        return status

    def finish_shuffled(self):
        """Wait for a random job, which must have put out each line once."""
        status = self.wait()
        assert sorted(b"".join(read_parts(self.output)).decode().splitlines()) == sorted(LINES)
        assert status.tally.counters == {"lines": len(LINES), "keys": len(LINES)}
        return status


def snapshot(output):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in output.iterdir()}


def has_open(pid, fragment):
    """Unlike psutil's list, this includes files that have been deleted."""
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if fragment in os.readlink(link):
                return True
    return False
