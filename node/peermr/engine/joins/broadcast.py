"""A join in the maps. A worker prepares the right side once, for all its tasks of the stage."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, groupby
from typing import Any

from peermr.core.items import keyed
from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins.batch_file import BatchFile
from peermr.engine.joins.exchange import key_of
from peermr.engine.joins.rows import (
    ONLY_FILTERS,
    PAIRS,
    RowJoin,
    Shape,
    merged_rows,
    right_names,
)
from peermr.engine.joins.sides import JoinSide, note_unlike_keys
from peermr.engine.ordering.keys import OWN_KEY
from peermr.engine.ordering.sending import as_lists
from peermr.errors import InputError
from peermr.job.operations.chain import BroadcastJoin


def broadcast_join(
    task: DatasetTask, link: BroadcastJoin, batches: Iterator[Batch]
) -> Iterator[Batch]:
    join, key, left = link.join, key_of(link.join), JoinSide()
    if (name := (link.right, join.how, key)) not in task.kept:
        task.kept[name] = _RightSide(task, link)
    right: _RightSide = task.kept[name]
    first_names: dict[Any, Any] = {}

    def shape_for(columns: tuple[Any, ...]) -> Shape:
        """No map sees all of the left's columns, so each row must lead to the same names."""
        others = () if join.how in ONLY_FILTERS else right.side.columns
        for old, new in right_names(columns, others, key.names).items():
            if first_names.setdefault(old, new) != new:
                raise InputError(
                    f"the right side has a column {old!r}, whose name is taken in only some rows "
                    "of the left; rename it, or leave out broadcast=True"
                )
        return merged_rows(columns, others, key.names)

    def of_rows(rows: list[Any]) -> Batch:
        if key is OWN_KEY:
            return right.of_rows.of(rows, PAIRS)
        shapes = list(map(shape_for, dict.fromkeys(map(tuple, rows))))
        return right.of_rows.of(rows, shapes[0])

    def of_tables(tables: Iterator[Table]) -> Iterator[Table]:
        from peermr.engine.tables.pieces import plain

        if len(first := plain(next(tables))):
            shape_for(tuple(first.schema.names))
        yield from right.of_tables.of(chain([first], map(plain, tables)), first.schema)

    if callable(function := join.left_key):
        on_error = task.faults.on_error(link)
        batches = (keyed(function, task.faults.items_of(batch), on_error) for batch in batches)
    seen = left.seen_in(as_lists(batches), key)
    for schema, alike in groupby(seen, lambda batch: batch.schema if is_table(batch) else None):
        if schema is not None and len({*schema.names}) == len(schema) and right.of_tables:
            yield from of_tables(alike)
        else:
            yield from map(of_rows, chain.from_iterable(map(lists_of, alike)))
    note_unlike_keys(left, right.side, join.origin)


class _RightSide:
    """It is read before the left, whose first batch then shows in which form it is needed."""

    def __init__(self, task: DatasetTask, link: BroadcastJoin) -> None:
        step, whole = task.operations, task.whole_input(link.right)
        joins = max(
            sum(isinstance(one, BroadcastJoin) for one in each.chain) for each in step.inputs
        )
        memory_bytes = task.spec.memory_bytes // (joins + (step.exchange is not None))
        self._key, self._scratch = key_of(link.join), task.workspace.scratch
        self._settings = self._key, link.join.how, memory_bytes, self._scratch
        self.side, self._batches = JoinSide(), BatchFile(self._scratch)
        for batch in self.side.seen_in(as_lists(whole.batches(), whole.given.carried), self._key):
            if is_table(batch):
                from peermr.engine.tables.pieces import plain

                batch = plain(batch)
            self._batches.add(batch)

    @cached_property
    def of_rows(self) -> RowJoin:
        return RowJoin(chain.from_iterable(map(lists_of, self._batches)), *self._settings)

    @cached_property
    def of_tables(self) -> Any:
        """A `TableJoin`, or None if only rows can hold this side."""
        from peermr.engine.joins.table_join import TableJoin

        tables = self.side.as_tables(self._batches, self._key, self._scratch)
        return tables and TableJoin(*tables, *self._settings)
