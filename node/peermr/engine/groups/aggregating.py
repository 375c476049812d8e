"""`aggregate` and `count`. Maps fold each key's rows into states, and reducers fold those."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from peermr.core import rules
from peermr.core.items import mapped
from peermr.engine.datasets.batches import Batch, Table
from peermr.engine.groups.exchange import GroupExchange, Pairs, Sender, are_flat, key_function
from peermr.engine.groups.repeats import Repeats
from peermr.engine.groups.row_totals import Total, folder, mean_of, state_maker, totals_for
from peermr.engine.sort import Collector, Merge, plain_key
from peermr.engine.tables.keys import ColumnKey
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Aggregate, CountGroups

if TYPE_CHECKING:
    from peermr.engine.groups.table_totals import StateLayout, TableTotals

Totalling = TypeVar("Totalling", Aggregate, CountGroups)
Groups = Iterator[tuple[Any, Iterator[Any]]]

_FOLDED_ROWS = 1 << 16  # at a time, so that their keys and numbers stay in the processor's cache


class _Totals(GroupExchange[Totalling]):
    @cached_property
    @abstractmethod
    def totals(self) -> list[Total]: ...

    @abstractmethod
    def finished(self, states: Table) -> Batch:
        """The items for a table that has each key's last state."""

    def values_of(self, states: Pairs) -> Pairs:
        """The sort's pairs for keys and their states."""
        return states

    @cached_property
    def layout(self) -> "StateLayout":
        from peermr.engine.groups.table_totals import StateLayout

        assert not callable(self.operation.key)
        return StateLayout(ColumnKey.of(self.operation.key), self.totals)

    def table_sender(self, output: Collector) -> Sender | None:
        return None if callable(self.operation.key) else _StateSender(self, output)

    def pairs_of_piece(self, table: Table) -> Pairs:
        from peermr.formats.arrow.batches import in_slices

        for states in in_slices(table, rules.BATCH_BYTES, rules.BATCH_PAIRS):
            yield from self.values_of(self.layout.pairs_of(states))

    def of_tables(self, tables: Iterator[Table], merge: Merge) -> Iterator[Batch] | None:
        """States are folded by a hash table. Whenever that is full, they go to the sorter."""
        sorter = self.table_sorter(self.layout.key, merge)
        times = 0
        try:
            for totals in self._folded(tables):
                times += 1
                if not sorter.add(totals.table()):
                    raise InputError("their types differ")
        except InputError:
            sorter.close()
            return None
        if not sorter.has_rows:
            return iter([self.finished(totals.table())])
        return (
            map(self.finished, sorter.tables()) if times == 1 else self._refolded(sorter.tables())
        )

    def _folded(self, tables: Iterable[Table]) -> Iterator["TableTotals"]:
        from peermr.engine.groups.table_totals import TableTotals

        most_bytes, totals = self.task.spec.memory_bytes // 4, None
        for table in tables:
            for states in _in_folds(table, most_bytes):
                if totals is not None and len(totals) and not len(states):
                    continue
                if totals is None or totals.schema != states.schema or totals.weight > most_bytes:
                    if totals is not None:
                        yield totals
                    totals = TableTotals(self.layout, states.schema)
                totals.add(states)
        assert totals is not None
        yield totals

    def _refolded(self, tables: Iterator[Table]) -> Iterator[Batch]:
        """The states are sorted, and a key may have several."""
        from peermr.engine.groups.table_totals import NeedsRows, TableTotals
        from peermr.engine.tables.ordering import cut_at_keys
        from peermr.engine.tables.pieces import MOST_TABLE_BYTES

        for states, _ in cut_at_keys(tables, self.layout.key, MOST_TABLE_BYTES):
            totals = TableTotals(self.layout, states.schema)
            totals.add(states)
            try:
                table = totals.table()
            except NeedsRows:
                pairs = self.values_of(totals.pairs())
                yield from self.of_groups((key, iter([value])) for key, value in pairs)
            else:
                yield self.finished(table)


class _StateSender:
    """Folds a map's tables, unless their keys seldom repeat."""

    def __init__(self, exchange: _Totals[Any], output: Collector) -> None:
        self._exchange, self._output = exchange, output
        self._pieces = exchange.piece_sender(output)
        self._most_bytes = exchange.task.spec.memory_bytes // 4
        self._totals: TableTotals | None = None
        self._repeats = Repeats()

    def add(self, table: Table) -> Table | None:
        if not are_flat(table, GroupExchange.columns(self._exchange)):
            return table
        done = 0
        try:
            for states in _in_folds(self._exchange.layout.states_of(table), self._most_bytes):
                self._add(states)
                done += len(states)
        except InputError:
            return table[done:] if done else table
        return None

    def finish(self) -> None:
        self._flush()
        self._pieces.finish()

    def _add(self, states: Table) -> None:
        from peermr.engine.groups.table_totals import TableTotals

        totals = self._totals
        passes = self._repeats.passes(len(states))
        if totals and (
            passes or totals.schema != states.schema or totals.weight > self._most_bytes
        ):
            self._flush()
        if passes:
            self._send(states)
            return
        totals = self._totals or TableTotals(self._exchange.layout, states.schema)
        before = len(totals)
        totals.add(states)
        self._totals = totals
        self._repeats.are_seldom(len(states), len(totals) - before)

    def _flush(self) -> None:
        from peermr.engine.groups.table_totals import NeedsRows

        totals, self._totals = self._totals, None
        if totals is None:
            return
        try:
            table = totals.table()
        except NeedsRows:
            self._pieces.finish()
            self._output.feed(self._exchange.values_of(totals.pairs()))
        else:
            self._send(table)

    def _send(self, states: Table) -> None:
        reducers = self._exchange.task.stage.reducers
        self._pieces.add(states, self._exchange.layout.key.partitions(states, reducers))


def _in_folds(states: Table, most_bytes: int) -> Iterator[Table]:
    """An empty table is given too, for its columns."""
    rows = max(min(most_bytes // 512, _FOLDED_ROWS), 1)
    return (states[start : start + rows] for start in range(0, max(len(states), 1), rows))


def _add_up(key: Any, counts: Iterable[int]) -> Pairs:
    yield key, sum(counts)  # the sort knows this function, and adds up the counts as they come


class CountExchange(_Totals[CountGroups]):
    @cached_property
    def totals(self) -> list[Total]:
        return [Total(None, "count")]

    def step(self) -> Step:
        return Step(combiner=_add_up, reducer=_add_up)

    def pairs(self, batch: Batch) -> Pairs:
        return self.keyed_items(batch, key_function(self.operation.key), 1)

    def values_of(self, states: Pairs) -> Pairs:
        return ((key, count) for key, (count,) in states)

    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        yield ((key, sum(counts)) for key, counts in groups)

    def finished(self, states: Table) -> Batch:
        return self.pairs_of_piece(states)


class AggregateExchange(_Totals[Aggregate]):
    @cached_property
    def totals(self) -> list[Total]:
        return list(dict.fromkeys(t for each in self.operation.columns for t in totals_for(each)))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """For each of the result's columns, where its totals are in a state."""
        columns = self.operation.columns
        return {each.name: list(map(self.totals.index, totals_for(each))) for each in columns}

    def columns(self) -> tuple[str, ...]:
        return (*super().columns(), *(name for name, _ in self.totals if name is not None))

    def step(self) -> Step:
        fold = folder(self.totals)

        def combiner(key: Any, states: Iterator[Any]) -> Pairs:
            try:
                return [(key, fold(states))]
            except InputError:
                with self.task.blaming(self.operation):
                    raise

        return Step(combiner=combiner, reducer=combiner)

    def pairs(self, batch: Batch) -> Pairs:
        faults = self.task.faults
        key_of, state_of = key_function(self.operation.key), state_maker(self.totals)

        def pair_of(row: Any) -> tuple[Any, Any]:
            key = key_of(row)
            if faults.skips:
                plain_key(key)
            return key, state_of(row)

        return mapped(pair_of, faults.items_of(batch), self.on_error, lambda item, result: None)

    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        fold = folder(self.totals)
        yield self.blamed(self._row_of(key, fold(states)) for key, states in groups)

    def _row_of(self, key: Any, state: Sequence[Any]) -> dict[str, Any]:
        names = self.operation.key
        if isinstance(names, tuple):
            row = dict(zip(names, key, strict=True))
        else:
            row = {names if isinstance(names, str) else "key": key}
        for name, (first, *count) in self._places.items():
            row[name] = mean_of(state[first], state[count[0]]) if count else state[first]
        return row

    def finished(self, states: Table) -> Batch:
        import pyarrow

        from peermr.engine.groups.table_totals import mean_of

        names = GroupExchange.columns(self)
        columns, totals = (
            dict(zip(names, states.columns, strict=False)),
            states.columns[len(names) :],
        )
        for name, (first, *count) in self._places.items():
            columns[name] = mean_of(totals[first], totals[count[0]]) if count else totals[first]
        return pyarrow.RecordBatch.from_arrays(list(columns.values()), list(columns))
