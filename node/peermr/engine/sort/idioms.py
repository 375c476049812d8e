"""The two commonest reducers, told by their bytecode, so that they need not be called.

Only a function that compiles to the very same instructions counts: it can do nothing else.
"""

import builtins
import dis
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from peermr.core.pairs import Idiom
from peermr.job.definition import Step


def _yield_sum(key: Any, values: Iterable[int]) -> Iterator[tuple[Any, int]]:
    yield key, sum(values)


def _return_sum(key: Any, values: Iterable[int]) -> list[tuple[Any, int]]:
    return [(key, sum(values))]


def _yield_each(key: Any, values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value


def is_sum(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    shadowed = function.__globals__.get("sum", builtins.sum) is not builtins.sum
    return not shadowed and _does_as(function, _yield_sum, _return_sum)


def idiom_of(step: Step) -> Idiom | None:
    """Which of the two the step's reducer is, or None."""
    if is_sum(step.reducer):
        return "sum"
    return "identity" if is_identity(step.reducer) else None


def is_identity(function: object) -> bool:
    return isinstance(function, FunctionType) and _does_as(function, _yield_each)


def _does_as(function: FunctionType, *models: Callable[..., Any]) -> bool:
    return any(_shape(function.__code__) == _shape(model.__code__) for model in models)


@lru_cache(maxsize=16)  # reading the bytecode takes longer than a small map
def _shape(code: CodeType) -> tuple[object, ...]:
    """What it does, whatever its variables are called and whether or not it has a docstring."""
    instructions = [
        (each.opname, repr(each.argval) if each.opcode in dis.hasconst else each.arg)
        for each in dis.get_instructions(code)
    ]
    return code.co_argcount, code.co_kwonlyargcount, code.co_nlocals, code.co_names, instructions
