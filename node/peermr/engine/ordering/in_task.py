"""Sorting inside one task, in bounded memory: as tables if they allow it, and else as pairs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from peermr.engine.datasets.batches import Table, is_table
from peermr.engine.sort import DiskSorter
from peermr.engine.tables.keys import ColumnKey
from peermr.engine.tables.shuffle import TABLE_STEP


def sorted_tables(
    batches: Iterable[Any], key: ColumnKey, memory_bytes: int, scratch: Path
) -> "SortedTables | None":
    """The sorted rows, or None unless all batches are tables that can be sorted together."""
    sorter = None
    with ExitStack() as cleanup:
        for batch in batches:
            if sorter is None and is_table(batch):
                from peermr.engine.tables.ordering import TableSorter

                sorter = cleanup.enter_context(TableSorter(key, memory_bytes, scratch))
            if sorter is None or not sorter.add(batch):
                return None
        cleanup.pop_all()
    return SortedTables(sorter)


class SortedTables:
    """Rows in the order of their keys, to be read once."""

    def __init__(self, sorter: Any) -> None:
        self._sorter = sorter
        self.schema = None if sorter is None else sorter.schema

    def __iter__(self) -> Iterator[Table]:
        """If there are columns and no rows, it gives an empty table."""
        if self._sorter is None:
            return
        with self._sorter:
            table = None
            for table in self._sorter.tables():
                yield table
        if table is None:
            yield null_table(self.schema, 0)


def sorted_pairs(
    pairs: Iterable[Iterable[tuple[Any, Any]]], memory_bytes: int, scratch: Path
) -> Iterator[tuple[list[Any], list[Any]]]:
    """A stable sort of pairs, as batches of keys and of their values."""
    sorter = DiskSorter(TABLE_STEP, memory_bytes, scratch)
    for some in pairs:
        sorter.feed(some)
    return sorter.merge().batches()


def null_table(schema: Any, rows: int) -> Table:
    import pyarrow

    from peermr.formats.arrow.from_python import convert

    if not schema.names:
        return pyarrow.record_batch([pyarrow.nulls(rows)], [""]).select([])
    columns = [convert(field.name, pyarrow.nulls(rows), field.type) for field in schema]
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)
