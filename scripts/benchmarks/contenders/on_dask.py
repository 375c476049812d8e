"""Dask on two worker processes, already up, tuned: `Counter` per block, and DataFrame shuffles."""

import csv
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import dask.bag
import dask.dataframe
from dask.distributed import Client, LocalCluster

from scripts.benchmarks.contenders.common import as_line, time_runs

BLOCK = "40MB"


def _count(lines: Iterable[str]) -> Counter[str]:
    return Counter(chain.from_iterable(map(str.split, lines)))


def _add(counters: Iterable[Counter[str]]) -> Counter[str]:
    total, *others = counters
    for other in others:
        total.update(other)
    return total


def _table(source: Path, **columns: str) -> Any:
    return dask.dataframe.read_csv(
        source, sep="\t", names=list(columns), dtype=columns, na_filter=False, blocksize=BLOCK
    )


def _count_and_median(visits: Any) -> Any:
    stats = visits.groupby("user").seconds.agg(["size", "median"])
    return (stats["size"].astype(str) + " " + stats["median"].astype(str)).rename("text")


def _write(output: Path, pairs: Iterable[tuple[Any, Any]]) -> None:
    with open(output / "part-0", "w", encoding="utf-8") as file:
        file.writelines(as_line(key, value) + "\n" for key, value in pairs)


def run(workload: str, source: Path, output: Path) -> None:
    output.mkdir()
    parts = str(output / "part-*")
    as_text = {"sep": "\t", "header": False, "quoting": csv.QUOTE_NONE}
    if workload in ("wordcount", "small_files"):
        if source.is_dir():
            lines = dask.bag.read_text(str(source / "*"), files_per_partition=2_500)
        else:
            lines = dask.bag.read_text(str(source), blocksize=BLOCK)
        counts = lines.reduction(_count, _add).compute()
        _write(output, ((word, counts[word]) for word in sorted(counts)))
    elif workload == "sort":
        table = _table(source, key="string", rest="string")
        table.sort_values("key").to_csv(parts, index=False, **as_text)
    elif workload == "grep":
        lines = dask.bag.read_text(str(source), blocksize=BLOCK)
        _write(output, ((None, line[:-1]) for line in lines.filter(lambda line: "xyz" in line)))
    else:
        visits = _table(source, user="string", page="string", seconds="int64")
        if workload == "group":
            by_user = visits[["user", "seconds"]].shuffle("user")
            by_user.map_partitions(_count_and_median, meta=("text", str)).to_csv(parts, **as_text)
        else:
            visits["cohort"] = visits.user.str[-2:].astype("int64")
            totals = visits.groupby(["page", "cohort"]).seconds.agg(["count", "sum"]).compute()
            _write(output, zip(totals.index.tolist(), totals.values.tolist(), strict=True))


if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        dask.dataframe.from_dict({"a": range(100)}, npartitions=4).shuffle("a").compute()
        time_runs(run)
