"""Between tables and pairs. A library is imported only for a user who asks for its type."""

import importlib
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType, NoneType
from typing import Any

from peermr.errors import InputError, Refused

_ROWS_AT_ONCE = 8192


def rows_of(given: Any) -> Iterable[Any]:
    """A table's rows as dicts, where iterating would give its columns. Anything else as it is."""
    if _is_a(given, "pandas", "DataFrame"):
        return _pandas_rows(given)
    if _is_a(given, "polars", "DataFrame"):
        return given.iter_rows(named=True)  # type: ignore[no-any-return]
    if _is_a(given, "polars", "LazyFrame"):
        raise Refused("peermr.items takes a DataFrame; call .collect() on the LazyFrame")
    if _is_a(given, "pyarrow", "Table", "RecordBatch", "RecordBatchReader"):
        _check_names(given.schema.names)
        is_reader = _is_a(given, "pyarrow", "RecordBatchReader")
        return _arrow_values(given if is_reader else [given])
    if _is_a(given, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_values([given])
    return given  # type: ignore[no-any-return]


def _is_a(given: object, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, n) for n in names))


def _pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    index = frame.index
    # An index holds data, unless it is unnamed numbers or a copy of columns.
    is_numbering = index.names == [None] and index.dtype.kind in "iu"
    has_data = not is_numbering and not set(index.names) <= set(frame.columns)
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        piece = frame.iloc[start : start + _ROWS_AT_ONCE]
        piece = piece.reset_index(allow_duplicates=True) if has_data else piece
        _check_names(piece.columns)
        # pandas marks a gap with NaT, NA or NaN. Only among floats is that a value of the column.
        gaps = {
            name: cells.astype(object).where(cells.notna(), None)
            for name, cells in piece.items()
            if cells.dtype.kind != "f" and cells.hasnans
        }
        if gaps:
            piece = piece.copy()
            for name, cells in gaps.items():
                piece[name] = cells
        yield from piece.to_dict("records")


def _arrow_values(pieces: Iterable[Any]) -> Iterator[Any]:
    for piece in pieces:
        for start in range(0, len(piece), _ROWS_AT_ONCE):
            yield from piece.slice(start, _ROWS_AT_ONCE).to_pylist()


def _check_names(names: Sequence[Any]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise Refused(f"the table has {times} columns named {name!r}, and a dict can hold one")


def to_pandas(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pandas = _import("pandas", "to_pandas")

    def series(cells: list[Any]) -> Any:
        # Left to itself, pandas makes floats of whole numbers beside a None, and so rounds them.
        if set(map(type, cells)) == {int, NoneType}:
            fits = all(cell is None or cell.bit_length() < 64 for cell in cells)
            return pandas.Series(cells, dtype="Int64" if fits else object)
        return pandas.Series(cells)

    return pandas.DataFrame({name: series(cells) for name, cells in _columns(pairs).items()})


def to_arrow(pairs: Iterable[tuple[Any, Any]]) -> Any:
    pyarrow = _import("pyarrow", "to_arrow")
    arrays, columns = [], _columns(pairs)
    for name, cells in columns.items():
        # Beside other types, a NaN is how pandas marks a missing value.
        only_floats = all(cell is None or isinstance(cell, float) for cell in cells)
        try:
            arrays.append(pyarrow.array(cells, from_pandas=not only_floats))
        except (pyarrow.ArrowException, OverflowError) as error:
            raise InputError(f"no Arrow type holds the column {name!r}: {error}") from error
    return pyarrow.table(arrays, names=list(map(str, columns)))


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
