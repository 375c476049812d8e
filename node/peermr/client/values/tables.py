"""Between tables and pairs. A library is imported only for a user who asks for its type."""

import importlib
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from peermr.errors import InputError, Refused

_ROWS_AT_ONCE = 8192


def rows_of(given: Any) -> Iterable[Any]:
    """A table's rows as dicts, where iterating would give its columns. Anything else as it is."""
    if _is_a(given, "polars", "LazyFrame"):
        raise Refused("peermr.items takes a DataFrame; call .collect() on the LazyFrame")
    if _is_a(given, "pandas", "DataFrame") or _is_a(given, "polars", "DataFrame", "Series"):
        return _refusing(_frame_values(given))
    if _is_a(
        given, "pyarrow", "Table", "RecordBatch", "RecordBatchReader", "Array", "ChunkedArray"
    ):
        return _refusing(_arrow_values(given))
    return given  # type: ignore[no-any-return]


def _is_a(given: object, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, n) for n in names))


def _refusing(values: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from values
    except InputError as error:
        raise Refused(error.message) from None


def _frame_values(given: Any) -> Iterator[Any]:
    from peermr.formats.arrow.frames import pandas_rows, polars_cells, polars_rows

    if _is_a(given, "polars", "Series"):
        for start in range(0, len(given), _ROWS_AT_ONCE):
            yield from polars_cells(given.slice(start, _ROWS_AT_ONCE))
    else:
        _check_names(given.columns)
        rows = pandas_rows if _is_a(given, "pandas", "DataFrame") else polars_rows
        yield from rows(given, _ROWS_AT_ONCE)


def _arrow_values(given: Any) -> Iterator[Any]:
    from peermr.formats.arrow.to_python import to_rows, to_values

    if has_rows := hasattr(given, "schema"):
        _check_names(given.schema.names)
    for piece in given if _is_a(given, "pyarrow", "RecordBatchReader") else [given]:
        for start in range(0, len(piece), _ROWS_AT_ONCE):
            few = piece.slice(start, _ROWS_AT_ONCE)
            yield from to_rows(few) if has_rows else to_values("value", few)


def _check_names(names: Sequence[Any]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise Refused(f"the table has {times} columns named {name!r}, and a dict can hold one")


def to_pandas(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pandas = _import("pandas", "to_pandas")
    from peermr.formats.arrow.frames import to_series

    return pandas.DataFrame({name: to_series(cells) for name, cells in _columns(pairs).items()})


def to_arrow(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pyarrow = _import("pyarrow", "to_arrow")
    from peermr.formats.arrow.from_python import to_array
    from peermr.formats.arrow.kinds import without_nan_gaps

    columns = _columns(pairs)
    names = list(map(str, columns))
    arrays = map(to_array, names, map(without_nan_gaps, columns.values()))
    return pyarrow.table(list(arrays), names=names)


def _columns(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    keys, values = [], []
    for key, value in pairs:
        keys.append(key)
        values.append(value)
    sides = {"key": keys, "value": values}
    spread = {label: _spread(cells) for label, cells in sides.items()}
    taken = {name for columns in spread.values() for name in columns or ()}
    table: dict[Any, list[Any]] = {}
    for label, columns in spread.items():
        if columns is not None:
            for name, cells in columns.items():
                table[_free_name(name, taken | set(table)) if name in table else name] = cells
        elif not taken or any(cell is not None for cell in sides[label]):
            table[_free_name(label, taken)] = sides[label]
    return table


def _spread(cells: list[Any]) -> dict[Any, list[Any]] | None:
    """A column for each name in any of the dicts. None unless the cells are dicts, or None."""
    dicts = [cell for cell in cells if cell is not None]
    if not dicts or not all(isinstance(cell, dict) for cell in dicts):
        return None
    names = dict.fromkeys(name for cell in dicts for name in cell)
    return {name: [cell.get(name) if cell else None for cell in cells] for name in names} or None


def _free_name(name: Any, taken: set[Any]) -> Any:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _import(library: str, method: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        error.add_note(f"{method}() needs it: pip install {library}")
        raise
