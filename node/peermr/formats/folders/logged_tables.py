"""Delta Lake, Hudi and Iceberg tables, in which only a log says which files hold the present rows.

Their folders also hold deleted and replaced rows, so they must not be read as they lie.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

ICEBERG_LOG, ICEBERG_DATA = "metadata", "data"

_LOG = re.compile(
    r"(?:^|/)(?:(?P<Delta_Lake>_delta_log)|(?P<Hudi>\.hoodie)"
    rf"|(?P<Iceberg>{ICEBERG_LOG}/[^/]+\.metadata\.json(?:\.gz)?))(?:/|$)"
)


def logged_tables(paths: Iterable[str]) -> dict[str, str]:
    """By its folder, the kind of each table whose log is among the paths."""
    return {
        path[: found.start()]: str(found.lastgroup).replace("_", " ")
        for path in paths
        if (found := _LOG.search(path))
    }


def describe_logged_table(files: Iterable[str], kinds: Mapping[str, str]) -> str | None:
    """Why the files cannot be read, if any lies in one of the `logged_tables`."""
    for file in files if kinds else ():
        for folder in folders_above(file):
            if kind := kinds.get(folder):
                return (
                    f"{folder} is a table in {kind} format, which peermr does not read: its files "
                    "may also hold deleted and replaced rows; export it as plain Parquet, or give "
                    f"each of its current files as an input, as {kind} lists them"
                )
    return None


def folders_above(path: str) -> Iterator[str]:
    return (path[: slash.start()] for slash in re.finditer("/", path))
