"""`peermr run` from a cold start, with its defaults: each run starts and stops a cluster."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from scripts.benchmarks.contenders.common import time_runs
from scripts.benchmarks.workloads import JOBS, WORKLOADS
from tests.support.orphans import adopt_orphans


def run(workload: str, source: Path, output: Path) -> None:
    job = JOBS / f"{WORKLOADS[workload].job}.py"
    nodes = ["--nodes", os.environ.get("RACE_NODES", "1")]
    subprocess.run(
        [sys.executable, "-m", "peermr", "run", job, source, "-o", output, *nodes], check=True
    )


def await_orphans() -> None:
    """So that their CPU time counts too."""
    with suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    adopt_orphans()
    time_runs(run, await_orphans)
