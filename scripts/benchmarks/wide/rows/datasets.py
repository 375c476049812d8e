"""Datasets on a running cluster: tables beside DuckDB and Dask, and DataFrames beside pandas."""

import os
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import timing
from scripts.benchmarks.wide.row import Row

TABLE_SIZES = (1_000_000, 10_000_000)
ON_PEERMR = """
import peermr, pyarrow.compute as pc

cluster = peermr.connect()

def work():
    orders = cluster.read(f"{{SOURCE}}/orders.parquet")
    customers = cluster.read(f"{{SOURCE}}/customers.parquet")
    ({}).write(OUTPUT, output_format="parquet", overwrite=True, **options)
"""
ON_DUCKDB = """
import duckdb, os

os.mkdir(OUTPUT)
for name in ("orders", "customers"):
    duckdb.sql(f"CREATE VIEW {{name}} AS FROM '{{SOURCE}}/{{name}}.parquet'")

def work():
    duckdb.sql(f"COPY ({}) TO '{{OUTPUT}}/part.parquet'")
"""
# Its threads are quicker here than its processes, and open no port.
ON_DASK = """
import dask.dataframe as dd

def work():
    orders = dd.read_parquet(f"{{SOURCE}}/orders.parquet", split_row_groups=True)
    customers = dd.read_parquet(f"{{SOURCE}}/customers.parquet")
    ({}).to_parquet(OUTPUT, write_index=False, overwrite=True)
"""
FRAME = """
import numpy as np, pandas as pd

numbers = np.arange(SIZE)
frame = pd.DataFrame({"id": numbers, "shop": [f"shop {n % 1000}" for n in range(SIZE)],
                      "price": numbers / 4})

def taxed(row):
    return {**row, "taxed": row["price"] * 1.25}

def all_taxed(frame):
    return frame.assign(taxed=frame.price * 1.25)
"""
CONNECT = "import peermr\ncluster = peermr.connect()\n"


def twice(program: str, after: str = "") -> str:
    """Each side's first run is not timed."""
    return timing("result = work()", f"{dedent(program)}\nwork()") + f"\n{after}"


def table_row(name: str, ours: str, query: str, on_dask: str, **options: object) -> Row:
    instead = {"DuckDB": twice(ON_DUCKDB.format(query))}
    if find_spec("dask"):
        instead["Dask"] = twice(ON_DASK.format(on_dask))
    program = twice(f"options = {options!r}\n{ON_PEERMR.format(ours)}")
    return Row(f"dataset: {name}", TABLE_SIZES, program, instead, data.shop_tables, is_warm=True)


def totals_row(name: str, key: str) -> Row:
    totals = "total=('cents', 'sum'), most=('weight', 'max')"
    return table_row(
        name,
        f"orders.group_by({key!r}).aggregate({totals})",
        f"SELECT {key}, sum(cents)::BIGINT AS total, max(weight) AS most FROM orders GROUP BY ALL",
        f"orders.groupby({key!r}).agg({totals}).reset_index()",
    )


def frame_row(name: str, ours: str, instead: dict[str, str]) -> Row:
    def program(expression: str, opening: str) -> str:
        work = f"{FRAME}{opening}\ndef work():\n    return {expression}"
        return twice(work, "write_lines([result.taxed.sum(), *result.iloc[-1]])")

    opening = "from multiprocessing import Pool\npool = Pool()"
    rivals = {rival: program(expression, opening) for rival, expression in instead.items()}
    return Row(f"DataFrame: {name}", (1_000_000,), program(ours, CONNECT), rivals, is_warm=True)


def long_text(path: Path, size: int) -> None:
    """Lines at its start, and then a hole that takes no disk."""
    data.text(path, 100_000)
    os.truncate(path, size)


BY_POOL = {"Pool": "pd.DataFrame(pool.map(taxed, frame.to_dict('records')))"}
ROWS = [
    table_row(
        "filter",
        "orders.map_batches(lambda t: t.filter(pc.less(t['cents'], 50_000)), batch_format='arrow')",
        "FROM orders WHERE cents < 50000",
        "orders[orders.cents < 50_000]",
    ),
    totals_row("group-by, few keys", "shop"),
    totals_row("group-by, many keys", "customer"),
    table_row(
        "join",
        "orders.join(customers, on='customer')",
        "SELECT orders.*, city FROM orders JOIN customers USING (customer)",
        "orders.merge(customers, on='customer')",
    ),
    table_row("sort", "orders.sort('id')", "FROM orders ORDER BY id", "orders.sort_values('id')"),
    frame_row(
        "a job on its items",
        "cluster.run(peermr.Job(mapper=lambda n, row: [(None, taxed(row))]), peermr.items(frame))"
        ".to_pandas()",
        BY_POOL,
    ),
    frame_row("cluster.map", "pd.DataFrame(cluster.map(taxed, frame))", BY_POOL),
    frame_row("a dataset's map", "cluster.dataset(frame).map(taxed).to_pandas()", BY_POOL),
    frame_row(
        "map_batches",
        "cluster.dataset(frame).map_batches(all_taxed, batch_format='pandas').to_pandas()",
        {"Pool": "pd.concat(pool.map(all_taxed, [frame[: SIZE // 2], frame[SIZE // 2 :]]))"},
    ),
    Row(
        "dataset: take(5)",
        (10_000_000_000,),
        twice(f"{CONNECT}work = lambda: cluster.read(SOURCE).take(5)", "write_lines(result)"),
        {
            "head": twice(
                "import subprocess\nwork = lambda: subprocess.getoutput(f'head -5 {SOURCE}')",
                "write_lines([result])",
            )
        },
        long_text,
        is_warm=True,
    ),
]
