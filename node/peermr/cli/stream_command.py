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
def stream(
    mapper: str, combiner: str | None, reducer: str | None, files: tuple[str, ...], **flags: Any
) -> None:
    """Run shell commands as a job, as Hadoop Streaming does.

    Each command runs in bash, and reads and writes lines. A line's key ends at its first tab.
    The input's bytes are passed as they are, unless --encoding says to read them as text.

    \b
      peermr stream books/ --mapper "tr -s ' ' '\\n'" --reducer "uniq -c"
    """
    from peermr.job.stream_job import Commands, StreamJob

    for name, given in (("--combiner", combiner), ("--reducers", flags["reducers"])):
        if given is not None and reducer is None:
            raise Refused(
                f"{name} needs --reducer: without one, nothing is shuffled. "
                "To keep every line, use --reducer cat"
            )
    commands = Commands(mapper, combiner, reducer)
    launch(StreamJob(commands, files), flags)
