"""Kinds of input."""

import gzip
import tarfile
import tempfile
from pathlib import Path
from textwrap import dedent

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import duckdb, loop, timing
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
SLOW = """
import time

def mapper(key, record):
    time.sleep(0.02)
    yield "records", 1

def reducer(key, counts):
    yield key, sum(counts)
"""
PARQUET_ROWS = "(row for b in pq.ParquetFile(SOURCE).iter_batches() for row in b.to_pylist())"


def tar_of_text(path: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path, "w") as archive:
        data.text(member := Path(folder, "text"), count)
        archive.add(member, member.name)


def gzipped_csv(path: Path, count: int) -> None:
    data.sales_csv(path, count)
    path.write_bytes(gzip.compress(path.read_bytes(), 4))


def threads(records: str, imports: str) -> dict[str, str]:
    """The slow job on 16 threads."""
    body = f"""
        with ThreadPoolExecutor(16) as pool:
            done = pool.map(lambda record: len(list(job.mapper(0, record))), {records})
        os.mkdir(OUTPUT)
        pathlib.Path(OUTPUT, "part").write_text(f"records\\t{{sum(done)}}\\n")
    """
    before = (
        f"import job, os, pathlib\nfrom concurrent.futures import ThreadPoolExecutor\n{imports}"
    )
    return {"16 threads": timing(dedent(body), before)}


ROWS = [
    *job_rows(
        "one tar",
        WORDCOUNT,
        tar_of_text,
        SIZES,
        loop("io.TextIOWrapper(tarfile.open(SOURCE).extractfile('text'))", "import io, tarfile"),
        suffix=".tar",
    ),
    *job_rows(
        "CSV in a .gz", TOTALS, gzipped_csv, SIZES, IN_SQL, suffix=".csv.gz", input_format="csv"
    ),
    *job_rows(
        "slow mapper on a .gz",
        SLOW,
        data.gzipped_text,
        (1600,),
        threads("gzip.open(SOURCE, 'rt')", "import gzip"),
        suffix=".gz",
        slots=16,
    ),
    *job_rows(
        "slow mapper on a row group",
        SLOW,
        data.sales_parquet,
        (1600,),
        threads(PARQUET_ROWS, "import pyarrow.parquet as pq"),
        suffix=".parquet",
        slots=16,
    ),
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
