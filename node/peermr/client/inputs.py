"""From the inputs that a user names to pinned sources, each with its format and reading options."""

import dataclasses
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from peermr.client.in_memory.spooling import Items, SavedStdin, Spool
from peermr.client.options import (
    OPTIONS,
    READING_OPTIONS,
    ForOneInput,
    Input,
    RunOptions,
    StrPath,
    check_options,
)
from peermr.client.outputs.as_input import EarlierOutputs
from peermr.client.outputs.result_modules import ResultModules
from peermr.client.result import Result
from peermr.client.table_folders import (
    InputFolders,
    Where,
    note_columns_left_out,
    refuse_logged_tables,
)
from peermr.errors import NodeError, Refused
from peermr.formats import registry
from peermr.formats.unpacking.detection import candidates, format_by_name
from peermr.notes import note
from peermr.plan.division import ListedInputs
from peermr.plan.plans import Plan
from peermr.plan.splits import CHECKED_FILES, with_found_format
from peermr.plan.typed_columns import has_cells
from peermr.storage.files import absolute_path
from peermr.storage.input.patterns import OnHidden
from peermr.storage.input.sources import open_source
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol.records.spec import ReadOptions, Source

AnyInput = StrPath | Input | Result | Sequence[StrPath | Input | Result]

STDIN = "-"


class FileWindow(Protocol):
    """A choice among an input's files, by which `take` reads only a few in each of its jobs."""

    def __call__(self, paths: list[str]) -> list[str]:
        """The files that this job is to read."""

    def gave_all(self) -> bool:
        """Whether this job has got every file of every input."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadInput(Input):
    """An input of a dataset. Those of one `read` have one name, and are checked together.

    Each file's format follows from its name or its `_SUCCESS`, whatever the job does with it.
    """

    where: Where | None = None
    typed: tuple[str, ...] = ()  # the columns of `types`
    needed: tuple[str, ...] | None = None  # as in ReadOptions
    expected: tuple[str, ...] = ()  # likewise
    window: FileWindow | None = None


def flatten(inputs: Iterable[AnyInput]) -> Iterator[Input]:
    for given in inputs:
        if isinstance(given, Input):
            yield given
        elif isinstance(given, str | os.PathLike):
            yield Input(given)
        elif isinstance(given, list | tuple):
            yield from flatten(given)
        else:
            raise Refused(
                f"an input is a path, a URL, a peermr.Input or an earlier result, not "
                f"{given!r:.80}; for many paths, give a list such as sorted(paths), and for "
                "values in memory, use peermr.items(...)"
            )


def gather_inputs(inputs: Iterable[AnyInput], options: RunOptions) -> list[Input]:
    """The inputs in order, each with a file. The caller keeps them for as long as the job runs."""
    gathered = list(flatten(inputs))
    if (count := options.get("range")) is not None:
        gathered.insert(0, Input(Items(range(count))))
    if any(given.path == STDIN for given in gathered):
        stdin = SavedStdin()
        return [dataclasses.replace(g, path=stdin) if g.path == STDIN else g for g in gathered]
    return gathered


def classes_in(inputs: Iterable[AnyInput], *, for_job_file: bool) -> tuple[Any, ...]:
    """The user's classes that the inputs' values may be of, and that must travel with the job.

    A job file imports what it needs of the user's modules, and gets only the script's classes
    that are known to be in its input: any other might need a module that has stayed behind.
    """
    paths = [given.path for given in flatten(inputs)]
    classes = [kind for path in paths if isinstance(path, Items) for kind in path.classes]
    if for_job_file:
        return tuple(kind for kind in classes if kind.__module__ == "__main__")
    earlier = [kind for path in paths if isinstance(path, Result) for kind in path._job_classes]
    return (*earlier, *classes)


def modules_in(inputs: Iterable[AnyInput]) -> set[str]:
    """The modules that a task may need to read the inputs' values."""
    modules: set[str] = set()
    for path in (given.path for given in flatten(inputs)):
        if isinstance(path, Items):
            modules |= path.modules
        elif isinstance(path, Result) and isinstance(path._job_modules, ResultModules):
            modules |= path._job_modules.named
    return modules


def list_sources(
    plan: Plan, inputs: Sequence[Input], options: RunOptions, for_one: ForOneInput
) -> ListedInputs:
    """The inputs' files, in order.

    The narrowest setting wins: for one file, then for its input, then for all, then the job's.
    """
    if not inputs:
        raise Refused("the job needs an input: a file, folder, glob or URL, or --range")
    for_all = {name: options.get(name) for name in READING_OPTIONS}
    read = _read_options(for_all)
    by_file = {absolute_place(target): target for target in for_one}
    unused = dict.fromkeys(for_one)
    sources: list[Source] = []
    input_numbers = []
    hidden: list[str] = []
    named: set[str] = set()
    earlier, has_mapper = EarlierOutputs(), plan.steps[0].has_mapper
    reads: dict[str | None, list[Source]] = {}  # of a dataset, by name
    unopened: dict[int, Source] = {}  # by number: as they were before their format was found
    for number, given in enumerate(inputs):
        is_read = isinstance(given, ReadInput)
        may_be = candidates(is_dataset=is_read, has_mapper=has_mapper)
        own = _own_settings(given)
        check_options(own, "cluster")
        typed = STDIN if isinstance(given.path, SavedStdin) else os.fspath(given.path)
        for target in (typed, given.name):
            if target and target in for_one:
                own |= for_one[target]
                unused.pop(target, None)
        for_input = _fields(plan, for_all | own, None if "encoding" in own else read)
        if isinstance(given.path, Items):
            if own:
                raise Refused(f"items are no file, so they take no {OPTIONS[min(own)].flag}")
            for_input = {"format": registry.ITEMS}
        is_spooled = isinstance(given.path, Spool)
        path = absolute_place(os.fspath(given.path) if typed == STDIN else typed)
        left_out: list[str] = []
        files = []
        for source in _files_of(given, path, earlier, left_out.append):
            fields = for_input
            if file := by_file.get(source.path):
                fields = _fields(plan, for_all | own | dict(for_one[file]), None)
                unused.pop(file, None)
            if fields["format"] is None and is_read:
                fields = fields | {"format": earlier.format_of(source.path)}
            if fields["format"] is None:
                fields = fields | _unchosen_format(source.path, may_be)
            files.append(replace(source, name=given.name, spooled=is_spooled, **fields))
        # Tasks tell each file's format for themselves. Planning must know it to check the options.
        is_first = not reads.get(given.name) if is_read else number == 0
        if files and (is_first or files[0].read):
            unopened[len(sources)] = files[0]
            try:
                files[0] = with_found_format(files[0], read, open_source)
            except NodeError as error:
                raise Refused(str(error)) from error
        refuse_logged_tables(path, files, left_out)
        if isinstance(given, ReadInput):
            if given.needed is not None:
                own_read = for_input.get("read") or read
                own_read = replace(own_read, needed=given.needed, expected=given.expected)
                files = [replace(source, read=own_read) for source in files]
            reads.setdefault(given.name, []).extend(files)
        sources += files
        input_numbers += [number] * len(files)
        hidden += left_out
        named.add(path)
    for target in unused:
        flag = OPTIONS[next(iter(for_one[target]))].flag
        raise Refused(
            f"{flag} is given for {target!r}, which is neither the name of an input "
            "(from --input NAME=PATH) nor one of the job's files"
        )
    _check_formats(sources, read, reads)
    note_columns_left_out(sources)
    for path in sorted(set(hidden) - named - {source.path for source in sources}):
        note("hidden_files", example=path)
    sources = earlier.checked(sources, read)
    firsts = {g.name: g for g in reversed(inputs) if isinstance(g, ReadInput)}
    for name, first in firsts.items():
        _check_read(first, [source for source in sources if source.name == name], read)
    for number, source in unopened.items() if plan.is_incremental else ():
        if sources[number].layout is None:  # a file's key must not show whether it is the first
            sources[number] = replace(sources[number], format=source.format, may_be=source.may_be)
    may_stop = any(first.window for first in firsts.values())  # before a file that has a fault
    return ListedInputs(sources, read, input_numbers, 0 if may_stop else CHECKED_FILES)


def _files_of(
    given: Input, path: str, earlier: EarlierOutputs, on_hidden: OnHidden
) -> list[Source]:
    where, window = (given.where, given.window) if isinstance(given, ReadInput) else (None, None)
    folders = InputFolders(path, where)
    found = earlier.list_files(
        given.path, on_hidden, lambda paths: (window or list)(folders.choose(paths))
    )
    return list(map(folders.with_columns, found))


def _unchosen_format(path: str, may_be: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a Source whose name chooses its format, or else leaves that to its bytes."""
    format = format_by_name(path, may_be)
    return {"format": format, "may_be": may_be if format == registry.DEFAULT_INPUT else ()}


def absolute_place(path: str) -> str:
    """A URL as it is, and a path without `file://` and `~`, from the root."""
    path = without_file_scheme(path)
    return path if is_url(path) else absolute_path(os.path.expanduser(path))


def _own_settings(given: Input) -> dict[str, Any]:
    settings = {name: getattr(given, name) for name in READING_OPTIONS if name != "input_format"}
    settings["input_format"] = given.format
    if given.format is None and isinstance(given.path, Result):
        settings["input_format"] = registry.output_format(given.path.format).next_input
    return {name: value for name, value in settings.items() if value is not None}


def _fields(plan: Plan, settings: Mapping[str, Any], for_all: ReadOptions | None) -> dict[str, Any]:
    """The fields of a Source that say how it is read.

    With no `for_all`, it keeps options that equal the job's, to show that they are its own.
    """
    read = _read_options(settings)
    return {"format": _format(plan, settings), "read": None if read == for_all else read}


def _read_options(settings: Mapping[str, Any]) -> ReadOptions:
    given = {name: value for name, value in settings.items() if value and name != "input_format"}
    if given.get("delimiter") in ("tab", r"\t"):
        given["delimiter"] = "\t"
    if columns := given.get("columns"):
        given["columns"] = tuple(columns.split(",") if isinstance(columns, str) else columns)
    return ReadOptions(**given)


def _format(plan: Plan, settings: Mapping[str, Any]) -> str | None:
    """The chosen input format, or None to leave it to each file's name or content."""
    if plan.runs_commands and settings["encoding"]:
        return registry.STREAM_TEXT
    if plan.has_reader and not settings["input_format"]:
        return registry.JOB_READER
    name: str | None = settings["input_format"] or plan.input_format
    if name:
        registry.input_format(name, chosen=True)
    return name


def _check_formats(
    sources: Sequence[Source], for_all: ReadOptions, of_datasets: Container[str | None]
) -> None:
    """Refuse what shows that an input would be read in another format than the user thinks."""
    honoured = {
        name: {"encoding", *registry.input_format(name).options}
        for name in {source.format for source in sources}
    }
    for name in _set_beyond(for_all, ReadOptions()):
        if not any(name in options for options in honoured.values()):
            raise Refused(_needs_format(name))
    for source in (source for source in sources if source.name not in of_datasets):
        registry.check_part_name(source.path, source.format)
        for name in _set_beyond(source.read, for_all) if source.read else ():
            if name not in honoured[source.format]:
                raise Refused(f"{source.label}: {_needs_format(name)}")


def _check_read(given: ReadInput, sources: Sequence[Source], for_all: ReadOptions) -> None:
    """Refuse an option of a `read` that none of its files has a use for."""
    if given.window and not given.window.gave_all():
        return  # another file may have
    formats = map(registry.input_format, {source.format for source in sources})
    honoured = {"encoding"}.union(*(format.options for format in formats))
    for read in {source.read for source in sources if source.read}:
        for name in set(_set_beyond(read, for_all)) - honoured:
            raise Refused(_needs_format(name))
    if given.typed and sources and not has_cells(given.typed, sources, for_all):
        raise Refused(
            f"`types` converts the cells of CSV files, and {sources[0].label} is read as "
            f'{sources[0].format}; if it is CSV, pass format="csv"'
        )


def _set_beyond(read: ReadOptions, other: ReadOptions) -> list[str]:
    """The options that `read` turns on, or gives another value than `other` does."""
    names = (name for name in ReadOptions.__struct_fields__ if name in OPTIONS)
    return [
        name for name in names if (mine := getattr(read, name)) and mine != getattr(other, name)
    ]


def _needs_format(option: str) -> str:
    choices = " or ".join(registry.formats_taking(option))
    return f"{OPTIONS[option].flag} needs --input-format {choices}"
