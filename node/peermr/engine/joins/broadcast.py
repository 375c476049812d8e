"""A join in the maps. A worker prepares the right side once, for all its tasks of the stage."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from itertools import chain, groupby, islice
from typing import Any

from peermr.core.items import keyed
from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins.exchange import key_of, memory_of_joins
from peermr.engine.joins.rows import (
    ONLY_FILTERS,
    PAIRS,
    RowJoin,
    merged_rows,
    right_names,
)
from peermr.engine.joins.sides import JoinSide, note_lacking_columns, note_unlike_keys, row_key
from peermr.engine.sort import encode_key, plain_key
from peermr.engine.tables.batch_file import BatchFile
from peermr.engine.tables.keys import OWN_KEY
from peermr.engine.tables.presence import expecting_columns
from peermr.engine.tables.sending import as_lists, checked_key
from peermr.errors import InputError, shorten
from peermr.job.operations.chain import BroadcastJoin
from peermr.job.operations.origins import key_columns
from peermr_protocol.records.attempts import Question

_SHOWN_CHARACTERS = 200
_UNLIKE_NAMES = (
    "only some left rows have a column that the right has too, so a broadcast join cannot tell "
    "which columns to end in _right; rename the right's, or leave out broadcast=True"
)


def broadcast_join(
    task: DatasetTask, operation: BroadcastJoin, batches: Iterator[Batch]
) -> Iterator[Batch]:
    if (name := (operation.right, operation.join.how, key_of(operation.join))) not in task.kept:
        task.kept[name] = _RightSide(task, operation)
    right: _RightSide = task.kept[name]
    left = _LeftSide(task, operation, right)
    keys = key_columns(operation.join.left_key) or ()
    batches = expecting_columns(task, operation, keys, batches)
    for schema, alike in groupby(batches, lambda batch: batch.schema if is_table(batch) else None):
        names = [] if schema is None else schema.names
        if keys and {*keys} <= {*names} and len({*names}) == len(names) and right.of_tables:
            yield from left.of_tables(alike)
        else:
            yield from map(left.of_items, alike)
    if left.renamed is not None and operation.join.how == "left":
        note_lacking_columns(right.side, "right", operation.origin)
    note_unlike_keys(left.side, right.side, operation.join.origin)


class _LeftSide:
    """Joins a task's left items as they come, so that an error still knows their offsets."""

    def __init__(self, task: DatasetTask, operation: BroadcastJoin, right: "_RightSide") -> None:
        self._faults, self._operation, self._right = task.faults, operation, right
        self._key, self.side = key_of(operation.join), JoinSide()
        self._others = () if operation.join.how in ONLY_FILTERS else right.side.columns
        self._task, self._needed = task, task.operations.inputs[operation.right].carried
        self.renamed: list[Any] | None = None  # the right's new names, once a row has been seen

    def of_tables(self, tables: Iterator[Table]) -> Iterator[Table]:
        """Join tables that have one schema."""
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
        given, is_tuple = self._operation.join.left_key, self._key.is_tuple
        find = checked_key(given, plain_key) if (has_pairs := callable(given)) else row_key(given)
        classes: object = None
        columns: list[Any] = []
        for pair in keyed(
            find, self._faults.items_of(batch), self._faults.on_error(self._operation)
        ):
            key, item = pair
            if (own := [*map(type, key)] if is_tuple else type(key)) != classes:
                classes = own
                for place, part in enumerate(key if is_tuple else [key]):
                    self.side.see_keys(place, [part])
            if not has_pairs and [*item] != columns:
                self._check_names(columns := [*item])
            yield encode_key(key), pair if has_pairs else item

    def _check_names(self, columns: list[Any]) -> None:
        """Fail the job unless all left rows, in all tasks, give the right's columns these names.

        Only then are they the names that a join through the shuffle gives.
        """
        names = right_names(columns, self._others, self._key.names).items()
        needed = self._needed
        renamed = [new for old, new in names if new != old and (needed is None or old in needed)]
        if self.renamed is None:
            self.renamed = renamed
            error = f"{_UNLIKE_NAMES} (in {self._operation.origin})"
            self._task.ask(f"{self._operation.number} renames", Question(error, (_shown(renamed),)))
        elif renamed != self.renamed:
            both = f"{_shown(renamed)} against {_shown(self.renamed)}"
            with self._faults.blaming(self._operation):
                raise InputError(f"{_UNLIKE_NAMES} ({both})")


def _shown(names: list[Any]) -> str:
    """A short text that differs for different names."""
    text = ascii(names)
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{shorten(text, _SHOWN_CHARACTERS)} #{sha256(text.encode()).hexdigest()[:16]}"


class _RightSide:
    """The whole right side, on disk. It is indexed as rows or as tables when first needed so."""

    def __init__(self, task: DatasetTask, operation: BroadcastJoin) -> None:
        step, whole = task.operations, task.whole_input(operation.right)
        joins = max(
            sum(isinstance(one, BroadcastJoin) for one in each.chain) for each in step.inputs
        )
        memory_bytes = memory_of_joins(task) // (joins + (step.exchange is not None))
        self._key, self._scratch = key_of(operation.join), task.workspace.scratch
        self._settings = self._key, operation.join.how, memory_bytes, self._scratch
        self.side, self._batches = JoinSide(operation.join.named[1]), BatchFile(self._scratch)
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
