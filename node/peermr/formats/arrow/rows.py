"""Between a table's columns and its rows as dicts, and the columns that a pandas index adds."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from peermr.formats.csv.header import make_distinct


def rows_from(names: Sequence[Any], columns: Sequence[list[Any]], count: int) -> list[Any]:
    return _row_maker(len(names))(columns, *names) if names else [{} for _ in range(count)]


@lru_cache(maxsize=16)
def _row_maker(width: int) -> Callable[..., list[Any]]:
    """A dict display is a third quicker than any loop. Names are arguments, and never source."""
    names, cells = ("".join(f"{word}{n}, " for n in range(width)) for word in ("name", "cell"))
    row = ", ".join(f"name{n}: cell{n}" for n in range(width))
    source = f"lambda columns, {names}: [{{{row}}} for {cells} in zip(*columns, strict=True)]"
    return eval(source)  # type: ignore[no-any-return]


def columns_from(rows: Sequence[Any]) -> dict[Any, list[Any]]:
    """A column for each name in any of the dicts, with None where one lacks it."""
    first_has_all = rows and len(set().union(*rows)) == len(rows[0])  # quicker than in order
    names = rows[0] if first_has_all else dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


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
