"""Running one contender on one workload: its time, its memory and a digest of its result."""

import contextlib
import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import psutil

ROOT = Path(__file__).resolve().parents[2]
SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Measurement:
    seconds: float  # the median
    cpu_seconds: float  # the median; without that of an engine that was already up
    peak_bytes: int  # of the whole process tree
    largest_bytes: int  # of any one process in it
    digest: tuple[int, int]


def measure(
    python: Path,
    module: str,
    workload: str,
    source: Path,
    repeats: int,
    environment: dict[str, str],
) -> Measurement:
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        output, log = Path(folder, "output"), Path(folder, "log")
        command = [
            python,
            "-m",
            f"scripts.benchmarks.contenders.{module}",
            workload,
            source,
            output,
        ]
        with log.open("w") as errors:
            process = psutil.Popen(
                [*command, str(repeats)],
                cwd=ROOT,
                env=os.environ | environment,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        peak_bytes, largest_bytes = _watch_memory(process)
        if process.returncode:
            raise SystemExit(f"{module} failed on {workload}:\n{log.read_text()[-3000:]}")
        figures = list(map(float, process.stdout.read().split()))
        seconds, cpu_seconds = statistics.median(figures[::2]), statistics.median(figures[1::2])
        digest = _digest(output, workload == "sort")
        return Measurement(seconds, cpu_seconds, peak_bytes, largest_bytes, digest)


def _watch_memory(process: psutil.Popen) -> tuple[int, int]:
    peak = largest = 0
    while True:
        sizes = [0]
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(each.memory_info().rss)
        peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(SAMPLE_SECONDS)
            return peak, largest


def _digest(output: Path, must_be_sorted: bool) -> tuple[int, int]:
    """The number of lines and the sum of their checksums, which no order or partition changes."""
    count = total = 0
    last = b""
    for part in sorted(output.glob("part-*"), key=lambda part: int(part.stem[5:])):
        with part.open("rb") as file:
            if part.suffix == ".csv":
                file.readline()  # each part repeats the header
            while lines := file.readlines(1 << 22):
                count += len(lines)
                total += sum(map(crc32, lines))
                keys = [last, *(line[:10] for line in lines)] if must_be_sorted else [last]
                if keys != sorted(keys):
                    raise SystemExit(f"{part} is not in order")
                last = keys[-1]
    return count, total
