"""Checking a job's sources, and dividing them into the splits of its map tasks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import BinaryIO

from peermr.errors import NodeError, Refused
from peermr.formats.compression import codec_of
from peermr.formats.interface import InputFile
from peermr.formats.registry import input_format
from peermr.formats.task_counts import choose_cuts, default_maps, group_splits
from peermr_protocol.records.spec import MAX_MAPS, ReadOptions, Source, Split

OpenSource = Callable[[Source], AbstractContextManager[BinaryIO]]

CHECKED_FILES = 8  # opened up front; a fault in a later file is reported by its map


def plan_splits(
    sources: Sequence[Source], options: ReadOptions, maps: int | None, open_source: OpenSource
) -> tuple[tuple[Split, ...], ...]:
    """The splits of each map task. There is at least one task, though it may have none."""
    _check_settings(sources, options, maps)
    formats = {name: input_format(name) for name in {source.format for source in sources}}
    used = {i: s for i, s in enumerate(sources) if s.size or formats[s.format].reads_empty_files}
    if not used:
        return ((),)
    splittable = {i for i, s in used.items() if formats[s.format].can_split(s.path, options)}
    count = maps or default_maps(sources)
    cuts = choose_cuts(used, splittable, count, asked=maps is not None)

    pieces = []
    for rank, (index, source) in enumerate(used.items()):
        borders, format = cuts.get(index, []), formats[source.format]
        if borders or rank < CHECKED_FILES:
            with open_source(source) as file:
                given = InputFile(file, source.path, options)
                format.check(given)
                borders = borders and format.find_borders(given, 0, borders)
        pieces += [Split(index, *ends) for ends in pairwise([0, *borders, source.size])]
    return group_splits(pieces, sources, count)


def _check_settings(sources: Sequence[Source], options: ReadOptions, maps: int | None) -> None:
    if maps is not None and not 1 <= maps <= MAX_MAPS:
        raise Refused(f"the number of maps must be from 1 to {MAX_MAPS:,}, not {maps}")
    try:
        "a".encode(options.encoding, "replace")
    except (LookupError, ValueError):
        raise Refused(f"--encoding {options.encoding!r} is not a known text encoding") from None
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise Refused(
            f"--delimiter must be one character, and no quote or line break: {delimiter!r}"
        )
    for codec, path in {codec_of(source.path): source.path for source in sources}.items():
        if codec is not None:
            try:
                codec.load()
            except NodeError as error:
                raise Refused(f"{path}: {error}") from None
