"""`--limit`: only the first records of an input, over all of its files."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from peermr.errors import InputError
from peermr.formats.interface import Batch, OnBad

_MAX_HELD_ERRORS = 100_000  # a file of nothing but bad records never ends a batch


class RecordLimit:
    def __init__(self, records: int) -> None:
        self.left = records

    def of_batches(
        self, read: Callable[[OnBad], Iterator[Batch]], on_bad: OnBad, *, has_offsets: bool
    ) -> Iterator[Batch]:
        """A format reads a batch ahead, so its errors wait until it is clear which are in range."""
        held: list[InputError] = []

        def release(before: int | None = None) -> None:
            for error in held:
                if before is None or (error.offset or 0) < before:
                    on_bad(error)
            held.clear()

        def hold(error: InputError) -> None:
            held.append(error)
            if len(held) == _MAX_HELD_ERRORS:
                release()

        for keys, values in read(hold):
            keys, values = keys[: self.left], values[: self.left]
            self.left -= len(keys)
            release(keys[-1] if has_offsets and not self.left else None)
            yield keys, values
            if not self.left:
                return
        release()

    def of_records(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in islice(records, self.left):
            self.left -= 1
            yield record

    def of_lines(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if (count := piece.count(b"\n")) >= self.left:
                rest = piece.split(b"\n", self.left)[-1]
                self.left = 0
                yield piece[: len(piece) - len(rest)]
                return
            self.left -= count
            yield piece
