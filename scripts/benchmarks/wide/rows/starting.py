"""Jobs that are all start: their imports, and the processes that they need."""

from pathlib import Path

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
ONE_TASK = "def mapper(key, value):\n    yield key, value\n"
NEEDS_FRUIT = '# /// script\n# dependencies = ["fruit"]\n# ///\nimport fruit\n'
ON_WHEELS = """
import os
os.environ.update(UV_FIND_LINKS=str(SOURCE), UV_OFFLINE="1", XDG_CACHE_HOME=f"{{SOURCE}}/cache")
import peermr

with peermr.connect() as cluster:
    cluster.run({!r}, range=SIZE, output=OUTPUT)
"""


def wheels(path: Path, size: int) -> None:
    from tests.packages.wheels import wheel

    wheel(path, "fruit", "1.0")


ROWS = [
    Row(
        "a second run that needs a package",
        (1,),
        ours=ON_WHEELS.format("needing.py"),
        instead={"a job that needs none": ON_WHEELS.format("plain.py")},
        data=wheels,
        files={
            "plain.py": ONE_TASK,
            "needing.py": NEEDS_FRUIT + ONE_TASK,
        },
    ),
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
