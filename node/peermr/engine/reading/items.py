"""A dataset's items, from one open file of a task."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, repeat

from peermr.engine.task_inputs import SMALL_BATCH_BYTES, OpenInput
from peermr.errors import InputError
from peermr.formats.interface import CellTypes, ItemBatch, OnBad
from peermr.formats.sampling import Sample, sample_range, thin

# An Arrow batch is large, since a call of pyarrow costs as much as thousands of its rows do.
_TABLE_BYTES = 4 << 20
_TABLE_ROWS = 64 << 10
_MAX_HELD_ERRORS = 100_000  # a file of nothing but bad records never ends a batch


def item_batches(
    file: OpenInput,
    on_bad: OnBad,
    *,
    types: CellTypes | None = None,
    tables: bool = True,
    coded: tuple[str, ...] = (),
) -> Iterator[ItemBatch]:
    """Lists of items and, with `tables`, Arrow batches. Only an Arrow batch is ever empty.

    A bad record goes to `on_bad` once the items before it have been taken. So whoever stops early
    never hears of a later one.
    """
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
    return _in_order(read, on_bad) if format.keyed_by_offset else read(on_bad)


def item_samples(file: OpenInput, records: int, types: CellTypes | None) -> Iterator[Sample]:
    """About so many items from all over the file's range, and no bad ones."""
    given, start, end = file.content
    if file.format.keyed_by_offset and not file.of.limit:
        typed = replace(given, types=types or {})
        yield from sample_range(file.format, typed, start, end, records, items=True)
        return
    # Only the rows that are chosen are made.
    batches = item_batches(file, lambda error: None, types=types)
    places = chain.from_iterable(zip(repeat(each), range(len(each[1]))) for each in batches)
    for (((keys, items),), (at,)), stands_for in thin(places, records):
        one = items[at : at + 1]
        if not isinstance(one, list):
            from peermr.formats.arrow.to_python import to_rows

            one = to_rows(one)
        yield (keys[at : at + 1], one), stands_for


def _in_order(read: Callable[[OnBad], Iterator[ItemBatch]], on_bad: OnBad) -> Iterator[ItemBatch]:
    """Put each bad record in its place. A format reports a block's before its good ones."""
    held: list[InputError] = []

    def taken() -> list[InputError]:
        errors = sorted(held, key=lambda error: error.offset or 0)
        held.clear()
        return errors

    def release() -> None:
        for error in taken():
            on_bad(error)

    def hold(error: InputError) -> None:
        held.append(error)
        if len(held) == _MAX_HELD_ERRORS:
            release()

    try:
        for offsets, items in read(hold):
            first = 0
            for error in taken():
                if (stop := bisect_left(offsets, error.offset or 0)) > first:
                    yield offsets[first:stop], items[first:stop]
                    first = stop
                on_bad(error)
            if not first:
                yield offsets, items
            elif first < len(items):
                yield offsets[first:], items[first:]
    except InputError:
        release()
        raise
    release()
