"""Choosing records from all over an input, always the same ones, for TOTAL_ORDER."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

from peermr.errors import InputError
from peermr.formats.interface import BATCH_BYTES, WHOLE_FILE, Batch, InputFile, InputFormat

SAMPLE_WINDOWS = 32
SAMPLE_BLOCK_BYTES = 16 << 10


def sample_range(
    format: InputFormat, given: InputFile, start: int, end: int, records: int
) -> Iterator[Batch]:
    """About that many of the records that begin from `start` up to `end`, and no bad ones."""
    given, size = replace(given, on_bad=_ignore), end - start
    if size <= BATCH_BYTES or end == WHOLE_FILE or not format.can_split(given.path, given.options):
        yield from _evenly_spaced(format.read(given, start, end), max(records, 1))
        return
    windows = max(1, min(SAMPLE_WINDOWS, records))
    starts = [start + size * n // windows for n in range(windows)]
    starts = format.find_borders(given, start, starts)
    if len(starts) < windows:  # this file cannot be entered in the middle after all
        yield from _evenly_spaced(format.read(given, start, end), records)
        return
    given = replace(given, batch_bytes=SAMPLE_BLOCK_BYTES)
    for window in pairwise([*starts, end]):
        wanted = max(1, records // windows)
        for keys, values in format.read(given, *window):
            yield keys[:wanted], values[:wanted]
            wanted -= len(keys)
            if wanted <= 0:
                break


def thin(records: Iterable[Any], wanted: int) -> Iterator[tuple[Any, int]]:
    """Choose from a stream of unknown length, each choice with the number that it stands for."""
    records = iter(records)
    chance = random.Random(0)  # a fixed stride could fall in step with a pattern in the input
    seen = 0
    while True:
        stride = 1 + seen // wanted
        before = chance.randrange(stride)
        for record in islice(records, before, before + 1):
            yield record, stride
            break
        else:
            return
        next(islice(records, stride - before - 1, stride - before - 1), None)
        seen += stride


def _ignore(error: InputError) -> None:
    """The map that reads this record reports it."""


def _evenly_spaced(batches: Iterator[Batch], records: int) -> Iterator[Batch]:
    """Every nth record of a stream of unknown length: n doubles whenever too many are held."""
    keys: list[Any] = []
    values: list[Any] = []
    stride = 1
    seen = 0
    for batch_keys, batch_values in batches:
        keys += batch_keys[-seen % stride :: stride]
        values += batch_values[-seen % stride :: stride]
        seen += len(batch_keys)
        while len(keys) > 2 * records:
            keys, values, stride = keys[::2], values[::2], stride * 2
    if keys:
        count = min(records, len(keys))
        chosen = [n * len(keys) // count for n in range(count)]
        yield [keys[n] for n in chosen], [values[n] for n in chosen]
