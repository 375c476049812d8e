"""A join through the shuffle. The right side's inputs come first, and so do its items."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import chain, groupby, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import replace

from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.datasets.chain import chained
from peermr.engine.datasets.columns import columns_after
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins import rows
from peermr.engine.joins.sides import JoinSide, as_tables, note_unlike_keys
from peermr.engine.joins.spool import Spool
from peermr.engine.ordering.in_task import sorted_pairs, sorted_tables
from peermr.engine.ordering.keys import listed
from peermr.engine.ordering.sending import as_lists, received
from peermr.engine.sort import Collector, Merge, encode_key
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import ColumnKey
from peermr.job.definition import Step
from peermr.job.operations.chain import DropColumns, Filter, Rename, Select, Take
from peermr.job.operations.exchanges import Join

_NOTES, _RIGHTS, _LEFTS = range(3)  # what pieces are sent under
_HASHED_STEP = Step(reducer=lambda key, values: None)


def joining(task: DatasetTask, operation: Join) -> Exchange[Join]:
    return (JoinOfItems if callable(operation.left_key) else JoinOnColumns)(task, operation)


def spooling(task: DatasetTask) -> Callable[[], Spool]:
    return partial(Spool, task.spec.memory_bytes // 16, task.workspace.scratch)


class JoinOfItems(Exchange[Join]):
    """On functions, in the pair sort. The first reducer gets the kinds of key, under None."""

    def step(self) -> Step:
        return _HASHED_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        join = self.operation
        for each in inputs:
            side, function = JoinSide(), join.right_key if each.side else join.left_key
            assert callable(function)
            for batch in each.batches(wants_rows=True):
                pairs = side.keys_seen_in(self.pairs_of(batch, function))
                output.feed(self._tagged(pairs, is_right=each.side == 1))
            output.feed([(None, (each.side, side.described()))])

    def _tagged(
        self, pairs: Iterator[tuple[Any, Any]], *, is_right: bool
    ) -> Iterator[tuple[bytes, tuple[int, Any]]]:
        how = self.operation.how
        keeps_lone = how == "outer" if is_right else how in rows.KEEPS_LONE_LEFT
        tag, null_tag = (rows.RIGHT, rows.RIGHT_WITHOUT_KEY) if is_right else (rows.LEFT,) * 2
        is_needed = not (is_right and how in rows.ONLY_FILTERS)
        for key, item in pairs:
            if not rows.is_null(key):
                yield encode_key(key), (tag, item if is_needed else None)
            elif keeps_lone:
                yield encode_key(key), (null_tag, item)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        sides, join = (JoinSide(), JoinSide()), self.operation

        def without_notes() -> Iterator[tuple[list[Any], list[Any]]]:
            for keys, values in merge.batches():
                if count := keys.count(None) if keys[0] is None else 0:
                    for side, described in values[:count]:
                        sides[side].add_described(described)
                if count < len(keys):
                    yield keys[count:], values[count:]
            note_unlike_keys(*sides, join.origin)

        yield rows.join_sorted(without_notes(), join.how, rows.PAIRS, spooling(self.task))


class JoinOnColumns(Exchange[Join]):
    """Maps only cut their batches into partitions, and reducers sort and join them."""

    def __init__(self, task: DatasetTask, operation: Join) -> None:
        super().__init__(task, operation)
        assert not callable(operation.left_key)
        self._key = ColumnKey.of(operation.left_key)

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        reducers, memory_bytes = self.task.stage.reducers, self.task.spec.memory_bytes
        partitions_of = partial(self._key.partitions, reducers=reducers)
        for number, of_side in groupby(inputs, attrgetter("side")):
            side = JoinSide()
            batches = chain.from_iterable(self._batches_of(each, side) for each in of_side)
            with_rows = filter(len, side.seen_in(batches, self._key))
            sent_as = _RIGHTS if number else _LEFTS
            shuffle.send(output, sent_as, with_rows, partitions_of, reducers, memory_bytes)
            notes, to_all = [(number, side.described())] * reducers, array("I", range(reducers))
            sender = shuffle.PieceSender(output, _NOTES, reducers, memory_bytes)
            sender.add(notes, to_all)
            sender.finish()

    def _batches_of(self, each: ChainedInput, side: JoinSide) -> Iterator[Any]:
        """Rows that are all filtered out still show their columns, as a table's would."""
        links = each.given.chain
        cut = len(links)
        while cut and isinstance(links[cut - 1], Filter | Take | Select | DropColumns | Rename):
            cut -= 1
        before = copy(each)
        before.given = replace(each.given, chain=links[:cut])

        def watched(batches: Iterator[Batch]) -> Iterator[Batch]:
            for batch in batches:
                if not is_table(batch) and not side.columns:
                    batch = iter(batch)
                    first = list(islice(batch, 1))
                    if first and isinstance(first[0], dict):
                        side.declare(columns_after(links[cut:], first[0]))
                    batch = chain(first, batch)
                yield batch

        batches = chained(self.task, links[cut:], watched(before.batches()))
        return as_lists(batches, each.given.carried)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        left, right = sides = JoinSide(), JoinSide()
        for number, described in chain.from_iterable(received(merge, _NOTES)):
            sides[number].add_described(described)
        if not self.task.attempt.index:
            note_unlike_keys(left, right, self.operation.origin)
        tables = (
            self._of_tables(left, right, merge) if left.has_tables or right.has_tables else None
        )
        return iter([self._of_rows(left, right, merge)]) if tables is None else tables

    def _of_tables(self, left: JoinSide, right: JoinSide, merge: Merge) -> Iterator[Table] | None:
        """None if only rows can hold what the sides have."""
        from peermr.engine.joins.tables import TableJoin

        key, memory_bytes = self._key, self.task.spec.memory_bytes
        sides = []
        for number in (_RIGHTS, _LEFTS):
            batches = as_tables(received(merge, number))
            if (
                tables := sorted_tables(batches, key, memory_bytes * 2 // 5, merge.scratch)
            ) is None:
                return None
            sides.append(tables)
        rights, lefts = sides
        schemas = left.schema(key, lefts.schema), right.schema(key, rights.schema)
        join = TableJoin.of_schemas(key, self.operation.how, *schemas, memory_bytes)
        return join and join.or_empty(join.of_sorted(lefts, rights, spooling(self.task)))

    def _of_rows(self, left: JoinSide, right: JoinSide, merge: Merge) -> Iterator[Any]:
        task, key, how = self.task, self._key, self.operation.how
        rights, lefts = received(merge, _RIGHTS), received(merge, _LEFTS)

        def tagged(batches: Iterable[Any], tag: int) -> Iterator[Iterator[tuple[bytes, Any]]]:
            for some in chain.from_iterable(map(lists_of, batches)):
                pairs = zip(listed(key.encoded(some)), zip(repeat(tag), some), strict=True)
                if tag == rows.RIGHT and any(None in map(itemgetter(n), some) for n in key.names):
                    yield self._without_nulls(pairs)
                else:
                    yield pairs

        pairs = chain(tagged(rights, rows.RIGHT), tagged(lefts, rows.LEFT))
        batches = sorted_pairs(pairs, task.spec.memory_bytes * 2 // 3, merge.scratch)
        shape = rows.merged_rows(left.columns, right.columns, key.names)
        return rows.join_sorted(batches, how, shape, spooling(task))

    def _without_nulls(self, pairs: Iterator[tuple[bytes, Any]]) -> Iterator[tuple[bytes, Any]]:
        for key, (tag, row) in pairs:
            if all(row[name] is not None for name in self._key.names):
                yield key, (tag, row)
            elif self.operation.how == "outer":
                yield key, (rows.RIGHT_WITHOUT_KEY, row)
