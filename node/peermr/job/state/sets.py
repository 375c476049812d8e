"""Whether code may depend on the hash seed, which decides the order in which a set iterates."""

import dis
import gc
from collections.abc import Container
from itertools import pairwise
from types import CodeType, FunctionType

from peermr.job.imports import names_in
from peermr.job.state.looking import closure_of, is_a
from peermr.job.state.reachable import ends_of_table

_NAMES = {"set", "frozenset", "hash"}
_VIEWS = {"keys", "items"}  # `a.keys() & b` is a set


def function_may_iterate_a_set(function: FunctionType) -> bool:
    code = function.__code__
    values = {name: function.__globals__.get(name) for name in names_in(code)}
    values |= closure_of(function)
    sets = {name for name, value in values.items() if holds_a_set(value)}
    return holds_a_set(function.__defaults__) or may_iterate_a_set(code, sets)


def may_iterate_a_set(code: CodeType, sets: Container[str] = ()) -> bool:
    """`sets` are the variables that hold one. Asking what is in a set is not iterating it."""
    if _NAMES.intersection(code.co_names):
        return True
    has_views = bool(_VIEWS.intersection(code.co_names))
    for this, following in pairwise(dis.get_instructions(code)):
        is_variable = this.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and this.argval in sets
        loads_a_set = is_variable or isinstance(this.argval, frozenset)
        if (
            this.opname == "BUILD_SET"
            or (loads_a_set and following.opname != "CONTAINS_OP")
            or (has_views and this.opname == "BINARY_OP" and this.argrepr in ("&", "|", "^", "-"))
            or (isinstance(this.argval, CodeType) and may_iterate_a_set(this.argval, sets))
        ):
            return True
    return False


def holds_a_set(value: object) -> bool:
    """Looks into plain containers only."""
    waiting, seen = [value], set()
    while waiting:
        if is_a(each := waiting.pop(), set | frozenset):
            return True
        if is_a(each, dict | list | tuple) and id(each) not in seen:
            seen.add(id(each))
            waiting += filter(gc.is_tracked, ends_of_table(each) or gc.get_referents(each))
    return False
