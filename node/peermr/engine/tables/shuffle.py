"""The shuffle of tables, through the same run files as pairs.

A map cuts its batches into a piece for each reducer: Arrow IPC bytes for a table, and encoded items
for a list. Pieces are not sorted. A reducer reads them in input order, one at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from peermr.core import rules
from peermr.core.columns import rows_by_partition
from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.engine.sort import Collector, MapSorter
from peermr.engine.tables.keys import row_numbers
from peermr.job.definition import Step

TABLE_STEP = Step(reducer=lambda key, values: None)  # with no combiner, and the usual order

_TABLE_START = b"\xff"
# A smaller piece costs more for its schema and calls than for its rows. A larger table leaves the
# processor's cache while it is cut.
_USUAL_PIECE_BYTES = 256 << 10
_LEAST_TABLE_BYTES = 2 << 20
_TABLE_SHARE = 8  # of the memory: a table is held, joined and reordered
_PIECES_SHARE = 4
# lz4 takes longer than all the rest of a shuffle, so it is used while it halves the pieces.
_TRIAL_ROWS = 1024


def send(
    output: Collector,
    number: int,
    batches: Iterable[Any],
    partitions_of: Callable[[Any], Any],
    reducers: int,
    memory_bytes: int,
) -> None:
    """Send batches under `number`. `partitions_of` gives a batch's rows' partitions as uint32."""
    sender = PieceSender(output, number, reducers, memory_bytes)
    for batch in batches:
        sender.add(batch, partitions_of(batch))
    sender.finish()


def batch_in(piece: bytes) -> Any:
    if not piece.startswith(_TABLE_START):
        return decode_pairs(piece)[1]
    from peermr.formats.arrow.batches import unpack

    return unpack(piece)


class PieceSender:
    """Cuts a map's batches into pieces. Of only empty tables, each reducer gets the columns."""

    def __init__(
        self,
        output: Collector,
        number: int,
        reducers: int,
        memory_bytes: int,
        decoded: tuple[str, ...] = (),
    ) -> None:
        """`decoded` is as for `plain`."""
        assert isinstance(output, MapSorter)
        self._output, self._number, self._reducers = output, number, reducers
        self._decoded = decoded
        usual = max(reducers * _USUAL_PIECE_BYTES, _LEAST_TABLE_BYTES)
        self._most_table_bytes = min(usual, memory_bytes // _TABLE_SHARE)
        self._most_piece_bytes = memory_bytes // _PIECES_SHARE
        self._tables: list[Any] = []  # small ones, until their pieces are worth sending
        self._partitions: list[Any] = []
        self._pieces: dict[int, list[bytes]] = defaultdict(list)
        self._table_bytes = self._piece_bytes = 0
        self._empty: Any = None
        self._has_rows = False

    def add(self, batch: Any, partitions: Any) -> None:
        """A table or a list, and each row's partition as uint32."""
        if isinstance(batch, list):
            self._add_list(batch, partitions)
        else:
            self._add_table(batch, memoryview(partitions).cast("B"))
        self._has_rows |= len(batch) > 0

    def finish(self) -> None:
        self._cut_tables()
        if self._empty is not None and not self._has_rows:
            from peermr.formats.arrow.batches import pack

            self._pieces = dict.fromkeys(range(self._reducers), [pack(self._empty)])  # noqa: RUF024
        self._write()

    def _add_list(self, rows: list[Any], partitions: Any) -> None:
        self._cut_tables()
        for partition, own in by_partition(rows, partitions, self._reducers):
            pieces = self._pieces[partition]
            data = encode_pairs([None] * len(own), own)
            self._piece_bytes += len(data)
            if pieces and len(pieces[-1]) < rules.CHUNK_BYTES and pieces[-1][:1] != _TABLE_START:
                data = pieces.pop() + data
            pieces.append(data)
        self._write_if_full()

    def _add_table(self, table: Any, partitions: memoryview) -> None:
        from peermr.engine.tables.pieces import plain, slices
        from peermr.formats.arrow.batches import weight

        if not len(table) and self._empty is None:
            self._empty = plain(table, self._decoded)
        start = 0
        for few in slices(table, self._most_table_bytes):
            part = plain(few, self._decoded)
            if self._tables and part.schema != self._tables[0].schema:
                self._cut_tables()
            self._tables.append(part)
            self._partitions.append(partitions[start : (start := start + 4 * len(part))])
            self._table_bytes += weight(part)
            if self._table_bytes >= self._most_table_bytes:
                self._cut_tables()

    def _cut_tables(self) -> None:
        if not self._tables:
            return
        from peermr.engine.tables.pieces import joined
        from peermr.formats.arrow.batches import pack

        table, partitions = joined(self._tables), b"".join(self._partitions)
        self._tables, self._partitions, self._table_bytes = [], [], 0
        trial = table[:_TRIAL_ROWS]
        is_large = len(table) >= _TRIAL_ROWS * self._reducers // 4
        compress = is_large and 2 * len(pack(trial, compress=True)) < len(pack(trial))
        for partition, own in by_partition(table, partitions, self._reducers):
            self._pieces[partition].append(data := pack(own, compress=compress))
            self._piece_bytes += len(data)
        self._write_if_full()

    def _write_if_full(self) -> None:
        if self._piece_bytes >= self._most_piece_bytes:
            self._write()

    def _write(self) -> None:
        pieces, self._pieces, self._piece_bytes = self._pieces, defaultdict(list), 0
        if pieces:
            in_order = ((n, data) for n in sorted(pieces) for data in pieces[n])
            self._output.write_pieces(self._number, in_order)


def by_partition(batch: Any, partitions: Any, count: int) -> Iterator[tuple[int, Any]]:
    """Each partition that has rows of a table or a list, and those rows in their order.

    `partitions` has each row's as uint32, below `count`.
    """
    order, counts = rows_by_partition(partitions, count)
    if max(counts) < len(batch) and isinstance(batch, list):
        batch = list(map(batch.__getitem__, memoryview(order).cast("I")))
    elif max(counts) < len(batch):
        from peermr.engine.tables.pieces import gathered

        batch = gathered(batch, row_numbers(order))
    for partition, (rows, end) in enumerate(zip(counts, accumulate(counts), strict=True)):
        if rows:
            yield partition, batch[end - rows : end]
