"""The defaults for M and R, and where the input is cut to make M tasks of about equal weight.

All of it depends on the input alone, never on the cluster, so a job writes the same parts wherever
it runs. Tasks take the input in order: their outputs, joined, keep that order.
"""

import heapq
from collections.abc import Sequence

from peermr.formats.compression import codec_of
from peermr_protocol.records.spec import MAX_MAPS, Source, Split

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


def default_maps(sources: Sequence[Source]) -> int:
    return _defaults(sources)[0]


def default_reducers(sources: Sequence[Source]) -> int:
    return _defaults(sources)[1]


def choose_cuts(
    sources: dict[int, Source], splittable: set[int], maps: int, *, asked: bool
) -> dict[int, list[int]]:
    """The offsets at which to cut each source. `asked` says that the user chose `maps`."""
    one_file_each = asked and maps >= len(sources)
    return (_cut_each_file if one_file_each else _cut_across_files)(sources, splittable, maps)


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


def group_splits(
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
