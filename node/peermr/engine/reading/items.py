"""A dataset's items, from one open file of a task."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from msgspec import structs

from peermr.engine.reading.bad_records import in_order
from peermr.engine.task_inputs import SMALL_BATCH_BYTES, OpenInput
from peermr.formats.interface import CellTypes, ItemBatch, OnBad
from peermr.formats.sampling import Sample, sample_range

# An Arrow batch is large, since a call of pyarrow costs as much as thousands of its rows do.
_TABLE_BYTES = 4 << 20
_TABLE_ROWS = 64 << 10


def item_batches(
    file: OpenInput,
    on_bad: OnBad,
    *,
    types: CellTypes | None = None,
    tables: bool = True,
    coded: tuple[str, ...] = (),
) -> Iterator[ItemBatch]:
    """Lists of items and, with `tables`, Arrow batches. Only an Arrow batch is ever empty."""
    (given, start, end), format, limit = file.content, file.format, file.of.limit
    given = replace(given, types=types or {}, coded=coded if tables else ())
    if tables and not format.keyed_by_offset:
        given = replace(given, batch_bytes=_TABLE_BYTES, batch_rows=_TABLE_ROWS)
    elif not tables and format.keyed_by_offset:
        given = replace(given, batch_bytes=SMALL_BATCH_BYTES)
    read_range = format.read_tables if tables else format.read_items

    def read(on_bad: OnBad) -> Iterator[ItemBatch]:
        return read_range(replace(given, on_bad=on_bad), start, end)

    if limit is not None:
        return limit.of_batches(read, on_bad, has_offsets=format.keyed_by_offset)
    return in_order(read, on_bad) if format.keyed_by_offset else read(on_bad)


def item_samples(
    file: OpenInput, records: int, types: CellTypes | None, needed: tuple[str, ...] | None = None
) -> Iterator[Sample]:
    """About so many items from all over the file's range, and no bad ones. A table's are tables.

    Columns that are not `needed` may be left out.
    """
    given, start, end = file.content
    if file.format.keyed_by_offset and not file.of.limit:
        typed = replace(given, types=types or {})
        yield from sample_range(file.format, typed, start, end, records, items=True)
        return
    if needed is not None:
        # What a format keeps of this reading must not serve a map, which needs all columns.
        given = replace(given, options=structs.replace(given.options, needed=needed), kept={})
        file = structs.replace(file, content=file.content._replace(given=given))
    chance, seen = Random(0), 0  # a fixed stride could fall in step with a pattern in the input
    for keys, items in item_batches(file, lambda error: None, types=types):
        seen += len(items)
        count = min(len(items), math.ceil(len(items) * records / max(seen, 1)))
        if not (places := sorted(chance.sample(range(len(items)), count))):
            continue
        if isinstance(items, list):
            chosen = [items[at] for at in places]
        else:
            from peermr.formats.arrow.batches import joined

            chosen = joined([items[at : at + 1] for at in places])
        yield ([keys[at] for at in places], chosen), round(len(items) / count)
