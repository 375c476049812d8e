"""The loops that call a dataset's functions for each item, and those that make rows columns.

When a function raises, its loop calls `on_error(error, item)`, and goes on if that returns. When it
returns something that needs an event loop, its loop calls `on_async(item, result)` and ends.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from itertools import accumulate, chain
from operator import itemgetter
from types import AsyncGeneratorType, CoroutineType, NoneType
from typing import Any

from peermr.core import rules
from peermr.core.pairs import items_in, snapshot_object

Function = Callable[[Any], Any]
OnError = Callable[[Any, Any], None]
OnAsync = Callable[[Any, Any], None]


def mapped(
    function: Function, items: Iterable[Any], on_error: OnError, on_async: OnAsync
) -> Iterator[Any]:
    for item in items:
        try:
            result = function(item)
        except (Exception, SystemExit) as error:
            on_error(error, item)
            continue
        if type(result) is CoroutineType:
            on_async(item, result)
            return
        yield result


def filtered(
    function: Function, items: Iterable[Any], on_error: OnError, on_async: OnAsync
) -> Iterator[Any]:
    for item in items:
        try:
            if type(result := function(item)) is not CoroutineType and not result:
                continue
        except (Exception, SystemExit) as error:
            on_error(error, item)
            continue
        if type(result) is CoroutineType:
            on_async(item, result)
            return
        yield item


def flattened(
    function: Function, items: Iterable[Any], on_error: OnError, on_async: OnAsync
) -> Iterator[Any]:
    for item in items:
        try:
            if type(result := function(item)) not in (CoroutineType, AsyncGeneratorType):
                yield from items_in(result)
                continue
        except (Exception, SystemExit) as error:
            on_error(error, item)
            continue
        on_async(item, result)
        return


def keyed(
    function: Function | None, items: Iterable[Any], on_error: OnError, value: Any = ...
) -> Iterator[tuple[Any, Any]]:
    """Pairs. With no `function` an item is its own key, and with no `value` its own value."""
    for item in items:
        try:
            key = item if function is None else function(item)
        except (Exception, SystemExit) as error:
            on_error(error, item)
            continue
        yield key, item if value is ... else value


def take_items(items: Iterator[Any], most: int, most_bytes: int) -> tuple[list[Any], int]:
    """The next items, until there are so many or they weigh so much, and their weight.

    Their dicts, lists and arrays are copies, since a generator may change what it has yielded.
    """
    taken, weight = [], 0
    for item in items:
        copy, more = _snapshot(item, 0, 0)
        taken.append(copy)
        weight += more
        if len(taken) >= most or weight >= most_bytes:
            break
    return taken, weight


def _snapshot(item: Any, depth: int, weight: int) -> tuple[Any, int]:
    """A copy, and `weight` plus the item's. It stops at a limit, as an item may hold itself."""
    kind, weight = type(item), weight + 8
    if kind is str or kind is bytes:
        return item, weight + len(item)
    if item is None or kind in (int, float, bool, date, datetime):
        return item, weight
    if kind not in (dict, list, tuple):
        item, size = snapshot_object(item)
        return item, weight + size
    if depth == rules.MAX_SIMPLE_DEPTH or weight > rules.MAX_TREE_BYTES:
        return item, weight + 8 * len(item)
    copy: Any = item.copy() if kind is dict else list(item)
    for place, member in copy.items() if kind is dict else enumerate(copy):
        copy[place], weight = _snapshot(member, depth + 1, weight)
    return tuple(copy) if kind is tuple else copy, weight


def kept_mask(
    rows: list[Any], kept: list[Any], names: list[Any], columns: list[list[Any]]
) -> tuple[bytes, bool]:
    """A byte for each row, 1 if it is in `kept`; and whether no kept row has been changed.

    `kept` has some of `rows`, in their order. The rows were made from `names` and `columns`.
    """
    mask = bytes(map(set(map(id, kept)).__contains__, map(id, rows)))
    return mask, all(
        [*map(id, row), *map(id, row.values())] == [*map(id, names), *(id(c[at]) for c in columns)]
        for at, row in enumerate(rows)
        if mask[at]
    )


def transposed(rows: list[Any]) -> dict[str, list[Any]] | None:
    """The columns of plain dicts that all have the same strings as names, in one order."""
    if set(map(type, rows)) != {dict} or len(set(map(tuple, rows))) != 1:
        return None
    if not set(map(type, chain.from_iterable(rows))) <= {str}:
        return None
    return {name: list(map(itemgetter(name), rows)) for name in rows[0]}


def laid_out(cells: list[Any]) -> tuple[type, list[bytes | None]] | None:
    """The cells' class, and their buffers as Arrow's int64, float64 or string.

    None unless, apart from Nones, they are all exactly int, float or str, and fit that type.
    """
    classes = set(map(type, cells))
    if len(kinds := classes - {NoneType}) != 1 or not kinds <= {int, float, str}:
        return None
    kind, present = kinds.pop(), None
    if NoneType in classes:
        digits = "".join(["0" if cell is None else "1" for cell in reversed(cells)])
        present = int(digits, 2).to_bytes(len(cells) // 8 + 1, "little")
        cells = [kind() if cell is None else cell for cell in cells]
    try:
        if kind is not str:
            return kind, [
                present,
                struct.pack(f"{len(cells)}{'q' if kind is int else 'd'}", *cells),
            ]
        cells = list(map(str.encode, cells))
        offsets = struct.pack(f"{len(cells) + 1}i", *accumulate(map(len, cells), initial=0))
    except (struct.error, UnicodeEncodeError):
        return None
    return kind, [present, offsets, b"".join(cells)]
