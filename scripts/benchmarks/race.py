#!/usr/bin/env python3
"""Race peermr against plain scripts, PySpark, Dask and DuckDB, and check that all agree.

peermr is timed from a cold start; the others are timed once they are up. PySpark (which needs
Java 17), Dask, DuckDB and --chart come with `scripts/setup benchmark`; those that are not
installed are left out. The word counts need Debian's package dict-gcide.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts.benchmarks.measure import Measurement, measure
from scripts.benchmarks.workloads import WORKLOADS

HEADLINE = ("wordcount", "sort", "group")


@dataclass(frozen=True)
class Contender:
    module: str
    needs: str = "peermr"
    skips: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


CONTENDERS = {
    "peermr": Contender("on_peermr"),
    "peermr-3-nodes": Contender("on_peermr", environment={"RACE_NODES": "3"}),
    "same-functions": Contender("same_functions", skips=("wordcount_batch",)),
    "plain": Contender("plain", skips=("wordcount",)),
    "pyspark": Contender("on_spark", "pyspark", skips=("wordcount_batch",)),
    "dask": Contender("on_dask", "dask", skips=("wordcount",)),
    "duckdb": Contender("on_duckdb", "duckdb", skips=("wordcount",)),
}


def race(workload: str, arguments: argparse.Namespace) -> dict[str, Measurement]:
    source = WORKLOADS[workload].data(arguments.data, arguments.scale)
    results: dict[str, Measurement] = {}
    for name in arguments.contenders:
        contender = CONTENDERS[name]
        if workload in contender.skips:
            continue
        results[name] = result = measure(
            contender.module, workload, source, arguments.repeats, contender.environment
        )
        first_name, first = next(iter(results.items()))
        print(
            f"{workload:<16}{name:<15}{result.seconds:7.2f} s",
            f"{result.seconds / first.seconds:6.2f}× {result.peak_bytes >> 20:6} MiB in all",
            f"{result.largest_bytes >> 20:5} MiB in one process",
            flush=True,
        )
        if result.digest != first.digest:
            raise SystemExit(f"{name} and {first_name} disagree: {result.digest}, {first.digest}")
    return results


def main() -> None:
    installed = [name for name, c in CONTENDERS.items() if importlib.util.find_spec(c.needs)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=installed, default=installed)
    parser.add_argument("--repeats", type=int, default=3, help="runs of which to take the median")
    parser.add_argument("--scale", type=float, default=1, help="size of the data; 10 sorts 3 GB")
    parser.add_argument("--data", type=Path, help="folder in which to keep the data for next time")
    parser.add_argument("--chart", type=Path, help="PNG file to draw the results in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        arguments.data = (arguments.data or Path(temporary)).resolve()
        arguments.data.mkdir(parents=True, exist_ok=True)
        results = {workload: race(workload, arguments) for workload in arguments.workloads}
    print("All results agree.")
    if all({"peermr", "pyspark"} <= results.get(workload, {}).keys() for workload in HEADLINE):
        ratios = [results[w]["pyspark"].seconds / results[w]["peermr"].seconds for w in HEADLINE]
        mean = statistics.geometric_mean(ratios)
        print(f"Over {', '.join(HEADLINE)}, PySpark takes {mean:.2f}× the time (geometric mean).")
    if arguments.chart:
        from scripts.benchmarks.chart import draw

        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
