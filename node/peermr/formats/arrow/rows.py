"""A table's rows as dicts, and which columns a pandas index adds to them."""

from collections.abc import Callable, Sequence
from typing import Any

from peermr.formats.csv.header import make_distinct


def rows_from(names: Sequence[Any], columns: Sequence[list[Any]], count: int) -> list[Any]:
    rows: list[dict[Any, Any]] = [{} for _ in range(count)]
    for name, cells in zip(names, columns, strict=True):  # quicker than a dict(zip()) for each row
        for row, cell in zip(rows, cells, strict=True):
            row[name] = cell
    return rows


def are_same(these: list[Any], those: list[Any]) -> bool:
    """Whether two columns have equal values. NaN equals nothing, but looks the same."""
    return these == those or repr(these) == repr(those)


def index_columns(
    names: Sequence[Any],
    columns: Sequence[Any],
    *,
    is_whole_numbers: bool,
    is_copy: Callable[[int], bool],
) -> dict[Any, int]:
    """The name of each new column, and the level of the index that fills it.

    `names` are those of the levels. `is_copy` tells whether a level that has a column's name also
    has that column's values. Unnamed levels get the names that `reset_index` would give them.
    """
    if list(names) == [None] and is_whole_numbers:
        return {}
    is_called_index = len(names) == 1 and "index" not in columns
    labels = {
        level: name if name is not None else "index" if is_called_index else f"level_{level}"
        for level, name in enumerate(names)
        if name is None or name not in columns or not is_copy(level)
    }
    distinct = make_distinct([*columns, *labels.values()])[len(columns) :]
    return dict(zip(distinct, labels, strict=True))
