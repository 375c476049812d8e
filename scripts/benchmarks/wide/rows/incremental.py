"""Incremental runs, beside a plain run on the same files.

With a slow mapper, a first run should take at most 1.15 times as long as that, and a run with one
new file of a hundred and one at most 0.05 times.
"""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.row import MakeData, Row
from scripts.benchmarks.wide.rows.job_files import WORDCOUNT

SLOW = """
import hashlib

def mapper(offset, line):
    yield hashlib.pbkdf2_hmac("sha256", line.encode(), b"", 10_000).hex()[:2], 1

def reducer(start, counts):
    yield start, sum(counts)
"""
JOB = "cluster.run('job.py', files, output=OUTPUT, **options)"
DAYS = (
    "cluster.read(files).map(lambda line: {'day': peermr.task().input_path[-10:-4], 'line': line})"
    ".write(OUTPUT, partition_by='day', output_format='parquet', **options)"
)


def program(run: str, *, incremental: bool, after_a_run: bool = False) -> str:
    """The file that is new lies in the middle. Each run starts a node of its own."""
    return f"""
import glob, peermr
def run(files, options={{"incremental": {incremental}}}):
    with peermr.connect() as cluster:
        {run}
files = sorted(glob.glob(SOURCE + "/*"))
if {after_a_run}:
    run(files[: len(files) // 2] + files[len(files) // 2 + 1 :])
with timed():
    run(files)
"""


def rows(name: str, run: str, job: str, make: MakeData, size: int) -> list[Row]:
    plain = {"a plain run": program(run, incremental=False)}
    return [
        Row(
            f"incremental, {name} / {when}",
            (size,),
            program(run, incremental=True, after_a_run=when == "one new file"),
            plain,
            make,
            files={"job.py": job},
            is_warm=True,
        )
        for when in ("first run", "one new file")
    ]


ROWS = [
    *rows("a slow mapper", JOB, SLOW, data.daily_files, 20_200),
    *rows("a word count", JOB, WORDCOUNT, data.daily_files, 2_020_000),
    *rows("a folder a day", DAYS, "", data.daily_files, 2_020_000),
    *rows("20,000 files", JOB, WORDCOUNT, data.small_files, 800_000),
]
