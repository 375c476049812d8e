#!/usr/bin/env python3
"""Measure what faults cost, on real nodes of one slot each on this machine. Needs Linux.

    kill, stop   from that signal to the coordinator of five nodes, until the next task starts
    slow         a job's time with one node of four slowed 10 times, with and without backups
    restart      a sort's time when one node of eight is killed and at once started again

With no name, all four are measured.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.nodes import NodeProcess, Trouble, wait_until
from tests.support.watched import WatchedCluster, running_job

SORT = Path(__file__).resolve().parents[2] / "examples" / "sort.py"
SLOWDOWN = 10

# Its tasks sleep, so that nodes which share a few cores behave like separate machines.
SLEEPING_JOB = """
import os, time, peermr

params = peermr.task().params

def work():
    with open(params["starts"], "a") as starts:
        starts.write(f"{time.monotonic()}\\n")
    time.sleep(float(params["seconds"]) * float(os.environ.get("SLOWDOWN", 1)))

mapper_init = reducer_init = work

def partitioner(offset, reducers):
    return offset // len("line\\n") % reducers  # even, as the reducers' sleeps are

def reducer(offset, lines):
    yield offset, next(lines)
"""


@contextmanager
def make_cluster(size: int) -> Iterator[WatchedCluster]:
    with (
        tempfile.TemporaryDirectory(prefix="peermr-benchmark-") as folder,
        WatchedCluster(Path(folder), size) as cluster,
    ):
        cluster.ask_seconds = 0.1  # any oftener would show in the times
        yield cluster


def sleeping_job(folder: Path, maps: int, reducers: int, task_seconds: float) -> list[str]:
    (folder / "sleep.py").write_text(SLEEPING_JOB)
    (folder / "input").write_text("line\n" * maps)
    (folder / "starts").touch()
    return [
        *("run", f"{folder}/sleep.py", f"{folder}/input", "-m", str(maps), "-r", str(reducers)),
        *("--param", f"starts={folder}/starts", "--param", f"seconds={task_seconds}"),
    ]


def time_job(
    cluster: WatchedCluster, command: Sequence[str], meanwhile: Callable[[], None] = lambda: None
) -> tuple[float, object]:
    """The command's time, and its output's checksums."""
    output = cluster.folder / "output"
    started_at = time.monotonic()
    client = cluster.start_client(*command, "-o", output)
    meanwhile()
    cluster.check_client(client)
    seconds = time.monotonic() - started_at
    parts = json.loads((output / "_SUCCESS").read_bytes())["parts"]
    shutil.rmtree(output)
    return seconds, parts


def report(label: str, seconds: Sequence[float], baseline: Sequence[float] = ()) -> None:
    line = f"{label:<48}median {median(seconds):6.2f} s"
    line += f"  ({min(seconds):.2f} to {max(seconds):.2f}, {len(seconds)} runs)"
    print(
        line + (f"  {median(seconds) / median(baseline) - 1:+.0%}" if baseline else ""), flush=True
    )


def measure_failover(
    options: argparse.Namespace, name: str, hurt: Callable[[NodeProcess], None]
) -> None:
    with make_cluster(5) as cluster:
        cluster.assemble()
        # Far longer than the measurement, which ends the cluster with the job unfinished.
        command = sleeping_job(cluster.folder, 500 * options.repeats, 5, 0.05)
        cluster.start_client(*command, "-o", cluster.folder / "output")
        gaps = [time_failover(cluster, hurt) for _ in range(options.repeats)]
    report(f"{name} of the coordinator to the next task", gaps)


def time_failover(cluster: WatchedCluster, hurt: Callable[[NodeProcess], None]) -> float:
    def await_starts(since: float, count: int) -> list[float]:
        def starts() -> list[float]:
            lines = (cluster.folder / "starts").read_text().split("\n")[:-1]
            return sorted(at for at in map(float, lines) if at > since)

        wait_until(lambda: len(starts()) >= count, "tasks to start")
        return starts()[:count]

    slots = len(cluster.nodes)
    await_starts(time.monotonic(), 10 * slots)
    status = cluster.status(0)
    assert status is not None
    hurt_at = time.monotonic()
    hurt(cluster.coordinator(status))
    # Each slot may yet start one task that the old coordinator assigned. The longest pause
    # among these starts therefore ends with the new coordinator's first.
    pauses = pairwise([hurt_at, *await_starts(hurt_at, slots + 1)])
    _, resumed_at = max(pauses, key=lambda pause: pause[1] - pause[0])
    cluster.assemble()
    return resumed_at - hurt_at


def measure_slow_node(options: argparse.Namespace) -> None:
    def times(slowdown: int, *flags: str) -> list[float]:
        with make_cluster(4) as cluster:
            cluster.nodes[0].env = os.environ | {"SLOWDOWN": str(slowdown)}
            cluster.assemble()
            command = [*sleeping_job(cluster.folder, 16, 4, 1.0), *flags]
            # Sleeps hardly vary.
            return [time_job(cluster, command)[0] for _ in range(min(options.repeats, 3))]

    healthy = times(1)
    report("four healthy nodes", healthy)
    report(f"one slowed {SLOWDOWN} times", times(SLOWDOWN), healthy)
    report(f"one slowed {SLOWDOWN} times, --no-backups", times(SLOWDOWN, "--no-backups"), healthy)


def measure_restart(options: argparse.Namespace) -> None:
    with make_cluster(8) as cluster:
        text, random = cluster.folder / "lines", Random(0)
        with text.open("w") as file:
            for _ in range(options.megabytes):
                file.writelines(f"{random.randbytes(50).hex()[:99]}\n" for _ in range(10_000))
        cluster.assemble()
        command = ["run", str(SORT), str(text), "-m", "32", "-r", "16"]
        _, expected = time_job(cluster, command)  # also warms the page cache
        undisturbed: list[float] = []
        of_follower: list[float] = []
        of_coordinator: list[float] = []
        for _ in range(options.repeats):  # in turns, so that drift hits all three alike
            for times, meanwhile in (
                (undisturbed, lambda: None),
                (of_follower, partial(restart_node, cluster, coordinator=False)),
                (of_coordinator, partial(restart_node, cluster, coordinator=True)),
            ):
                seconds, parts = time_job(cluster, command, meanwhile)
                if parts != expected:
                    raise Trouble("the sort's output changed")
                times.append(seconds)
                cluster.assemble()
    report(f"sort of {options.megabytes} MB on eight nodes", undisturbed)
    report("a follower restarted", of_follower, undisturbed)
    report("the coordinator restarted", of_coordinator, undisturbed)


def restart_node(cluster: WatchedCluster, *, coordinator: bool) -> None:
    """Once half of the maps are done."""
    since = time.monotonic()

    def is_halfway() -> bool:
        job = running_job(cluster.status(since))
        return job is not None and 2 * job.maps.done >= job.maps.total

    wait_until(is_halfway, "the sort to be half done; it may be too small to catch")
    status = cluster.status(since)
    assert status is not None
    leader = cluster.coordinator(status)
    node = next(node for node in cluster.nodes if (node is leader) == coordinator)
    node.kill()
    node.start()


MEASUREMENTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "kill": partial(measure_failover, name="SIGKILL", hurt=NodeProcess.kill),
    "stop": partial(
        measure_failover, name="SIGSTOP", hurt=partial(NodeProcess.freeze, workers_too=True)
    ),
    "slow": measure_slow_node,
    "restart": measure_restart,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=", ".join(MEASUREMENTS))
    add("--repeats", type=int, default=5, metavar="N", help="default: 5; at most 3 for slow")
    add("--megabytes", type=int, default=300, metavar="N", help="to sort; default: 300")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASUREMENTS):
        parser.error(f"there is no measurement {min(unknown)!r}")
    if min(options.repeats, options.megabytes) < 1:
        parser.error("--repeats and --megabytes take 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in options.names or MEASUREMENTS:
        MEASUREMENTS[name](options)


if __name__ == "__main__":
    try:
        main()
    except Trouble as trouble:
        sys.exit(f"FAILED: {trouble}")
    except KeyboardInterrupt:
        sys.exit(130)
