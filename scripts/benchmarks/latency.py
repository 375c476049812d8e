#!/usr/bin/env python3
"""Measure jobs on small inputs: how soon a light one ends, and whether a slow one fills the slots.

light   a word count of one line and of 2,000, from a cold start and on a running cluster
slow    a mapper that sleeps, on 32 slots, from a cold start and with the default number of maps
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

JOBS = Path(__file__).with_name("jobs")
SLOTS = 32
TURNS = 11
WARM_TURNS = 3

# A program, so that another checkout's Python can run it.
WARM_RUNS = """
import sys, time, peermr
with peermr.connect() as cluster:
    for run in range(21):
        started = time.perf_counter()
        list(cluster.run(*sys.argv[1:]))
        if run:
            print(time.perf_counter() - started)
"""


def time_cold(python: str | Path, job: str, source: Path, *flags: str) -> list[float]:
    command = [python, "-P", "-m", "peermr", "run", JOBS / job, source, "--nodes", "1", *flags]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return [time.perf_counter() - started]


def time_warm(python: str | Path, job: str, source: Path) -> list[float]:
    printed = subprocess.check_output([python, "-P", "-c", WARM_RUNS, JOBS / job, source])
    return list(map(float, printed.split()))


def measure_light(source: Path, other: Path | None) -> None:
    pythons = [sys.executable, *([other / ".venv/bin/python"] if other else [])]
    for lines in (1, 2_000):
        source.write_text("".join(f"to be or not to be {number}\n" for number in range(lines)))
        for name, measure, turns in (("cold", time_cold, TURNS), ("warm", time_warm, WARM_TURNS)):
            times: list[list[float]] = [[] for _ in pythons]
            for _ in range(turns):  # in turns, so that drift hits both alike
                for python, seconds in zip(pythons, times, strict=True):
                    seconds += measure(python, "wordcount.py", source)
            ours, *others = map(median, times)
            compared = [f"  {ours / each:.2f}× the other's {each:.3f} s" for each in others]
            print(f"{lines:5,} line(s), {name}: {ours:.3f} s", *compared, flush=True)


def measure_slow(source: Path) -> None:
    def seconds_for(lines: int, sleep_seconds: float) -> float:
        source.write_text(f"{sleep_seconds}\n" * lines)
        flags = "--slots", str(SLOTS)
        return median(time_cold(sys.executable, "slow.py", source, *flags)[0] for _ in range(3))

    start = seconds_for(1, 0)
    for lines, sleep_seconds in ((2_000, 0.016), (32, 1.0)):
        seconds, ideal = seconds_for(lines, sleep_seconds), lines * sleep_seconds / SLOTS
        print(
            f"{lines:5,} lines at {sleep_seconds:g} s on {SLOTS} slots: {seconds:.2f} s,",
            f"which is {(seconds - start) / ideal:.2f}× the ideal plus a start of {start:.2f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["light", "slow"], help="default: both")
    parser.add_argument(
        "--other", type=Path, metavar="DIR", help="for light: a checkout, set up, to compare with"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part != "slow":
            measure_light(Path(folder, "input.txt"), arguments.other)
        if arguments.part != "light":
            measure_slow(Path(folder, "input.txt"))


if __name__ == "__main__":
    main()
