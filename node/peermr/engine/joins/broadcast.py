"""A join in the maps. A worker prepares the right side once, for all its tasks of the stage."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any

from peermr.core.items import keyed
from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins.batch_file import BatchFile
from peermr.engine.joins.exchange import key_of, memory_of_joins
from peermr.engine.joins.rows import (
    ONLY_FILTERS,
    OWN_KEY,
    PAIRS,
    RowJoin,
    merged_rows,
    right_names,
)
from peermr.engine.joins.sides import JoinSide, note_unlike_keys, row_key
from peermr.engine.ordering.sending import as_lists, checked_key
from peermr.engine.sort import encode_key, plain_key
from peermr.engine.tables.presence import ColumnWatch
from peermr.errors import InputError
from peermr.job.operations.chain import BroadcastJoin
from peermr.job.operations.origins import key_columns


def broadcast_join(
    task: DatasetTask, link: BroadcastJoin, batches: Iterator[Batch]
) -> Iterator[Batch]:
    if (name := (link.right, link.join.how, key_of(link.join))) not in task.kept:
        task.kept[name] = _RightSide(task, link)
    right: _RightSide = task.kept[name]
    left = _LeftSide(task, link, right)
    keys = key_columns(link.join.left_key) or ()
    watch = ColumnWatch(keys)
    for schema, alike in groupby(
        watch.seen_in(batches), lambda b: b.schema if is_table(b) else None
    ):
        names = [] if schema is None else schema.names
        if keys and {*keys} <= {*names} and len({*names}) == len(names) and right.of_tables:
            yield from left.of_tables(alike)
        else:
            yield from map(left.of_items, alike)
    watch.check()
    note_unlike_keys(left.side, right.side, link.join.origin)


class _LeftSide:
    """One task's. Its items are joined as they come, so an error still knows their offsets."""

    def __init__(self, task: DatasetTask, link: BroadcastJoin, right: "_RightSide") -> None:
        self._faults, self._link, self._right = task.faults, link, right
        self._key, self.side = key_of(link.join), JoinSide()
        self._others = () if link.join.how in ONLY_FILTERS else right.side.columns
        self._names: dict[Any, Any] = {}  # of the right's columns in the result

    def of_tables(self, tables: Iterator[Table]) -> Iterator[Table]:
        """They have one schema."""
        from peermr.engine.tables.pieces import plain

        def checked() -> Iterator[Table]:
            for table in self.side.seen_in(map(plain, tables), self._key):
                if len(table):
                    self._check_names(table.schema.names)
                yield table

        first = next(lefts := checked())
        yield from self._right.of_tables.of(chain([first], lefts), first.schema)

    def of_items(self, batch: Batch) -> Iterator[Any]:
        rows = self._with_encoded_keys(batch)
        for first in islice(rows, 1):
            is_merged = self._key is not OWN_KEY
            shape = merged_rows(first[1], self._others, self._key.names) if is_merged else PAIRS
            yield from self._right.of_rows.of(chain([first], rows), shape)

    def _with_encoded_keys(self, batch: Batch) -> Iterator[tuple[bytes, Any]]:
        given, is_tuple = self._link.join.left_key, self._key.is_tuple
        find = checked_key(given, plain_key) if (has_pairs := callable(given)) else row_key(given)
        classes: object = None
        columns: list[Any] = []
        for pair in keyed(find, self._faults.items_of(batch), self._faults.on_error(self._link)):
            key, item = pair
            if (own := [*map(type, key)] if is_tuple else type(key)) != classes:
                classes = own
                for place, part in enumerate(key if is_tuple else [key]):
                    self.side.see_keys(place, [part])
            if not has_pairs and [*item] != columns:
                self._check_names(columns := [*item])
            yield encode_key(key), pair if has_pairs else item

    def _check_names(self, columns: list[Any]) -> None:
        """No map sees all of the left's columns, so each row must lead to the same names."""
        for old, new in right_names(columns, self._others, self._key.names).items():
            if self._names.setdefault(old, new) != new:
                raise InputError(
                    f"the right side has a column {old!r}, whose name is taken in only some rows "
                    "of the left; rename it, or leave out broadcast=True"
                )


class _RightSide:
    """It is read before the left, whose first batch then shows in which form it is needed."""

    def __init__(self, task: DatasetTask, link: BroadcastJoin) -> None:
        step, whole = task.operations, task.whole_input(link.right)
        joins = max(
            sum(isinstance(one, BroadcastJoin) for one in each.chain) for each in step.inputs
        )
        memory_bytes = memory_of_joins(task) // (joins + (step.exchange is not None))
        self._key, self._scratch = key_of(link.join), task.workspace.scratch
        self._settings = self._key, link.join.how, memory_bytes, self._scratch
        self.side, self._batches = JoinSide(link.join.named[1]), BatchFile(self._scratch)
        for batch in self.side.seen_in(as_lists(whole.batches(), whole.given.carried), self._key):
            if is_table(batch):
                from peermr.engine.tables.pieces import plain

                batch = plain(batch)
            self._batches.add(batch)
        self.side.require(self._key)

    @cached_property
    def of_rows(self) -> RowJoin:
        return RowJoin(chain.from_iterable(map(lists_of, self._batches)), *self._settings)

    @cached_property
    def of_tables(self) -> Any:
        """A `TableJoin`, or None if only rows can hold this side."""
        from peermr.engine.joins.table_join import TableJoin

        if (found := self.side.as_tables(self._batches, self._key, self._scratch)) is None:
            return None
        tables, schema = found
        return TableJoin(tables, schema, *self._settings)
