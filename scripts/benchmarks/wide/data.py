"""Seeded inputs for the wide benchmark. Each function makes so many records at a path."""

import csv
import gzip
import json
import random
from collections.abc import Iterator
from itertools import accumulate, islice
from pathlib import Path
from typing import Any


def _sentences(count: int) -> Iterator[str]:
    """Eight words each, from 50,000 that are Zipf-distributed."""
    seeded = random.Random(11)
    words = ["".join(seeded.choices("etaoinshrdlu", k=2 + rank % 7)) for rank in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for _ in range(count):
        yield " ".join(seeded.choices(words, cum_weights=weights, k=8)) + "\n"


def _sales(count: int) -> Iterator[dict[str, Any]]:
    pick = random.Random(12).randrange
    for number in range(count):
        yield {
            "id": number,
            "shop": f"shop{pick(1000):03}",
            "day": f"2026-{pick(1, 13):02}-{pick(1, 29):02}",
            "item": f"{('tea', 'lamp, brass', 'rope')[pick(3)]} {pick(5000)}",
            "cents": pick(100_000),
        }


def text(path: Path, count: int) -> None:
    with path.open("w") as file:
        file.writelines(_sentences(count))


def gzipped_text(path: Path, count: int) -> None:
    with gzip.open(path, "wt", compresslevel=4) as file:
        file.writelines(_sentences(count))


def small_files(path: Path, count: int) -> None:
    """Forty lines in each."""
    path.mkdir()
    sentences = _sentences(count)
    for number in range(count // 40):
        (path / f"{number:06}.txt").write_text("".join(islice(sentences, 40)))


def daily_files(path: Path, count: int) -> None:
    """A hundred and one of them."""
    path.mkdir()
    sentences = _sentences(count)
    for number in range(101):
        (path / f"{number:06}.txt").write_text("".join(islice(sentences, count // 101)))


def readings(path: Path, count: int) -> None:
    """Lines of a sensor, a second and a measured number."""
    pick = random.Random(13).randrange
    with path.open("w") as file:
        file.writelines(f"s{pick(1000)} {pick(10**7)} {pick(4000) / 4}\n" for _ in range(count))


def sales_csv(path: Path, count: int) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(next(_sales(1))))
        writer.writeheader()
        writer.writerows(_sales(count))


def sales_jsonl(path: Path, count: int) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(sale) + "\n" for sale in _sales(count))


def sales_parquet(path: Path, count: int) -> None:
    """As pyarrow writes it by default: a million rows are one row group."""
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(_sales(count))), path)


def shop_tables(path: Path, count: int) -> None:
    """`orders.parquet`, and `customers.parquet` with a tenth as many rows, both in no order."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    seeded, customers = np.random.default_rng(14), count // 10

    def names(prefix: str, kinds: int, rows: int) -> Any:
        return pa.array([f"{prefix} {n}" for n in range(kinds)]).take(seeded.choice(kinds, rows))

    path.mkdir()
    orders = {
        "id": seeded.permutation(count),
        "customer": seeded.integers(0, customers, count),
        "shop": names("shop", 1000, count),
        "item": names("item", 50_000, count),
        "cents": seeded.integers(0, 100_000, count),
        "weight": seeded.random(count),
    }
    pyarrow.parquet.write_table(pa.table(orders), path / "orders.parquet")
    people = {"customer": seeded.permutation(customers), "city": names("city", 3000, customers)}
    pyarrow.parquet.write_table(pa.table(people), path / "customers.parquet")
