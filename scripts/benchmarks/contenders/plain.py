"""One plain process, written by hand for each workload, with everything in memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from scripts.benchmarks.contenders.common import as_line, files_of, time_runs
from scripts.benchmarks.workloads import WORKLOADS

Totals = dict[tuple[str, int], list[int]]


class Script(NamedTuple):
    """In two halves, so that pool.py can run the first in its workers."""

    digest: Callable[[Iterable[str]], Any]
    report: Callable[[Any], Iterable[str]]


def count_words(lines: Iterable[str]) -> Counter[str]:
    return Counter(chain.from_iterable(map(str.split, lines)))


def report_counts(counts: Counter[str]) -> Iterable[str]:
    return (f"{word}\t{counts[word]}\n" for word in sorted(counts))


def sort_lines(lines: Iterable[str]) -> list[str]:
    return sorted(lines, key=lambda line: line.partition("\t")[0])


def group_durations(lines: Iterable[str]) -> dict[str, list[int]]:
    durations = defaultdict(list)
    for line in lines:
        user, _, seconds = line.split("\t")
        durations[user].append(int(seconds))
    return durations


def report_medians(durations: dict[str, list[int]]) -> Iterable[str]:
    for user in sorted(durations):
        yield f"{user}\t{len(durations[user])} {median(durations[user]):.1f}\n"


def no_visits() -> list[int]:
    return [0, 0]


def total_visits(lines: Iterable[str]) -> Totals:
    totals: Totals = defaultdict(no_visits)
    for line in lines:
        user, page, seconds = line.split("\t")
        total = totals[page, int(user[-2:])]
        total[0] += 1
        total[1] += int(seconds)
    return totals


def report_totals(totals: Totals) -> Iterable[str]:
    return (as_line(key, totals[key]) + "\n" for key in sorted(totals))


SCRIPTS = {
    "wordcount": Script(count_words, report_counts),
    "sort": Script(sort_lines, iter),
    "group": Script(group_durations, report_medians),
    "grep": Script(lambda lines: (line for line in lines if "xyz" in line), iter),
    "tuples": Script(total_visits, report_totals),
}


def write(output: Path, lines: Iterable[str]) -> None:
    output.mkdir()
    with open(output / "part-0", "w", encoding="utf-8") as file:
        file.writelines(lines)


def _opened(source: Path) -> Iterator[Iterable[str]]:
    for path in files_of(source):
        with open(path, encoding="utf-8") as file:
            yield file


def run(workload: str, source: Path, output: Path) -> None:
    script = SCRIPTS[WORKLOADS[workload].job]
    write(output, script.report(script.digest(chain.from_iterable(_opened(source)))))


if __name__ == "__main__":
    time_runs(run)
