"""The table of job options. The flags, the keywords, the checks and the refusals follow from it.

To add an option, add an entry to `RunOptions`, use its value in planning.py, and give it a row in
docs/reference.md.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, TypedDict, get_args

import msgspec

from peermr.client.option_kinds import Kind, Pairs, Seconds, Size, Switch, WholeNumber
from peermr.errors import Refused
from peermr.formats import registry
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Id

StrPath = str | os.PathLike[str]

# What runs a job. A stream job is run by "stream" and by one of the first two.
Engine = Literal["cluster", "sequential", "spark", "stream", "testing"]
EVERY_ENGINE: frozenset[Engine] = frozenset(get_args(Engine))
ON_FILES = EVERY_ENGINE - {"testing"}  # which takes a list and gives a list

DEFAULT_MEMORY = "256M"
MAX_SKIPPED = 1_000_000  # each is reported, and the job's outcome must fit in a message

_REFUSALS: dict[Engine, str] = {
    "cluster": "on a cluster",
    "sequential": "with --sequential",
    "spark": "with --engine spark, where Spark decides where and when tasks run",
    "stream": "with `peermr stream`",
    "testing": "with peermr.testing",
}


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    kind: Kind = field(default_factory=Kind)
    engines: frozenset[Engine] = ON_FILES  # those that honour it; the others refuse it
    flag: str = ""  # by default, the keyword with dashes. A switch named --no-X sets X to False.
    short_flag: str | None = None


@dataclass(frozen=True)
class Input:
    """A file, folder, glob, URL or earlier result, with a name or a format of its own.

    A mapper finds the name in `peermr.task().input_name`, which is how a join tells its sides.
    """

    path: StrPath
    name: str | None = None
    format: str | None = None


def _choices(names: tuple[str, ...]) -> str:
    return f"{names[0]} (default), {', '.join(names[1:-1])} or {names[-1]}."


# fmt: off
class RunOptions(TypedDict, total=False):
    """The flags of `peermr run`, as keywords. None means the default."""

    output: Annotated[StrPath | None, Option(
        "A new folder, or an s3:// URL. Default: print the result.", "OUT", short_flag="-o")]
    overwrite: Annotated[bool, Option(
        "Replace an earlier output, once the new one is whole.", kind=Switch())]
    output_format: Annotated[str | None, Option(
        _choices(registry.output_names()), "FORMAT", engines=ON_FILES - {"stream"})]
    output_compression: Annotated[str | None, Option(
        "gz, bz2, xz, zst, lz4 or none.", "CODEC")]
    input_format: Annotated[str | None, Option(
        _choices(registry.input_names()), "FORMAT", engines=ON_FILES - {"stream"})]
    encoding: Annotated[str | None, Option(
        "Of the input's text. `run` assumes utf-8.", "NAME")]
    delimiter: Annotated[str | None, Option(
        "CSV: one character, or 'tab'. Default: told from the header.", "CHAR",
        engines=ON_FILES - {"stream"})]
    skip_rows: Annotated[int | None, Option(
        "CSV: leave out N rows above the header.", "N", WholeNumber(0), ON_FILES - {"stream"})]
    allow_ragged: Annotated[bool, Option(
        "CSV: accept rows with too few or too many cells.", None, Switch(), ON_FILES - {"stream"})]
    rename_duplicates: Annotated[bool, Option(
        "CSV: number the columns that share a name.", None, Switch(), ON_FILES - {"stream"})]
    skip_bad_records: Annotated[int | None, Option(
        "Leave out, and report, up to N records that cause errors.", "N",
        WholeNumber(0, MAX_SKIPPED), EVERY_ENGINE - {"stream"})]
    params: Annotated[Mapping[str, object] | None, Option(
        "A setting for the job's code. Repeatable.", "K=V", Pairs(), EVERY_ENGINE, flag="--param")]
    maps: Annotated[int | None, Option(
        "Map tasks. Default: from the input's size.", "N", WholeNumber(1, MAX_MAPS), EVERY_ENGINE,
        short_flag="-m")]
    reducers: Annotated[int | None, Option(
        "Reduce tasks, and so parts. Default: the job's REDUCERS, else from the input's size.", "N",
        WholeNumber(1, MAX_REDUCERS), EVERY_ENGINE, short_flag="-r")]
    memory: Annotated[int | str | None, Option(
        f"For each task's buffers. Default: {DEFAULT_MEMORY}.", "SIZE", Size(least_bytes=1 << 20))]
    task_timeout: Annotated[float | None, Option(
        "Stop and retry a task that runs longer.", "SECONDS", Seconds(), ON_FILES - {"spark"})]
    max_parallel: Annotated[int | None, Option(
        "Run at most N tasks at once.", "N", WholeNumber(1), ON_FILES - {"spark"})]
    backups: Annotated[bool | None, Option(
        "Never start a second attempt of a task for being slow.", kind=Switch(),
        flag="--no-backups")]
    sequential: Annotated[bool, Option(
        "In this one process, where breakpoint() works.", None, Switch(), ON_FILES - {"spark"})]
# fmt: on


def table_of(keywords: type) -> dict[str, Option]:
    """The entries of a TypedDict that is written as `RunOptions` is."""
    table = {}
    for name, annotation in keywords.__annotations__.items():
        (option,) = annotation.__metadata__
        table[name] = replace(option, flag=option.flag or "--" + name.replace("_", "-"))
    return table


OPTIONS = table_of(RunOptions)


def check_options(
    options: Mapping[str, object], engine: Engine, table: Mapping[str, Option] = OPTIONS
) -> None:
    """Refuse a value that is out of range, and an option that the engine would ignore."""
    for name, value in options.items():
        if name not in table:
            raise TypeError(f"run() takes no keyword {name!r}; it takes detach, {', '.join(table)}")
        option = table[name]
        if value is None:
            continue
        option.kind.check(value, option.flag)
        is_default = isinstance(option.kind, Switch) and bool(value) == is_negation(name, option)
        if engine not in option.engines and not is_default:
            raise Refused(f"{option.flag} does not work {_REFUSALS[engine]}")


def is_negation(name: str, option: Option) -> bool:
    """Whether the flag turns its keyword off, as --no-backups does."""
    return option.flag == f"--no-{name}"


def checked_job_id(text: str) -> str:
    try:
        return str(msgspec.convert(text, Id))
    except msgspec.ValidationError:
        raise Refused(f"{text!r:.120} is not a job id") from None
