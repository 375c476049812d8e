"""What the exchanges of groups share: the choice between tables and rows, on both sides.

A map sends tables for as long as it gets tables that can be grouped exactly, and pairs from then
on. A reducer works on tables if it has only such tables, and otherwise makes pairs of them all. So
the way of tables has no errors of its own: whatever it declines, the way of rows does or refuses.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from peermr.engine.datasets.batches import Batch, Table, is_table, with_small_tables_joined
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.sort import Collector, DiskSorter, Merge, Region, plain_key
from peermr.engine.tables.keys import ColumnKey, column_of
from peermr.engine.tables.presence import expecting_columns
from peermr.engine.tables.shuffle import PieceSender, batch_in
from peermr.errors import InputError
from peermr.job.operations.exchanges import Distinct, Grouping
from peermr.job.operations.origins import Function, key_columns

if TYPE_CHECKING:
    from peermr.engine.tables.ordering import TableSorter

Grouped = TypeVar("Grouped", bound=Grouping | Distinct)
Pairs = Iterable[tuple[Any, Any]]
Groups = Iterator[tuple[Any, Iterator[Any]]]


class Sender(Protocol):
    def add(self, table: Table) -> Table | None:
        """Send a table. It returns the rows that must go as pairs instead, if there are any."""

    def finish(self) -> None: ...


class GroupExchange(Exchange[Grouped]):
    sorter: "TableSorter | None" = None  # of a reducer that works on tables
    looks_keys_up = False
    """Whether a map looks keys up in a hash table, which is quicker for dictionary columns."""

    @abstractmethod
    def table_sender(self, output: Collector) -> Sender | None:
        """What sends a map's tables, or None if the operation needs rows."""

    @abstractmethod
    def pairs(self, batch: Batch) -> Pairs:
        """What the sort gets for a map's items."""

    def pairs_of_piece(self, table: Table) -> Pairs:
        return self.pairs(table)

    @abstractmethod
    def of_groups(self, groups: Groups) -> Iterator[Batch]:
        """The result, from each key and its values."""

    @abstractmethod
    def of_tables(self, tables: Iterator[Table], merge: Merge) -> Iterator[Batch] | None:
        """The result, from the pieces. None if they cannot be grouped exactly."""

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        sender = self.table_sender(output)
        coded = self.key_names if self.looks_keys_up else ()
        read = (b for each in inputs for b in each.batches(wants_rows=not sender, coded=coded))
        batches = expecting_columns(self.task, self.operation, self.columns(), read)
        for batch in _after_tables(sender, batches) if sender else batches:
            output.feed(self.pairs(batch))

    def receive(self, merge: Merge) -> Iterator[Batch]:
        task = self.task
        if merge.has_pieces and not merge.has_pairs:
            tables = with_small_tables_joined(batch_in(data) for _, data in merge.pieces())
            if (batches := self.of_tables(tables, merge)) is not None:
                return batches

        def sort(pieces: Iterator[bytes]) -> list[Region]:
            sorter = DiskSorter(task.step, task.spec.memory_bytes, merge.scratch)
            for piece in pieces:
                sorter.feed(self.pairs_of_piece(batch_in(piece)))
            return sorter.regions()

        self.sorter = None
        merge.sort_pieces(sort)
        task.position.follow_key(lambda: merge.key)
        return self.of_pairs(merge)

    def share_given(self, merge: Merge, items: int) -> float:
        sorter = self.sorter
        return sorter.rows_given / max(sorter.rows, 1) if sorter else merge.share_given()

    def of_pairs(self, merge: Merge) -> Iterator[Batch]:
        return self.of_groups(merge.groups())

    def keyed_items(self, batch: Batch, key: Function, value: Any = ...) -> Pairs:
        return self.pairs_of(batch, self.checked(key), value)

    def checked(self, key: Function) -> Function:
        """The key function, made to raise for an invalid key where bad items are skipped."""

        def checked_key(item: Any) -> Any:
            plain_key(found := key(item))
            return found

        return checked_key if self.task.faults.skips else key

    @property
    def key_names(self) -> tuple[str, ...]:
        return key_columns(self.operation.key) or ()

    def columns(self) -> tuple[str, ...]:
        """The columns that the operation names."""
        return self.key_names

    def piece_sender(self, output: Collector, keys: tuple[str, ...] = ()) -> PieceSender:
        """A sender that decodes the keys, since pandas makes a group of every unused category."""
        reducers, memory_bytes = self.task.stage.reducers, self.task.spec.memory_bytes
        return PieceSender(output, 0, reducers, memory_bytes, keys or self.key_names)

    def table_sorter(self, key: ColumnKey, merge: Merge, share: float = 0.5) -> "TableSorter":
        """A sorter that takes this share of the memory, and ends with the task."""
        from peermr.engine.tables.ordering import TableSorter

        self.sorter = TableSorter(key, int(self.task.spec.memory_bytes * share), merge.scratch)
        return self.task.cleanup.enter_context(self.sorter)


def _after_tables(sender: Sender, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Send the first batches as tables, and give the others."""
    for batch in batches:
        rest = sender.add(batch) if is_table(batch) else batch
        if rest is not None and not ((is_table(rest) or type(rest) is list) and not len(rest)):
            sender.finish()
            return chain([rest], batches)
    sender.finish()
    return batches


def are_flat(table: Table, names: Iterable[str]) -> bool:
    """Whether each of these columns holds single values. A key's lists become tuples."""
    from pyarrow import types

    return not any(types.is_nested(column_of(table, name).type) for name in names)


class TableSender:
    """Sends the tables for which `partitions_of` gives something, and does not raise InputError."""

    def __init__(self, pieces: PieceSender, partitions_of: Callable[[Table], bytes | None]) -> None:
        self._pieces, self._partitions_of = pieces, partitions_of

    def add(self, table: Table) -> Table | None:
        try:
            partitions = self._partitions_of(table)
        except InputError:
            return table
        if partitions is None:
            return table
        self._pieces.add(table, partitions)
        return None

    def finish(self) -> None:
        self._pieces.finish()
