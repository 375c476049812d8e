"""The rule that a key's values are gone through once.

A pass is an `iter(values)` that something reads from. A second one would miss what the first has
taken, so it is an error. The exception is a series of `islice(values, n)`, each of which is meant
to go on where the last one stopped.
"""

import dis
from functools import lru_cache
from itertools import islice
from types import CodeType
from typing import Any

from peermr.errors import InputError

# Where `iter` was called: the code, the instruction's offset in it, and the code's globals.
Site = tuple[CodeType, int, dict[str, Any]]


def check_further_pass(first: Site, further: Site) -> None:
    if not (_calls_islice(*first) and _calls_islice(*further)):
        raise InputError(
            "this is a second pass over a key's values, which can be gone through only once; "
            "start with `values = list(values)` to go through them again, or with "
            "`values = iter(values)` to go on where the last pass stopped"
        )


def _calls_islice(code: CodeType, offset: int, names: dict[str, Any]) -> bool:
    """An `islice` that this fails to recognise costs the error above, and never a result."""
    name = _name_called(code, offset)
    return name == "islice" or names.get(name) is islice


@lru_cache(maxsize=64)
def _name_called(code: CodeType, offset: int) -> str:
    """The `f` of a call `f(...)` or `module.f(...)`: the last name that starts where it does."""
    line, _, column, _ = list(code.co_positions())[offset // 2]
    names = [
        each.argval
        for each in dis.get_instructions(code)
        if each.offset < offset and each.opname.startswith("LOAD_") and each.positions
        if (each.positions.lineno, each.positions.col_offset) == (line, column)
    ]
    return names[-1] if names and isinstance(names[-1], str) else ""
