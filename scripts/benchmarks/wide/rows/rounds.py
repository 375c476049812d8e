"""Many small jobs on one connection, beside a Pool that has forked with all that they need."""

from scripts.benchmarks.wide.row import Row

ROUNDS = """
import numpy as np, pandas as pd

{data}
shift = 0

def work(n, shift):
    return {expression} + shift
{opening}
one_round()
with timed(20):
    for shift in range(20):
        results = one_round()
write_lines(results)
"""
BY_POOL = """
from multiprocessing import Pool

pool = Pool()
one_round = lambda: pool.starmap(work, [(n, shift) for n in range(8)])
"""
BY_MAP = """
import peermr

cluster = peermr.connect()
{sharing}
one_round = lambda: list(cluster.map(lambda n: work(n, shift), range(8)))
"""
BY_FILE = """
import peermr

cluster = peermr.connect()

def one_round():
    result = cluster.run("job.py", peermr.items(range(8)), params={"shift": shift})
    return [value for _, value in result]
"""
JOB = """
import pandas as pd, peermr

def mapper(index, n):
    yield index, int(pd.Series([n]).sum()) + peermr.task().params["shift"]
"""
PANDAS = "int(pd.Series([n]).sum())"
ARRAY, TABLE = "data = np.arange(SIZE // 8)", "data = {str(n): n for n in range(SIZE)}"


def rounds_row(name: str, size: int, data: str, expression: str, *, shares: bool = False) -> Row:
    pool = ROUNDS.format(data=data, expression=expression, opening=BY_POOL)
    opening = BY_MAP.format(sharing="data = cluster.share(data)" if shares else "")
    expression = expression.replace("data", "data.value") if shares else expression
    ours = ROUNDS.format(data=data, expression=expression, opening=opening)
    return Row(f"rounds: {name}", (size,), ours, {"Pool": pool}, is_warm=True)


ROWS = [
    rounds_row("a map that imports pandas", 8, "", PANDAS),
    Row(
        "rounds: a job file that imports pandas",
        (8,),
        ROUNDS.format(data="", expression=PANDAS, opening=BY_FILE),
        {"Pool": ROUNDS.format(data="", expression=PANDAS, opening=BY_POOL)},
        files={"job.py": JOB},
        is_warm=True,
    ),
    rounds_row("a global array", 100_000_000, ARRAY, "int(data[n])"),
    rounds_row("a shared array", 100_000_000, ARRAY, "int(data[n])", shares=True),
    rounds_row("a global dict", 1_000_000, TABLE, "data[str(n)]"),
    rounds_row("a shared dict", 1_000_000, TABLE, "data[str(n)]", shares=True),
]
