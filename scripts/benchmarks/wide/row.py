"""A row of the wide benchmark: one piece of work, done by peermr and by its rivals.

Each side is the text of a program, so that another checkout's Python can run it. A program has the
names of `prelude.py`. All sides of a row must leave the same records in OUTPUT, in any order.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MakeData = Callable[[Path, int], None]


@dataclass(frozen=True)
class Command:
    """`peermr run` on the row's job, with these flags."""

    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    name: str
    sizes: tuple[int, ...]  # each is measured by itself, and is the programs' SIZE
    ours: str | Command
    instead: Mapping[str, str]  # programs, by name; the fastest counts
    data: MakeData | None = None  # makes SOURCE for a size
    suffix: str = ""  # of SOURCE's name
    files: Mapping[str, str] = field(default_factory=dict)  # laid in the programs' folder
    is_warm: bool = False  # each side then times itself, with `timed()`; else its process is timed


def job_rows(
    name: str,
    job: str,
    data: MakeData,
    sizes: tuple[int, ...],
    instead: Mapping[str, str],
    *,
    suffix: str = "",
    slots: int | None = None,
    **keywords: Any,
) -> list[Row]:
    """A job file from a cold start, as a command and from Python, and on a running cluster.

    The rivals get the file as the module `job`. `keywords` are those of `Cluster.run`.
    """
    flags = [f"--{keyword.replace('_', '-')}={value}" for keyword, value in keywords.items()]
    flags += [f"--slots={slots}"] if slots else []
    run = f"cluster.run('job.py', SOURCE, output=OUTPUT, overwrite=True, **{keywords!r})"
    connected = f"import peermr\nwith peermr.connect(slots={slots}) as cluster:\n    {run}"
    again = f"{connected}\n    with timed():\n        {run}"
    common = {"sizes": sizes, "data": data, "suffix": suffix, "files": {"job.py": job}}
    return [
        Row(f"{name} / command", ours=Command(tuple(flags)), instead=instead, **common),
        Row(f"{name} / connect", ours=connected, instead=instead, **common),
        Row(f"{name} / warm", ours=again, instead=instead, is_warm=True, **common),
    ]
