"""The workloads as datasets of Python functions, on a cluster that is already up.

With RACE_JOB_FILES set it runs their job files there instead, for a like comparison.
"""

import os
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import median

import peermr
from scripts.benchmarks.contenders.common import time_runs
from scripts.benchmarks.workloads import JOBS, WORKLOADS

Lines = peermr.Dataset[str]
Visits = tuple[tuple[str, int], int, int]  # a page and a class of users; how many; their seconds


def wordcount(lines: Lines) -> Lines:
    counts = lines.flat_map(str.split).group_by(lambda word: word).count()
    return counts.map(lambda pair: f"{pair[0]}\t{pair[1]}")


def sort(lines: Lines) -> Lines:
    return lines.sort(lambda line: line.partition("\t")[0])


def group(lines: Lines) -> Lines:
    def parse(line: str) -> tuple[str, int]:
        user, _, seconds = line.split("\t")
        return user, int(seconds)

    def summary(user: str, visits: Iterator[tuple[str, int]]) -> Iterator[str]:
        durations = [seconds for _, seconds in visits]
        yield f"{user}\t{len(durations)} {median(durations):.1f}"

    return lines.map(parse).group_by(itemgetter(0)).map_groups(summary)


def tuples(lines: Lines) -> Lines:
    def parse(line: str) -> Visits:
        user, page, seconds = line.split("\t")
        return (page, int(user[-2:])), 1, int(seconds)

    def add(one: Visits, other: Visits) -> Visits:
        return one[0], one[1] + other[1], one[2] + other[2]

    def as_line(pair: tuple[object, Visits]) -> str:
        (page, users), visits, seconds = pair[1]
        return f'["{page}", {users}]\t[{visits}, {seconds}]'

    return lines.map(parse).group_by(itemgetter(0)).reduce(add).map(as_line)


DATASETS = {each.__name__: each for each in (wordcount, sort, group, tuples)}


def run(cluster: peermr.Cluster, workload: str, source: Path, output: Path) -> None:
    if "RACE_JOB_FILES" in os.environ:
        cluster.run(JOBS / f"{WORKLOADS[workload].job}.py", source, output=output)
    else:
        DATASETS[workload](cluster.read(source)).write(output)


if __name__ == "__main__":
    with peermr.connect() as cluster:
        cluster.dataset(range(100)).map(str).collect()
        time_runs(partial(run, cluster))
