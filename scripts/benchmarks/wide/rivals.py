"""Programs that many rows race against."""

from textwrap import dedent, indent


def timing(body: str, before: str = "") -> str:
    """A program whose `body` counts in a warm row. In a cold one all of it counts."""
    return f"{dedent(before)}\nwith timed():\n{indent(dedent(body), '    ')}"


def loop(records: str = "by_hand.lines()", imports: str = "") -> dict[str, str]:
    """The job's functions in one process, on the records that this expression gives."""
    return {"a loop": timing(f"by_hand.loop({records})", f"import by_hand, job\n{imports}")}


def pool(processes: int | None = None) -> dict[str, str]:
    return {"Pool": timing(f"by_hand.pool({processes})", "import by_hand, job")}


def duckdb(query: str, name: str = "part", options: str = "") -> dict[str, str]:
    """`query` reads '{SOURCE}'. Its rows are written with tabs between their cells."""
    options = options or "HEADER false, DELIMITER '\t', QUOTE ''"
    copy = f"COPY ({query}) TO '{{OUTPUT}}/{name}' ({options})"
    return {"DuckDB": timing(f"duckdb.sql(f{copy!r})", "import duckdb, os\nos.mkdir(OUTPUT)")}


BY_HAND = loop() | pool()
