"""From some of a dataset's items to the batch that a function gets, which is its own to change."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import chain
from types import NoneType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from peermr.engine.datasets.batches import Table, columns_of, is_table, rows_of, table_of
from peermr.errors import NodeError
from peermr.formats.arrow.kinds import classes_in, kind_of
from peermr.job.operations.origins import BatchFormat

Piece = Any  # a list or a Table

_LIBRARIES = {
    "list": (),
    "arrow": ("pyarrow",),
    "polars": ("polars", "pyarrow"),
    "pandas": ("pandas",),
    "numpy": ("numpy",),
}


class ColumnsBefore(Struct, frozen=True):
    """What a function's columns were. One that it returns under the same name is kept so."""

    types: dict[str, Any] = {}  # Arrow's, if it had a table
    lists: frozenset[str] = frozenset()  # those whose cells were lists, and not NumPy's arrays
    pieces: Sequence[Piece] = ()  # the items themselves

    def had_nan(self, name: Any) -> bool:
        return any(_has_nan(piece, name) for piece in self.pieces)


def _has_nan(piece: Piece, name: Any) -> bool:
    if not is_table(piece):
        cells = (item.get(name) if isinstance(item, dict) else item for item in piece)
        return any(kind_of(type(cell)) is float and cell != cell for cell in cells)
    from pyarrow import compute, types

    is_floats = name in piece.schema.names and types.is_floating(piece[name].type)
    return is_floats and bool(compute.any(compute.is_nan(piece[name])).as_py())


def check_libraries(batch_format: BatchFormat) -> None:
    for library in _LIBRARIES[batch_format]:
        if find_spec(library) is None:
            wanted = "peermr[parquet]" if library == "pyarrow" else library
            raise NodeError(
                f'batch_format="{batch_format}" needs {library}, which this Python lacks; '
                f"install {wanted}"
            )


def given_as(batch_format: BatchFormat, pieces: Sequence[Piece]) -> tuple[Any, ColumnsBefore]:
    """Items that are not dicts are a table's one column, `value`."""
    given, before = _converted(batch_format, pieces)
    return given, replace(before, pieces=pieces)


def _converted(batch_format: BatchFormat, pieces: Sequence[Piece]) -> tuple[Any, ColumnsBefore]:
    schemas = [piece.schema for piece in pieces if is_table(piece)]
    is_one_table = len(schemas) == len(pieces) and all(each == schemas[0] for each in schemas)
    if is_one_table and batch_format != "list":
        from peermr.formats.arrow.batches import joined

        return _of_table(batch_format, joined(pieces) if len(pieces) > 1 else pieces[0])
    items = list(chain.from_iterable(map(rows_of, pieces)))
    if batch_format == "list":
        return items, ColumnsBefore()
    if not any(issubclass(kind, dict) for kind in classes_in(items)):
        items = [{"value": item} for item in items]
    if batch_format in ("arrow", "polars"):
        return _of_table(batch_format, table_of(items, schemas[0] if schemas else None))
    columns = columns_of(items)
    lists = frozenset(name for name, cells in columns.items() if list in classes_in(cells))
    if batch_format == "numpy":
        from peermr.formats.arrow.numpy_columns import numpy_of_cells

        arrays = {name: numpy_of_cells(cells) for name, cells in columns.items()}
        return arrays, ColumnsBefore(lists=lists)
    series = {name: _series_of_cells(cells) for name, cells in columns.items()}
    return _frame(series, len(items)), ColumnsBefore(lists=lists)


def _of_table(batch_format: BatchFormat, table: Table) -> tuple[Any, ColumnsBefore]:
    import pyarrow

    from peermr.formats.arrow.column_types import fields_of, is_list
    from peermr.formats.arrow.to_python import is_vector

    types = fields_of(table.schema)
    lists = frozenset(n for n, kind in types.items() if is_list(kind) and not is_vector(kind))
    given: Any = pyarrow.Table.from_batches([table])
    if batch_format == "polars":
        import polars

        given = polars.from_arrow(given)
    elif batch_format != "arrow":
        convert: Callable[[str, Any], Any] = _numpy if batch_format == "numpy" else _series
        given = {name: convert(name, table[name]) for name in types}
        given = given if batch_format == "numpy" else _frame(given, len(table))
    return given, ColumnsBefore(types, lists)


def _numpy(name: str, array: Any) -> Any:
    from peermr.formats.arrow.numpy_columns import numpy_of_array, objects
    from peermr.formats.arrow.to_python import to_values

    column = numpy_of_array(array)
    return objects(to_values(name, array)) if column is None else column


def _frame(columns: dict[str, Any], rows: int) -> Any:
    import pandas

    return pandas.DataFrame(columns, index=pandas.RangeIndex(rows), copy=False)


def _series(name: str, array: Any) -> Any:
    """Numbers keep their width, and get a nullable type if they have nulls."""
    import pandas
    from pyarrow import types

    from peermr.formats.arrow.column_types import is_text
    from peermr.formats.arrow.numpy_columns import numpy_of_array, objects
    from peermr.formats.arrow.to_python import to_values

    kind = array.type
    if types.is_float16(kind) and array.null_count:
        array = array.cast("float32")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return _nullable(numpy_of_array(array))
    is_words = is_text(kind.value_type if types.is_dictionary(kind) else kind)
    if is_words or types.is_timestamp(kind) or types.is_duration(kind):
        return array.to_pandas().copy()  # Arrow's own memory cannot be written to
    vectors = numpy_of_array(array) if types.is_fixed_size_list(kind) else None
    cells = to_values(name, array) if vectors is None else list(vectors)
    return pandas.Series(objects(cells), dtype=object)


def _series_of_cells(cells: list[Any]) -> Any:
    from peermr.formats.arrow.frames import to_series
    from peermr.formats.arrow.numpy_columns import numpy_of_cells

    if classes_in(cells) in ({NoneType, float}, {NoneType, int, float}, {NoneType, bool}):
        return _nullable(numpy_of_cells(cells))  # else None would come back as NaN
    return to_series(cells)


def _nullable(column: Any) -> Any:
    import pandas
    from pandas import arrays

    if hasattr(column, "mask"):
        by_kind = {"f": arrays.FloatingArray, "b": arrays.BooleanArray}
        column = by_kind.get(column.dtype.kind, arrays.IntegerArray)(column.data, column.mask)
    return pandas.Series(column, dtype=column.dtype, copy=False)
