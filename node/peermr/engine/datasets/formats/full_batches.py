"""Cutting a task's items into the batches of a `map_batches`, however they come."""

import sys
from collections.abc import Iterator
from typing import Any

from peermr.core.items import take_items
from peermr.engine.datasets.batches import Batch, Table, is_table
from peermr.engine.datasets.blaming import Faults, Spot
from peermr.engine.datasets.formats.given import Piece
from peermr.job.operations.chain import MapBatches

# A table's library takes about a millisecond for each call, whatever its size.
_LIST_ITEMS, _TABLE_ROWS = 4096, 64 << 10
_BATCH_BYTES = 8 << 20  # of content: as Python's objects, numbers take up to ten times as much


class FullBatch:
    """The items for one call, in pieces that are not empty."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.spots: list[Spot] = []  # of each piece's first item
        self.size = self.weight = 0

    def add(self, piece: Piece, spot: Spot, weight: int = 0) -> None:
        self.pieces.append(piece)
        self.spots.append(spot)
        self.size += len(piece)
        self.weight += weight

    def halves(self) -> tuple["FullBatch", "FullBatch"]:
        first, second = FullBatch(), FullBatch()
        for piece, spot in zip(self.pieces, self.spots, strict=True):
            if room := min(self.size // 2 - first.size, len(piece)):
                first.add(piece[:room], spot)
            if room < len(piece):
                second.add(piece[room:], spot.after(room))
        return first, second


def full_batches(
    faults: Faults, operation: MapBatches, batches: Iterator[Batch]
) -> Iterator[FullBatch]:
    """Only the last has fewer than `batch_size` items. With no such size, bytes end one too."""
    most = operation.batch_size or (
        _LIST_ITEMS if operation.batch_format == "list" else _TABLE_ROWS
    )
    most_bytes = sys.maxsize if operation.batch_size else _BATCH_BYTES
    full = FullBatch()
    for batch in batches:
        rest = _TableRest(faults, batch) if is_table(batch) else _ItemsRest(faults, batch)
        while rest.add_to(full, most - full.size, most_bytes - full.weight):
            if full.size >= most or full.weight >= most_bytes:
                yield full
                full = FullBatch()
    if full.size:
        yield full


class _TableRest:
    def __init__(self, faults: Faults, table: Table) -> None:
        self._table, self._spot = table, faults.here(faults.offsets_of(table))
        self._gauge, self._rows = faults.position.gauge, len(table)

    def add_to(self, full: FullBatch, most: int, most_bytes: int) -> bool:
        from peermr.formats.arrow.batches import in_slices, weight

        if not len(self._table):
            return False
        self._gauge.set_done(self._rows - len(self._table), self._rows)
        piece = self._table[:most]
        # The exact weight is slow to find, and is needed only where it may end a batch.
        if (size := weight(piece) if most_bytes <= _BATCH_BYTES else piece.nbytes) > most_bytes:
            piece, size = next(in_slices(piece, most_bytes, most)), most_bytes
        full.add(piece, self._spot, size)
        self._table, self._spot = self._table[len(piece) :], self._spot.after(len(piece))
        return True


class _ItemsRest:
    def __init__(self, faults: Faults, items: Any) -> None:
        self._faults, self._items = faults, iter(items)

    def add_to(self, full: FullBatch, most: int, most_bytes: int) -> bool:
        """The place of an item is known only as it is taken, so the first is taken alone."""
        first, weight = take_items(self._items, 1, most_bytes)
        if not first:
            return False
        spot = self._faults.here()
        if most > 1 and weight < most_bytes and not self._faults.skips:  # else each may be named
            rest, more = take_items(self._items, most - 1, most_bytes - weight)
            first, weight = first + rest, weight + more
        full.add(first, spot, weight)
        return True
