"""A join in the maps, which keeps the left's order. A worker prepares the right side once.

A right side that does not fit in memory is looked up on disk, which is slower and gives the same.
"""

import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, finalize

from peermr.core.items import keyed
from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins import rows
from peermr.engine.joins.exchange import spooling
from peermr.engine.joins.sides import JoinSide, as_tables, note_unlike_keys
from peermr.engine.joins.spool import Spool
from peermr.engine.ordering.in_task import null_table, sorted_tables
from peermr.engine.ordering.keys import listed
from peermr.engine.ordering.sending import as_lists
from peermr.engine.sort import encode_key
from peermr.engine.tables.keys import ColumnKey
from peermr.errors import InputError
from peermr.job.operations.chain import BroadcastJoin

_ITEM_BYTES = 200  # in a dict of lists, beside the bytes of the key and the item
_ROW_BYTES = 80  # in the index of a table
_PLACE = "\0place"  # the column that brings rows back into the left's order
_KEPT: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def broadcast_join(
    task: DatasetTask, link: BroadcastJoin, batches: Iterator[Batch]
) -> Iterator[Batch]:
    join, left = link.join, JoinSide()
    name = (link.right, join.how, None if callable(join.left_key) else join.left_key)
    kept = _KEPT.setdefault(task.job, {}).setdefault((task.attempt.stage, task.attempt.basis), {})
    if name not in kept:
        kept[name] = _RightSide(task, link)
    right: _RightSide = kept[name]
    if callable(join.left_key):
        for batch in batches:
            items = task.faults.items_of(batch)
            pairs = left.keys_seen_in(keyed(join.left_key, items, task.faults.on_error(link)))
            yield right.joined(((encode_key(key), item) for key, item in pairs), rows.PAIRS)
    else:
        yield from _on_columns(task, right, left, batches)
    note_unlike_keys(left, right.side, join.origin)


def _on_columns(
    task: DatasetTask, right: "_RightSide", left: JoinSide, batches: Iterator[Batch]
) -> Iterator[Batch]:
    key, first_names = right.key, None

    def shape_for(columns: tuple[Any, ...]) -> rows.Shape:
        """No map sees all of the left's columns, so each row must lead to the same names."""
        nonlocal first_names
        names = rows.right_names(columns, right.side.columns, key.names)
        first_names = names if first_names is None else first_names
        if names != first_names:
            name = next(name for name in names if names[name] != first_names[name])
            raise InputError(
                f"the right side has a column {name!r}, whose name is taken in only some rows of "
                "the left; rename it, or leave out broadcast=True"
            )
        return rows.merged_rows(columns, right.side.columns, key.names)

    seen = left.seen_in(as_lists(batches), key)
    for schema, alike in groupby(seen, lambda batch: batch.schema if is_table(batch) else None):
        if schema is not None and (tables := right.joined_tables(task, schema, alike)) is not None:
            if left.has_rows:
                shape_for(tuple(schema.names))
            yield from tables
            continue
        for some in chain.from_iterable(map(lists_of, alike)):
            shape, *_ = map(shape_for, dict.fromkeys(map(tuple, some)))
            yield right.joined(zip(listed(key.encoded(some)), some, strict=True), shape)


class _RightSide:
    """For a join on functions, its items are `(key, item)`."""

    def __init__(self, task: DatasetTask, link: BroadcastJoin) -> None:
        step, join, whole = task.operations, link.join, task.whole_input(link.right)
        joins = {
            id(each)
            for given in step.inputs
            for each in given.chain
            if isinstance(each, BroadcastJoin)
        }
        self._memory_bytes = task.spec.memory_bytes // (len(joins) + (step.exchange is not None))
        self._how, self._scratch = join.how, task.workspace.scratch
        self.key: Any = None if callable(join.right_key) else ColumnKey.of(join.right_key)
        self.side, self._batches = JoinSide(), Spool(0, self._scratch)
        batches = as_lists(whole.batches(), whole.given.carried)
        for batch in batches if self.key is None else self.side.seen_in(batches, self.key):
            self._batches.add(batch)
        if self.key is None:
            self._index  # noqa: B018 (which sees the keys)

    def joined(self, pairs: Iterable[tuple[bytes, Any]], shape: rows.Shape) -> Iterator[Any]:
        """Each match is a new copy, so that no function can change what a later task finds."""
        find, keeps_lone = self._index.get, self._how in rows.KEEPS_LONE_LEFT
        if self._how in rows.ONLY_FILTERS:
            yield from (item for key, item in pairs if (find(key) is None) == keeps_lone)
            return
        ready, both, lone_left, _ = shape
        for key, item in pairs:
            if (found := find(key)) is not None:
                for data in found:
                    yield both(item, ready(decode_pairs(data)[1][0]))
            elif keeps_lone:
                yield lone_left(item)

    @cached_property
    def _index(self) -> "dict[bytes, list[bytes]] | _DiskIndex":
        index: dict[bytes, list[bytes]] = {}
        size, entries = 0, self._entries()
        for key, data in entries:
            index.setdefault(key, []).append(data)
            if (size := size + len(key) + len(data) + _ITEM_BYTES) > self._memory_bytes:
                held = ((key, data) for key, found in index.items() for data in found)
                return _DiskIndex(chain(held, entries), self._scratch)
        return index

    def _entries(self) -> Iterator[tuple[bytes, bytes]]:
        is_needed = self._how not in rows.ONLY_FILTERS
        for some in chain.from_iterable(map(lists_of, self._batches)):
            if self.key is None:
                pairs = [pair for pair in self.side.keys_seen_in(some) if not rows.is_null(pair[0])]
            else:
                some = [row for row in some if all(row[n] is not None for n in self.key.names)]
                pairs = list(zip(self.key.of_batch(some), some, strict=True))
            for key, item in pairs:
                yield encode_key(key), encode_pairs([None], [item]) if is_needed else b""

    def joined_tables(
        self, task: DatasetTask, schema: Any, tables: Iterator[Table]
    ) -> Iterator[Table] | None:
        """None, and it has read none of them, if the join takes rows."""
        from peermr.engine.joins.tables import TableJoin
        from peermr.engine.tables.pieces import plain

        right_schema, right = self._tables
        schema = plain(null_table(schema, 0)).schema
        if isinstance(right, Spool):
            schema = _with_places(null_table(schema, 0), 0).schema
        join = TableJoin.of_schemas(self.key, self._how, schema, right_schema, self._memory_bytes)
        if join is None:
            return None
        if isinstance(right, Spool):
            return self._by_sorting(task, join, map(plain, tables), right)
        return join.or_empty(part for table in tables for part in join.probe(plain(table), right))

    def _by_sorting(
        self, task: DatasetTask, join: Any, tables: Iterator[Table], rights: Spool
    ) -> Iterator[Table]:
        def numbered() -> Iterator[Table]:
            count = 0
            for table in tables:
                self.key.encoded(table)  # which names a value that can be no key
                yield _with_places(table, count)
                count += len(table)

        share = self._memory_bytes // 3
        lefts = sorted_tables(numbered(), self.key, share, self._scratch)
        merged = join.or_empty(join.of_sorted(lefts, rights, spooling(task)))
        in_order = sorted_tables(merged, ColumnKey.of(_PLACE), share, self._scratch)
        assert in_order is not None
        yield from (table.drop_columns(_PLACE) for table in in_order)

    @cached_property
    def _tables(self) -> tuple[Any, Any]:
        """Its schema or None, and its rows in order: as `RightRows`, or if too many in a spool."""
        from peermr.engine.joins.tables import RightRows
        from peermr.engine.tables.pieces import MOST_TABLE_BYTES, joined, widened
        from peermr.formats.arrow.batches import weight

        taken = sorted_tables(
            as_tables(self._batches), self.key, self._memory_bytes // 2, self._scratch
        )
        if taken is None or (schema := self.side.schema(self.key, taken.schema)) is None:
            return None, None
        held, size, tables = [null_table(schema, 0)], 0, iter(taken)
        for table in tables:
            held.append(widened(table, schema))
            size += 2 * weight(table) + _ROW_BYTES * len(table)
            if size > min(self._memory_bytes, MOST_TABLE_BYTES):
                spool = Spool(0, self._scratch)
                for each in chain(held, tables):
                    spool.add(each)
                return schema, spool
        return schema, RightRows(joined(held), self.key)


def _with_places(table: Table, first: int) -> Table:
    import pyarrow

    return table.append_column(_PLACE, pyarrow.arange(first, first + len(table)))


class _DiskIndex:
    """Encoded items by their encoded keys. Its file has no name, and so goes with it."""

    def __init__(self, entries: Iterable[tuple[bytes, bytes]], scratch: Path) -> None:
        import sqlite3

        with tempfile.NamedTemporaryFile(dir=scratch) as file:
            self._store = store = sqlite3.connect(file.name, check_same_thread=False)
            finalize(self, store.close)
            store.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                "PRAGMA locking_mode = EXCLUSIVE;"
                "CREATE TABLE items (key BLOB, item BLOB); CREATE INDEX by_key ON items (key)"
            )
            with store:
                store.executemany("INSERT INTO items VALUES (?, ?)", entries)

    def get(self, key: bytes) -> Iterator[bytes] | None:
        found = self._store.execute("SELECT item FROM items WHERE key = ? ORDER BY rowid", (key,))
        first = found.fetchone()
        return None if first is None else (data for (data,) in chain([first], found))
