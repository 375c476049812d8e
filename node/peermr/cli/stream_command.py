"""`peermr stream`: shell commands as mapper, combiner and reducer."""

from typing import Annotated, Any

from peermr.cli.run_command import flag, launch, with_launch_flags
from peermr.errors import Refused

_NOT_FOR_COMMANDS = (
    "input_format",
    "output_format",
    "delimiter",
    "skip_rows",
    "allow_ragged",
    "rename_duplicates",
    "skip_bad_records",
    "engine",
    "master",
)


# fmt: off
@with_launch_flags(without=_NOT_FOR_COMMANDS)
def stream(
    mapper: Annotated[str, flag(
        "--mapper", "Reads input lines, and writes KEY<TAB>VALUE lines.", "CMD")],
    combiner: Annotated[str | None, flag(
        "--combiner", "Shortens a map's sorted lines, and keeps their keys.", "CMD")] = None,
    reducer: Annotated[str | None, flag(
        "--reducer", "Reads lines sorted by key. Default: none, and no shuffle.", "CMD")] = None,
    files: Annotated[list[str] | None, flag(
        "--file", "A script, file or folder for the commands' folder. Repeatable.",
        "PATH")] = None,
    **flags: Any,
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
    launch(StreamJob(commands, files or (), decodes=flags["encoding"] is not None), **flags)
# fmt: on
