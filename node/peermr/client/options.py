"""The table of job options. The flags, the keywords, the checks and the refusals follow from it.

To add an option, add an entry to `RunOptions`, use its value in planning.py, and give it a row in
docs/reference.md. One that is `per_input` is also a field of `Input` and of the spec's ReadOptions.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, TypedDict, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from peermr.client.option_kinds import (
    Choice,
    Kind,
    Names,
    PackageList,
    PathOrUrl,
    Seconds,
    Settings,
    Size,
    Switch,
    Variables,
    WholeNumber,
)
from peermr.errors import Refused
from peermr.formats import registry
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Id

StrPath = str | os.PathLike[str]

# What runs a job. A stream job is run by "stream" and by one of the first two.
Engine = Literal["cluster", "sequential", "spark", "stream", "testing"]
EVERY_ENGINE: frozenset[Engine] = frozenset(get_args(Engine))
ON_FILES = EVERY_ENGINE - {"testing"}  # which takes a list and gives a list
PYTHON_ON_FILES = ON_FILES - {"stream"}

DEFAULT_MEMORY = "256M"
MAX_SKIPPED = 1_000_000  # each is reported, and the job's outcome must fit in a message

_REFUSALS: dict[Engine, str] = {
    "cluster": "on a cluster",
    "sequential": "with --sequential, which has no nodes to stop a task or to keep its work",
    "spark": "with --engine spark, where Spark decides where and when tasks run",
    "stream": "with `peermr stream`",
    "testing": "with peermr.testing",
}


class Option(Struct, frozen=True):
    help: str
    metavar: str | None = None
    kind: Kind = Kind()
    engines: frozenset[Engine] = ON_FILES  # those that honour it; the others refuse it
    flag: str = ""  # by default, the keyword with dashes. A switch named --no-X sets X to False.
    short_flag: str | None = None
    per_input: bool = False  # it says how input is read, and each input may have its own value


@dataclass(frozen=True)
class Input:
    """A file, folder, glob, URL or earlier result, with a name or a way to read it of its own.

    A mapper finds the name in `peermr.task().input_name`, which is how a join tells its sides.
    The other keywords are those of `run`, for this input alone; None leaves it to `run`.

    >>> job = peermr.Job(mapper=lambda index, item: [(peermr.task().input_name, item)])
    >>> left, right = peermr.items([1]), peermr.items([2])
    >>> list(cluster.run(job, peermr.Input(left, "left"), peermr.Input(right, "right")))
    [('left', 1), ('right', 2)]
    """

    path: StrPath
    name: str | None = None
    format: str | None = None
    _: KW_ONLY
    encoding: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    skip_rows: int | None = None
    no_header: bool | None = None
    allow_ragged: bool | None = None
    rename_duplicates: bool | None = None
    columns: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise Refused(
                f"a peermr.Input takes one path, not {self.path!r:.80}; several may have one name"
            )
        if self.name is not None:
            Kind().check(self.name, "the name of a peermr.Input")


# What a command's flags say of single inputs: by the input's name or a file's path, the options.
ForOneInput = Mapping[str, Mapping[str, object]]


def _choices(names: tuple[str, ...]) -> str:
    return f"{names[0]} (default), {', '.join(names[1:-1])} or {names[-1]}."


# fmt: off
class RunOptions(TypedDict, total=False):
    """The flags of `peermr run`, as keywords. None means the default."""

    output: Annotated[StrPath | None, Option(
        "A new folder, or an s3:// URL. Default: print the result.", "OUT", PathOrUrl(),
        short_flag="-o")]
    overwrite: Annotated[bool, Option(
        "Replace an earlier output, once the new one is whole.", kind=Switch())]
    resume: Annotated[bool, Option(
        "Use what an earlier run for this output finished, and keep what this one finishes if it "
        "stops early.", None, Switch(), ON_FILES)]
    incremental: Annotated[bool, Option(
        "Replace the output, and run only the maps whose input or code is new since the last such "
        "run.", kind=Switch())]
    output_format: Annotated[str | None, Option(
        _choices(registry.output_names()), "FORMAT", engines=PYTHON_ON_FILES)]
    output_compression: Annotated[str | None, Option(
        "gz, bz2, xz, zst, lz4 or none.", "CODEC")]
    max_part_size: Annotated[int | str | None, Option(
        "Start another file before one passes this size.", "SIZE", Size("1"))]
    raw_csv: Annotated[bool, Option(
        "Write CSV cells that look like formulas without a ' in front.", None, Switch(),
        PYTHON_ON_FILES)]
    range: Annotated[int | None, Option(
        "An input of N records: (0, 0), (1, 1) and so on.", "N", WholeNumber(0), PYTHON_ON_FILES)]
    input_format: Annotated[str | None, Option(
        _choices(registry.input_names()), "FORMAT", engines=PYTHON_ON_FILES, per_input=True)]
    encoding: Annotated[str | None, Option(
        "Of the input's text. `run` assumes utf-8.", "ENCODING", per_input=True)]
    delimiter: Annotated[str | None, Option(
        "CSV: one character, or 'tab'. Default: told from the header.", "CHAR",
        engines=PYTHON_ON_FILES, per_input=True)]
    quoting: Annotated[str | None, Option(
        'CSV: standard ("" is a quote), backslash (\\" is) or none (quotes are text).', "STYLE",
        Choice(("standard", "backslash", "none")), PYTHON_ON_FILES, per_input=True)]
    skip_rows: Annotated[int | None, Option(
        "CSV: leave out N rows above the header.", "N", WholeNumber(0), PYTHON_ON_FILES,
        per_input=True)]
    no_header: Annotated[bool, Option(
        "CSV: the first row is data, and the columns are column_1, column_2, ...", None, Switch(),
        PYTHON_ON_FILES, per_input=True)]
    allow_ragged: Annotated[bool, Option(
        "CSV: accept rows with too few or too many cells.", None, Switch(), PYTHON_ON_FILES,
        per_input=True)]
    rename_duplicates: Annotated[bool, Option(
        "CSV: number the columns that share a name.", None, Switch(), PYTHON_ON_FILES,
        per_input=True)]
    limit: Annotated[int | None, Option(
        "Only the first N records of each input, to try a job.", "N", WholeNumber(1))]
    columns: Annotated[str | Sequence[str] | None, Option(
        "Parquet: read only these columns.", "A,B", Names(), PYTHON_ON_FILES, per_input=True)]
    skip_bad_records: Annotated[int | None, Option(
        "Leave out, and report, up to N records that cause errors.", "N",
        WholeNumber(0, MAX_SKIPPED), EVERY_ENGINE - {"stream"})]
    params: Annotated[Mapping[str, object] | None, Option(
        "A setting for the job's code. Repeatable.", "K=V", Settings(), EVERY_ENGINE,
        flag="--param")]
    env: Annotated[Mapping[str, str | None] | Sequence[str] | None, Option(
        "An environment variable for the tasks; with no value, this shell's. Repeatable.", "K[=V]",
        Variables(), ON_FILES - {"spark"})]
    requirements: Annotated[StrPath | Sequence[str] | None, Option(
        "Packages that the nodes install for the tasks, or `client` for this Python's versions of "
        "those that the job imports.", "FILE", PackageList(), ON_FILES - {"spark"})]
    profile: Annotated[bool, Option(
        "Show the job's functions that took the most time.", None, Switch(), PYTHON_ON_FILES)]
    maps: Annotated[int | None, Option(
        "Map tasks. Default: from the input's size.", "N", WholeNumber(1, MAX_MAPS), EVERY_ENGINE,
        short_flag="-m")]
    reducers: Annotated[int | None, Option(
        "Reduce tasks, and so parts. Default: the job's REDUCERS, else from the input's size.", "N",
        WholeNumber(1, MAX_REDUCERS), EVERY_ENGINE, short_flag="-r")]
    memory: Annotated[int | str | None, Option(
        f"For each task's buffers. Default: {DEFAULT_MEMORY}.", "SIZE", Size("1M"))]
    task_timeout: Annotated[float | None, Option(
        "Stop and retry a task that runs longer.", "SECONDS", Seconds(),
        ON_FILES - {"spark", "sequential"})]
    max_parallel: Annotated[int | None, Option(
        "Run at most N tasks at once.", "N", WholeNumber(1), ON_FILES - {"spark"})]
    backups: Annotated[bool | None, Option(
        "Never start a second attempt of a task for being slow.", kind=Switch(),
        flag="--no-backups")]
    progress: Annotated[bool | None, Option(
        "Show no progress while the job runs.", kind=Switch(), flag="--no-progress")]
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


def is_negation(name: str, option: Option) -> bool:
    """Whether the flag turns its keyword off, as --no-backups does."""
    return option.flag == f"--no-{name}"


OPTIONS = table_of(RunOptions)
READING_OPTIONS = [name for name, option in OPTIONS.items() if option.per_input]
RunOptions.__doc__ = f"{RunOptions.__doc__}\n" + "".join(
    f"\n{name}{'=False' * is_negation(name, option)}: {option.help}"
    for name, option in OPTIONS.items()
)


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


def checked_job_id(text: str) -> str:
    try:
        return str(msgspec.convert(text, Id))
    except msgspec.ValidationError:
        raise Refused(f"{text!r:.120} is not a job id") from None
