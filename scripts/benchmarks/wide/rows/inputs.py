"""Kinds of input."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import duckdb, loop
from scripts.benchmarks.wide.row import job_rows
from scripts.benchmarks.wide.rows.job_files import SIZES, WORDCOUNT

TOTALS = """
def mapper(key, sale):
    yield sale["shop"], int(sale["cents"])

def reducer(shop, cents):
    yield shop, sum(cents)

combiner = reducer
"""
IN_SQL = duckdb("SELECT shop, sum(cents) FROM '{SOURCE}' GROUP BY shop")
FILTER = """
def mapper(key, sale):
    if sale["cents"] < 10_000:
        yield None, sale
"""

ROWS = [
    *job_rows("small files", WORDCOUNT, data.small_files, (400_000,), loop()),
    *job_rows(
        "one .gz",
        WORDCOUNT,
        data.gzipped_text,
        SIZES,
        loop("gzip.open(SOURCE, 'rt')", "import gzip"),
        suffix=".gz",
    ),
    *job_rows(
        "CSV group-by", TOTALS, data.sales_csv, SIZES, IN_SQL, suffix=".csv", input_format="csv"
    ),
    *job_rows(
        "JSONL group-by",
        TOTALS,
        data.sales_jsonl,
        SIZES,
        IN_SQL,
        suffix=".jsonl",
        input_format="jsonl",
    ),
    *job_rows("Parquet group-by", TOTALS, data.sales_parquet, SIZES, IN_SQL, suffix=".parquet"),
    *job_rows(
        "Parquet filter",
        FILTER,
        data.sales_parquet,
        SIZES,
        duckdb("FROM '{SOURCE}' WHERE cents < 10000", "part.parquet", "FORMAT parquet"),
        suffix=".parquet",
        output_format="parquet",
    ),
]
