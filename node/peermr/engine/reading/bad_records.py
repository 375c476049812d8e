"""Reporting each bad record in its place among the good ones."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from peermr.errors import InputError
from peermr.formats.interface import ItemBatch, OnBad

Read = Callable[[OnBad], Iterator[ItemBatch]]

_MAX_HELD_ERRORS = 100_000  # a file of nothing but bad records never ends a batch


def in_order(read: Read, on_bad: OnBad) -> Iterator[ItemBatch]:
    """The batches of a format whose keys are offsets, cut at each bad record.

    Such a format reports a block's bad records before it gives the good ones. Here each goes to
    `on_bad` once those before it have been taken, so whoever stops early hears of no later one.
    """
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
