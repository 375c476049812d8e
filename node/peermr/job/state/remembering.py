"""Telling whether a mapper plainly carries something from one record to the next.

Such a mapper skips a header, numbers its lines or drops repeats, so what it yields depends on where
its task begins. To take a mapper for one wrongly costs only parallelism on a small input.
"""

import dis
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

from peermr.job.state.looking import (
    attributes_of,
    class_defines,
    classes_of,
    closure_of,
    is_a,
    is_library_module,
)
from peermr.job.tracebacks import is_users_code

_COLLECTIONS = (dict, list, set, deque, bytearray)
_ADDING_METHODS = ("add", "append", "extend", "setdefault", "update")
_SELF = ("self", "cls")


def remembers(mapper: Any) -> bool:
    """Whether it or a helper changes what lasts, or names an empty collection or an iterator."""
    found = {id(mapper): mapper}
    names = {"__call__", "__wrapped__"}  # of the attributes that the code found so far uses
    read: dict[int, FunctionType] = {}
    size = None
    while size != (size := (len(found), len(names))):
        for value in list(found.values()):
            parts = list(_parts_of(value, names))
            if type(value) is FunctionType and id(value) not in read and _is_followed(value, read):
                read[id(value)] = value
                variables = closure_of(value)
                for code in _nested(value.__code__):
                    if _changes_what_lasts(code, value):
                        return True
                    names.update(code.co_names)
                    variables |= {name: value.__globals__.get(name) for name in _globals_in(code)}
                parts += [*variables.values(), *(value.__defaults__ or ())]
            found |= {id(part): part for part in parts}
    return any(map(_is_state, found.values()))


def _is_followed(function: FunctionType, read: dict[int, FunctionType]) -> bool:
    """The mapper may lie in an installed package, and its helpers beside it."""
    first = next(iter(read.values()), function)
    return function.__globals__ is first.__globals__ or is_users_code(function.__code__.co_filename)


def _parts_of(value: Any, names: set[str]) -> Iterator[object]:
    if type(value) is MethodType:
        yield from (value.__func__, value.__self__)
    elif type(value) is partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif type(value) is classmethod or type(value) is staticmethod:
        yield value.__func__
    elif not is_library_module(value):
        for attributes in map(attributes_of, (value, *classes_of(value))):
            yield from (attributes[name] for name in names if name in attributes)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _nested(constant)


def _globals_in(code: CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]


def _changes_what_lasts(code: CodeType, function: FunctionType) -> bool:
    """A function that gets no record and keeps the result of a call is only loading something."""
    cells = function.__code__.co_freevars
    gets_nothing = all(name in _SELF for name in code.co_varnames[: code.co_argcount])
    lasting = set()  # where in the source the expressions start that lead from a lasting variable
    is_loaded = False
    for this, following in pairwise(dis.get_instructions(code)):
        operation, name = this.opname, this.argval
        if operation == "LOAD_GLOBAL":
            if not is_library_module(function.__globals__.get(name)):
                lasting.add(_start_of(this))
        elif operation.startswith(("LOAD_FAST", "LOAD_DEREF")):
            if type(name) is tuple:  # from Python 3.13, one instruction may load two variables
                lasting |= {_start_of(following)} if name[1] in _SELF else set()
            elif name in _SELF or name in cells:
                lasting.add(_start_of(this))
        elif operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in cells):
            if not is_loaded:
                return True
        elif _start_of(this) in lasting and (
            (operation in ("STORE_ATTR", "STORE_SUBSCR") and not is_loaded)
            or (operation in ("LOAD_ATTR", "LOAD_METHOD") and name in _ADDING_METHODS)
        ):
            return True
        if not operation.startswith("LOAD"):
            is_loaded = gets_nothing and operation.startswith("CALL")
    return False


def _start_of(instruction: dis.Instruction) -> object:
    place = instruction.positions
    return place and (place.lineno, place.col_offset)


def _is_state(value: Any) -> bool:
    for kind in _COLLECTIONS:
        if is_a(value, kind):
            return not kind.__len__(value)
    return class_defines(value, "__next__") and not class_defines(value, "write")
