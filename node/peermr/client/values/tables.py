"""From pairs to tables. A library is imported only for a user who asks for its type."""

import importlib
import itertools
from collections.abc import Iterable
from types import ModuleType, NoneType
from typing import Any


def to_pandas(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pandas = _import("pandas", "to_pandas")
    from peermr.formats.arrow.frames import to_series

    return pandas.DataFrame({name: to_series(cells) for name, cells in _columns(pairs).items()})


def table_to_pandas(table: Any) -> Any:
    """What `to_pandas` makes of the rows of an Arrow table."""
    pandas = _import("pandas", "to_pandas")
    from peermr.formats.arrow.frames import series_of_array

    return pandas.DataFrame({n: series_of_array(n, table[n]) for n in table.schema.names})


def to_arrow(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pyarrow = _import("pyarrow", "to_arrow")
    from peermr.formats.arrow.from_python import to_whole_column

    columns = _columns(pairs)
    names = list(map(str, columns))
    return pyarrow.table(list(map(to_whole_column, names, columns.values())), names=names)


def _columns(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    keys, values = [], []
    for key, value in pairs:
        keys.append(key)
        values.append(value)
    sides = {"key": keys, "value": values}
    spread = {label: _spread(cells) for label, cells in sides.items()}
    taken = {name for columns in spread.values() for name in columns}
    table: dict[Any, list[Any]] = {}
    for label, columns in spread.items():
        for name, cells in columns.items():
            table[_free_name(name, taken | set(table)) if name in table else name] = cells
        if not columns and (not taken or any(cell is not None for cell in sides[label])):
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
