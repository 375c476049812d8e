"""`--limit`: only the first records of an input, over all of its files."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from peermr.engine.reading.bad_records import Read, in_order
from peermr.formats.interface import Batch, OnBad


class RecordLimit:
    def __init__(self, records: int) -> None:
        self.left = records

    def of_batches(self, read: Read, on_bad: OnBad, *, has_offsets: bool) -> Iterator[Batch]:
        """A bad record that lies past the limit is not reported."""
        for keys, values in in_order(read, on_bad) if has_offsets else read(on_bad):
            keys, values = keys[: self.left], values[: self.left]
            self.left -= len(keys)
            yield keys, values
            if not self.left:
                return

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
