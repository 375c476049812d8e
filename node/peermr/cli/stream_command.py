"""`peermr stream`: shell commands as mapper, combiner and reducer."""

from typing import Any

import click

from peermr.cli.job_flags import with_job_flags
from peermr.cli.run_command import launch
from peermr.errors import Refused


@with_job_flags("stream")
@click.command()
@click.option(
    "--mapper",
    metavar="CMD",
    required=True,
    help="Reads input lines, and writes KEY<TAB>VALUE lines.",
)
@click.option(
    "--combiner", metavar="CMD", help="Shortens a map's sorted lines, and keeps their keys."
)
@click.option(
    "--reducer", metavar="CMD", help="Reads lines sorted by key. Default: none, and no shuffle."
)
@click.option(
    "--file",
    "files",
    metavar="PATH",
    multiple=True,
    help="A script, file or folder for the commands' folder. Repeatable.",
)
@click.option(
    "-D",
    "settings",
    metavar="K=V",
    multiple=True,
    help="One of Hadoop's settings, or a variable: the same as --param. Repeatable.",
)
@click.option(
    "--partitioner", metavar="CLASS", help="As in Hadoop; only KeyFieldBasedPartitioner is known."
)
def stream(
    mapper: str,
    combiner: str | None,
    reducer: str | None,
    files: tuple[str, ...],
    settings: tuple[str, ...],
    partitioner: str | None,
    **flags: Any,
) -> None:
    """Run shell commands as a job, as Hadoop Streaming does.

    Each command runs in bash, and reads and writes lines. A line's key ends at its first tab.
    The input's bytes are passed as they are, unless --encoding says to read them as text.

    \b
      peermr stream books/ --mapper "tr -s ' ' '\\n'" --reducer "uniq -c"
    """
    from peermr.job.hadoop import PARTITIONER, read_settings
    from peermr.job.stream_job import Commands, StreamJob

    flags["params"] += settings + ((f"{PARTITIONER}={partitioner}",) if partitioner else ())
    hadoop = read_settings(dict(text.split("=", 1) for text in flags["params"] if "=" in text))
    if hadoop.reducers == 0 and reducer is not None:
        raise Refused(
            "with 0 reduce tasks, Hadoop would not run the reducer; leave one of them out"
        )
    for name, number in (("maps", hadoop.maps), ("reducers", hadoop.reducers)):
        if number and flags[name] not in (None, number):
            raise Refused(f"--{name} is {flags[name]}, but Hadoop's setting for it says {number}")
        flags[name] = number or flags[name]
    for name, given in (("--combiner", combiner), ("--reducers", flags["reducers"])):
        if given is not None and reducer is None:
            raise Refused(
                f"{name} needs --reducer: without one, nothing is shuffled. "
                "To keep every line, use --reducer cat"
            )
    commands = Commands(mapper, combiner, reducer, hadoop.keys)
    launch(StreamJob(commands, files), flags)
