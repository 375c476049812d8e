"""The objects that a job holds, however deep they lie."""

import gc
import sys
from collections.abc import Iterable

from peermr.job.modules import is_reserved
from peermr.job.tracebacks import is_library


def reachable(roots: Iterable[object]) -> list[object]:
    """The containers, functions and instances that these lead to, short of libraries' globals."""
    # A module leads to what imported it, and under pytest that leads to the whole session.
    seen = {id(sys.modules), *map(id, sys.meta_path)}
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        if name != "__main__" and (is_reserved(name) or is_library(str(names.get("__file__")))):
            seen.update((id(module), id(names)))
    found: list[object] = []
    layer: Iterable[object] = roots
    # The collector tracks no string or number, so a large table of those takes no step in Python.
    while fresh := {
        id(each): each for each in filter(gc.is_tracked, layer) if id(each) not in seen
    }:
        seen.update(fresh)
        found += fresh.values()
        layer = gc.get_referents(*fresh.values())
    return found
