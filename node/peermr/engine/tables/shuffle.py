"""The shuffle of tables, through the same run files as pairs.

A map cuts its batches into a piece for each reducer. A piece is a value under the key
(partition, number): Arrow IPC bytes for a table, and a list for a list. The pair sort then keeps
the pieces of one key in input order, and bounds the memory on both sides.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, groupby
from typing import Any

from peermr.core.columns import rows_by_partition
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables.keys import row_numbers
from peermr.job.definition import Step

TABLE_STEP = Step(reducer=lambda key, pieces: None, partitioner=lambda key, reducers: key[0])

# A smaller piece costs more for its schema and calls than for its rows. A larger table leaves the
# processor's cache while it is cut.
_USUAL_PIECE_BYTES = 256 << 10
_LEAST_TABLE_BYTES = 2 << 20
_LARGEST_PIECE_BYTES = 512 << 10  # a merge holds one of each map, and the core pickles 1 MB
_SHARE_OF_MEMORY = 12  # a table is held, joined and reordered, beside the sort buffer's half


def send(
    output: Collector,
    number: int,
    batches: Iterable[Any],
    partitions_of: Callable[[Any], Any],
    reducers: int,
    memory_bytes: int,
) -> None:
    """`partitions_of` is called for each batch in turn, and gives its rows' partitions as uint32.

    If there are only empty tables, every reducer gets one, and so learns the columns.
    """
    tables: _Tables | None = None
    for batch in batches:
        if not isinstance(batch, list):
            tables = tables or _Tables(output, number, partitions_of, reducers, memory_bytes)
            tables.add(batch)
        elif batch:
            if tables:
                tables.flush()
            order, counts = rows_by_partition(partitions_of(batch), reducers)
            rows = list(map(batch.__getitem__, memoryview(order).cast("I")))
            output.feed(((n, number), rows[piece]) for n, piece in _pieces(counts))
    if tables:
        tables.finish()


def receive(merge: Merge) -> Iterator[tuple[int, Any]]:
    """Each batch with the number that it was sent under: by those numbers, then in input order."""
    for keys, values in merge.batches():
        pieces = zip(keys, values, strict=True)
        for (key, kind), group in groupby(pieces, lambda pair: (pair[0], type(pair[1]))):
            if kind is list:
                yield key[1], list(chain.from_iterable(rows for _, rows in group))
            else:
                from peermr.formats.arrow.batches import unpack

                yield from ((key[1], unpack(data)) for _, data in group)


def _pieces(counts: list[int]) -> Iterator[tuple[int, slice]]:
    for partition, (count, end) in enumerate(zip(counts, accumulate(counts), strict=True)):
        if count:
            yield partition, slice(end - count, end)


class _Tables:
    """Gathers small tables until their pieces are worth sending."""

    def __init__(
        self,
        output: Collector,
        number: int,
        partitions_of: Callable[[Any], Any],
        reducers: int,
        memory_bytes: int,
    ) -> None:
        self._output, self._number = output, number
        self._partitions_of, self._reducers = partitions_of, reducers
        share = memory_bytes // _SHARE_OF_MEMORY
        self._full_bytes = min(max(reducers * _USUAL_PIECE_BYTES, _LEAST_TABLE_BYTES), share)
        self._piece_bytes = min(_LARGEST_PIECE_BYTES, share)
        self._held: list[Any] = []
        self._partitions: list[Any] = []
        self._bytes = 0
        self._empty: Any = None
        self._has_rows = False

    def add(self, table: Any) -> None:
        from peermr.engine.tables.pieces import plain, slices
        from peermr.formats.arrow.batches import weight

        partitions, start = memoryview(self._partitions_of(table)).cast("B"), 0
        if not len(table) and self._empty is None:
            self._empty = plain(table)
        for part in map(plain, slices(table, self._full_bytes)):
            if self._held and part.schema != self._held[0].schema:
                self.flush()
            self._held.append(part)
            self._partitions.append(partitions[start : (start := start + 4 * len(part))])
            self._bytes += weight(part)
            if self._bytes >= self._full_bytes:
                self.flush()

    def flush(self) -> None:
        from peermr.engine.tables.pieces import joined, slices

        if not self._held:
            return
        table, size = joined(self._held), self._bytes
        order, counts = rows_by_partition(b"".join(self._partitions), self._reducers)
        self._held, self._partitions, self._bytes, self._has_rows = [], [], 0, True
        if max(counts) < len(table):
            table = table.take(row_numbers(order))
        for partition, rows in _pieces(counts):
            piece = table[rows]
            for each in slices(piece, self._piece_bytes) if size > self._piece_bytes else [piece]:
                self._feed(partition, each)

    def finish(self) -> None:
        self.flush()
        if self._empty is not None and not self._has_rows:
            for partition in range(self._reducers):
                self._feed(partition, self._empty)

    def _feed(self, partition: int, table: Any) -> None:
        from peermr.formats.arrow.batches import pack

        self._output.feed([((partition, self._number), pack(table, compress=True))])
