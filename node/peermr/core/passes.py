"""The rule that a key's values are gone through once.

A pass is an `iter(values)` that something reads from. A second one would miss what the first has
taken, so it is an error. Two idioms look the same to the iterator as a mistake does, and are known
by the place that calls `iter`. One that is not recognised costs an error, and never a result.

- Each of a series of `islice(values, n)` is meant to go on where the last one stopped. For a key
  with few values, it makes the very calls that `sum(values) / len(list(values))` makes.
- `iter(data) is data` asks whether there is only one pass, and is told so.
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


def only_compares(code: CodeType, offset: int) -> bool:
    """Whether this is the `iter(data)` of `iter(data) is data`, which nothing can read from."""
    return "iter" in code.co_names and _call_at(code, offset) == ("iter", True)


def _calls_islice(code: CodeType, offset: int, names: dict[str, Any]) -> bool:
    name, _ = _call_at(code, offset)
    return name == "islice" or names.get(name) is islice


@lru_cache(maxsize=64)
def _call_at(code: CodeType, offset: int) -> tuple[str, bool]:
    """The `f` of a call `f(...)` or `module.f(...)`, and whether its result goes to an `is`."""
    line, _, column, _ = span = list(code.co_positions())[offset // 2]
    if line is None or column is None:
        return "", False
    name = ""
    for step in dis.get_instructions(code):
        assert step.positions is not None
        start = step.positions.lineno or 0, step.positions.col_offset or 0
        if step.opname.startswith("LOAD_"):
            if step.offset < offset and start == (line, column):
                name = str(step.argval)
        elif step.offset > offset and step.positions != span:
            return name, step.opname == "IS_OP" and start <= (line, column)
    return name, False
