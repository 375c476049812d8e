"""A join of Arrow batches as a whole: where its right side is kept, and the result's columns."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow

from peermr.engine.datasets.batches import Table
from peermr.engine.joins.large_tables import SortedRight
from peermr.engine.joins.rows import ONLY_FILTERS, right_names
from peermr.engine.joins.split_tables import SplitRight
from peermr.engine.joins.tables import RightRows, memory_of
from peermr.engine.ordering.in_task import null_table
from peermr.engine.tables.batch_file import BatchFile
from peermr.engine.tables.keys import ColumnKey, KeyIndex, column_of
from peermr.engine.tables.pieces import MOST_TABLE_BYTES, common_schema, joined, widened
from peermr.job.operations.exchanges import JoinKind

_LARGEST_BATCH_BYTES = 8 << 20


class TableJoin:
    """A right side that is ready to be joined. Its tables are in plain types, and fit `schema`."""

    def __init__(
        self,
        rights: Iterable[Table],
        schema: Any,
        key: ColumnKey,
        how: JoinKind,
        memory_bytes: int,
        scratch: Path,
    ) -> None:
        self._key, self._how, self._schema = key, how, schema
        tables = (widened(table, self._schema) for table in rights)
        if how in ONLY_FILTERS:
            tables = (_distinct_keys(table, key) for table in tables)
            schema = null_table(schema, 0).select(key.names).schema
        held, size = [null_table(schema, 0)], 0
        self._right: RightRows | SplitRight | SortedRight
        most_bytes = min(memory_bytes, MOST_TABLE_BYTES)
        for table in tables:
            held.append(table)
            if (size := size + memory_of(table, key)) > most_bytes and len(table):
                held.reverse()
                freed = (held.pop() for _ in range(len(held)))
                self._right = _on_disk(chain(freed, tables), key, how, most_bytes, scratch)
                return
        held = [joined(held)]
        self._right = RightRows(held.pop(), key, how, min(memory_bytes // 8, _LARGEST_BATCH_BYTES))

    def of(self, lefts: Iterable[Table], schema: Any) -> Iterator[Table]:
        """Join the left's tables, which fit `schema`. With no result, it yields an empty table."""
        lefts, right = (widened(table, schema) for table in lefts), self._right
        if isinstance(right, RightRows):
            tables: Iterator[Table] = chain.from_iterable(map(right.of, lefts))
        else:
            tables = right.of(lefts)
        empty = self._merged(null_table(schema, 0), null_table(self._schema, 0))
        names, table = empty.schema.names, None
        for table in filter(len, tables):
            yield pyarrow.record_batch(table.columns, names)
        if table is None:
            yield empty

    def _merged(self, left: Table, right: Table) -> Table:
        return merged(left, right.select([]) if self._how in ONLY_FILTERS else right, self._key)


def _on_disk(
    tables: Iterable[Table], key: ColumnKey, how: JoinKind, memory_bytes: int, scratch: Path
) -> SplitRight | SortedRight:
    stored, size = BatchFile(scratch), 0
    for table in tables:
        stored.add(table)
        size += memory_of(table, key)
    if (split := SplitRight(stored, size, key, how, memory_bytes)).fits:
        return split
    del split  # and so its file
    return SortedRight(stored, key, how, memory_bytes, scratch)


def _distinct_keys(table: Table, key: ColumnKey) -> Table:
    """A copy of each key. A column that was only selected would keep all the others in memory."""
    _, firsts = KeyIndex().add(key.encoded(table))
    return table.select(key.names).take(firsts)


def merged(left: Table, right: Table, key: ColumnKey) -> Table:
    names = right_names(left.schema.names, right.schema.names, key.names)
    columns = [*left.columns, *(column_of(right, name) for name in names)]
    return pyarrow.record_batch(columns, [*left.schema.names, *names.values()])


def lone_rights(right: Table, left_schema: Any, key: ColumnKey) -> Table:
    """An outer join's rows for these, which match nothing."""
    left = null_table(left_schema, len(right))
    for name in key.names:
        left = left.set_column(left_schema.get_field_index(name), name, column_of(right, name))
    return merged(left, right, key)


def with_common_keys(left: Any, right: Any, key: ColumnKey) -> tuple[Any, Any] | None:
    """Both schemas with one type for each key column, as an outer join needs. None if none fits."""
    for name in key.names:
        one, other = (pyarrow.schema([(name, each.field(name).type)]) for each in (left, right))
        if (both := common_schema(one, other)) is None:
            return None
        left, right = (each.set(each.names.index(name), both[0]) for each in (left, right))
    return left, right
