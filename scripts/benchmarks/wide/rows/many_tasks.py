"""What many tasks cost, beside the same job in as few as there are cores."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.row import Row
from scripts.benchmarks.wide.rows.job_files import WORDCOUNT


def word_count(maps: int | str, reducers: int | str) -> str:
    run = (
        "cluster.run('job.py', SOURCE, output=OUTPUT, overwrite=True, "
        f"maps={maps}, reducers={reducers})"
    )
    connected = "import os, peermr\nwith peermr.connect() as cluster:"
    return f"{connected}\n    {run}\n    with timed():\n        {run}"


FEW = {"a task for each core": word_count("os.cpu_count()", "os.cpu_count()")}

ROWS = [
    Row(
        f"{maps:,} maps and {reducers} reducers",
        (1_000, 1_000_000),
        word_count(maps, reducers),
        FEW,
        data.text,
        files={"job.py": WORDCOUNT},
        is_warm=True,
    )
    for maps, reducers in [(64, 64), (2_000, 8)]
]
