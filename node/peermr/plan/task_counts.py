"""The defaults for M and R, and where the input is cut to make M tasks of about equal weight.

All of it depends on the input alone, never on the cluster, so a job writes the same parts wherever
it runs. Tasks take the input in order: their outputs, joined, keep that order.
"""

import heapq
from collections.abc import Callable, Sequence

from peermr.formats.compression import codec_of
from peermr_protocol.records.spec import MAX_MAPS, Source, Split

# Work is weighed in bytes of plain text.
COMPRESSION_RATIO = 4
FILE_WEIGHT = 4 << 10  # opening a file costs about as much as mapping this much of it
MAP_WEIGHT = 64 << 20
# Nobody can tell from the input how slow the functions are, so the defaults fill this many slots.
FILLED_SLOTS = 64
# A function of whole tables is mostly quick, and a map that begins inside a row group is not.
SLOTS_FOR_TABLES = 8
# (weight below which, parts of a job with no reducer). From the last on, each map writes a part.
SMALL_OUTPUTS = ((256 << 10, 1), (1 << 20, 2), (4 << 20, 4), (32 << 20, 8))
# (weight below which, tasks that call no function of the user's). Their time follows from the
# input's size, and each has a fixed cost, as has each piece of a table that it sends or gets.
QUICK_TASKS = (*SMALL_OUTPUTS, (64 << 20, 8), (256 << 20, 16), (1 << 30, 32))
# Each reducer writes a part and reads a region of every map, so a small input gets few of them.
REDUCER_WEIGHT = 512 << 10
MAX_DEFAULT_REDUCERS = 1024
# A folder that maps emit to gets a part for each so much of the job's input, up to a limit. With
# fewer, one reducer would be long at a large folder. With more, many folders would be many files.
INPUT_BYTES_FOR_A_PART = 64 << 20
MOST_PARTS_OF_A_FOLDER = 16
# A packed file or a row group takes extra work to cut. In a large input, where that work would be
# felt, it is cut only if it is more than this share. So many keep enough slots busy as they are.
UNCUT_SHARE = 1 / 16
# Up to this size, the input is read while the job is planned, and is cut between its records.
READ_AHEAD_BYTES = 256 << 10
READ_AHEAD_FILES = 8


def default_maps(sources: Sequence[Source], *, many: bool = False) -> int:
    """The default M. Without `many`, a small input gets one map for each of its default parts."""
    weight = _total_weight(sources)
    if not many and (parts := default_parts(sources)):
        return parts
    # A multiple of 8 leaves no core idle in the last round.
    return min(max(-(-weight // (8 * MAP_WEIGHT)) * 8, FILLED_SLOTS), MAX_MAPS)


def default_reducers(sources: Sequence[Source]) -> int:
    shares = max(_total_weight(sources) // REDUCER_WEIGHT, 1)
    if shares < FILLED_SLOTS:
        return 1 << (shares.bit_length() - 1)
    return min(max(default_maps(sources) // 2, FILLED_SLOTS), MAX_DEFAULT_REDUCERS)


def default_parts(sources: Sequence[Source]) -> int | None:
    """The parts of a job with no reducer; None for one from each map."""
    weight = _total_weight(sources)
    return next((parts for limit, parts in SMALL_OUTPUTS if weight < limit), None)


def quick_tasks(sources: Sequence[Source]) -> int:
    """The most maps, or reducers, that are worth having if they call no function of the user's."""
    weight = _total_weight(sources)
    return next((tasks for limit, tasks in QUICK_TASKS if weight < limit), MAX_MAPS)


def choose_cuts(
    sources: dict[int, Source],
    splittable: set[int],
    maps: int,
    *,
    asked: bool,
    record_starts: Callable[[int], Sequence[int] | None] = lambda index: None,
) -> dict[int, list[int]]:
    """The offsets at which to cut each source. `asked` says that the user chose `maps`.

    `record_starts` reads a source and gives the offsets of its records, if its format has them.
    """
    size = sum(source.size for source in sources.values())
    # In a small input, the weight of opening the files would hide what is in them.
    if maps < len(sources) or not (asked or size < 4 * maps * FILE_WEIGHT):
        return _cut_across_files(sources, splittable, maps)
    places: dict[int, Sequence[int]] = {index: range(sources[index].size) for index in splittable}
    further = maps - len(sources)
    if further and not asked and size < READ_AHEAD_BYTES and len(splittable) <= READ_AHEAD_FILES:
        # So that a few slow records get a task each, and one record gets only one.
        starts = {index: found for index in places if (found := record_starts(index)) is not None}
        places = starts if len(starts) == len(places) else places
    counts = _share_tasks({index: len(each) for index, each in places.items()}, further)
    return {
        index: [places[index][len(places[index]) * n // count] for n in range(1, count)]
        for index, count in counts.items()
    }


def worth_cutting(
    sources: Sequence[Source], maps: int, *, asked: bool
) -> Callable[[Source, int], bool]:
    """The test for whether so many bytes of a source are too much to leave to one map."""
    total = _total_weight(sources)
    is_small = total < SMALL_OUTPUTS[-1][0]
    least = total * max(1.5 / maps, 0 if asked or is_small else UNCUT_SHARE)
    return lambda source, size: weight_of(source, source.size) * size > least * source.size


def _ratio(source: Source) -> int:
    return COMPRESSION_RATIO if codec_of(source.path) else 1


def weight_of(source: Source, size: int) -> int:
    return FILE_WEIGHT + size * _ratio(source)


def _total_weight(sources: Sequence[Source]) -> int:
    return sum(weight_of(source, source.size) for source in sources)


def _share_tasks(sizes: dict[int, int], further: int) -> dict[int, int]:
    """Every file has a task; each further task goes to the file with the largest pieces."""
    counts = dict.fromkeys(sizes, 1)
    largest = sorted((-float(size), index) for index, size in sizes.items())
    for _ in range(further if largest else 0):
        index = largest[0][1]
        if counts[index] >= sizes[index]:
            break
        counts[index] += 1
        heapq.heapreplace(largest, (-sizes[index] / counts[index], index))
    return counts


def _cut_across_files(
    sources: dict[int, Source], splittable: set[int], maps: int
) -> dict[int, list[int]]:
    """Lay the files end to end, and cut at equal distances, except close to a file's edge."""
    weights = {index: weight_of(source, source.size) for index, source in sources.items()}
    share = -(-sum(weights.values()) // maps)
    margin = share // 16 + 1
    cuts = {}
    position = 0
    for index, source in sources.items():
        if index in splittable:
            first = -(position + margin) % share + margin
            ratio = _ratio(source)
            cuts[index] = [at // ratio for at in range(first, source.size * ratio - margin, share)]
        position += weights[index]
    return cuts


def group_splits(
    pieces: list[Split], sources: Sequence[Source], maps: int
) -> tuple[tuple[Split, ...], ...]:
    """Put neighbouring pieces together into `maps` tasks of about equal weight."""
    weights = [weight_of(sources[piece.source], piece.end - piece.start) for piece in pieces]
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
