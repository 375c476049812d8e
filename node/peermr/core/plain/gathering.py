"""Putting a table's rows in another order. Numbers of rows and of partitions are uint32."""

from array import array
from itertools import accumulate
from typing import Any, Literal

from peermr.core.plain.cells import numbers_in, packed


def rows_by_partition(partitions: Any, reducers: int) -> tuple[bytes, list[int]]:
    """The rows of partition 0, then those of partition 1, ..., and how many each has."""
    rows: list[list[int]] = [[] for _ in range(reducers)]
    for row, partition in enumerate(numbers_in(partitions)):
        rows[partition].append(row)
    return b"".join(map(packed, rows)), list(map(len, rows))


def take_cells(data: Any, width: int, rows: Any) -> bytes:
    """The cells of these rows. Each has `width` bytes."""
    cells = memoryview(data).cast("B")
    starts = range(0, len(cells) - width + 1, width)
    return b"".join([cells[starts[row] : starts[row] + width] for row in numbers_in(rows)])


def take_texts(offsets: Any, width: int, data: Any, rows: Any) -> tuple[bytes, bytes]:
    """The offsets and data of these rows. An offset has `width` bytes, or raises OverflowError."""
    code: Literal["i", "q"] = "i" if width == 4 else "q"
    ends, cells = memoryview(offsets).cast("B").cast(code), memoryview(data).cast("B")
    texts = [cells[ends[row] : ends[row + 1]] for row in numbers_in(rows)]
    return array(code, accumulate(map(len, texts), initial=0)).tobytes(), b"".join(texts)
