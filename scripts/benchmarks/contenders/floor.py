"""The job's own functions alone, in CPU seconds of one process, with their pairs thrown away.

The mapper gets each line, and the reducer each value, once. Reading and grouping are not timed.
"""

import gc
import marshal
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from scripts.benchmarks.contenders.common import job_of, report_run

BATCH = 10_000


def _seconds(function: Callable[..., Any], keys: Iterable[Any], values: Iterable[Any]) -> float:
    started = time.process_time()
    deque(chain.from_iterable(map(function, keys, values)), maxlen=0)
    return time.process_time() - started


def measure(workload: str, source: Path, repeats: int) -> list[float]:
    job, groups, seconds = job_of(workload), defaultdict(list), [0.0] * repeats
    with source.open(encoding="utf-8") as file:
        while lines := [line.rstrip("\n") for line in islice(file, BATCH)]:
            seconds = [each + _seconds(job.mapper, repeat(0), lines) for each in seconds]
            for key, value in chain.from_iterable(map(job.mapper, repeat(0), lines)):
                groups[key].append(value)
    grouped = iter(groups.items())
    while batch := list(islice(grouped, BATCH)):
        # A copy lies together in memory. The scattered originals would cost cache misses, which
        # are the grouping's and not the reducer's.
        keys, values = zip(*marshal.loads(marshal.dumps(batch, 2)), strict=True)
        seconds = [each + _seconds(job.reducer, keys, map(iter, values)) for each in seconds]
    return seconds


if __name__ == "__main__":
    gc.disable()  # or the groups would be searched for cycles on the functions' time
    workload, source, _, repeats = sys.argv[1:]
    for each in measure(workload, Path(source), int(repeats)):
        report_run(each, each)
