"""Searching the objects that a job holds, however deep they lie."""

import gc
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from types import FrameType
from typing import Any

from peermr.job.tracebacks import is_library
from peermr.job.travel.modules import is_reserved
from peermr.job.variables.looking import attributes_of, is_a

_TABLE_ITEMS = 100_000
_END_ITEMS = 1000


def reachable(
    roots: Iterable[object], is_wanted: Callable[[type], object], untracked_kind: type | None = None
) -> list[object]:
    """The objects of the wanted classes that these lead to, short of libraries' globals.

    Of the objects that the collector does not track, it gives only those of `untracked_kind`.
    A table's items are alike, so it is searched whole only if its ends lead to something wanted.
    """
    # A module leads to what imported it, and under pytest that leads to the whole session.
    seen = {id(sys.modules), *map(id, sys.meta_path)}
    tables: list[tuple[object, list[object]]] = []

    def search(layer: list[object]) -> list[object]:
        found = []
        while layer:
            if untracked_kind is not None:
                found += [each for each in layer if type(each) is untracked_kind]
            # The collector tracks no string or number, so those take no step in Python.
            fresh = {
                id(each): each for each in filter(gc.is_tracked, layer) if id(each) not in seen
            }
            seen.update(fresh)
            kinds = {id(kind): kind for kind in map(type, fresh.values())}  # not all are hashable
            wanted = {number for number, kind in kinds.items() if is_wanted(kind)}
            found += [each for each in fresh.values() if id(type(each)) in wanted]
            opened = []
            for each in fresh.values():
                if ends := ends_of_table(each):
                    tables.append((each, ends))
                elif not _is_shared(each):
                    opened.append(each)
            layer = gc.get_referents(*opened)
        return found

    found = search(list(roots))
    while tables:
        table, ends = tables.pop()
        if at_the_ends := search(ends):
            found += at_the_ends + search(gc.get_referents(table))
    return found


def ends_of_table(value: Any) -> list[object]:
    """The first and last items of a very large container, and its attributes. Else nothing."""
    if not issubclass(type(value), (dict, list, tuple, set, frozenset)):
        return []
    kind: Any = next(each for each in (dict, list, tuple, set, frozenset) if is_a(value, each))
    if kind.__len__(value) <= _TABLE_ITEMS:
        return []
    ends: Iterable[Any]
    if kind is dict:
        ends = dict.items(value), reversed(dict.items(value))
    elif kind is list or kind is tuple:
        ends = kind.__iter__(value), kind.__getitem__(value, slice(-_END_ITEMS, None))
    else:
        ends = (kind.__iter__(value),)
    items = [item for end in ends for item in islice(end, _END_ITEMS)]
    if kind is dict:
        items = [each for pair in items for each in pair]
    return [*items, type(value), *attributes_of(value).values()]


def _is_shared(value: Any) -> bool:
    """Whether this is a library's globals, a class of Python's or of peermr's, or a stack frame."""
    if type(value) is FrameType:  # through an exception's, the search would reach the whole program
        return True
    if type(value) is dict:
        if "__spec__" not in value:
            return False
        name, file = value.get("__name__"), value.get("__file__")
    elif is_a(value, type):
        name, file = attributes_of(value).get("__module__"), None
    else:
        return False
    if type(name) is not str or name == "__main__":
        return False
    return is_reserved(name) or (type(file) is str and is_library(file))
