"""The totals of `aggregate`, on tables. `row_totals` says what they mean.

A table of *states* has the key's columns and then one for each total, under their numbers as names.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow
from pyarrow import types

from peermr.core.cells import CellKind, Cells
from peermr.core.columns import Accumulator
from peermr.engine.groups.repeats import KeyRepeats
from peermr.engine.groups.row_totals import EXACT, Total
from peermr.engine.tables.keys import ColumnKey, KeyIndex, cells_of, column_of
from peermr.engine.tables.ordering import cut_at_keys
from peermr.engine.tables.pieces import joined, plain_array, taken
from peermr.errors import InputError
from peermr.formats.arrow.batches import weight
from peermr.formats.arrow.column_types import is_bytes, is_text
from peermr.formats.arrow.from_python import to_array_as
from peermr.formats.arrow.to_python import to_values

_INT64 = pyarrow.int64()
_DIGITS = 38
_FOLDED_ROWS = 1 << 16  # at a time, so that their keys and numbers stay in the processor's cache
_TOTAL_BYTES = 32  # for each group, with the room to grow
_TEXT_BYTES = 64  # an object's, beside its text


class NeedsRows(InputError):
    """The totals of these rows cannot be kept in a table."""


class StateLayout:
    def __init__(self, key: ColumnKey, totals: Sequence[Total]) -> None:
        self.totals, self._given_key = totals, key
        self.names = list(map(str, range(len(key.names) + len(totals))))
        self.key = ColumnKey(tuple(self.names[: len(key.names)]), key.is_tuple)

    def states_of(self, table: Any) -> Any:
        """Each row as a group of one. Raises InputError if that takes rows."""
        from pyarrow import compute

        columns = [column_of(table, name) for name in self._given_key.names]
        for name, operation in self.totals:
            array: Any = None if name is None else plain_array(column_of(table, name))
            if operation == "count" and (name is None or not array.null_count):
                array = pyarrow.repeat(_one(), len(table))
            elif operation == "count":
                array = compute.is_valid(array).cast(_INT64)
            elif operation == "sum":
                array = _cast(array, _type_of_sum(array.type))
            columns.append(array)
        return pyarrow.RecordBatch.from_arrays(columns, self.names)

    def pairs_of(self, states: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        columns = list(map(to_values, self.names, states.columns))[len(self.key.names) :]
        cells = zip(*columns, strict=True) if columns else [()] * len(states)
        return zip(self.key.of_batch(states), cells, strict=True)


class TableTotals:
    """Folds tables of states that have one schema, into one state for each key."""

    def __init__(self, layout: StateLayout, schema: Any) -> None:
        """Raises NeedsRows for a type that the core cannot total."""
        self.schema, self._layout = schema, layout
        self._index = KeyIndex()
        self._keys: list[Any] = []  # each as it came first
        self._groups = self._key_bytes = 0
        kinds = schema.types[len(layout.key.names) :]
        self._columns = [
            _Column("sum" if total.operation == "count" else total.operation, kind)
            for total, kind in zip(layout.totals, kinds, strict=True)
        ]

    def __len__(self) -> int:
        return self._groups

    @property
    def weight(self) -> int:
        totals = sum(column.weight(len(self)) for column in self._columns)
        return self._index.weight + 2 * self._key_bytes + totals

    def cells_in(self, states: Any) -> list[Cells]:
        """Raises NeedsRows for a value that is too large for the core."""
        arrays = states.columns[len(self._layout.key.names) :]
        return [each.cells_of(array) for each, array in zip(self._columns, arrays, strict=True)]

    def add(self, states: Any, *, are_all_sorted: bool = False) -> None:
        """Fold these states in. If it raises InputError, it has taken none of them."""
        key, cells = self._layout.key, self.cells_in(states)
        if are_all_sorted:
            numbers, new = key.encoded(states).runs()
        else:
            numbers, new = self._index.add_rows(key, states)
        if len(new) or not self._keys:
            self._groups += len(new)
            self._keys.append(taken(states.select(key.names), new, key.names))
            self._key_bytes += weight(self._keys[-1])
        for column, own in zip(self._columns, cells, strict=True):
            column.accumulator.add(own, numbers.buffers()[1], len(self))

    def table(self) -> Any:
        """Each key's state. Raises NeedsRows for a sum past 64 bits."""
        columns = [*joined(self._keys).columns, *(column.array() for column in self._columns)]
        return pyarrow.RecordBatch.from_arrays(columns, self._layout.names)

    def pairs(self) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """The same as Python values, which hold any sum."""
        columns = [column.values() for column in self._columns]
        cells = zip(*columns, strict=True) if columns else [()] * len(self)
        return zip(self._layout.key.of_batch(joined(self._keys)), cells, strict=True)


class StateFolder:
    """Folds tables of states while they fit `most_bytes`, and while their keys repeat.

    It passes on states in their order: to `give` as a table, or else to `give_pairs`.
    """

    def __init__(
        self,
        layout: StateLayout,
        most_bytes: int,
        give: Callable[[Any], None],
        give_pairs: Callable[[Iterator[tuple[Any, Any]]], None],
    ) -> None:
        self._layout, self._most_bytes = layout, most_bytes
        self._give, self._give_pairs = give, give_pairs
        self._totals: TableTotals | None = None
        self._repeats = KeyRepeats()
        self.rows = self.times_given = 0

    def add(self, states: Any) -> None:
        """Fold these states in. If it raises InputError, `rows` tells how far it has got."""
        if not len(states) and self._totals:
            return
        step = max(min(self._most_bytes // 512, _FOLDED_ROWS), 1)
        for start in range(0, max(len(states), 1), step):  # an empty table has columns too
            self._add(few := states[start : start + step])
            self.rows += len(few)

    def flush(self) -> None:
        totals, self._totals = self._totals, None
        if totals is None:
            return
        self.times_given += 1
        try:
            table = totals.table()
        except NeedsRows:
            self._give_pairs(totals.pairs())
        else:
            del totals
            self._give(table)

    def _add(self, states: Any) -> None:
        passes, totals = self._repeats.passes(len(states)), self._totals
        if totals and (
            passes or totals.schema != states.schema or totals.weight > self._most_bytes
        ):
            del totals
            self.flush()
        totals = self._totals or TableTotals(self._layout, states.schema)
        if passes:
            totals.cells_in(states)
            self.times_given += 1
            self._give(states)
            return
        before = len(totals)
        totals.add(states)
        self._totals = totals
        self._repeats.are_seldom(len(states), len(totals) - before)


def sorted_totals(layout: StateLayout, tables: Iterable[Any]) -> Iterator[TableTotals]:
    """The totals of sorted states. Each key is in one of them."""
    large: TableTotals | None = None  # of one key, which comes in pieces
    last = b""
    for states, is_whole in cut_at_keys(tables, layout.key, 1 << 20):
        first = layout.key.encoded(states[:1])[0]
        if large and first != last:
            yield large
            large = None
        totals = large or TableTotals(layout, states.schema)
        totals.add(states, are_all_sorted=is_whole)
        if is_whole:
            yield totals
        else:
            large, last = totals, first
    if large:
        yield large


class _Column:
    """One total. The core adds up and compares int64, float64 and bytes, which stand for all."""

    def __init__(self, operation: str, kind: Any) -> None:
        self._operation, self._type = operation, kind
        self._kind, self._steps = _way_to_core(kind)
        self.accumulator = Accumulator(operation, self._kind)

    def weight(self, groups: int) -> int:
        each = _TOTAL_BYTES + _TEXT_BYTES * (self._kind == CellKind.BINARY)
        return groups * each + 2 * self.accumulator.text_bytes

    def cells_of(self, array: Any) -> Cells:
        for change, kind in self._steps:
            array = change(array, kind)
        return cells_of(self._kind, array)

    def array(self) -> Any:
        if self._kind == CellKind.BINARY:
            array = to_array_as("", self.accumulator.values(), pyarrow.large_binary())
        else:
            try:
                validity, data = map(pyarrow.py_buffer, self.accumulator.buffers())
            except OverflowError as error:
                raise NeedsRows(str(error)) from None
            array = pyarrow.Array.from_buffers(self._steps[-1][1], data.size // 8, [validity, data])
        if types.is_null(self._type):
            return pyarrow.nulls(len(array))
        before = [self._type, *(kind for _, kind in self._steps[:-1])]
        for (change, _), kind in reversed(list(zip(self._steps, before, strict=True))):
            array = change(array, kind)
        return array

    def values(self) -> list[Any]:
        if self._operation != "sum":
            return to_values("", self.array())
        values = self.accumulator.values()
        if not types.is_decimal(self._type):
            return values
        scale = -self._type.scale
        return [None if value is None else Decimal(value).scaleb(scale, EXACT) for value in values]


def _one() -> Any:
    """`pyarrow.scalar` would import pandas."""
    return to_array_as("", [1], _INT64)[0]


def _type_of_sum(kind: Any) -> Any:
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return _INT64
    if types.is_floating(kind):
        return pyarrow.float64()
    if types.is_decimal(kind):
        return pyarrow.decimal128(_DIGITS, kind.scale)
    raise NeedsRows(f"{kind} has no sum")


def _way_to_core(kind: Any) -> tuple[CellKind, list[tuple[Callable[[Any, Any], Any], Any]]]:
    """The casts and views that lead there, each with its type. They lead back in reverse."""
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return CellKind.INT, [(_cast, _INT64)]
    if types.is_floating(kind):
        return CellKind.FLOAT, [(_cast, pyarrow.float64())]
    if is_text(kind) or is_bytes(kind):
        return CellKind.BINARY, [(_cast, pyarrow.large_binary())]
    if types.is_decimal(kind):
        wide, whole = (pyarrow.decimal128(_DIGITS, scale) for scale in (kind.scale, 0))
        return CellKind.INT, [(_cast, wide), (_view, whole), (_cast, _INT64)]
    if types.is_temporal(kind) and not types.is_interval(kind):
        counts = _INT64 if kind.bit_width == 64 else pyarrow.int32()
        return CellKind.INT, [(_view, counts), (_cast, _INT64)]
    raise NeedsRows(f"{kind} has no order")


def _cast(array: Any, kind: Any) -> Any:
    try:
        return array if array.type == kind else array.cast(kind)
    except pyarrow.ArrowException as error:
        raise NeedsRows(str(error)) from None


def _view(array: Any, kind: Any) -> Any:
    return array.view(kind)


def mean_of(totals: Any, counts: Any) -> Any:
    from pyarrow import compute

    floats = (array.cast(pyarrow.float64(), safe=False) for array in (totals, counts))
    return compute.divide(*floats)
