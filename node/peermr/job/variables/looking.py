"""Looking at a job's objects without running their code, which in a proxy may raise or connect."""

import ast
import dis
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any


def is_a(value: object, kinds: Any) -> bool:
    """Like `isinstance`, but it never asks the value for its `__class__`."""
    return issubclass(type(value), kinds)


def attributes_of(value: Any) -> Mapping[str, Any]:
    """An object's own attributes, without those of its class."""
    if is_a(value, type):
        return vars(type)["__dict__"].__get__(value)  # type: ignore[no-any-return]
    with suppress(Exception):  # it has none, or its class has made `__dict__` a property
        if type(attributes := object.__getattribute__(value, "__dict__")) is dict:
            return attributes
    return {}


def classes_of(value: object) -> tuple[type, ...]:
    """The classes in which an object's attributes are looked up."""
    kind = value if is_a(value, type) else type(value)
    return tuple(vars(type)["__mro__"].__get__(kind))


def class_defines(value: object, name: str) -> bool:
    return not is_a(value, type) and any(name in attributes_of(each) for each in classes_of(value))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that some code uses."""
    return {name for each in codes_in(code) for name in each.co_names}


@lru_cache(maxsize=4096)
def globals_in(code: CodeType) -> frozenset[str]:
    """The names that some code uses other than as attributes."""
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    named = (step for step in steps if step.opcode in dis.hasname)
    return frozenset(s.argval for s in named if not s.opname.endswith(("_ATTR", "_METHOD")))


def source_of(function: FunctionType) -> list[ast.AST]:
    """Its definition, if its file can be read. Several lambdas may share a line."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    definitions = _definitions_in("".join(linecache.getlines(code.co_filename)))
    return definitions.get((code.co_name, code.co_firstlineno, code.co_argcount), [])


@lru_cache(maxsize=64)
def _definitions_in(source: str) -> dict[tuple[str, int, int], list[ast.AST]]:
    found: dict[tuple[str, int, int], list[ast.AST]] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                line = [*getattr(node, "decorator_list", ()), node][0].lineno
                arguments = len(node.args.posonlyargs + node.args.args)
                key = getattr(node, "name", "<lambda>"), line, arguments
                found.setdefault(key, []).append(node)
    return found
