"""`write(partition_by=)`: a shuffle that brings each folder's rows to the few tasks that write it.

A map sends a folder to one reducer, as it does a folder that it emits to. The reducer sorts its
rows into its spool, from which each folder's part is written when they have all come. In an
incremental run each map writes its own rows, so that its parts can be used again.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

from peermr.engine.datasets.batches import Batch, is_table, lists_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.part_writing import table_maker
from peermr.engine.position import Position
from peermr.engine.side_outputs.task_extras import writer_of_folder
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables import shuffle
from peermr.engine.tables.keys import ColumnKey, column_of, row_numbers
from peermr.engine.tables.presence import expecting_columns
from peermr.engine.tables.sending import ReceivedBatches
from peermr.errors import InputError
from peermr.formats import registry
from peermr.formats.arrow.rows import as_rows
from peermr.formats.folders.naming import folder_name
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Partition
from peermr.showing import show
from peermr.storage.output.places import fault_of_folder, placeholders_for
from peermr_protocol.records.tally_limits import MAX_EXTRA_FILES

_SENT_BYTES = 2 << 20
_SORTED_BYTES = 16 << 20  # into folders at a time; less would give each folder tiny pieces
_MOST_ROWS = 1 << 20
_EQUAL_IF_NAMED_ALIKE = {str, int, date, NoneType}  # unlike 1 and 1.0, or one time in two zones


class _Placed(NamedTuple):
    folders: list[str]
    numbers: Any  # each row's place in that list: a list of ints, or an Arrow array of uint32


class PartitionExchange(Exchange[Partition]):
    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        folders, task = _Folders(self.operation.columns, self.task.position), self.task
        writer_of = writer_of_folder(task)

        def reducers_of(batch: Any) -> Any:
            names, numbers = folders.of(batch)
            writers = list(map(writer_of, names))
            if not is_table(batch):
                return _packed(list(map(writers.__getitem__, numbers)))
            return _data_of(row_numbers(_packed(writers)).take(numbers))

        pieces = _with_tables_joined(self._checked(inputs), _SENT_BYTES)
        reducers, columns = task.stage.reducers, self.operation.columns
        sender = shuffle.PieceSender(output, 0, reducers, task.spec.memory_bytes, columns)
        for batch in pieces:
            sender.add(batch, reducers_of(batch))
        sender.finish()

    def receive(self, merge: Merge) -> Iterator[Batch]:
        return _with_tables_joined(iter(ReceivedBatches(merge)), self._sorted_bytes)

    def write(self, merge: Merge, output: Collector) -> None:
        self._write(self.receive(merge), output)

    def write_unsent(self, inputs: list[ChainedInput], output: Collector) -> None:
        def as_if_sent(batch: Any) -> Any:
            if not is_table(batch):
                return batch
            from peermr.engine.tables.pieces import plain

            return plain(batch, self.operation.columns)

        batches = map(as_if_sent, self._checked(inputs))
        self._write(_with_tables_joined(batches, self._sorted_bytes), output)

    @property
    def _sorted_bytes(self) -> int:
        return min(max(self.task.spec.memory_bytes // 8, _SENT_BYTES), _SORTED_BYTES)

    def _checked(self, inputs: list[ChainedInput]) -> Iterator[Any]:
        batches = chain.from_iterable(each.batches() for each in inputs)
        rows = self._tables_or_rows(batches)
        return expecting_columns(self.task, self.operation, self.operation.columns, rows)

    def _tables_or_rows(self, batches: Iterator[Batch]) -> Iterator[Any]:
        make_table = table_maker(self.task)
        for batch in batches:
            if is_table(batch):
                yield batch
                continue
            items = self._only_rows(batch)
            for rows in map(as_rows, lists_of(list(items) if type(batch) is list else items)):
                table = make_table and make_table([None] * len(rows), rows)
                yield rows if table is None else table

    def _only_rows(self, items: Iterable[Any]) -> Iterator[Any]:
        """Check each item as it comes, while the task's position is still at it."""
        kinds, on_error = {dict}, self.task.faults.on_error(self.operation)
        for item in items:
            if type(item) not in kinds:
                if not isinstance(as_rows([item])[0], dict):
                    message = f"partition_by needs rows, and {show(item)} is no dict"
                    on_error(InputError(message), item)
                    continue
                kinds.add(type(item))
            yield item

    def _write(self, batches: Iterator[Batch], output: Collector) -> None:
        assert output.write_to_folder is not None
        columns, format = self.operation.columns, registry.output_format(self.task.output_format)
        folders, begun = _Folders(columns, self.task.position), set()
        for batch in batches:
            if not len(batch):  # if no row comes at all, this keeps the columns
                output.feed_table(batch)
                continue
            for folder, rows in _by_folder(batch, folders.of(batch)):
                if folder not in begun and format.may_need_finishing:
                    begun.add(folder)
                    for placeholder in placeholders_for(folder):
                        output.write_to_folder(placeholder, rows[:0])
                if format.is_left_to_folder(None):
                    rows = _without(rows, columns, format.is_left_to_folder)
                output.write_to_folder(folder, rows)


class _Folders:
    """Finds the folder of each row."""

    def __init__(self, columns: tuple[str, ...], position: Position) -> None:
        self._position = position
        self._columns = columns
        self._names: list[dict[Any, str]] = [{} for _ in columns]  # of each one's simple values
        self._checked: set[str] = set()

    def of(self, batch: Any) -> _Placed:
        """The folders of these rows. Raises InputError for a value that can name none."""
        with self._position.aside():  # which has moved on from these rows
            return self._placed(batch)

    def _placed(self, batch: Any) -> _Placed:
        placed = self._of_table(batch) if is_table(batch) else None
        if placed is None:
            cells = (ColumnKey.of(column).of_batch(batch) for column in self._columns)
            paths = self._paths(cells)
            numbers = {path: number for number, path in enumerate(dict.fromkeys(paths))}
            places = list(map(numbers.__getitem__, paths))
            placed = _Placed(
                list(numbers), row_numbers(_packed(places)) if is_table(batch) else places
            )
        if not self._checked.issuperset(placed.folders):
            self._check([folder for folder in placed.folders if folder not in self._checked])
        return placed

    def _of_table(self, table: Any) -> _Placed | None:
        """As `of`, from each folder's first row alone. None if Arrow cannot hash the columns."""
        import pyarrow
        from pyarrow import compute

        from peermr.engine.tables.pieces import plain_array
        from peermr.formats.arrow.scalars import scalar_array
        from peermr.formats.arrow.to_python import to_values

        arrays, numbers = [plain_array(column_of(table, name)) for name in self._columns], None
        try:
            for array in arrays:
                coded = array.dictionary_encode(null_encoding="encode")
                if numbers is not None:
                    count = scalar_array("", [len(coded.dictionary)])[0]
                    pairs = compute.add(compute.multiply(numbers, count), coded.indices)
                    coded = pairs.dictionary_encode()
                numbers = coded.indices
        except pyarrow.ArrowNotImplementedError:
            return None
        assert numbers is not None
        firsts = compute.index_in(numbers.unique(), numbers)
        paths = self._paths(map(to_values, self._columns, (each.take(firsts) for each in arrays)))
        return _Placed(paths, numbers.view(pyarrow.uint32()))

    def _paths(self, columns: Iterator[list[Any]]) -> list[str]:
        levels = []
        for column, known, cells in zip(self._columns, self._names, columns, strict=True):
            if set(map(type, cells)) <= _EQUAL_IF_NAMED_ALIKE:
                known.update(
                    (cell, folder_name(column, cell)) for cell in set(cells).difference(known)
                )
                levels.append(list(map(known.__getitem__, cells)))
            else:
                levels.append([folder_name(column, cell) for cell in cells])
        return levels[0] if len(levels) == 1 else list(map("/".join, zip(*levels, strict=True)))

    def _check(self, folders: list[str]) -> None:
        for folder in folders:
            if fault := fault_of_folder(folder):
                raise InputError(
                    f"there can be no folder {show(folder)}: {fault}; partition by another column, "
                    "such as one with the start of this value"
                )
        self._checked.update(folders)
        if len(self._checked) > MAX_EXTRA_FILES:
            raise InputError(
                f"{show(list(self._columns))} would make over {MAX_EXTRA_FILES:,} folders; "
                "partition by a column with fewer values"
            )


def _with_tables_joined(batches: Iterator[Any], most_bytes: int) -> Iterator[Any]:
    """Join small tables, since each costs some time for every folder that it has rows of."""
    recutter = None
    for batch in batches:
        if is_table(batch) and len(batch):
            from peermr.formats.arrow.batches import Recutter

            recutter = recutter or Recutter(most_bytes, _MOST_ROWS)
            yield from recutter.add(batch)
        else:
            yield from recutter.flush() if recutter and len(batch) else ()
            yield batch
    yield from recutter.flush() if recutter else ()


def _by_folder(batch: Any, placed: _Placed) -> Iterator[tuple[str, Any]]:
    """Each folder and its rows, which stay in their order."""
    folders, numbers = placed
    data = _data_of(numbers) if is_table(batch) else _packed(numbers)
    for number, rows in shuffle.by_partition(batch, data, len(folders)):
        yield folders[number], rows


def _without(rows: Any, columns: tuple[str, ...], is_left: Callable[[Any], bool]) -> Any:
    """One folder's rows, less the columns that its name stands for. One always stays."""
    if is_table(rows):
        own = [name for name in columns if name in rows.schema.names]
        left = [name for name in own if is_left(ColumnKey.of(name).of_batch(rows[:1])[0])]
        return rows.drop_columns(left) if 0 < len(left) < rows.num_columns else rows
    if left := [name for name in columns if is_left(rows[0].get(name))]:
        return [{k: v for k, v in row.items() if k not in left} or row for row in rows]
    return rows


def _packed(numbers: list[int]) -> bytes:
    return struct.pack(f"{len(numbers)}I", *numbers)


def _data_of(numbers: Any) -> Any:
    return numbers.buffers()[1][: 4 * len(numbers)] if len(numbers) else b""
