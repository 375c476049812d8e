"""The commonest combiner, told by its bytecode, so that ints can be added up as they come.

Only a function that compiles to the very same instructions counts: it can do nothing else.
"""

import builtins
import dis
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any


def _yield_sum(key: Any, values: Iterable[int]) -> Iterator[tuple[Any, int]]:
    yield key, sum(values)


def _return_sum(key: Any, values: Iterable[int]) -> list[tuple[Any, int]]:
    return [(key, sum(values))]


def is_sum(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    shadowed = function.__globals__.get("sum", builtins.sum) is not builtins.sum
    return not shadowed and _is_sum_code(function.__code__)


@lru_cache(maxsize=16)  # reading the bytecode takes longer than a small map
def _is_sum_code(code: CodeType) -> bool:
    return _shape(code) in (_shape(_yield_sum.__code__), _shape(_return_sum.__code__))


def _shape(code: CodeType) -> tuple[object, ...]:
    """What it does, whatever its variables are called and whether or not it has a docstring."""
    instructions = [
        (each.opname, repr(each.argval) if each.opcode in dis.hasconst else each.arg)
        for each in dis.get_instructions(code)
    ]
    return code.co_argcount, code.co_kwonlyargcount, code.co_nlocals, code.co_names, instructions
