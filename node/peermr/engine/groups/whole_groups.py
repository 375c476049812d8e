"""The operations that give the user's function all items of a group."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby, pairwise
from operator import itemgetter
from types import GeneratorType
from typing import Any, TypeVar

from peermr.core import rules
from peermr.core.items import take_items
from peermr.core.pairs import items_in
from peermr.core.passes import Site, check_further_pass, only_compares
from peermr.engine.datasets.batch_calls import BatchFunction
from peermr.engine.datasets.batches import Batch, Table
from peermr.engine.datasets.formats.given import Piece
from peermr.engine.groups.exchange import (
    GroupExchange,
    Groups,
    Pairs,
    Sender,
    TableSender,
    are_flat,
)
from peermr.engine.ordering.keys import OWN_ORDER, SortKey, ascending_key
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables.keys import ColumnKey, KeyBytes, key_function
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Grouping, MapGroupBatches, MapGroups, ReduceGroups
from peermr.job.operations.origins import key_columns
from peermr.showing import show

AnyGrouping = TypeVar("AnyGrouping", bound=Grouping)

_GROUPS_BATCH_BYTES = 8 << 20
_BATCH_SHARE = 16  # of the memory
_OBJECT_BYTES = 56  # about what Python adds to an item, and to each of its cells


@dataclass(frozen=True, kw_only=True)
class _KeyThenOrder(ColumnKey):
    then: SortKey

    def encoded(self, batch: Table) -> KeyBytes:
        from pyarrow import compute

        nothing = KeyBytes(bytes(16), b"").array()[0]
        halves = super().encoded(batch).array(), self.then.encoded(batch).array()
        return KeyBytes.of_array(compute.binary_join_element_wise(*halves, nothing))


class _WholeGroups(GroupExchange[AnyGrouping]):
    def step(self) -> Step:
        order_by = self.operation.order_by
        if order_by is None:
            return self.task.step
        find = key_function(order_by)

        def place_of(item: Any) -> Any:
            """The key that `sort` would give it."""
            found = find(item)
            return found if type(found) in OWN_ORDER else ascending_key(found)

        return Step(reducer=self.task.step.reducer, sort_values=place_of)

    def columns(self) -> tuple[str, ...]:
        return super().columns() + (key_columns(self.operation.order_by) or ())

    @property
    def _key(self) -> ColumnKey:
        assert not callable(self.operation.key)
        return ColumnKey.of(self.operation.key)

    def table_sender(self, output: Collector) -> Sender | None:
        if callable(self.operation.key) or callable(self.operation.order_by):
            return None
        key, reducers = self._key, self.task.stage.reducers

        def partitions_of(table: Table) -> bytes | None:
            return key.partitions(table, reducers) if are_flat(table, self.columns()) else None

        return TableSender(self.piece_sender(output), partitions_of)

    def pairs(self, batch: Batch) -> Pairs:
        key, order_by = key_function(self.operation.key), self.task.step.sort_values
        if not (self.task.faults.skips and callable(order_by)):
            return self.keyed_items(batch, key)

        def key_of_sortable(item: Any) -> Any:
            """Try `order_by` too, since the sort calls it where no item can be skipped."""
            order_by(item)
            return key(item)

        return self.keyed_items(batch, key_of_sortable)

    def of_tables(self, tables: Iterator[Table], merge: Merge) -> Iterator[Batch] | None:
        order = self._key
        if order_by := key_columns(self.operation.order_by):
            order = _KeyThenOrder(order.names, order.is_tuple, then=SortKey.by(order_by, False))
        sorter = self.table_sorter(order, merge)
        if not all(map(sorter.add, tables)):
            sorter.close()
            return None
        return self.of_sorted(sorter.tables())

    def of_sorted(self, tables: Iterator[Table]) -> Iterator[Batch]:
        return self.of_groups(self._groups_in(tables))

    def _groups_in(self, tables: Iterator[Table]) -> Groups:
        assert self.sorter is not None
        key, done, rows = None, 0, max(self.sorter.rows, 1)
        self.task.position.follow_key(lambda: key)
        self.task.position.gauge.follow(lambda: done / rows)
        for _, pieces in groupby(_pieces_of_groups(tables, self._key), itemgetter(0)):
            _, key, first, done = next(pieces)
            rest = chain.from_iterable(map(itemgetter(2), pieces))  # noqa: B031
            items = MergedValues(chain(first, rest))
            yield key, items
            items.close()


class MapGroupsExchange(_WholeGroups[MapGroups]):
    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        def results() -> Iterator[Any]:
            function = self.operation.function
            with self.task.blaming(self.operation):
                for key, items in groups:
                    made = function(key, items)
                    yield from made if type(made) is GeneratorType else _items_returned(made)

        yield results()


def _items_returned(made: Any) -> Iterable[Any]:
    """What a `map_groups` function has returned. A tuple is as likely one item as several."""
    if isinstance(made, tuple) and len(made) > 1:
        raise InputError(
            f"the tuple {show(made)} was returned, which may be one item or {len(made)}; "
            "for one, yield it, and for several, return a list"
        )
    return items_in(made, takes_text=False)


class ReduceGroupsExchange(_WholeGroups[ReduceGroups]):
    """Maps combine their items, except with `order_by`: other maps' items may lie between."""

    def step(self) -> Step:
        if self.operation.order_by is not None:
            return super().step()
        function = self.operation.function

        def combiner(key: Any, items: Iterator[Any]) -> Pairs:
            try:
                return [(key, reduce(function, items))]
            except (Exception, SystemExit):
                with self.task.blaming(self.operation):
                    raise

        return Step(combiner=combiner, reducer=combiner)

    def table_sender(self, output: Collector) -> Sender | None:
        return None if self.operation.order_by is None else super().table_sender(output)

    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        def results() -> Iterator[Any]:
            function = self.operation.function
            with self.task.blaming(self.operation):
                for key, items in groups:
                    yield key, reduce(function, items)

        yield results()


class GroupBatchesExchange(_WholeGroups[MapGroupBatches]):
    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        return self._called(self._lists(groups))

    def of_sorted(self, tables: Iterator[Table]) -> Iterator[Batch]:
        if self.operation.batch_format == "list":
            return super().of_sorted(tables)
        return self._called(self._tables(tables))

    def _called(self, pieces: Iterator[tuple[Piece, int]]) -> Iterator[Batch]:
        """Call the function on batches of these pieces of whole groups, given with their bytes."""
        function = BatchFunction(self.task, self.operation)
        full_bytes = min(_GROUPS_BATCH_BYTES, self.task.spec.memory_bytes // _BATCH_SHARE)
        while True:
            held, held_bytes = [], 0
            for piece, size in pieces:
                held.append(piece)
                if (held_bytes := held_bytes + size) >= full_bytes:
                    break
            if not held:
                return
            if isinstance(held[0], list):
                held = [list(chain.from_iterable(held))]
            place = self.task.position.pinned()
            self.task.position.leave_record()
            yield from function.call(*held)
            self.task.position.return_to(place)

    def _lists(self, groups: Groups) -> Iterator[tuple[Piece, int]]:
        most_bytes = self.task.spec.memory_bytes // 2
        for key, items in groups:
            group, size, rest = list[Any](), 0, iter(items)
            while (taken := take_items(rest, rules.BATCH_PAIRS, rules.BATCH_BYTES))[0]:
                few, weight = taken
                cells = len(few[0]) if isinstance(few[0], dict | tuple | list) else 0
                group += few
                size += weight + len(few) * (1 + cells) * _OBJECT_BYTES
                if size > most_bytes:
                    raise self._too_large(key)
            yield group, size

    def _tables(self, tables: Iterator[Table]) -> Iterator[tuple[Piece, int]]:
        from peermr.engine.tables.ordering import cut_at_keys
        from peermr.formats.arrow.batches import weight

        for table, is_whole in cut_at_keys(tables, self._key, self.task.spec.memory_bytes // 2):
            if not is_whole:
                raise self._too_large(self._key.of_batch(table[:1])[0])
            yield table, weight(table)

    def _too_large(self, key: Any) -> InputError:
        self.task.position.leave_record()
        return InputError(
            f"the group {show(key)} is larger than half of a task's memory, and map_batches needs "
            "each group whole; raise --memory, or use map_groups, which takes any size"
        )


def _pieces_of_groups(
    tables: Iterable[Table], key: ColumnKey
) -> Iterator[tuple[int, Any, list[Any], int]]:
    """`(the key's number, the key, some of its rows, the rows before those)`, for sorted tables."""
    from peermr.formats.arrow.batches import in_slices
    from peermr.formats.arrow.to_python import to_rows

    number, done, last = 0, 0, b""
    key_of = key_function(key.names if key.is_tuple else key.names[0])
    for whole in tables:
        for table in in_slices(whole, rules.BATCH_BYTES, rules.BATCH_PAIRS):
            keys, rows = key.encoded(table), to_rows(table)
            number -= keys[0] == last
            for start, end in pairwise([*keys.starts().to_pylist(), len(rows)]):
                yield (number := number + 1), key_of(rows[start]), rows[start:end], done + start
            done, last = done + len(rows), keys[-1]


class MergedValues:
    """A group's rows, under the rules for a key's values: one pass, and only during the call."""

    __slots__ = ("_first_pass", "_items", "_was_cut_short")

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items
        self._first_pass: Site | None = None
        self._was_cut_short = False

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        if only_compares(caller.f_code, caller.f_lasti):
            return self
        return chain.from_iterable(self._pass((caller.f_code, caller.f_lasti, caller.f_globals)))

    def __next__(self) -> Any:
        if self._was_cut_short:
            raise rules.values_kept()
        return next(self._items)

    def close(self) -> None:
        self._was_cut_short = bool(deque(self._items, maxlen=1))

    def _pass(self, site: Site) -> Iterator[Iterator[Any]]:
        if self._first_pass is None:
            self._first_pass = site
        else:
            check_further_pass(self._first_pass, site)
        yield self._items
        if self._was_cut_short:
            raise rules.values_kept()
