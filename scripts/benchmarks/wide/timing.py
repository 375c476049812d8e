"""Running one side of a row once: its times, and a digest of what it left."""

import gzip
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from scripts.benchmarks.contenders.on_peermr import await_orphans
from scripts.benchmarks.wide.row import Command, Row

HELPERS = ("prelude.py", "by_hand.py")


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float  # of all its processes, from start to end, in a warm row too
    digest: tuple[int, int]


def time_side(
    python: Path, side: str | Command, row: Row, size: int, source: Path, folder: Path
) -> Timing:
    """`folder` is made anew for it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    output = folder / "output"
    for name in HELPERS:
        shutil.copy(Path(__file__).with_name(name), folder)
    for name, text in row.files.items():
        (folder / name).write_text(text)
    if isinstance(side, Command):
        arguments = ["-m", "peermr", "run", "job.py", source, "-o", output, "--nodes=1"]
        arguments += side.flags
    else:
        (folder / "program.py").write_text(f"from prelude import *\n{side}\n")
        arguments = ["program.py", source, output, str(size)]
    with (folder / "log").open("w") as log:
        cpu_before, started = sum(os.times()[2:4]), time.perf_counter()
        status = subprocess.call([python, *arguments], cwd=folder, stdout=log, stderr=log)
        seconds = time.perf_counter() - started
    await_orphans()
    if status:
        raise Failed((folder / "log").read_text()[-2000:])
    if row.is_warm:
        seconds = float((folder / "seconds").read_text())
    return Timing(seconds, sum(os.times()[2:4]) - cpu_before, _digest(output))


def _digest(output: Path) -> tuple[int, int]:
    """The number of records and the sum of their checksums, which no order or partition changes."""
    count = total = 0
    for path in output.rglob("*"):
        if path.is_file() and not path.name.startswith(("_", ".")):
            folder = crc32(bytes(path.parent.relative_to(output)))
            if path.suffix == ".parquet":
                rows, hashes = _parquet_digest(path, folder)
                count, total = count + rows, total + hashes
                continue
            for record in _records(path):
                count, total = count + 1, total + crc32(record, folder)
    if not count:
        raise Failed("it left no records")
    return count, total


def _parquet_digest(path: Path, folder: int) -> tuple[int, int]:
    import duckdb

    rows = "read_parquet($1, hive_partitioning = false) AS each"
    query = f"SELECT count(*), coalesce(sum(hash(each::VARCHAR, $2::BIGINT)), 0) FROM {rows}"
    return duckdb.execute(query, [str(path), folder]).fetchone()


def _records(path: Path) -> Iterator[bytes]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        if path.suffix == ".csv":
            file.readline()  # each part repeats the header
        for line in file:
            yield repr(json.loads(line)).encode() if path.suffix == ".jsonl" else line.rstrip()
