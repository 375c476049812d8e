"""From an output to one table. A library is imported only for a user who asks for its type."""

import importlib
import itertools
import sys
from collections.abc import Iterable
from types import ModuleType, NoneType
from typing import Any

from peermr.core.items import transposed
from peermr.formats.interface import Stored
from peermr.formats.records import as_pairs


def to_pandas(batches: Iterable[Stored], *, of_items: bool = False) -> Any:
    """The batches as one DataFrame. With `of_items` they are a dataset's, and keep their types."""
    pandas = _import("pandas", "to_pandas")
    from peermr.formats.arrow.frames import series_of_arrays, series_of_values

    tables, cells = _tables_or_cells(batches, of_items)
    if tables and not len(tables[0]) and set(map(str, tables[0].schema.types)) == {"null"}:
        tables, cells = _tables_or_cells([], of_items)  # Parquet needs a column, even for no pairs
    series = {
        name: series_of_arrays(name, arrays, keeps_type=of_items)
        for name, arrays in _arrays_in(tables).items()
    }
    series |= {name: series_of_values(name, cells.pop(name)) for name in list(cells)}
    return pandas.DataFrame(series, copy=False)


def to_arrow(batches: Iterable[Stored], *, of_items: bool = False) -> Any:
    """The batches as one Arrow table. A column keeps its type, if all batches' values fit it."""
    pyarrow = _import("pyarrow", "to_arrow")
    from peermr.formats.arrow.from_python import to_one_column, to_whole_column

    tables, cells = _tables_or_cells(batches, of_items)
    if tables and all(table.schema == tables[0].schema for table in tables):
        return pyarrow.Table.from_batches(tables)
    columns = [to_one_column(name, arrays) for name, arrays in _arrays_in(tables).items()]
    columns += [to_whole_column(str(name), values) for name, values in cells.items()]
    return pyarrow.table(columns, names=[*_names_in(tables), *map(str, cells)])


def _tables_or_cells(
    batches: Iterable[Stored], of_items: bool
) -> tuple[list[Any], dict[Any, list[Any]]]:
    """The batches if they are all tables, and otherwise the columns of all their pairs."""
    tables: list[Any] = []
    keys: list[Any] = []
    values: list[Any] = []
    for batch in batches:
        if not values and (table := _as_table(batch)) is not None:
            tables.append(table)
            continue
        for more_keys, more_values in as_pairs([*tables, batch]):
            keys += more_keys
            values += more_values
        tables = []
    if tables:
        return [table for table in tables if len(table)] or tables, {}
    if not of_items:
        return [], _columns(keys, values)
    from peermr.formats.arrow.rows import sides_of_items

    keys, values = sides_of_items(values)
    if set(map(type, values)) == {tuple} and len(set(map(len, values))) == 1:
        names = [f"value_{number + 1}" for number in range(len(values[0]))]
        values = [dict(zip(names, value, strict=True)) for value in values]
    return [], _columns(keys, values, needs_key=False) if values else {}


def _as_table(batch: Stored) -> Any | None:
    """The batch as a table, if it is one or has only plain rows. That is quicker than cells."""
    if type(batch) is not tuple:
        return batch
    pyarrow, (keys, values) = sys.modules.get("pyarrow"), batch
    if pyarrow is None or set(map(type, keys)) != {NoneType}:
        return None
    if not (found := transposed(values)) or not all(map(str.isprintable, found)):
        return None  # a name with a lone surrogate can be no Arrow column's
    from peermr.formats.arrow.scalars import usual_array

    arrays = list(map(usual_array, found.values()))
    is_plain = all(array is not None for array in arrays)
    return pyarrow.record_batch(arrays, list(found)) if is_plain else None


def _names_in(tables: list[Any]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table.schema.names))


def _arrays_in(tables: list[Any]) -> dict[str, list[Any]]:
    """Each column's array in each table, with nulls where one lacks it."""
    if not tables:
        return {}
    import pyarrow

    found = [dict(zip(table.schema.names, table.columns, strict=True)) for table in tables]
    return {
        name: [
            arrays[name] if name in arrays else pyarrow.nulls(len(table))
            for table, arrays in zip(tables, found, strict=True)
        ]
        for name in _names_in(tables)
    }


def _columns(keys: list[Any], values: list[Any], *, needs_key: bool = True) -> dict[Any, list[Any]]:
    sides = {"key": keys, "value": values}
    spread = {label: _spread(cells) for label, cells in sides.items()}
    taken = {name for columns in spread.values() for name in columns}
    table: dict[Any, list[Any]] = {}
    for label, columns in spread.items():
        for name, cells in columns.items():
            table[_free_name(name, taken | set(table)) if name in table else name] = cells
        is_needed = not taken and (needs_key or label == "value")
        if not columns and (is_needed or set(map(type, sides[label])) - {NoneType}):
            table[_free_name(label, taken)] = sides[label]
    return table


def _spread(cells: list[Any]) -> dict[Any, list[Any]]:
    """The columns of the cells, if each is a dict or None. Otherwise there are none."""
    from peermr.formats.arrow.rows import columns_from

    classes = set(map(type, cells))
    if classes == {NoneType} or not all(issubclass(each, dict | NoneType) for each in classes):
        return {}
    return columns_from([cell or {} for cell in cells] if NoneType in classes else cells)


def _free_name(name: Any, taken: set[Any]) -> Any:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _import(library: str, method: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        error.add_note(f"{method}() needs it: pip install {library}")
        raise
