"""Joining items that have been sorted by key, with each key's right items before its left ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from operator import or_
from typing import Any, NamedTuple

from peermr.engine.joins.spool import Spool
from peermr.job.operations.exchanges import RIGHT_SUFFIX, JoinKind

# What a sorted value says of its item.
LEFT, RIGHT, RIGHT_WITHOUT_KEY = range(3)
KEEPS_LONE_LEFT = ("left", "outer", "anti")
ONLY_FILTERS = ("semi", "anti")


class Shape(NamedTuple):
    """How a join's items are made. `both` gets what `ready` has made of the right item."""

    ready: Callable[[Any], Any]
    both: Callable[[Any, Any], Any]
    lone_left: Callable[[Any], Any]
    lone_right: Callable[[Any], Any]


PAIRS = Shape(
    lambda right: right,
    lambda left, right: (left, right),
    lambda left: (left, None),
    lambda right: (None, right),
)


def right_names(left: Iterable[Any], right: Iterable[Any], keys: Sequence[str]) -> dict[Any, Any]:
    """The name that each of the right's columns has in a merged row. Its keys are left out.

    One that the left has too gets the suffix, as often as it takes to make it new.
    """
    names, left = {name: name for name in right if name not in keys}, set(left)
    taken = {*left, *names, *keys}
    # The short ones first, so that a name does not depend on columns that were left unread.
    for name in sorted(left & names.keys(), key=lambda name: (len(str(name)), repr(name))):
        while names[name] in taken:
            names[name] = f"{names[name]}{RIGHT_SUFFIX}"
        taken.add(names[name])
    return names


def merged_rows(left: Iterable[Any], right: Iterable[Any], keys: Sequence[str]) -> Shape:
    """The shape of a join on columns, of two sides that have these columns."""
    no_left = dict.fromkeys(left)
    names = right_names(no_left, right, keys)
    no_right = dict.fromkeys(names.values())

    def ready(row: dict[Any, Any]) -> dict[Any, Any]:
        return {names[name]: cell for name, cell in row.items() if name in names}

    def lone_right(row: dict[Any, Any]) -> dict[Any, Any]:
        return no_left | {name: row[name] for name in keys} | ready(row)

    return Shape(ready, or_, lambda row: row | no_right, lone_right)


def is_null(key: Any) -> bool:
    """Of a function's key, or the tuple of several columns. As in SQL, one null part is enough."""
    return key is None or (isinstance(key, tuple | list) and any(part is None for part in key))


def join_sorted(
    batches: Iterable[tuple[list[bytes], list[tuple[int, Any]]]],
    how: JoinKind,
    shape: Shape,
    new_spool: Callable[[], Spool],
) -> Iterator[Any]:
    """`batches` have encoded keys, and `(LEFT, item)` and so on. Of them it holds two at most."""
    ready, both, lone_left, lone_right = shape
    filters, is_semi, keeps_left = how in ONLY_FILTERS, how == "semi", how in KEEPS_LONE_LEFT
    current: bytes | None = None
    rights: list[Any] = []  # of the current key, after those in `earlier`
    readied: list[Any] | None = None  # None until a left item has matched them
    lone: list[Any] = []
    with closing(new_spool()) as earlier, closing(new_spool()) as all_lone:
        has_earlier = False
        for keys, values in chain(batches, [([b""], [(RIGHT, None)])]):  # which ends the last key
            if keys[0] == keys[-1] == current and values[-1][0] == RIGHT and rights:
                earlier.add(rights)
                rights, has_earlier = [], True
            for key, (side, item) in zip(keys, values, strict=True):
                if key != current:
                    if how == "outer" and readied is None:
                        if has_earlier:
                            for each in chain([lone], earlier):
                                all_lone.add(each)
                            lone = []
                        lone += rights
                    if has_earlier:
                        earlier.clear()
                    current, rights, readied, has_earlier = key, [], None, False
                if side == RIGHT:
                    if not (filters and rights):
                        rights.append(item)
                elif side == RIGHT_WITHOUT_KEY:
                    lone.append(item)
                elif not rights:
                    if keeps_left:
                        yield item if filters else lone_left(item)
                elif filters:
                    if is_semi:
                        yield item
                else:
                    if readied is None:
                        readied = list(map(ready, rights))
                    if has_earlier:
                        for right in chain.from_iterable(earlier):
                            yield both(item, ready(right))
                    for right in readied:
                        yield both(item, right)
            all_lone.add(lone)
            lone = []
        yield from map(lone_right, chain.from_iterable(all_lone))
