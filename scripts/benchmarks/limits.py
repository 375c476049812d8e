#!/usr/bin/env python3
"""Measure peermr at its extremes: idle nodes, one huge key, many tasks, jobs and calls."""

import argparse
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

import peermr

WORDCOUNT = Path(__file__).with_name("jobs") / "wordcount.py"
MB = 1_000_000


def nodes_of(cluster: peermr.Cluster) -> list[psutil.Process]:
    return [psutil.Process(node.info.pid) for node in cluster.status().nodes]


def one_line(folder: Path) -> Path:
    (folder / "line.txt").write_text("to be or not to be\n")
    return folder / "line.txt"


def idle(folder: Path) -> None:
    with peermr.connect(nodes=3) as cluster:
        cluster.run(WORDCOUNT, one_line(folder))
        nodes = nodes_of(cluster)
        for node in nodes:
            node.cpu_percent()
        time.sleep(10)
        busiest = max(node.cpu_percent() for node in nodes)
        largest = max(node.memory_info().rss for node in nodes)
    print(f"idle node, the worst of three: {largest / MB:.0f} MB, {busiest:.1f}% of a core")


def hot_key(folder: Path) -> None:
    def mapper(offset, line):
        return (("hot", f"{number:01000}") for number in range(int(line)))

    def reducer(key, values):
        yield key, sum(map(len, values))

    (folder / "counts.txt").write_text("300000\n300000\n")
    largest, done = 0, threading.Event()

    def watch() -> None:
        nonlocal largest
        while not done.wait(0.02):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    largest = max(largest, process.memory_info().rss)

    with peermr.connect() as cluster:
        threading.Thread(target=watch, daemon=True).start()
        job = peermr.Job(mapper=mapper, reducer=reducer)
        [(_, size)] = cluster.run(job, folder / "counts.txt", maps=2)
        done.set()
    print(f"one key of {size / MB:.0f} MB at --memory 256M: largest process {largest / MB:.0f} MB")


def many_tasks(folder: Path) -> None:
    source = folder / "numbers.txt"
    source.write_text("".join(f"{number % 50_000}\n" for number in range(1_000_000)))
    with peermr.connect(nodes=3) as cluster:
        started = time.perf_counter()
        result = cluster.run(WORDCOUNT, source, maps=1_000, reducers=100)
        seconds = time.perf_counter() - started
    assert dict(result) == {str(number): 20 for number in range(50_000)}
    maps, reducers = result.status.maps.done, result.status.reduces.done
    print(f"M={maps} and R={reducers} on three nodes: {seconds:.1f} s")


def many_jobs(folder: Path) -> None:
    source = one_line(folder)
    with peermr.connect(nodes=3) as cluster:
        nodes = nodes_of(cluster)
        for number in range(1, 501):
            assert dict(cluster.run(WORDCOUNT, source, reducers=3))["be"] == 2
            if number % 100 == 0:
                time.sleep(0.5)  # the last job's files are deleted after it has ended
                print_worst(f"{number} jobs", nodes)


def many_calls(folder: Path) -> None:
    with peermr.connect(nodes=2) as cluster, cluster.executor() as executor:
        nodes = nodes_of(cluster)
        for done in range(10_000, 1_000_001, 10_000):
            futures = [executor.submit(abs, -number) for number in range(10_000)]
            assert [future.result() for future in futures] == list(range(10_000))
            if done % 200_000 == 0:
                print_worst(f"{done:,} calls", nodes)


def print_worst(after: str, nodes: list[psutil.Process]) -> None:
    memory = max(node.memory_info().rss for node in nodes)
    files = max(node.num_fds() for node in nodes)
    disk = max(map(disk_bytes, nodes))
    print(f"after {after}, the worst node:", end=" ")
    print(f"{memory / MB:.1f} MB, {files} open files, {disk / 1000:.0f} kB on disk", flush=True)


def disk_bytes(node: psutil.Process) -> int:
    [lock] = [Path(file.path) for file in node.open_files() if file.path.endswith("peermr.lock")]
    return sum(path.stat().st_size for path in lock.parent.rglob("*") if path.is_file())


def main() -> None:
    measures = {each.__name__: each for each in (idle, hot_key, many_tasks, many_jobs, many_calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder))


if __name__ == "__main__":
    main()
