"""A join through the shuffle. Maps only cut their batches into partitions."""

from array import array
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from peermr.engine.datasets.batches import Batch, Table, lists_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.joins.rows import PAIRS, RowJoin, Shape, merged_rows
from peermr.engine.joins.sides import JoinSide, note_lacking_columns, note_unlike_keys, row_key
from peermr.engine.ordering.keys import listed
from peermr.engine.sort import Collector, Merge, plain_key
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import OWN_KEY, ColumnKey
from peermr.engine.tables.sending import (
    ReceivedBatches,
    as_lists,
    checked_key,
    sendable,
    with_good_keys,
)
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Join, JoinKind

_NOTES, _RIGHTS, _LEFTS = range(3)  # what pieces are sent under


def key_of(join: Join) -> ColumnKey:
    return OWN_KEY if callable(join.left_key) else ColumnKey.of(join.left_key)


def memory_of_joins(task: DatasetTask) -> int:
    return task.spec.memory_bytes * 3 // 4  # the rest is for what follows


class Joining(Exchange[Join]):
    def __init__(self, task: DatasetTask, operation: Join) -> None:
        super().__init__(task, operation)
        self._key = key_of(operation)
        self._memory_bytes = memory_of_joins(task)

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        reducers, memory_bytes = self.task.stage.reducers, self.task.spec.memory_bytes
        partitions_of = partial(self._key.partitions, reducers=reducers)
        for number, of_side in groupby(inputs, attrgetter("side")):
            side = JoinSide()
            batches = chain.from_iterable(map(self._batches_of, of_side))
            with_rows = filter(len, side.seen_in(batches, self._key))
            sent_as = _RIGHTS if number else _LEFTS
            shuffle.send(output, sent_as, with_rows, partitions_of, reducers, memory_bytes)
            notes, to_all = [(number, side.described())] * reducers, array("I", range(reducers))
            sender = shuffle.PieceSender(output, _NOTES, reducers, memory_bytes)
            sender.add(notes, to_all)
            sender.finish()

    def _batches_of(self, each: ChainedInput) -> Iterator[Any]:
        key = self.operation.right_key if each.side else self.operation.left_key
        if callable(key):
            pairs_of = partial(self.pairs_of, key=checked_key(key, plain_key))
            return as_lists(map(pairs_of, each.batches(wants_rows=True)))
        return sendable([each], with_good_keys(self, row_key(key)))

    def receive(self, merge: Merge) -> Iterator[Batch]:
        left, right = sides = list(map(JoinSide, self.operation.named))
        for number, described in chain.from_iterable(ReceivedBatches(merge, _NOTES)):
            sides[number].add_described(described)
        for side in sides:
            side.require(self._key)
        if not self.task.attempt.index:
            how, origin = self.operation.how, self.operation.origin
            note_unlike_keys(left, right, origin)
            if left.has_rows and how in ("left", "outer"):
                note_lacking_columns(right, "right", origin)
            if right.has_rows and how == "outer":
                note_lacking_columns(left, "left", origin)
        tables = None
        if left.has_tables or right.has_tables:
            tables = self._of_tables(left, right, merge)
        return self._of_rows(left, right, merge) if tables is None else tables

    def _of_rows(self, left: JoinSide, right: JoinSide, merge: Merge) -> Iterator[Batch]:
        key, how = self._key, self.operation.how
        shape = PAIRS if key is OWN_KEY else merged_rows(left.columns, right.columns, key.names)

        def joined(own: int, other: int, how: JoinKind, shape: Shape | None) -> Iterator[Batch]:
            owns, others = (
                chain.from_iterable(map(lists_of, ReceivedBatches(merge, n))) for n in (own, other)
            )
            join = RowJoin(others, key, how, self._memory_bytes, self.task.workspace.scratch)
            for rows in owns:
                rest = self.task.position.gauge.through(rows, merge.share_given())
                yield join.of(zip(listed(key.encoded(rows)), rest, strict=True), shape)

        yield from joined(_LEFTS, _RIGHTS, how, shape)
        if how == "outer":
            yield from (
                map(shape.lone_right, rows) for rows in joined(_RIGHTS, _LEFTS, "anti", None)
            )

    def _of_tables(self, left: JoinSide, right: JoinSide, merge: Merge) -> Iterator[Table] | None:
        """The result as tables, or None if only rows can hold the sides."""
        from peermr.engine.joins.table_join import TableJoin, lone_rights, with_common_keys

        key, how, scratch = self._key, self.operation.how, self.task.workspace.scratch
        own = left.as_tables(ReceivedBatches(merge, _LEFTS), key, scratch)
        other = own and right.as_tables(ReceivedBatches(merge, _RIGHTS), key, scratch)
        if own is None or other is None:
            return None
        lefts, rights, schemas = own[0], other[0], (own[1], other[1])
        if (common := with_common_keys(*schemas, key) if how == "outer" else schemas) is None:
            return None
        left_schema, right_schema = common
        prepared = partial(TableJoin, key=key, memory_bytes=self._memory_bytes, scratch=scratch)

        def joined() -> Iterator[Table]:
            yield from prepared(rights, right_schema, how=how).of(lefts, left_schema)
            if how == "outer":
                for table in prepared(lefts, left_schema, how="anti").of(rights, right_schema):
                    yield lone_rights(table, left_schema, key)

        return joined()
