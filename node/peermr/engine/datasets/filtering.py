"""A `filter` of a table: its function gets rows, and what it keeps stays a table."""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from itertools import compress, count
from typing import Any

import pyarrow

from peermr.core import rules
from peermr.core.items import kept_mask
from peermr.engine.datasets.batches import Batch, Table
from peermr.engine.datasets.blaming import Faults
from peermr.engine.tables.pieces import plain
from peermr.formats.arrow.batches import in_slices
from peermr.formats.arrow.rows import rows_from
from peermr.formats.arrow.scalars import from_buffers
from peermr.formats.arrow.to_python import to_values


def filter_table(
    faults: Faults, table: Table, run: Callable[[Iterator[Any]], Iterable[Any]], waiting: Sized
) -> Generator[Batch, None, list[Batch]]:
    """`run` gives the rows to keep. If it changes one, those near it are passed on as rows.

    Once a call is `waiting` for the event loop, this returns what it has not come to.
    """
    offsets, names = faults.offsets_of(table), table.schema.names
    start, mask = 0, bytearray()  # of the rows that have been filtered, and not yet passed on

    def passed_on() -> Table:
        kept = _kept(table[start : start + len(mask)], mask)
        faults.place_table(kept, _Chosen.of(offsets, compress(count(start), mask)))
        return kept

    for few in in_slices(table, rules.BATCH_BYTES, rules.BATCH_PAIRS):
        first = start + len(mask)
        columns = list(map(to_values, names, few.columns))
        rows = rows_from(names, columns, len(few))
        own = None if offsets is None else offsets[first : first + len(few)]
        rest = faults.position.follow_items(own, rows)
        faults.position.gauge.follow_slice(rest, first + len(few), len(table))
        kept = list(run(rest))
        place = faults.position.pinned()
        faults.position.leave_record()
        is_kept, is_unchanged = kept_mask(rows, kept, names, columns)
        if not waiting and is_unchanged and (not kept or _has_same_nested_cells(few, columns)):
            mask += is_kept
            continue
        yield passed_on()
        yield faults.position.follow_items(_Chosen.of(own, compress(count(), is_kept)), kept)
        start, mask = first + len(few), bytearray()
        faults.position.return_to(place)
        if waiting:
            faults.place_table(later := table[start:], None if offsets is None else offsets[start:])
            return [rest, later]
    faults.position.leave_record()
    yield passed_on()
    return []


def _kept(table: Table, mask: bytes | bytearray) -> Table:
    is_kept = from_buffers(pyarrow.uint8(), len(mask), mask).cast(pyarrow.bool_())
    try:
        return table.filter(is_kept)
    except pyarrow.ArrowNotImplementedError:  # it has views, or runs
        return plain(table).filter(is_kept)


def _has_same_nested_cells(table: Table, columns: list[list[Any]]) -> bool:
    """A list or a dict in a row may have been changed in place."""
    try:
        return all(
            pickle.dumps(cells) == pickle.dumps(to_values("", array))
            for array, cells in zip(table.columns, columns, strict=True)
            if getattr(array.type, "storage_type", array.type).num_fields
        )
    except Exception:  # it has been given what no pickle holds
        return False


class _Chosen(Sequence[Any]):
    """Some of a table's offsets, which are worked out only for an error."""

    def __init__(self, offsets: Sequence[Any], indexes: list[int]) -> None:
        self._offsets, self._indexes = offsets, indexes

    @classmethod
    def of(cls, offsets: Sequence[Any] | None, indexes: Iterable[int]) -> "_Chosen | None":
        return None if offsets is None else cls(offsets, list(indexes))

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Chosen(self._offsets, self._indexes[index])
        return self._offsets[self._indexes[index]]
