"""Time every feature through every interface, beside the fastest thing to use instead.

Run it as `python -m scripts.benchmarks.wide`. The table at the end has the worst ratio first.
Sides take turns, each figure is a median, and all sides must give the same records. Needs Linux.
"""

import argparse
import importlib
import pkgutil
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scripts.benchmarks.wide import rows
from scripts.benchmarks.wide.row import Row
from scripts.benchmarks.wide.timing import Failed, Timing, time_side
from tests.support.orphans import adopt_orphans

OURS, OTHER = "peermr", "the other checkout"
HEADER = f"{'':<46}{'size':>10}{'peermr':>9}{'CPU':>7}{'instead':>9}{'ratio':>7}"


class Line(NamedTuple):
    ratio: float
    text: str


def all_rows() -> Iterator[Row]:
    for module in pkgutil.iter_modules(rows.__path__):
        yield from importlib.import_module(f"{rows.__name__}.{module.name}").ROWS


def source_of(row: Row, size: int, folder: Path) -> Path:
    """The input, made at first use."""
    if row.data is None:
        return folder
    path = folder / f"{row.data.__name__}-{size}{row.suffix}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            row.data(Path(unfinished, path.name), size)
            Path(unfinished, path.name).rename(path)
    return path


def measure(row: Row, size: int, arguments: argparse.Namespace, scratch: Path) -> Line:
    source, python = source_of(row, size, arguments.data), Path(sys.executable)
    sides = {OURS: (python, row.ours)}
    sides |= {name: (python, program) for name, program in row.instead.items()}
    if arguments.other:
        sides[OTHER] = (arguments.other / ".venv/bin/python", row.ours)
    runs: dict[str, list[Timing]] = {name: [] for name in sides}
    for _ in range(arguments.repeats):
        for name in list(runs):
            try:
                runs[name].append(time_side(*sides[name], row, size, source, scratch / "side"))
            except Failed as error:
                if name != OTHER:  # which may lack the feature
                    raise Failed(f"{name} failed: {error}") from None
                del runs[name]
    digests = {name: {run.digest for run in each} for name, each in runs.items()}
    if len(set().union(*digests.values())) > 1:
        raise Failed(f"the results differ: {digests}")
    seconds = {name: median(run.seconds for run in each) for name, each in runs.items()}
    ours, best = seconds[OURS], min(row.instead, key=seconds.__getitem__)
    cpu = "" if row.is_warm else f"{median(run.cpu_seconds for run in runs[OURS]):.2f}"
    text = f"{row.name:<46}{size:>10,}{ours:9.4f}{cpu:>7}{seconds[best]:9.4f}"
    text += f"{ours / seconds[best]:7.2f}  {best}"
    text += "".join(f"; {name} takes {seconds[name]:.3f}" for name in row.instead if name != best)
    if OTHER in seconds:
        text += f"; {OTHER} takes {seconds[OTHER]:.3f}, or {seconds[OTHER] / ours:.2f}×"
    return Line(ours / seconds[best], text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression for the names of the rows")
    add("--size", choices=["small", "large"], help="only each row's first or last size")
    add("--repeats", type=int, default=3)
    add("--other", type=Path, metavar="DIR", help="a checkout, set up, to compare with")
    add("--data", type=Path, help="folder in which to keep the data for next time")
    add("--list", action="store_true", help="only name the rows")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    chosen = [row for row in all_rows() if re.search(arguments.pattern, row.name)]
    if arguments.list:
        print(*(row.name for row in chosen), sep="\n")
        return 0
    which = {"small": slice(1), "large": slice(-1, None), None: slice(None)}[arguments.size]
    adopt_orphans()
    lines, failures = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        arguments.data = (arguments.data or Path(scratch)).resolve()
        arguments.data.mkdir(parents=True, exist_ok=True)
        arguments.other = arguments.other and arguments.other.resolve()
        for row in chosen:
            for size in row.sizes[which]:
                try:
                    lines.append(measure(row, size, arguments, Path(scratch)))
                    print(lines[-1].text, file=sys.stderr)
                except Failed as error:
                    failures += 1
                    print(f"{row.name}, {size:,}: {error}", file=sys.stderr)
    print(f"\n{HEADER}", *(line.text for line in sorted(lines, reverse=True)), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
