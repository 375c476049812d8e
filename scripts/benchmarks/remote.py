#!/usr/bin/env python3
"""Measure nodes that cannot see the client's files, each in its own namespaces. Needs root.

blocks  six nodes sort 100 MB and 1 GB, and then search the same input: the share of maps that
        ran beside their block, the bytes that the client sent, and peak memory
link    three nodes sort 300 MB, with and without a limit of 1 Gbit/s on every machine's link
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts.benchmarks.workloads import JOBS, records
from tests.support.isolation import isolate
from tests.support.network import BridgedNetwork
from tests.support.watched import WatchedCluster

MB = 1_000_000
RECORDS_MB = 300  # at scale 1
SAMPLE_SECONDS = 0.1
GIGABIT = ("root", "tbf", "rate", "1gbit", "burst", "1mb", "latency", "20ms")


@dataclass(frozen=True)
class RemoteRun:
    seconds: float
    local_maps: int
    block_maps: int
    sent_bytes: int  # all that left the client's machine
    client_bytes: int  # peak memory, as are the next two
    node_bytes: int
    worker_bytes: int


def run_job(cluster: WatchedCluster, job: str) -> RemoteRun:
    nodes = [psutil.Process(node.pid) for node in cluster.nodes]
    sent_before, started = cluster.network.hub.traffic("hub").sent_bytes, time.monotonic()
    client_bytes = worker_bytes = 0
    with (cluster.folder / "client.log").open("w") as log:
        command = ["run", JOBS / f"{job}.py", "input", "-o", job, "--json"]
        client = cluster.processes.launch(*command, stderr=log)
    while client.poll() is None:
        workers = [child for node in nodes for child in node.children(recursive=True)]
        worker_bytes = max(worker_bytes, *(_peak_bytes(each.pid) for each in workers))
        client_bytes = max(client_bytes, _peak_bytes(client.pid))
        time.sleep(SAMPLE_SECONDS)
    seconds = time.monotonic() - started
    cluster.check_client(client)
    attempts = json.loads(client.communicate()[0])["attempts"]
    return RemoteRun(
        seconds,
        attempts["local_maps"],
        attempts["block_maps"],
        cluster.network.hub.traffic("hub").sent_bytes - sent_before,
        client_bytes,
        max(_peak_bytes(node.pid) for node in nodes),
        worker_bytes,
    )


def limit_links(network: BridgedNetwork) -> None:
    """Each machine sends and receives at most 1 Gbit/s, and the client sends no more."""
    ends = [(network.hub, "hub")]
    for number, machine in enumerate(network.machines, 1):
        ends += [(machine, "eth0"), (network.hub, f"to{number}")]
    for place, device in ends:
        subprocess.run([*place.prefix, "tc", "qdisc", "add", "dev", device, *GIGABIT], check=True)


@contextmanager
def fresh_site(nodes: int, input_mb: int) -> Iterator[WatchedCluster]:
    with (
        tempfile.TemporaryDirectory(prefix="peermr-") as folder,
        WatchedCluster(folder, nodes, in_namespaces=True) as cluster,
    ):
        records(cluster.processes.home / "input", input_mb / RECORDS_MB)
        cluster.assemble()
        yield cluster


def _peak_bytes(pid: int) -> int:
    with suppress(OSError):  # it has just ended
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


def measure_blocks(sizes_mb: list[int]) -> None:
    print("| Input | Job | Local maps | Client sent | Client peak | Node peak | Worker peak |")
    print("| --- " * 7 + "|")
    for size_mb in sizes_mb:
        with fresh_site(6, size_mb) as site:
            for job in ("sort", "grep"):
                run = run_job(site, job)
                peaks = (run.client_bytes, run.node_bytes, run.worker_bytes)
                cells = [
                    f"{size_mb:,} MB",
                    job,
                    f"{run.local_maps} of {run.block_maps}",
                    f"{run.sent_bytes / MB:,.1f} MB",
                    *(f"{peak / MB:.0f} MB" for peak in peaks),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


def measure_link() -> None:
    print(f"| Links | Sort of {RECORDS_MB} MB, with upload and download |\n| --- | --- |")
    for is_limited in (False, True):
        with fresh_site(3, RECORDS_MB) as site:
            if is_limited:
                limit_links(site.network)
            seconds = run_job(site, "sort").seconds
        print(f"| {'1 Gbit/s' if is_limited else 'no limit'} | {seconds:.1f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["blocks", "link"], help="default: both")
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[100, 1000], metavar="MB", help="for blocks"
    )
    arguments = parser.parse_args()
    if reason := isolate():
        raise SystemExit(reason)
    if arguments.part != "link":
        measure_blocks(arguments.sizes)
    if arguments.part != "blocks":
        measure_link()


if __name__ == "__main__":
    main()
