"""From the inputs that a user names to pinned sources, each with its format and reading options."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from peermr.client.finished_outputs import with_layouts
from peermr.client.options import (
    OPTIONS,
    READING_OPTIONS,
    ForOneInput,
    Input,
    RunOptions,
    StrPath,
    check_options,
)
from peermr.client.result import Result
from peermr.errors import Refused
from peermr.formats import registry
from peermr.job.definition import Job
from peermr.job.stream_job import StreamJob
from peermr.notes import note
from peermr.storage.files import absolute_path
from peermr.storage.input.patterns import OnHidden
from peermr.storage.input.sources import list_inputs
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol.records.spec import ReadOptions, Source

AnyInput = StrPath | Input | Result | Sequence[StrPath | Input | Result]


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
                f"an input is a path, a URL, a peermr.Input or an earlier result, not {given!r:.80}"
            )


def list_sources(
    job: Job, inputs: Iterable[AnyInput], options: RunOptions, for_one: ForOneInput
) -> tuple[list[Source], ReadOptions]:
    """The files in order, and the reading options of those that have none of their own.

    The narrowest setting wins: for one file, then for its input, then for all, then the job's.
    """
    for_all = {name: options.get(name) for name in READING_OPTIONS}
    read = _read_options(for_all)
    by_file = {_as_listed(target): target for target in for_one}
    unused = dict.fromkeys(for_one)
    sources = []
    hidden: list[str] = []
    given_inputs = list(flatten(inputs))
    for given in given_inputs:
        own = _own_settings(given)
        check_options(own, "cluster")
        for target in (os.fspath(given.path), given.name):
            if target and target in for_one:
                own |= for_one[target]
                unused.pop(target, None)
        for_input = _fields(job, for_all | own, read)
        for source in _list(os.fspath(given.path), hidden.append):
            fields = for_input
            if file := by_file.get(source.path):
                fields = _fields(job, for_all | own | dict(for_one[file]), read)
                unused.pop(file, None)
            sources.append(replace(source, name=given.name, **fields))
    if not sources:
        raise Refused("the job needs an input: a file, folder, glob or URL")
    for target in unused:
        flag = OPTIONS[next(iter(for_one[target]))].flag
        raise Refused(
            f"{flag} is given for {target!r}, which is neither the name of an input "
            "(from --input NAME=PATH) nor one of the job's files"
        )
    _check_formats(sources, read)
    named = {_as_listed(os.fspath(given.path)) for given in given_inputs}
    for path in sorted(set(hidden) - named - {source.path for source in sources}):
        note("hidden_files", example=path)
    return with_layouts(sources, read), read


def _list(pattern: str, on_hidden: OnHidden) -> list[Source]:
    pattern = without_file_scheme(pattern)
    if pattern == "-" and not os.path.exists(pattern):
        raise Refused("stdin cannot be an input, since a task may need to read it twice")
    return list_inputs(pattern, on_hidden)


def _as_listed(path: str) -> str:
    path = without_file_scheme(path)
    return path if is_url(path) else absolute_path(os.path.expanduser(path))


def _own_settings(given: Input) -> dict[str, Any]:
    settings = {name: getattr(given, name) for name in READING_OPTIONS if name != "input_format"}
    settings["input_format"] = given.format
    if given.format is None and isinstance(given.path, Result):
        settings["input_format"] = registry.output_format(given.path.format).next_input
    return {name: value for name, value in settings.items() if value is not None}


def _fields(job: Job, settings: Mapping[str, Any], for_all: ReadOptions) -> dict[str, Any]:
    """The fields of a Source that say how it is read."""
    read = _read_options(settings)
    return {"format": _format(job, settings), "read": None if read == for_all else read}


def _read_options(settings: Mapping[str, Any]) -> ReadOptions:
    given = {name: value for name, value in settings.items() if value and name != "input_format"}
    if given.get("delimiter") in ("tab", r"\t"):
        given["delimiter"] = "\t"
    return ReadOptions(**given)


def _format(job: Job, settings: Mapping[str, Any]) -> str:
    if isinstance(job, StreamJob) and settings["encoding"]:
        return registry.STREAM_TEXT
    if job.reader and not settings["input_format"]:
        return registry.JOB_READER
    name: str = settings["input_format"] or job.input_format or registry.DEFAULT_INPUT
    registry.input_format(name, chosen=True)
    return name


def _check_formats(sources: Sequence[Source], for_all: ReadOptions) -> None:
    """Refuse what shows that an input would be read in another format than the user thinks."""
    honoured = {
        name: {"encoding", *registry.input_format(name).options}
        for name in {source.format for source in sources}
    }
    for name in _differences(for_all, ReadOptions()):
        if not any(name in options for options in honoured.values()):
            raise Refused(_needs_format(name))
    for source in sources:
        registry.check_part_name(source.path, source.format)
        for name in _differences(source.read, for_all) if source.read else ():
            if name not in honoured[source.format]:
                raise Refused(f"{source.path}: {_needs_format(name)}")


def _differences(read: ReadOptions, other: ReadOptions) -> list[str]:
    names = (name for name in ReadOptions.__struct_fields__ if name in OPTIONS)
    return [name for name in names if getattr(read, name) != getattr(other, name)]


def _needs_format(option: str) -> str:
    choices = " or ".join(registry.formats_taking(option))
    return f"{OPTIONS[option].flag} needs --input-format {choices}"
