"""What the programs of all contenders share. Each is run as `-m MODULE WORKLOAD INPUT OUTPUT N`."""

import importlib
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from scripts.benchmarks.workloads import WORKLOADS


def job_of(workload: str) -> ModuleType:
    return importlib.import_module(f"scripts.benchmarks.jobs.{WORKLOADS[workload].job}")


def files_of(source: Path) -> list[Path]:
    return sorted(source.iterdir()) if source.is_dir() else [source]


def as_line(key: Any, value: Any) -> str:
    """A pair as peermr's text format has it."""
    if key is None:
        return str(value)
    if type(key) is tuple:
        return f"{json.dumps(key)}\t{json.dumps(value)}"
    return f"{key}\t{value}"


def report_run(seconds: float, cpu_seconds: float) -> None:
    print(seconds, cpu_seconds, flush=True)


def time_runs(
    run: Callable[[str, Path, Path], None], settle: Callable[[], None] = lambda: None
) -> None:
    """Report each run. Whatever was started before this call is not counted.

    The CPU time is that of this process, and of the children that `run` and `settle` wait for.
    """
    workload, source, output, repeats = sys.argv[1:]
    for _ in range(int(repeats)):
        shutil.rmtree(output, ignore_errors=True)
        cpu_before, started = sum(os.times()[:4]), time.perf_counter()
        run(workload, Path(source), Path(output))
        seconds = time.perf_counter() - started
        settle()
        report_run(seconds, sum(os.times()[:4]) - cpu_before)
