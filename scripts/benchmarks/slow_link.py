#!/usr/bin/env python3
"""Measure what a second node on a slow link costs a job that carries 12 MB. Needs root.

The client shares a quick network with one node, and no files with either. Each job is timed on
that node alone, and then with the slow node before it and after it in the line of succession.
The run fails if the slow node adds more than a fifth.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import peermr
from tests.support.isolation import isolate
from tests.support.links import limit
from tests.support.site import Site

CARRIED_BYTES = 12_000_000
MAPS = 32
ALLOWED_RATIO = 1.2
JOB_FILE = """
import time
FILES = {files}

def mapper(key, value):
    time.sleep({seconds})
    yield 0, 1

def reducer(key, values):
    yield key, sum(values)
"""

Run = Callable[[peermr.Cluster, Path, float], int]  # returns the number of calls that it counted


def job_file(home: Path, seconds: float, files: tuple[str, ...] = ()) -> Path:
    path = home / "job.py"
    path.write_text(JOB_FILE.format(files=list(files), seconds=seconds))
    return path


def total(result: peermr.Result) -> int:
    return sum(count for _, count in result)


def with_code(cluster: peermr.Cluster, home: Path, seconds: float) -> int:
    model = os.urandom(CARRIED_BYTES)

    def call(item: int) -> int:
        time.sleep(seconds)
        return len(model) // CARRIED_BYTES

    return sum(cluster.map(call, range(MAPS), maps=MAPS))


def with_params(cluster: peermr.Cluster, home: Path, seconds: float) -> int:
    params = {"model": os.urandom(CARRIED_BYTES)}
    return total(cluster.run(job_file(home, seconds), range=MAPS, maps=MAPS, params=params))


def with_side_file(cluster: peermr.Cluster, home: Path, seconds: float) -> int:
    (home / "model").write_bytes(os.urandom(CARRIED_BYTES))
    return total(cluster.run(job_file(home, seconds, ("model",)), range=MAPS, maps=MAPS))


def with_input(cluster: peermr.Cluster, home: Path, seconds: float) -> int:
    lines = (os.urandom(CARRIED_BYTES // MAPS // 2).hex() + "\n" for _ in range(MAPS))
    (home / "input.txt").write_text("".join(lines))
    return total(cluster.run(job_file(home, seconds), home / "input.txt", maps=MAPS))


def with_shuffle(cluster: peermr.Cluster, home: Path, seconds: float) -> int:
    def mapper(key: object, item: int) -> Iterator[tuple[int, bytes]]:
        time.sleep(seconds)
        yield item, os.urandom(CARRIED_BYTES // MAPS)

    job = peermr.Job(mapper=mapper, reducer=lambda key, values: [(key, len(list(values)))])
    return total(cluster.run(job, range=MAPS, maps=MAPS))


RUNS: dict[str, Run] = {
    "code": with_code,
    "params": with_params,
    "side-file": with_side_file,
    "input": with_input,
    "shuffle": with_shuffle,
}


def measure(run: Run, job_seconds: float, rate: str, slow: int | None) -> float:
    """`slow` is the index of the slow node among two, or None for one node alone."""
    with (
        tempfile.TemporaryDirectory(prefix="peermr-") as folder,
        Site(Path(folder), 1 if slow is None else 2) as site,
    ):
        if slow is not None:
            limit(site.network, site.network.machines[slow], rate)
        for _ in site.network.machines:
            site.start()  # one by one, so that the first coordinates
        started = time.monotonic()
        with peermr.connect(site.addresses) as cluster:
            calls = run(cluster, site.home, job_seconds / MAPS)
        assert calls == MAPS
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--carries", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--rate", default="1mbit", help="as `tc` takes it")
    parser.add_argument("--seconds", type=float, default=32.0, help="of work in each job")
    arguments = parser.parse_args()
    if reason := isolate():
        raise SystemExit(reason)
    worst = 0.0
    print("| 12 MB of | One node | Slow node first | Slow node second |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory(prefix="peermr-") as state:
        os.environ.update(PEERMR_TOKEN=os.urandom(24).hex(), XDG_STATE_HOME=state)
        for name in arguments.carries:
            alone, *both = (
                measure(RUNS[name], arguments.seconds, arguments.rate, slow)
                for slow in (None, 0, 1)
            )
            cells = [f"{seconds:.1f} s ({seconds / alone - 1:+.0%})" for seconds in both]
            print(f"| {name} | {alone:.1f} s | {' | '.join(cells)} |", flush=True)
            worst = max(worst, max(both) / alone)
    if worst > ALLOWED_RATIO:
        raise SystemExit("the slow node added more than a fifth")


if __name__ == "__main__":
    main()
