#!/usr/bin/env python3
"""Measure peermr at its extremes: idle nodes, one huge key, many tasks, jobs and calls."""

import argparse
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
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
    with peermr.connect() as cluster, largest_process() as largest:
        job = peermr.Job(mapper=mapper, reducer=reducer)
        [(_, size)] = cluster.run(job, folder / "counts.txt", maps=2)
    print(f"one key of {size / MB:.0f} MB at --memory 256M: largest process {largest()}")


def hot_join(folder: Path) -> None:
    """One key of 1 GB in small rows, on each side, and a tenth of that to compare the times."""
    warnings.filterwarnings("ignore", "skew")
    paths = {count: one_key(folder / f"{count}.parquet", count) for count in (10**6, 10**7)}
    for form, side, count in product(["tables", "rows"], ["left", "right"], paths):
        with peermr.connect() as cluster, largest_process() as largest:
            large, small = cluster.read(paths[count]), cluster.dataset([{"k": 0, "name": "hot"}])
            large = large.map(dict) if form == "rows" else large
            left, right = (large, small) if side == "left" else (small, large)
            output = folder / f"{form}-{side}-{count}"
            started = time.perf_counter()
            left.join(right, on="k").write(output, output_format="parquet", memory="64M")
            seconds = time.perf_counter() - started
            assert cluster.read(output).count() == count
        print(f"a join at --memory 64M, {count * 100 // MB} MB of {form} on the {side}:", end=" ")
        print(f"{seconds:.1f} s, largest process {largest()}", flush=True)


def one_key(path: Path, count: int) -> Path:
    """Rows of 100 bytes."""
    import pyarrow.compute
    import pyarrow.parquet

    schema = pyarrow.schema({"k": "int64", "number": "int64", "text": "string"})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for first in range(0, count, 100_000):
            numbers = pyarrow.arange(first, first + 100_000)
            text = pyarrow.compute.utf8_lpad(numbers.cast("string"), 84, "x")
            writer.write(
                pyarrow.table([pyarrow.repeat(0, len(text)), numbers, text], schema=schema)
            )
    return path


@contextmanager
def largest_process() -> Iterator[Callable[[], str]]:
    """Watch the memory of the nodes and workers that this process has started."""
    largest, done = 0, threading.Event()

    def watch() -> None:
        nonlocal largest
        while not done.wait(0.02):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    largest = max(largest, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    yield lambda: f"{largest / MB:.0f} MB"
    done.set()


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
    every = idle, hot_key, hot_join, many_tasks, many_jobs, many_calls
    measures = {each.__name__: each for each in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder))


if __name__ == "__main__":
    main()
