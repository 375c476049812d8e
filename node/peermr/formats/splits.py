"""Dividing the input among map tasks, and the defaults for M and R.

The defaults depend on the input alone, never on the cluster, so a job writes the same parts
wherever it runs. Tasks take the input in order: their outputs, joined, keep that order.
"""

import heapq
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import BinaryIO

from peermr.errors import NodeError, Refused
from peermr.formats.compression import codec_of, open_decompressed
from peermr.formats.csv.header import read_header
from peermr.formats.csv.rows import find_borders
from peermr.formats.inputs import INPUT_FORMATS, is_splittable
from peermr.formats.lines import check_not_wide
from peermr_protocol.records.spec import MAX_MAPS, ReadOptions, Source, Split

OpenSource = Callable[[Source], AbstractContextManager[BinaryIO]]

# Work is weighed in bytes of plain text.
COMPRESSION_RATIO = 4
FILE_WEIGHT = 4 << 10  # opening a file costs about as much as mapping this much of it
MAP_WEIGHT = 64 << 20
# (weight below which, M, R). Even counts leave no core idle in the last round, and few maps let
# a combiner see each key many times.
SMALL_JOBS = (
    (256 << 10, 1, 1),
    (1 << 20, 2, 1),
    (4 << 20, 4, 2),
    (32 << 20, 8, 2),
    (8 * MAP_WEIGHT, 8, 4),
)
MAX_DEFAULT_REDUCERS = 1024  # the shuffle has M×R regions
CHECKED_FILES = 8  # opened up front; a fault in a later file is reported by its map


def default_reducers(sources: Sequence[Source]) -> int:
    return _defaults(sources)[1]


def plan_splits(
    sources: Sequence[Source], options: ReadOptions, maps: int | None, open_source: OpenSource
) -> tuple[tuple[Split, ...], ...]:
    """The splits of each map task. There is at least one task, though it may have none."""
    _check_settings(sources, options, maps)
    # An empty file has no records, but only the user's own reader knows what it makes of one.
    used = {i: s for i, s in enumerate(sources) if s.size or s.format == "reader"}
    if not used:
        return ((),)
    splittable = {i for i, source in used.items() if is_splittable(source, options)}
    one_file_each = maps is not None and maps >= len(used)
    maps = maps or _defaults(sources)[0]
    cuts = (_cut_each_file if one_file_each else _cut_across_files)(used, splittable, maps)

    pieces = []
    for rank, (index, source) in enumerate(used.items()):
        borders = cuts.get(index, [])
        if source.format in ("lines", "jsonl", "csv") and (borders or rank < CHECKED_FILES):
            with open_source(source) as file:
                borders = _inspect(file, source, options, borders)
        pieces += [Split(index, *ends) for ends in pairwise([0, *borders, source.size])]
    return _group(pieces, sources, maps)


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
    for name in {source.format for source in sources} - {*INPUT_FORMATS, "reader"}:
        raise Refused(f"unknown input format {name!r}; choose from {', '.join(INPUT_FORMATS)}")
    for codec, path in {codec_of(source.path): source.path for source in sources}.items():
        if codec is not None:
            try:
                codec.load()
            except NodeError as error:
                raise Refused(f"{path}: {error}") from None


def _inspect(file: BinaryIO, source: Source, options: ReadOptions, cuts: list[int]) -> list[int]:
    """Raise for what the file's start shows to be wrong, and move CSV cuts to row starts."""
    if source.format != "csv":
        with open_decompressed(file, source.path) as content:
            check_not_wide(content.read(8), source.path, options.encoding)
    elif (header := read_header(file, source.path, options)) and cuts:
        return find_borders(file, source.path, header, 0, cuts)
    return cuts


def _weight(source: Source, size: int) -> int:
    return FILE_WEIGHT + size * (COMPRESSION_RATIO if codec_of(source.path) else 1)


def _defaults(sources: Sequence[Source]) -> tuple[int, int]:
    weight = sum(_weight(source, source.size) for source in sources)
    for limit, maps, reducers in SMALL_JOBS:
        if weight < limit:
            return maps, reducers
    maps = min(-(-weight // (8 * MAP_WEIGHT)) * 8, MAX_MAPS)
    return maps, min(maps // 2, MAX_DEFAULT_REDUCERS)


def _cut_each_file(
    sources: dict[int, Source], splittable: set[int], maps: int
) -> dict[int, list[int]]:
    """Every file has a task; each further task goes to the file with the largest pieces."""
    counts = dict.fromkeys(splittable, 1)
    largest = sorted((-float(sources[index].size), index) for index in splittable)
    for _ in range(maps - len(sources)):
        if not largest:
            break
        index = largest[0][1]
        if counts[index] == sources[index].size:
            break
        counts[index] += 1
        heapq.heapreplace(largest, (-sources[index].size / counts[index], index))
    return {
        index: [sources[index].size * n // count for n in range(1, count)]
        for index, count in counts.items()
    }


def _cut_across_files(
    sources: dict[int, Source], splittable: set[int], maps: int
) -> dict[int, list[int]]:
    """Lay the files end to end, and cut at equal distances, except close to a file's edge."""
    weights = {index: _weight(source, source.size) for index, source in sources.items()}
    share = -(-sum(weights.values()) // maps)
    margin = share // 16 + 1
    cuts = {}
    position = 0
    for index, source in sources.items():
        if index in splittable:
            first = -(position + margin) % share + margin
            cuts[index] = list(range(first, source.size - margin, share))
        position += weights[index]
    return cuts


def _group(
    pieces: list[Split], sources: Sequence[Source], maps: int
) -> tuple[tuple[Split, ...], ...]:
    """Put neighbouring pieces together into `maps` tasks of about equal weight."""
    weights = [_weight(sources[piece.source], piece.end - piece.start) for piece in pieces]
    tasks: list[list[Split]] = [[]]
    remaining = sum(weights)  # in the open task and after it
    filled = 0
    for index, (piece, weight) in enumerate(zip(pieces, weights, strict=True)):
        unopened = maps - len(tasks)
        full = filled + weight / 2 > remaining / (unopened + 1)
        if filled and unopened and (full or len(pieces) - index <= unopened):
            tasks.append([])
            remaining -= filled
            filled = 0
        tasks[-1].append(piece)
        filled += weight
    return tuple(map(tuple, tasks))
