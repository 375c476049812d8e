"""Checking a job's sources, and dividing them into the splits of its map tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from msgspec import structs

from peermr.errors import InputError, NodeError, Refused
from peermr.formats.compression import codec_of
from peermr.formats.interface import InputFile, nearest_borders
from peermr.formats.job_inputs import JobInputs
from peermr.formats.registry import input_format
from peermr.formats.unpacking.files import (
    LOOKED_THROUGH_BYTES,
    can_cut,
    first_file,
    format_of,
    is_cut_by_members,
    is_packed,
)
from peermr.notes import taking_notes
from peermr.plan.stable_cuts import StableCuts
from peermr.plan.task_counts import (
    READ_AHEAD_BYTES,
    choose_cuts,
    default_maps,
    group_splits,
    worth_cutting,
)
from peermr_protocol.records.spec import MAX_MAPS, ReadOptions, Source, Span, Split

OpenSource = Callable[[Source], AbstractContextManager[BinaryIO]]

CHECKED_FILES = 8  # opened up front; a fault in a later file is reported by its map
# A scan of quotes takes so many splits, or more if a file would have too many scans, all of which
# its last map must read.
_SPLITS_OF_A_SCAN = 16
_SCANS_OF_A_FILE = 64
# With fewer maps in a row group, it costs less that each of their workers decodes it.
_MAPS_OF_A_DECODED_GROUP = 16


class Cutting(NamedTuple):
    splits: tuple[tuple[Split, ...], ...]  # of each map. There is one at least, which may have none
    scans: tuple[Split, ...] = ()  # what must be scanned before those can be read


def plan_splits(
    sources: Sequence[Source],
    options: ReadOptions,
    maps: int | None,
    open_source: OpenSource,
    *,
    many: bool = False,
    copies: bool = True,
    most: int = MAX_MAPS,
    checked_files: int = CHECKED_FILES,
    stable: bool = False,
    combines: bool = False,
) -> Cutting:
    """Cut the sources into the splits of `maps` tasks, and check the first few files.

    With `many`, a small input too is cut into enough tasks to fill the slots. Without `copies`, a
    packed file stays whole. `most` bounds the default for `maps`. `stable` asks for cuts that other
    files do not move, and `combines` for fewer of those.
    """
    inputs = JobInputs(sources, options)
    _check_settings(sources, {options, *map(inputs.options_of, sources)}, maps)
    formats = {name: input_format(name) for name in {source.format for source in sources}}
    used = {i: s for i, s in enumerate(sources) if s.size or formats[s.format].reads_empty_files}
    if not used:
        return Cutting(((),))
    count, asked = maps or min(default_maps(sources, many=many), most), maps is not None
    by_file = StableCuts(used, maps, many=many, combines=combines) if stable else None
    is_large = by_file.is_large if by_file else worth_cutting(sources, count, asked=asked)

    def is_splittable(source: Source) -> bool:
        format, read = formats[source.format], inputs.options_of(source)
        if source.seekable and can_cut(format, source.path, read):
            return True
        is_in_the_way = not source.seekable or is_packed(format, source.path)
        may_copy = copies and is_in_the_way and not format.uses_job_reader
        return may_copy and is_large(source, source.size)

    splittable = {index for index, source in used.items() if is_splittable(source)}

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

    if by_file:
        cuts = by_file.cuts(splittable)
    else:
        cuts = choose_cuts(used, splittable, count, asked=asked, record_starts=record_starts)
    are_few = sum(used[index].size for index in cuts if cuts[index]) <= LOOKED_THROUGH_BYTES
    pieces, scans = [], []
    for rank, (index, source) in enumerate(used.items()):
        borders = cuts.get(index, [])
        follows = source.size <= READ_AHEAD_BYTES if by_file else are_few  # quotes, with no scan
        if borders or rank < checked_files:
            with opened(source) as stored:
                first = _check(source, stored)
                settle = partial(_settle, source, stored, is_large=is_large, follows=follows)
                borders, scanned = settle(first, borders, copies) if first and borders else ([], [])
            scans += [Split(index, *ends) for ends in scanned]
        pieces += [Split(index, *ends) for ends in pairwise([0, *borders, source.size])]
    tasks = by_file.group(pieces) if by_file else group_splits(pieces, sources, count)
    return Cutting(tasks, tuple(scans))


def with_found_format(source: Source, options: ReadOptions, open_source: OpenSource) -> Source:
    """Look at the first file in a source whose format is still open."""
    if not source.may_be:
        return source
    # What is wrong with the file is for its check or its map to report.
    with suppress(InputError), taking_notes(), open_source(source) as file:
        stored = JobInputs([source], options).describe(source, file)
        if given := first_file(input_format(source.format), stored, source.size):
            found = structs.replace(source, format=given.found_format or source.format)
            return found if given.in_archive else structs.replace(found, may_be=())
    return source


def _record_starts(source: Source, stored: InputFile) -> list[int] | None:
    """The offsets of a small source's records. A packed one's count as spread evenly."""
    format, stored = input_format(source.format), replace(stored, on_bad=lambda error: None)
    first = first_file(format, stored, source.size)
    if first is None or first.in_archive or not format_of(first, format).keyed_by_offset:
        return None
    if first.file is stored.file and source.seekable:
        batches = format_of(first, format).read(first, 0, source.size)
        return [key for keys, _ in batches for key in keys]
    start = first.file.read(READ_AHEAD_BYTES)
    if first.file.read(1):
        return None
    count = min(len(start.splitlines()), source.size)
    return [source.size * n // count for n in range(count)]


def _check(source: Source, stored: InputFile) -> InputFile | None:
    """Raise for what the start of the first file in it shows to be wrong, and return that file."""
    format = input_format(source.format)
    if first := first_file(format, stored, source.size):
        format = format_of(first, format)
        is_small = source.seekable and source.size <= LOOKED_THROUGH_BYTES
        if first.seeks_cheaply or is_small or not format.has_column_types:  # at a file's far end
            format.check(first)
    return first


def _settle(
    source: Source,
    stored: InputFile,
    first: InputFile,
    cuts: list[int],
    copies: bool,
    *,
    is_large: Callable[[Source, int], bool],
    follows: bool,
) -> tuple[list[int], list[Span]]:
    """Where a source is really cut, and the ranges of it to scan."""
    format, size = format_of(first, input_format(source.format)), source.size
    is_plain = first.file is stored.file and source.seekable
    can_split = format.can_split(first.path, first.options)
    has_ranges = can_split and format.begins_anywhere()
    if is_plain and not can_split:
        return [], []
    if is_plain and format.quotes(first):
        return (format.find_borders(first, 0, cuts), []) if follows else (cuts, _spans(cuts, size))
    if is_plain:
        borders, may_cut = format.find_borders(first, 0, cuts), has_ranges
    elif source.seekable and is_cut_by_members(stored):
        from peermr.formats.unpacking.zip import member_starts

        borders = nearest_borders([*member_starts(stored), size], cuts, range(size))
        may_cut = copies and has_ranges
    else:
        borders, may_cut = [], copies and (has_ranges or first.in_archive)
    scans = []
    for start, end in pairwise([0, *borders, size]) if may_cut and borders != cuts else ():
        shares = (end - start + 1) * (len(cuts) + 1) // size
        if shares > 1 and is_large(source, end - start):
            even = [start + (end - start) * n // shares for n in range(1, shares)]
            borders = sorted({*borders, *(cuts if end - start == size else even)} - {0})
            if not is_plain or (
                copies and format.decoded_as and shares >= _MAPS_OF_A_DECODED_GROUP
            ):
                scans.append((start, end))
    return borders, scans


def _spans(cuts: list[int], size: int) -> list[Span]:
    step = max(_SPLITS_OF_A_SCAN, len(cuts) // _SCANS_OF_A_FILE + 1)
    return list(pairwise([*[0, *cuts][::step], size]))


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
