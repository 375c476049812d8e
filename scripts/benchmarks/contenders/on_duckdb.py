"""DuckDB's SQL on two threads: no Python functions at all, and so the native limit."""

from pathlib import Path

import duckdb

from scripts.benchmarks.contenders.common import time_runs
from scripts.benchmarks.workloads import WORKLOADS

READ = "read_csv($source, header=false, quote='', escape='', auto_detect=false, {})"
LINES = READ.format("delim='\x01', columns={'line': 'VARCHAR'}")
VISITS = READ.format("delim='\t', columns={'who': 'VARCHAR', 'page': 'VARCHAR', 'seconds': 'INT'}")
QUERIES = {
    "wordcount": f"""
        SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word FROM {LINES})
        WHERE word != '' GROUP BY word ORDER BY word""",
    "sort": f"SELECT line FROM {LINES} ORDER BY line[:10]",
    "group": f"""
        SELECT who, printf('%d %.1f', count(*), median(seconds)) FROM {VISITS}
        GROUP BY who ORDER BY who""",
    "grep": f"SELECT line FROM {LINES} WHERE contains(line, 'xyz')",
    "tuples": f"""
        SELECT printf('["%s", %d]', page, cohort), printf('[%d, %d]', count(*), sum(seconds)::INT8)
        FROM (SELECT *, who[-2:]::INT AS cohort FROM {VISITS})
        GROUP BY page, cohort ORDER BY page, cohort""",
}


def run(workload: str, source: Path, output: Path) -> None:
    output.mkdir()
    query = QUERIES[WORKLOADS[workload].job]
    with duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False}) as database:
        database.execute(
            f"COPY ({query}) TO $part (FORMAT csv, DELIMITER '\t', HEADER false, QUOTE '')",
            {
                "source": str(source / "*" if source.is_dir() else source),
                "part": f"{output}/part-0",
            },
        )


if __name__ == "__main__":
    time_runs(run)
