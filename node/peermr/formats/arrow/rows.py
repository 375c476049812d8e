"""Between a table's columns and its rows as dicts, and the columns that a pandas index adds."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

from peermr.core.items import transposed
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
    if type(rows) is list and (columns := transposed(rows)) is not None:
        return columns
    first_has_all = rows and len(set().union(*rows)) == len(rows[0])  # quicker than in order
    names = rows[0] if first_has_all else dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def as_rows(items: list[Any]) -> list[Any]:
    """A dataset's items, with a dict in the place of each dataclass and named tuple."""
    names = {kind: found for kind in set(map(type, items)) if (found := _field_names(kind))}
    if not names:
        return items
    return [
        {name: getattr(item, name) for name in names[type(item)]} if type(item) in names else item
        for item in items
    ]


def _field_names(kind: type) -> Sequence[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


def sides_of_items(items: list[Any], *, as_keys: bool = False) -> tuple[list[Any], list[Any]]:
    """Keys and values. A tuple of two is both, and any other item is a value, or else a key."""
    items, nothing = as_rows(items), [None] * len(items)
    if tuple not in (kinds := set(map(type, items))):
        return (items, nothing) if as_keys else (nothing, items)
    if kinds != {tuple} or set(map(len, items)) != {2}:
        alone = zip(items, nothing, strict=True) if as_keys else zip(nothing, items, strict=True)
        both = zip(items, alone, strict=True)
        items = [item if type(item) is tuple and len(item) == 2 else pair for item, pair in both]
    return list(map(itemgetter(0), items)), list(map(itemgetter(1), items))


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
