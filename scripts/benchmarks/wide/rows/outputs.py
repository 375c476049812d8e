"""Ways to write a result."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import timing
from scripts.benchmarks.wide.row import job_rows

SIZES = (1_000, 1_000_000)

EMIT = """
import peermr

def mapper(offset, line):
    sensor, second, value = line.split()
    peermr.emit(f"sensor={int(sensor[1:]) % FOLDERS}", second, value)
"""
EMIT_IN_REDUCER = """
import peermr

def mapper(offset, line):
    sensor, second, value = line.split()
    yield second, (sensor, value)

def reducer(second, readings):
    for sensor, value in readings:
        peermr.emit(f"sensor={int(sensor[1:]) % FOLDERS}", second, value)
"""


def emit_rows(name: str, job: str, folders: int) -> list:
    by_hand = timing(
        f"""
        folders = defaultdict(list)
        for line in by_hand.lines():
            sensor, second, value = line.split()
            folders[f"sensor={{int(sensor[1:]) % {folders}}}"].append(f"{{second}}\\t{{value}}")
        for folder, lines in folders.items():
            write_lines(lines, f"{{folder}}/part")
        """,
        "import by_hand\nfrom collections import defaultdict",
    )
    job = job.replace("FOLDERS", str(folders))
    return job_rows(f"{name} to {folders} folders", job, data.readings, SIZES, {"a loop": by_hand})


AS_ROWS = """
def mapper(offset, line):
    sensor, second, value = line.split()
    yield None, {"sensor": sensor, "second": int(second), "value": float(value)}
"""


def format_rows(name: str, imports: str, write: str, **keywords: str) -> list:
    """`write` has the job's `rows`."""
    rows = "rows = (row for line in by_hand.lines() for _, row in job.mapper(0, line))"
    program = timing(f"{rows}\n{write}", f"import by_hand, job, os, {imports}\nos.mkdir(OUTPUT)")
    return job_rows(name, AS_ROWS, data.readings, SIZES, {"a loop": program}, **keywords)


ROWS = [
    *emit_rows("emit", EMIT, 10),
    *emit_rows("emit", EMIT, 1000),
    *emit_rows("a reducer's emit", EMIT_IN_REDUCER, 100),
    *format_rows(
        "write JSONL",
        "json",
        "write_lines(map(json.dumps, rows), 'part.jsonl')",
        output_format="jsonl",
    ),
    *format_rows(
        "write CSV",
        "csv",
        "with open(f'{OUTPUT}/part.csv', 'w', newline='') as file:\n"
        "    writer = csv.DictWriter(file, ['sensor', 'second', 'value'])\n"
        "    writer.writeheader()\n"
        "    writer.writerows(rows)",
        output_format="csv",
    ),
    *format_rows(
        "write Parquet",
        "pyarrow.parquet",
        "table = pyarrow.Table.from_pylist(list(rows))\n"
        "pyarrow.parquet.write_table(table, f'{OUTPUT}/part.parquet')",
        output_format="parquet",
    ),
    *format_rows(
        "write gzip",
        "gzip, json",
        "with gzip.open(f'{OUTPUT}/part.gz', 'wt', compresslevel=6) as file:\n"
        "    file.writelines(json.dumps(row) + '\\n' for row in rows)",
        output_compression="gz",
    ),
]
