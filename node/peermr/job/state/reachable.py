"""The objects that a job holds, however deep they lie."""

import gc
import sys
from collections.abc import Iterable
from typing import Any

from peermr.job.modules import is_reserved
from peermr.job.tracebacks import is_library


def reachable(roots: Iterable[object], untracked_kind: type | None = None) -> list[object]:
    """The containers, functions and instances that these lead to, short of libraries' globals.

    Of the objects that the collector does not track, it gives only those of `untracked_kind`.
    """
    # A module leads to what imported it, and under pytest that leads to the whole session.
    seen = {id(sys.modules), *map(id, sys.meta_path)}
    found: list[object] = []
    layer: Iterable[object] = roots
    # The collector tracks no string or number, so a large table of those takes no step in Python.
    while fresh := {
        id(each): each for each in filter(gc.is_tracked, layer) if id(each) not in seen
    }:
        seen.update(fresh)
        ours = [each for each in fresh.values() if not _is_shared(each)]
        found += ours
        layer = gc.get_referents(*ours)
        if untracked_kind is not None:
            found += [each for each in layer if type(each) is untracked_kind]
    return found


def _is_shared(value: Any) -> bool:
    """Whether this is a library's globals, or a class of Python's or of peermr's."""
    if type(value) is dict:
        if "__spec__" not in value:
            return False
        name, file = value.get("__name__"), value.get("__file__")
    elif issubclass(type(value), type):
        name, file = getattr(value, "__module__", None), None
    else:
        return False
    return name != "__main__" and (is_reserved(str(name)) or is_library(str(file)))
