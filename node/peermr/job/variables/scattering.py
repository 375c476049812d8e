"""Whether functions scatter: they emit to folders whose names they work out as they run.

This is read from their source, so it is a guess. It decides only how many files a folder gets.
"""

import ast
from types import FunctionType

from peermr.job.variables.looking import names_in, source_of
from peermr.job.variables.named import Named


def scatters(named: Named) -> bool:
    emits = {name for name, value in named.values.items() if _is_emit(value)}
    emits |= {"emit"} - named.values.keys()  # as in `peermr.emit`
    for function in named.functions:
        code = function.__code__
        if emits.isdisjoint({*names_in(code), *code.co_freevars, *code.co_varnames}):
            continue
        nodes = [node for each in source_of(function) for node in ast.walk(each)]
        fixed = {id(n.func) for n in nodes if type(n) is ast.Call and _has_fixed_folder(n, named)}
        uses = [n for n in nodes if getattr(n, "attr", getattr(n, "id", None)) in emits]
        if not uses or any(id(use) not in fixed for use in uses):
            return True
    return False


def _is_emit(value: object) -> bool:
    return type(value) is FunctionType and f"{value.__module__}.{value.__name__}" == "peermr.emit"


def _has_fixed_folder(call: ast.Call, named: Named) -> bool:
    match call.args:
        case [ast.Name(id=name), *_]:
            return type(named.values.get(name)) is str
        case [ast.Constant(), *_]:
            return True
    return False
