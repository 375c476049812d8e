"""Choosing records from all over an input, always the same ones, for TOTAL_ORDER."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

from peermr.errors import InputError
from peermr.formats.interface import BATCH_BYTES, WHOLE_FILE, Batch, InputFile, InputFormat

SAMPLE_WINDOWS = 32
SAMPLE_BLOCK_BYTES = 16 << 10

# Some records, and how many of the input's records each of them stands for.
Sample = tuple[Batch, int]


def sample_range(
    format: InputFormat,
    given: InputFile,
    start: int,
    end: int,
    records: int,
    *,
    items: bool = False,
) -> Iterator[Sample]:
    """Some of the records that begin from `start` up to `end`, and no bad ones.

    About `records` of them, if the range can be entered in the middle. Else it is thinned.
    With `items`, the values are a dataset's.
    """
    read = format.read_items if items else format.read
    given, size = replace(given, on_bad=_ignore), end - start
    windows, starts = min(SAMPLE_WINDOWS, records), []
    if size > BATCH_BYTES and end != WHOLE_FILE and format.can_split(given.path, given.options):
        cuts = [start + size * n // windows for n in range(windows)]
        starts = format.find_borders(given, start, cuts)
    if len(starts) < windows:
        yield from thin(pairs_of(read(given, start, end)), records)
        return
    given = replace(given, batch_bytes=SAMPLE_BLOCK_BYTES)
    for window in pairwise([*starts, end]):
        wanted = records // windows
        for keys, values in read(given, *window):
            yield (keys[:wanted], values[:wanted]), 1
            wanted -= len(keys)
            if wanted <= 0:
                break


def pairs_of(batches: Iterable[Batch]) -> Iterator[tuple[Any, Any]]:
    return chain.from_iterable(zip(*batch, strict=True) for batch in batches)


def thin(pairs: Iterator[tuple[Any, Any]], wanted: int) -> Iterator[Sample]:
    """Choose from a stream of unknown length: all of its first `wanted` pairs, then ever fewer."""
    chance = random.Random(0)  # a fixed stride could fall in step with a pattern in the input
    seen = 0
    while True:
        stride = 1 + seen // wanted
        before = chance.randrange(stride)
        for key, value in islice(pairs, before, before + 1):
            yield ([key], [value]), stride
            break
        else:
            return
        next(islice(pairs, stride - before - 1, stride - before - 1), None)
        seen += stride


def _ignore(error: InputError) -> None:
    """The map that reads this record reports it."""
