#!/usr/bin/env python3
"""Race peermr against plain scripts, PySpark, Dask, Ray and DuckDB, and check that all agree.

peermr is timed from a cold start; the other engines are timed once they are up, as are peermr's
datasets and, to compare with those, `peermr-up`. The other engines and --chart come with
`scripts/setup benchmark`, and those that are not installed are left out. PySpark needs Java 17,
and the word counts Debian's package dict-gcide. Needs Linux.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts.benchmarks.measure import Measurement, measure
from scripts.benchmarks.workloads import WORKLOADS

HEADLINE = ("wordcount", "sort", "group")
MAIN = (*HEADLINE, "tuples")
WITH_RIVALS = {*MAIN, "wordcount_batch", "grep", "small_files"}  # the rest are for peermr alone

Results = dict[str, dict[str, Measurement]]  # by workload, and then by contender


@dataclass(frozen=True)
class Contender:
    module: str
    workloads: Collection[str]
    needs: str = "peermr"
    environment: dict[str, str] = field(default_factory=dict)


CONTENDERS = {
    "peermr": Contender("on_peermr", WORKLOADS),
    "peermr-3-nodes": Contender("on_peermr", WITH_RIVALS, environment={"RACE_NODES": "3"}),
    "peermr-no-compiler": Contender("on_peermr", MAIN, environment={"PEERMR_CORE": "plain"}),
    "peermr-up": Contender("on_datasets", MAIN, environment={"RACE_JOB_FILES": "1"}),
    "dataset": Contender("on_datasets", MAIN),
    "other": Contender("on_peermr", WORKLOADS),
    "floor": Contender("floor", MAIN),
    "same-functions": Contender("same_functions", WITH_RIVALS - {"wordcount_batch"}),
    "plain": Contender("plain", WITH_RIVALS - {"wordcount_batch"}),
    "pool": Contender("pool", MAIN),
    "pyspark": Contender("on_spark", WITH_RIVALS - {"wordcount_batch"}, "pyspark"),
    "dask": Contender("on_dask", WITH_RIVALS - {"wordcount_batch"}, "dask"),
    "ray": Contender("on_ray", HEADLINE, "ray"),
    "duckdb": Contender("on_duckdb", WITH_RIVALS - {"wordcount_batch"}, "duckdb"),
}


def race(workload: str, name: str, arguments: argparse.Namespace) -> Measurement:
    contender = CONTENDERS[name]
    python = arguments.other / ".venv/bin/python" if name == "other" else Path(sys.executable)
    source = WORKLOADS[workload].data(arguments.data, arguments.scale)
    return measure(
        python, contender.module, workload, source, arguments.repeats, contender.environment
    )


def report(workload: str, name: str, measured: dict[str, Measurement]) -> None:
    result, (first_name, first) = measured[name], next(iter(measured.items()))
    line = f"{workload:<16}{name:<19}{result.seconds:7.2f} s"
    if name != "floor":
        line += f" {result.seconds / first.seconds:6.2f}× {result.peak_bytes >> 20:6} MiB in all"
        line += f" {result.largest_bytes >> 20:5} MiB in one process"
    elif ours := measured.get("peermr"):
        line += f" of CPU: {result.seconds / ours.cpu_seconds:.0%} of peermr's"
        line += f" {ours.cpu_seconds:.2f} s"
    print(line, flush=True)
    if "floor" not in (name, first_name) and result.digest != first.digest:
        raise SystemExit(f"{name} and {first_name} disagree: {result.digest}, {first.digest}")


def report_means(results: Results) -> None:
    headline = [results.get(workload, {}) for workload in HEADLINE]
    for name in CONTENDERS:
        if name not in ("peermr", "floor") and all({"peermr", name} <= m.keys() for m in headline):
            mean = statistics.geometric_mean(
                m[name].seconds / m["peermr"].seconds for m in headline
            )
            print(
                f"Over {', '.join(HEADLINE)}, {name} takes {mean:.2f}× the time (geometric mean)."
            )


def parse_arguments() -> argparse.Namespace:
    installed = [name for name, c in CONTENDERS.items() if importlib.util.find_spec(c.needs)]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--contenders", nargs="+", choices=installed)
    add("--other", type=Path, metavar="DIR", help="a checkout, set up: the contender `other`")
    add("--repeats", type=int, default=3, help="runs of which to take the median")
    add("--scale", type=float, default=1, help="size of the data; 10 sorts 3 GB")
    add("--data", type=Path, help="folder in which to keep the data for next time")
    add("--results", type=Path, help="JSON file to add the results to, beside those that it has")
    add("--chart", type=Path, help="PNG file to draw the results in")
    arguments = parser.parse_args()
    if arguments.other:
        arguments.other = arguments.other.resolve()
    elif "other" in (arguments.contenders or ()):
        parser.error("the contender `other` needs --other DIR")
    else:
        installed.remove("other")
    arguments.contenders = arguments.contenders or installed
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results: Results = {}
    if arguments.results and arguments.results.exists():
        results = msgspec.json.decode(arguments.results.read_bytes(), type=Results)
    with tempfile.TemporaryDirectory() as temporary:
        arguments.data = (arguments.data or Path(temporary)).resolve()
        arguments.data.mkdir(parents=True, exist_ok=True)
        for workload in arguments.workloads:
            for name in arguments.contenders:
                if workload in CONTENDERS[name].workloads:
                    results.setdefault(workload, {})[name] = race(workload, name, arguments)
                    report(workload, name, results[workload])
                    if arguments.results:
                        arguments.results.write_bytes(msgspec.json.encode(results))
    print("All results agree.")
    report_means(results)
    if arguments.chart:
        from scripts.benchmarks.chart import draw

        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
