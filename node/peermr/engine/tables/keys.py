"""A key made of columns. A table's keys get the bytes, partitions and order that its rows' get."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from math import prod
from operator import itemgetter
from typing import Any, Self, TypeVar

from peermr.core import columns as kernel
from peermr.core.cells import CellKind, Cells
from peermr.errors import InputError
from peermr.job.operations.origins import Function, ItemKey
from peermr.showing import show

T = TypeVar("T")

_CODES_FOR_A_ROW = 16  # a table of more codes would take longer to clear than the rows to encode
_SLOT_BYTES = 72  # for each key of an index: its offset, and the slots while they are doubled


def column_of(table: Any, name: str) -> Any:
    """A table's column: all nulls if it is missing, and the last of two with one name."""
    if not (found := table.schema.get_all_field_indices(name)):
        import pyarrow

        return pyarrow.nulls(len(table))
    return table.column(found[-1])


def cell_of(row: Any, name: str) -> Any:
    try:
        return row[name]
    except (LookupError, TypeError, ValueError):
        if isinstance(row, Mapping):
            return None
        raise InputError(
            f"{show(row)} has no column {name!r}, since it is not a dict; "
            "for other items, give a function as the key"
        ) from None


def row_numbers(data: Any) -> Any:
    """The core's numbers as an Arrow array."""
    import pyarrow

    buffer = pyarrow.py_buffer(data)
    return pyarrow.Array.from_buffers(pyarrow.uint32(), buffer.size // 4, [None, buffer], 0)


class KeyBytes:
    """The encoded key of each row. It is a sequence of bytes, whose slices copy nothing."""

    def __init__(self, offsets: Any, data: Any) -> None:
        self.offsets, self.data = memoryview(offsets).cast("B"), memoryview(data).cast("B")
        self._ends = self.offsets.cast("q")

    @classmethod
    def of_array(cls, array: Any) -> Self:
        """The reverse of `array`."""
        _, offsets, data = array.buffers()
        if not len(array):
            return cls(bytes(8), b"")
        return cls(offsets[8 * array.offset : 8 * (array.offset + len(array) + 1)], data or b"")

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, row: int) -> bytes:
        row = range(len(self))[row]
        return bytes(self.data[self._ends[row] : self._ends[row + 1]])

    @property
    def size(self) -> int:
        """The bytes of all the keys."""
        return self._ends[-1] - self._ends[0]

    def slice(self, start: int, stop: int | None = None) -> "KeyBytes":
        rows = range(len(self))[start:stop]
        return KeyBytes(self._ends[rows.start : rows.start + len(rows) + 1], self.data)

    def take(self, rows: Any) -> "KeyBytes":
        return KeyBytes.of_array(self.array().take(rows))

    def array(self) -> Any:
        """As Arrow's large_binary."""
        import pyarrow

        buffers = [None, pyarrow.py_buffer(self.offsets), pyarrow.py_buffer(self.data)]
        return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(self), buffers, 0)

    def order(self) -> Any:
        """The rows in the order of their keys, with ties as they were."""
        return row_numbers(kernel.sorted_rows(self.offsets, self.data))

    def starts(self) -> Any:
        """The first row of each key. The keys must be sorted."""
        return self.runs()[1]

    def runs(self) -> tuple[Any, Any]:
        """Each row's key's number, and the first row of each key. The keys must be sorted."""
        numbers, firsts = kernel.number_runs(self.offsets, self.data)
        return row_numbers(numbers), row_numbers(firsts)

    def ranges(self, boundaries: Sequence[bytes]) -> bytes:
        """Each row's partition, as uint32. `boundaries` are the first keys of partitions 1, ..."""
        return kernel.range_partitions(self.offsets, self.data, boundaries)


class KeyIndex:
    """A hash table that numbers distinct keys from 0, in the order in which they are added."""

    def __init__(self, keys: KeyBytes | None = None) -> None:
        self._table = kernel.KeyTable()
        self._coded: tuple[list[Any], kernel.CodeTable] | None = None  # with its dictionaries
        if keys is not None:
            self._table.add(keys.offsets, keys.data)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def weight(self) -> int:
        """About the most memory that it takes."""
        return 2 * self._table.key_bytes + _SLOT_BYTES * len(self)

    def add(self, keys: KeyBytes) -> tuple[Any, Any]:
        """Each row's number, and the rows whose key was new."""
        numbers, new = self._table.add(keys.offsets, keys.data)
        return row_numbers(numbers), row_numbers(new)

    def add_rows(self, key: "ColumnKey", table: Any) -> tuple[Any, Any]:
        """As `add`, for a table. Of columns with dictionaries, it encodes only the new words."""
        from pyarrow import int64, types

        columns = [_coded_if_slow(column_of(table, name)) for name in key.names]
        if not columns or not all(types.is_dictionary(column.type) for column in columns):
            return self.add(key.encoded(table))
        words = [column.dictionary for column in columns]
        if self._coded is None or not all(map(_are_same_words, words, self._coded[0])):
            if prod(len(each) + 1 for each in words) > _CODES_FOR_A_ROW * len(table):
                return self.add(key.encoded(table))
            self._coded = words, kernel.CodeTable(list(map(len, words)))
        new = row_numbers(b"")

        def ask(data: bytes) -> Any:
            nonlocal new
            rows = row_numbers(data)
            few = type(table).from_arrays([column.take(rows) for column in columns], key.names)
            numbers, new_of_few = self.add(key.encoded(few))
            new = rows.take(new_of_few)
            return numbers.buffers()[1]

        coded, self._coded = self._coded, None
        codes = [cells_of(CellKind.INT, column.indices.cast(int64())) for column in columns]
        numbers = coded[1].find(codes, len(table), ask)
        self._coded = coded
        return row_numbers(numbers), new

    def find(self, keys: KeyBytes) -> Any:
        """Each row's number, or the index's length for a key that it lacks."""
        return row_numbers(self._table.find(keys.offsets, keys.data))


@dataclass(frozen=True)
class ColumnKey:
    """One column's value, or a tuple of several. A batch is a table or a list of rows.

    With `descending`, which has a bool for each column, it is a key to sort by, and nulls are last.
    Its methods raise InputError for an item that is no row, and for a value that can be no key.
    """

    names: tuple[str, ...]
    is_tuple: bool
    descending: tuple[bool, ...] = ()

    @classmethod
    def of(cls, columns: str | Sequence[str]) -> Self:
        return cls((columns,), False) if isinstance(columns, str) else cls(tuple(columns), True)

    def of_row(self, row: Any) -> Any:
        if self.is_tuple:
            return tuple([cell_of(row, name) for name in self.names])
        return cell_of(row, self.names[0])

    def of_batch(self, batch: Any) -> list[Any]:
        if not (columns := [_values_in(batch, name) for name in self.names]):
            return [()] * len(batch)
        return list(zip(*columns, strict=True)) if self.is_tuple else columns[0]

    def encoded(self, batch: Any) -> KeyBytes:
        def encode(columns: list[Cells]) -> KeyBytes:
            return KeyBytes(*kernel.encode_rows(columns, len(batch), self.is_tuple))

        return self._with_cells(batch, encode)

    def partitions(self, batch: Any, reducers: int) -> bytes:
        """Each row's partition, as uint32."""
        return self._with_cells(
            batch, lambda cells: kernel.hash_partitions(cells, len(batch), self.is_tuple, reducers)
        )

    def _with_cells(self, batch: Any, use: Callable[[list[Cells]], T]) -> T:
        def use_all(cells_in: Callable[[Any, str], Cells]) -> T:
            columns = zip(self.names, self.descending or repeat(False), strict=False)
            nulls_last = bool(self.descending)
            return use([
                cells_in(batch, name)._replace(descending=descending, nulls_last=nulls_last)
                for name, descending in columns
            ])  # fmt: skip

        if not isinstance(batch, list):
            with suppress(OverflowError):  # a year that Python lacks, which `to_values` names
                return use_all(self._buffers_in)
        return use_all(self._objects_in)

    def _objects_in(self, batch: Any, name: str) -> Cells:
        return Cells(CellKind.OBJECTS, _values_in(batch, name))

    def _buffers_in(self, table: Any, name: str) -> Cells:
        import pyarrow

        try:
            found = _in_widest_type(column_of(table, name))
        except pyarrow.ArrowException:  # such as a time with nanoseconds
            found = None
        return self._objects_in(table, name) if found is None else cells_of(*found)


OWN_KEY = ColumnKey((0,), False)  # type: ignore[arg-type]
"""The key of rows that are `(key, item)`."""


def key_function(key: ItemKey) -> Function:
    """The function that gives an item's key."""
    if callable(key):
        return key
    of_any_row = ColumnKey.of(key).of_row
    if not isinstance(key, str) and len(key) < 2:
        return of_any_row
    get = itemgetter(key) if isinstance(key, str) else itemgetter(*key)

    def of_row(row: Any) -> Any:
        try:
            return get(row)
        except (LookupError, TypeError, ValueError):
            return of_any_row(row)

    return of_row


def _coded_if_slow(array: Any) -> Any:
    """As a dictionary, if each of its keys would have to become a Python value."""
    from pyarrow import types

    kind = array.type
    is_slow = types.is_time(kind) or types.is_duration(kind)
    is_slow |= types.is_decimal128(kind) and kind.scale > 0
    return array.dictionary_encode() if is_slow else array


def _are_same_words(these: Any, those: Any) -> bool:
    return bool(these.type == those.type and these.equals(those))


def _values_in(batch: Any, name: str) -> list[Any]:
    if not isinstance(batch, list):
        from peermr.formats.arrow.to_python import to_values

        return to_values(name, column_of(batch, name))
    try:
        return list(map(itemgetter(name), batch))
    except (LookupError, TypeError, ValueError):
        return [cell_of(row, name) for row in batch]


def cells_of(kind: CellKind, array: Any) -> Cells:
    """The core's view of an array, which must have the type that this kind stands for."""
    validity, *buffers = (b"" if buffer is None else buffer for buffer in array.buffers())
    offsets = buffers[0] if len(buffers) == 2 else b""
    return Cells(kind, buffers[-1], offsets, validity if array.null_count else b"", array.offset)


def _in_widest_type(array: Any) -> tuple[CellKind, Any] | None:
    import pyarrow
    from pyarrow import types

    from peermr.engine.tables.pieces import plain_array
    from peermr.formats.arrow.column_types import is_bytes, is_text

    def cast(kind: Any) -> Any:
        return array if array.type == kind else array.cast(kind)

    array = plain_array(array)
    kind = array.type
    if kind == pyarrow.uint64():
        return CellKind.UNSIGNED, array
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return CellKind.INT, cast(pyarrow.int64())
    if types.is_decimal(kind):  # as ids often are; one that is no int64 fails the cast
        return CellKind.INT, cast(pyarrow.int64())
    if types.is_floating(kind):
        return CellKind.FLOAT, cast(pyarrow.float64())
    if is_text(kind):
        return CellKind.TEXT, cast(pyarrow.large_string())
    if is_bytes(kind):
        return CellKind.BINARY, cast(pyarrow.large_binary())
    if kind == pyarrow.uuid():
        return CellKind.UUID, array.storage.cast(pyarrow.large_binary())
    if types.is_date(kind):
        return CellKind.DAYS, cast(pyarrow.date32()).view(pyarrow.int32()).cast(pyarrow.int64())
    if types.is_timestamp(kind):
        times = CellKind.AWARE_MICROSECONDS if kind.tz else CellKind.NAIVE_MICROSECONDS
        return times, cast(pyarrow.timestamp("us", kind.tz))
    return None
