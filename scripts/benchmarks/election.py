#!/usr/bin/env python3
"""Start many one-slot nodes at once on this machine, and kill coordinators mid-job. Needs Linux.

It fails unless, each time, at most three nodes stand and work goes on within 10 s, and unless the
job's parts are those of a sequential run.
"""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.nodes import Trouble, wait_until
from tests.support.watched import WatchedCluster, running_job

MAX_CANDIDATES = 3
MAX_PAUSE_SECONDS = 10.0
MAPS_PER_NODE = 20
IDLE_SECONDS = 3.0

# Its maps take 0.5 to 3 s while the file `starts` exists, and no time after that.
JOB = """
import os, time, peermr

params = peermr.task().params

def mapper_init():
    if os.path.exists(params["starts"]):
        with open(params["starts"] + ".log", "a") as starts:
            starts.write(f"{time.monotonic()}\\n")
        until = time.monotonic() + 0.5 + os.urandom(1)[0] / 100
        while time.monotonic() < until:
            if params["busy"] == "False":
                time.sleep(max(until - time.monotonic(), 0))

def mapper(offset, line):
    for word in line.split():
        yield word, offset

def reducer(word, offsets):
    yield word, sum(offsets)
"""


def count_candidacies(cluster: WatchedCluster) -> int:
    return sum(node.log().count("coordinating in term") for node in cluster.nodes)


def nodes_cpu_seconds(cluster: WatchedCluster) -> float:
    running = (psutil.Process(node.pid) for node in cluster.nodes if node.running)
    return sum(sum(process.cpu_times()[:2]) for process in running)


def await_task_starts(cluster: WatchedCluster, since: float, count: int) -> float:
    """When the last of that many tasks started."""

    def starts() -> list[float]:
        lines = (cluster.folder / "starts.log").read_text().split("\n")[:-1]
        return sorted(at for at in map(float, lines) if at > since)

    wait_until(lambda: len(starts()) >= count, "tasks to start")
    return starts()[count - 1]


def start_at_once(cluster: WatchedCluster) -> list[str]:
    began_at = time.monotonic()
    cluster.assemble()
    seconds, stood = time.monotonic() - began_at, count_candidacies(cluster)
    print(f"{len(cluster.nodes)} nodes are one cluster after {seconds:.1f} s; {stood} stood")
    time.sleep(IDLE_SECONDS)  # for the coordinator to check each node's address
    before = nodes_cpu_seconds(cluster)
    time.sleep(IDLE_SECONDS)
    share = (nodes_cpu_seconds(cluster) - before) / IDLE_SECONDS
    print(f"idle, they use {share:.0%} of a core together", flush=True)
    return [f"{stood} nodes stood at the start"] if stood > MAX_CANDIDATES else []


def kill_coordinator(cluster: WatchedCluster) -> list[str]:
    old = cluster.status(0)
    assert old is not None and running_job(old), "the job has ended too soon"
    stood_before, killed_at = count_candidacies(cluster), time.monotonic()
    cluster.coordinator(old).kill()

    def has_successor(alive: int) -> bool:
        status = cluster.status(killed_at)
        is_new = status is not None and status.ballot.node != old.ballot.node
        return is_new and sum(node.alive for node in status.nodes) >= alive

    wait_until(lambda: has_successor(1), "a new coordinator")
    settled_at = time.monotonic()
    survivors = sum(node.running for node in cluster.nodes)
    wait_until(lambda: has_successor(survivors), "all the others to follow it")
    whole = time.monotonic() - killed_at
    # Only the new coordinator can have given out a task that starts after it was seen to settle.
    pause = await_task_starts(cluster, settled_at, 1) - killed_at
    stood = count_candidacies(cluster) - stood_before
    print(
        f"SIGKILL of the coordinator: {stood} stood, work goes on within {pause:.1f} s, "
        f"and all {survivors} follow within {whole:.1f} s",
        flush=True,
    )
    misses = [f"{stood} nodes stood"] if stood > MAX_CANDIDATES else []
    return misses + ([f"work paused for {pause:.1f} s"] if pause > MAX_PAUSE_SECONDS else [])


def measure(cluster: WatchedCluster, options: argparse.Namespace) -> list[str]:
    """Returns the targets that were missed."""
    folder, maps = cluster.folder, MAPS_PER_NODE * options.nodes
    (folder / "job.py").write_text(JOB)
    (folder / "input").write_text("".join(f"a{n % 97} b{n % 13}\n" for n in range(10 * maps)))
    (folder / "starts.log").touch()
    command = [
        *("run", folder / "job.py", folder / "input", "-m", maps, "-r", 4),
        *("--param", f"starts={folder}/starts", "--param", f"busy={options.busy}"),
    ]
    cluster.check_client(cluster.start_client(*command, "--sequential", "-o", folder / "expected"))

    misses = start_at_once(cluster)
    (folder / "starts").touch()
    client = cluster.start_client(*command, "-o", folder / "output")
    await_task_starts(cluster, 0, options.nodes)
    for _ in range(options.kills):
        misses += kill_coordinator(cluster)
    (folder / "starts").unlink()
    cluster.check_client(client)
    cluster.check_nodes()

    expected, output = (
        {path.name: path.read_bytes() for path in (folder / name).glob("part-*")}
        for name in ("expected", "output")
    )
    if not expected or output != expected:
        raise Trouble("the parts differ from those of the sequential run")
    lost = sum(node.log().count("no answer for") for node in cluster.nodes)
    print(f"the same bytes as the sequential run; {lost} living nodes were taken for lost")
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=64, metavar="N", help="default: 64")
    parser.add_argument("--kills", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--busy", action="store_true", help="maps compute, and do not sleep")
    options = parser.parse_args()
    if not 0 <= options.kills < options.nodes:
        parser.error("--kills must leave a node")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="peermr-benchmark-") as folder,
        WatchedCluster(Path(folder), options.nodes) as cluster,
    ):
        cluster.ask_seconds = 0.25  # any oftener would load the coordinator
        if misses := measure(cluster, options):
            raise Trouble("; ".join(misses))


if __name__ == "__main__":
    try:
        main()
    except Trouble as trouble:
        sys.exit(f"FAILED: {trouble}")
    except KeyboardInterrupt:
        sys.exit(130)
