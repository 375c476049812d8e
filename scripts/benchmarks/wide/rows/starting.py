"""Jobs that are all start: their imports, and the processes that they need."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import pool
from scripts.benchmarks.wide.row import Row, job_rows
from scripts.benchmarks.wide.rows.job_files import WORDCOUNT

TEN_CALLS = """
{}

def square(number):
    return number * number

with {} as pool:
    write_lines(pool.map(square, range(SIZE)))
"""
TOPS = {
    "an import of 2 s": "import time\ntime.sleep(2)\n",
    "a job that imports pandas": "import pandas\n",
    "a job that imports scikit-learn": "import sklearn.ensemble\n",
    "a job that imports Polars": "import polars\n",
}

ROWS = [
    Row(
        "connect and ten calls",
        (10,),
        ours=TEN_CALLS.format("import peermr", "peermr.connect()"),
        instead={"Pool": TEN_CALLS.format("import multiprocessing", "multiprocessing.Pool()")},
    ),
    *(
        row
        for name, top in TOPS.items()
        for row in job_rows(name, top + WORDCOUNT, data.text, (1_000,), pool())
    ),
    *job_rows(
        "pandas on 16 slots",
        f"import pandas\n{WORDCOUNT}",
        data.text,
        (100_000,),
        pool(16),
        slots=16,
    ),
]
