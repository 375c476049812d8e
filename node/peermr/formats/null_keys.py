"""Whether a key of None means that a pair has no key, or is a key like any other.

In text, CSV and JSONL, a job that gives all its pairs the key None writes their values alone. Where
None is one key among others, it is written as null. A task sees only its own pairs, so it also
looks at how the last step's function spells the pairs that it makes.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Literal

# "undecided": null if the part turns out to have other keys too.
NullKeys = Literal["alone", "null", "undecided"]
_Origin = Literal["none", "key", "value", "unknown"]

_TAKE_A_PAIR = ("YIELD_VALUE", "LIST_APPEND", "BUILD_LIST")


def null_keys_of(function: Callable[..., Any] | None, *, reduces: bool, others: bool) -> NullKeys:
    """`others` says that some task of this step is given a key that is not None.

    With no function, the pairs pass through as they are.
    """
    origins = {"key"} if function is None else set(_key_origins(function))
    if origins == {"none"}:
        return "alone"
    if ("key" in origins and others) or (origins == {"value"} and not reduces):
        return "null"
    return "undecided"


def _key_origins(function: Callable[..., Any]) -> Iterator[_Origin]:
    """What the key begins with, in each pair that is spelled out in the function."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        return
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount]
    arguments: dict[str, _Origin] = dict(zip(names, ("key", "value"), strict=False))
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        yield from _origins_in(code, arguments, yields_only=True)
        return
    for each in (code, *(inner for inner in code.co_consts if isinstance(inner, CodeType))):
        yield from _origins_in(each, arguments, yields_only=False)


def _origins_in(
    code: CodeType, arguments: dict[str, _Origin], *, yields_only: bool
) -> Iterator[_Origin]:
    # An async generator wraps what it yields, in one more instruction.
    steps = [step for step in dis.get_instructions(code) if "ASYNC_GEN_WRAP" not in str(step)]
    for index, (made, taker) in enumerate(zip(steps, steps[1:], strict=False)):  # noqa: RUF007
        if taker.opname not in (_TAKE_A_PAIR[:1] if yields_only else _TAKE_A_PAIR):
            continue
        if made.opname == "LOAD_CONST" and type(made.argval) is tuple and len(made.argval) == 2:
            yield "none" if made.argval[0] is None else "unknown"
        elif made.opname == "BUILD_TUPLE" and made.arg == 2:
            first = next((n for n in range(1, index) if _lies_in(steps[n], made)), None)
            yield "unknown" if first is None else _origin(steps[first - 1], steps[first], arguments)
        elif taker.opname == "YIELD_VALUE" and not code.co_flags & inspect.CO_ASYNC_GENERATOR:
            yield "unknown"


def _lies_in(step: dis.Instruction, whole: dis.Instruction) -> bool:
    inner, outer = step.positions, whole.positions
    if inner is None or outer is None or None in (*inner, *outer):
        return False
    begins_inside = (inner.lineno, inner.col_offset) >= (outer.lineno, outer.col_offset)
    ends_inside = (inner[1], inner[3]) <= (outer.end_lineno, outer.end_col_offset)
    return begins_inside and ends_inside


def _origin(
    before: dis.Instruction, step: dis.Instruction, arguments: dict[str, _Origin]
) -> _Origin:
    # Since Python 3.13, one instruction may store a variable and load another, or load two.
    if before.opname == "STORE_FAST_LOAD_FAST":
        return arguments.get(before.argval[1], "unknown")
    if step.opname == "LOAD_CONST":
        return "none" if step.argval is None else "unknown"
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        name = step.argval[0] if isinstance(step.argval, tuple) else step.argval
        return arguments.get(name, "unknown")
    return "unknown"
