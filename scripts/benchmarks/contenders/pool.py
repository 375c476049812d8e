"""`multiprocessing.Pool` by hand: two workers digest pieces of the file, and the parent merges."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import chain, pairwise
from multiprocessing import Pool
from pathlib import Path
from typing import Any

from scripts.benchmarks.contenders import plain
from scripts.benchmarks.contenders.common import time_runs

WORKERS = 2
PIECES = 4


def _add_counts(pieces: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for piece in pieces:
        total.update(piece)
    return total


def _join_lists(pieces: Iterable[dict[str, list[int]]]) -> dict[str, list[int]]:
    joined = defaultdict(list)
    for user, durations in chain.from_iterable(map(dict.items, pieces)):
        joined[user] += durations
    return joined


def _add_totals(pieces: Iterable[plain.Totals]) -> plain.Totals:
    totals = defaultdict(plain.no_visits)
    for key, (visits, seconds) in chain.from_iterable(map(dict.items, pieces)):
        totals[key][0] += visits
        totals[key][1] += seconds
    return totals


MERGES = {
    "wordcount": _add_counts,
    "sort": lambda pieces: plain.sort_lines(chain.from_iterable(pieces)),  # merges sorted runs
    "group": _join_lists,
    "tuples": _add_totals,
}


def _digest_piece(workload: str, source: Path, span: tuple[int, int]) -> Any:
    with source.open("rb") as file:
        file.seek(span[0])
        data = file.read(span[1] - span[0])
    return plain.SCRIPTS[workload].digest(io.TextIOWrapper(io.BytesIO(data), "utf-8"))


def run(workload: str, source: Path, output: Path) -> None:
    size, borders = source.stat().st_size, [0]
    with source.open("rb") as file:
        for piece in range(1, PIECES + 1):
            file.seek(size * piece // PIECES)
            file.readline()
            borders.append(file.tell())
    with Pool(WORKERS) as pool:
        pieces = pool.imap(partial(_digest_piece, workload, source), pairwise(borders))
        plain.write(output, plain.SCRIPTS[workload].report(MERGES[workload](pieces)))


if __name__ == "__main__":
    time_runs(run)
