"""One plain process, written by hand for each workload, with everything in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from statistics import median

from scripts.benchmarks.contenders.common import as_line, files_of, time_runs
from scripts.benchmarks.workloads import WORKLOADS


def wordcount(lines: Iterable[str]) -> Iterable[str]:
    counts = Counter(chain.from_iterable(map(str.split, lines)))
    return (f"{word}\t{counts[word]}\n" for word in sorted(counts))


def sort(lines: Iterable[str]) -> Iterable[str]:
    return sorted(lines, key=lambda line: line.partition("\t")[0])


def group(lines: Iterable[str]) -> Iterable[str]:
    durations = defaultdict(list)
    for line in lines:
        user, _, seconds = line.split("\t")
        durations[user].append(int(seconds))
    for user in sorted(durations):
        yield f"{user}\t{len(durations[user])} {median(durations[user]):.1f}\n"


def grep(lines: Iterable[str]) -> Iterable[str]:
    return (line for line in lines if "xyz" in line)


def tuples(lines: Iterable[str]) -> Iterable[str]:
    totals: dict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0])
    for line in lines:
        user, page, seconds = line.split("\t")
        total = totals[page, int(user[-2:])]
        total[0] += 1
        total[1] += int(seconds)
    return (as_line(key, totals[key]) + "\n" for key in sorted(totals))


def _opened(source: Path) -> Iterator[Iterable[str]]:
    for path in files_of(source):
        with open(path, encoding="utf-8") as file:
            yield file


def run(workload: str, source: Path, output: Path) -> None:
    script = globals()[WORKLOADS[workload].job.removesuffix("_batch")]
    output.mkdir()
    with open(output / "part-0", "w", encoding="utf-8") as file:
        file.writelines(script(chain.from_iterable(_opened(source))))


if __name__ == "__main__":
    time_runs(run)
