"""Telling whether a mapper plainly carries something from one record to the next.

Such a mapper skips a header, numbers its lines or drops repeats, so what it yields depends on where
its task begins. Only its own code is looked at: a helper that sets a global is loading something.
"""

import dis
import inspect
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from types import FunctionType
from typing import Any


def remembers(mapper: Any) -> bool:
    """Whether it assigns to a lasting variable, or names an empty collection or an iterator."""
    function = inspect.unwrap(getattr(mapper, "__func__", mapper))
    if not isinstance(function, FunctionType):
        return False
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    named = []
    for instruction in dis.get_instructions(function):
        operation, name = instruction.opname, instruction.argval
        if operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in cells):
            return True
        if operation == "LOAD_GLOBAL":
            named.append(function.__globals__.get(name))
    for cell in cells.values():
        with suppress(ValueError):  # it has no value yet
            named.append(cell.cell_contents)
    return any(map(_is_state, named))


def _is_state(value: object) -> bool:
    if isinstance(value, MutableMapping | MutableSequence | MutableSet):
        return not value
    return isinstance(value, Iterator) and not hasattr(value, "write")
