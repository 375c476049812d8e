"""`distinct`: the first item of each key."""

import dataclasses
from collections.abc import Iterator, Mapping, Set
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

from peermr.core.cells import Cells
from peermr.core.keys import KEY_BASES
from peermr.engine.datasets.batches import Batch, Table
from peermr.engine.groups.exchange import GroupExchange, Groups, Pairs, Sender
from peermr.engine.groups.repeats import KeyRepeats
from peermr.engine.sort import Collector, Merge, encode_key
from peermr.engine.tables.keys import ColumnKey, KeyIndex, key_function
from peermr.engine.tables.shuffle import PieceSender
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Distinct
from peermr.job.operations.origins import Function

_SINGLE = frozenset({str, int, float, bool, bytes, date, Decimal, type(None)})


def _first(key: Any, items: Iterator[Any]) -> Pairs:
    return [(key, next(items))]


class _AllColumns(ColumnKey):
    """A whole row as a key. Its cells may be of types that no key can have."""

    def _objects_in(self, batch: Any, name: str) -> Cells:
        cells = super()._objects_in(batch, name)
        return cells._replace(data=list(map(key_of_item, cells.data)))


class DistinctExchange(GroupExchange[Distinct]):
    """With no key, an item that is a single value travels as its key alone, with the value None."""

    looks_keys_up = True

    def step(self) -> Step:
        return Step(combiner=_first, reducer=_first)

    def table_sender(self, output: Collector) -> Sender | None:
        if callable(self.operation.key):
            return None
        return _FirstRows(self, self.piece_sender(output))

    def pairs(self, batch: Batch) -> Pairs:
        if (key := self.operation.key) is not None:
            return self.keyed_items(batch, key_function(key))
        if self.task.faults.skips:
            pairs = self.keyed_items(batch, key_of_item)
            return ((key, None if type(item) in _SINGLE else item) for key, item in pairs)
        return (
            (item, None) if type(item) in _SINGLE else (key_of_item(item), item)
            for item in self.task.faults.items_of(batch)
        )

    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        if self.operation.key is not None:
            yield (next(items) for _, items in groups)
        else:
            yield (key if (item := next(items)) is None else item for key, items in groups)

    def key_of(self, table: Table) -> ColumnKey:
        key = self.operation.key
        assert not callable(key)
        return _AllColumns.of(sorted(set(table.schema.names))) if key is None else ColumnKey.of(key)

    def partitions_of(self, table: Table) -> bytes:
        """Each row's partition. As in `key_of_item`, a row's key ends with a mark of its names."""
        import pyarrow

        from peermr.formats.arrow.scalars import scalar_array

        key, reducers = self.key_of(table), self.task.stage.reducers
        if self.operation.key is not None:
            return key.partitions(table, reducers)
        name = "".join(key.names) + "."
        marks = pyarrow.repeat(scalar_array(name, [_mark_of(key.names)])[0], len(table))
        marked = table.append_column(name, marks)
        return _AllColumns.of((*key.names, name)).partitions(marked, reducers)

    def of_tables(self, tables: Iterator[Table], merge: Merge) -> Iterator[Batch] | None:
        first = next(tables)
        key = self.key_of(first)
        sorter = self.table_sorter(key, merge)
        are_taken = sorter.add(first) and all(map(sorter.add, tables))
        if not are_taken or sorter.schema.names != first.schema.names:  # the first may be empty
            sorter.close()
            return None
        return _firsts(sorter.tables(), key, first[:0])


def _firsts(tables: Iterator[Table], key: ColumnKey, empty: Table) -> Iterator[Table]:
    last = None
    for table in tables:
        keys = key.encoded(table)
        starts = keys.starts()[keys[0] == last :]
        if len(starts):
            yield table if len(starts) == len(table) else table.take(starts)
        last = keys[-1]
    if last is None:
        yield empty


class _FirstRows:
    """Leaves out the rows whose key the map has sent lately."""

    def __init__(self, exchange: DistinctExchange, pieces: PieceSender) -> None:
        self._exchange, self._pieces = exchange, pieces
        self._most_bytes = exchange.task.spec.memory_bytes // 4
        self._key: ColumnKey | None = None
        self._seen, self._repeats = KeyIndex(), KeyRepeats()

    def add(self, table: Table) -> Table | None:
        from peermr.engine.tables.pieces import slices

        if not table.num_columns:
            return table
        start = 0
        # A few rows at a time, since their keys may be as large as they are.
        for few in slices(table, self._most_bytes // 4) if len(table) else [table]:
            if not self._send(few):
                return table[start:]
            start += len(few)
        return None

    def _send(self, table: Table) -> bool:
        from peermr.engine.tables.pieces import taken

        key, new = self._exchange.key_of(table), table
        if key != self._key or self._seen.weight > self._most_bytes:
            self._key, self._seen = key, KeyIndex()
        try:
            if not self._repeats.passes(len(table)):
                _, rows = self._seen.add_rows(key, table)
                new = taken(table, rows, self._exchange.key_names)
                if self._repeats.are_seldom(len(table), len(rows)):
                    self._seen = KeyIndex()
            partitions = self._exchange.partitions_of(new)
        except InputError:
            return False
        self._pieces.add(new, partitions)
        return True

    def finish(self) -> None:
        self._seen = KeyIndex()
        self._pieces.finish()


def key_of_item(item: Any) -> Any:
    """A key that is the same only for equal items.

    A dict, a set or the like becomes a tuple of its parts, which ends with a mark of its kind.
    """
    if (kind := type(item)) in _SINGLE:
        return item
    if kind is dict or isinstance(item, Mapping):
        if (layout := _layout_of(*item)) is None:
            return (*sorted(map(key_of_item, item.items()), key=encode_key), _mark_of("dict"))
        item = layout[0](item) + layout[1]
    if isinstance(item, tuple | list):
        return item if _SINGLE.issuperset(map(type, item)) else tuple(map(key_of_item, item))
    if (parts := _parts_of(item)) is None:
        return item
    return (*parts[1:], _mark_of(parts[0]))


def _parts_of(item: Any) -> tuple[Any, ...] | None:
    """What kind of value it is, and then its parts."""
    if type(item) is datetime:
        return None
    if isinstance(item, Set):
        return "set", *sorted(map(key_of_item, item), key=encode_key)
    if isinstance(item, PurePath):
        return "path", *item.parts
    if isinstance(item, Enum) and not isinstance(item, KEY_BASES):
        return f"class {type(item).__qualname__}", item.name
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        fields = [getattr(item, each.name) for each in dataclasses.fields(item) if each.compare]
        return f"class {type(item).__qualname__}", *map(key_of_item, fields)
    if getattr(item, "ndim", 0) and hasattr(item, "tolist"):
        return "array", key_of_item(item.tolist())
    return None


@lru_cache(maxsize=256)
def _layout_of(*names: Any) -> tuple[Function, tuple[bytes]] | None:
    """A getter of a row's cells in the order of their names, and a mark. None for other keys."""
    if not all(isinstance(name, str) for name in names):
        return None
    return key_function(ordered := tuple(sorted(names))), (_mark_of(ordered),)


@lru_cache(maxsize=64)
def _mark_of(what: Any) -> bytes:
    return blake2b(encode_key(what), digest_size=12).digest()
