"""One plain process that calls the job's own functions, with everything in memory."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks.contenders.common import as_line, files_of, job_of, time_runs


def run(workload: str, source: Path, output: Path) -> None:
    job = job_of(workload)
    pairs = _mapped(job.mapper, source)
    if hasattr(job, "reducer"):
        groups = defaultdict(list)
        for key, value in pairs:
            groups[key].append(value)
        pairs = (pair for key in sorted(groups) for pair in job.reducer(key, groups[key]))
    output.mkdir()
    with open(output / "part-0", "w", encoding="utf-8") as file:
        file.writelines(as_line(key, value) + "\n" for key, value in pairs)


def _mapped(mapper: Any, source: Path) -> Iterator[tuple[Any, Any]]:
    for path in files_of(source):
        with open(path, encoding="utf-8") as file:
            for line in file:
                yield from mapper(None, line.rstrip("\n"))


if __name__ == "__main__":
    time_runs(run)
