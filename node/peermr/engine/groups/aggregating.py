"""`aggregate` and `count`. Maps fold each key's rows into states, and reducers fold those."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from peermr.core import rules
from peermr.core.items import mapped
from peermr.engine.datasets.batches import Batch, Table
from peermr.engine.groups.exchange import GroupExchange, Groups, Pairs, Sender, are_flat
from peermr.engine.groups.row_totals import Total, mean_of, pair_maker, state_folder, totals_for
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables.keys import ColumnKey, key_function
from peermr.errors import InputError
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Aggregate, CountGroups
from peermr.job.operations.origins import Function

if TYPE_CHECKING:
    from peermr.engine.groups.table_totals import StateFolder, StateLayout

Totalling = TypeVar("Totalling", Aggregate, CountGroups)


class _Totals(GroupExchange[Totalling]):
    looks_keys_up = True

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
        from peermr.engine.groups.table_totals import NeedsRows, StateFolder

        sorter = self.table_sorter(self.layout.key, merge, 0.75)

        def sort(states: Table) -> None:
            if not sorter.add(states):
                raise NeedsRows("their types differ")

        def decline(pairs: Pairs) -> None:
            raise NeedsRows("a sum is too large")

        folder = StateFolder(self.layout, self.task.spec.memory_bytes // 4, sort, decline)
        try:
            for table in tables:
                folder.add(table)
            folder.flush()
        except InputError:
            sorter.close()
            return None
        if not sorter.has_rows:
            return iter([self.finished(table)])
        if folder.times_given == 1:
            return map(self.finished, sorter.tables())
        return self._refolded(sorter.tables())

    def _refolded(self, tables: Iterator[Table]) -> Iterator[Batch]:
        """The result from sorted states, of which a key may have any number."""
        from peermr.engine.groups.table_totals import NeedsRows, sorted_totals

        for totals in sorted_totals(self.layout, tables):
            try:
                table = totals.table()
            except NeedsRows:
                pairs = self.values_of(totals.pairs())
                yield from self.of_groups((key, iter([value])) for key, value in pairs)
            else:
                yield self.finished(table)


class _StateSender:
    def __init__(self, exchange: _Totals[Any], output: Collector) -> None:
        self._exchange, self._output = exchange, output
        # The key's columns in a state. To ask `layout` would import pyarrow for rows too.
        keys = tuple(map(str, range(len(exchange.key_names))))
        self._pieces = exchange.piece_sender(output, keys)
        self._folder: StateFolder | None = None

    def add(self, table: Table) -> Table | None:
        from peermr.engine.groups.table_totals import StateFolder

        exchange = self._exchange
        if not are_flat(table, exchange.key_names):
            return table
        most_bytes = exchange.task.spec.memory_bytes // 4
        folder = self._folder or StateFolder(
            exchange.layout, most_bytes, self._send, self._send_pairs
        )
        self._folder, before = folder, folder.rows
        try:
            folder.add(exchange.layout.states_of(table))
        except InputError:
            return table if folder.rows == before else table[folder.rows - before :]
        return None

    def finish(self) -> None:
        if self._folder:
            self._folder.flush()
        self._folder = None  # which refers to this
        self._pieces.finish()

    def _send(self, states: Table) -> None:
        reducers = self._exchange.task.stage.reducers
        self._pieces.add(states, self._exchange.layout.key.partitions(states, reducers))

    def _send_pairs(self, pairs: Pairs) -> None:
        self._pieces.finish()
        self._output.feed(self._exchange.values_of(pairs))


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

    def of_pairs(self, merge: Merge) -> Iterator[Batch]:
        yield merge.totals()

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
        fold = state_folder(self.totals)

        def combiner(key: Any, states: Iterator[Any]) -> Pairs:
            try:
                return [(key, fold(states))]
            except InputError:
                with self.task.blaming(self.operation):
                    raise

        return Step(combiner=combiner, reducer=combiner)

    def pairs(self, batch: Batch) -> Pairs:
        faults = self.task.faults
        on_error = faults.on_error(self.operation)
        return mapped(self._pair_of, faults.items_of(batch), on_error, lambda item, result: None)

    @cached_property
    def _pair_of(self) -> Function:
        return pair_maker(self.checked(key_function(self.operation.key)), self.totals)

    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        def rows() -> Iterator[dict[str, Any]]:
            with self.task.blaming(self.operation):
                for key, states in groups:
                    yield self._row_of(key, fold(states))

        fold = state_folder(self.totals)
        yield rows()

    def _row_of(self, key: Any, state: Sequence[Any]) -> dict[str, Any]:
        names = self.operation.key
        if isinstance(names, tuple):
            row = dict(zip(names, key, strict=True))
        else:
            row = {names if isinstance(names, str) else "key": key}
        for name, (first, *count) in self._places.items():
            if type(total := state[first]) is float and self.totals[first].operation == "sum":
                total += 0.0  # a sum starts at zero, so that of a lone -0.0 is 0.0
            row[name] = mean_of(total, state[count[0]]) if count else total
        return row

    def finished(self, states: Table) -> Batch:
        import pyarrow

        from peermr.engine.groups.table_totals import mean_of

        names = self.key_names
        columns, totals = (
            dict(zip(names, states.columns, strict=False)),
            states.columns[len(names) :],
        )
        for name, (first, *count) in self._places.items():
            columns[name] = mean_of(totals[first], totals[count[0]]) if count else totals[first]
        return pyarrow.RecordBatch.from_arrays(list(columns.values()), list(columns))
