"""Checking a job's sources, and dividing them into the splits of its map tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO

from msgspec import structs

from peermr.errors import InputError, NodeError, Refused
from peermr.formats.compression import codec_of
from peermr.formats.interface import InputFile
from peermr.formats.job_inputs import JobInputs
from peermr.formats.registry import input_format
from peermr.formats.unpacking.files import can_cut, format_of, is_cut_by_members, unpack
from peermr.notes import taking_notes
from peermr.plan.task_counts import choose_cuts, default_maps, group_splits
from peermr_protocol.records.spec import MAX_MAPS, ReadOptions, Source, Split

OpenSource = Callable[[Source], AbstractContextManager[BinaryIO]]

CHECKED_FILES = 8  # opened up front; a fault in a later file is reported by its map


def plan_splits(
    sources: Sequence[Source],
    options: ReadOptions,
    maps: int | None,
    open_source: OpenSource,
    *,
    many: bool = False,
) -> tuple[tuple[Split, ...], ...]:
    """The splits of each map task. There is at least one task, though it may have none.

    With `many`, a small input too is cut into enough tasks to fill the slots.
    """
    inputs = JobInputs(sources, options)
    _check_settings(sources, {options, *map(inputs.options_of, sources)}, maps)
    formats = {name: input_format(name) for name in {source.format for source in sources}}
    used = {i: s for i, s in enumerate(sources) if s.size or formats[s.format].reads_empty_files}
    if not used:
        return ((),)
    splittable = {
        index
        for index, source in used.items()
        if source.seekable
        and can_cut(formats[source.format], source.path, inputs.options_of(source))
    }

    @contextmanager
    def opened(source: Source) -> Iterator[InputFile]:
        # What a look at a file leaves out is counted by the map that reads it.
        with taking_notes(), open_source(source) as file:
            yield inputs.describe(source, file)

    def record_starts(index: int) -> list[int] | None:
        # What is wrong with the file is for its check or its map to report.
        with suppress(InputError), opened(used[index]) as given:
            return _record_starts(used[index], given)
        return None

    count = maps or default_maps(sources, many=many)
    cuts = choose_cuts(used, splittable, count, asked=maps is not None, record_starts=record_starts)
    pieces = []
    for rank, (index, source) in enumerate(used.items()):
        borders = cuts.get(index, [])
        if borders or rank < CHECKED_FILES:
            with opened(source) as given:
                borders = _inspect(source, given, borders)
        pieces += [Split(index, *ends) for ends in pairwise([0, *borders, source.size])]
    return group_splits(pieces, sources, count)


def with_found_format(source: Source, options: ReadOptions, open_source: OpenSource) -> Source:
    """Look at the first file in a source whose format is still open."""
    if not source.may_be:
        return source
    # What is wrong with the file is for its check or its map to report.
    with suppress(InputError), taking_notes(), open_source(source) as file:
        stored = JobInputs([source], options).describe(source, file)
        for given, _, _ in unpack(input_format(source.format), stored, 0, source.size):
            found = structs.replace(source, format=given.found_format or source.format)
            return found if given.in_archive else structs.replace(found, may_be=())
    return source


def _record_starts(source: Source, stored: InputFile) -> list[int] | None:
    format, stored = input_format(source.format), replace(stored, on_bad=lambda error: None)
    first = next(unpack(format, stored, 0, source.size), None)
    if first is None or first.given.file is not stored.file:
        return None
    format = format_of(first.given, format)
    if not format.keyed_by_offset:
        return None
    return [key for keys, _ in format.read(*first) for key in keys]


def _inspect(source: Source, stored: InputFile, cuts: list[int]) -> list[int]:
    """Raise for what the start of the first file in it shows to be wrong, and settle the cuts."""
    format = input_format(source.format)
    for given, _, _ in unpack(format, stored, 0, source.size):
        format = format_of(given, format)
        if source.seekable or not format.has_column_types:  # those lie at a file's far end
            format.check(given)
        if given.file is stored.file:
            return cuts and format.find_borders(given, 0, cuts)
        break
    return cuts if is_cut_by_members(stored) else []


def _check_settings(
    sources: Sequence[Source], readings: Iterable[ReadOptions], maps: int | None
) -> None:
    if maps is not None and not 1 <= maps <= MAX_MAPS:
        raise Refused(f"the number of maps must be from 1 to {MAX_MAPS:,}, not {maps}")
    for options in readings:
        _check_options(options)
    for codec, path in {codec_of(source.path): source.path for source in sources}.items():
        if codec is not None:
            try:
                codec.load()
            except NodeError as error:
                raise Refused(f"{path}: {error}") from None


def _check_options(options: ReadOptions) -> None:
    try:
        "a".encode(options.encoding, "replace")
    except (LookupError, ValueError):
        raise Refused(f"--encoding {options.encoding!r} is not a known text encoding") from None
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise Refused(
            f"--delimiter must be one character, and no quote or line break: {delimiter!r}"
        )
