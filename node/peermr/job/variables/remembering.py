"""Which of a job's functions remember: they change one of its variables, other than to load it.

This is read from their source, so it is a guess. To take a function for one that remembers costs
speed. The other variables are checked after each task, so to miss one costs a message.
"""

import ast
import dis
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from peermr.job.definition import Job, Memory
from peermr.job.variables.looking import class_defines, globals_in, is_a, source_of
from peermr.job.variables.named import CACHED, CONTAINERS, Named, is_users
from peermr.job.variables.scattering import scatters

_CHANGING = {"add", "append", "appendleft", "extend", "pop", "popleft", "setdefault", "update"}


def memory_of(job: Job, params: Mapping[str, object]) -> Memory:
    named = Named(job.functions(), params)
    loaded = {name for name, is_loaded in _changes(named) if is_loaded}
    mappers, steps, scattering = {}, [], []
    for index, step in enumerate(job.steps):
        roots = [step.mapper, step.batch_mapper, None if index else job.reader]
        filled = loaded | {name for name, _ in _changes(Named([step.mapper_init], params))}
        if name := _remembered(Named(roots, params), filled):
            mappers[index] = name
        whole = Named([*roots, *vars(step).values(), job.writer], params)
        if _remembered(whole, filled):
            steps.append(index)
        if step.reducer is None and scatters(whole):
            scattering.append(index)
    loaded |= {each.name for each in Named(named.lasting, params).variables}
    constants = {each.name for each in named.variables if not each.is_code} - loaded - {""}
    return Memory(mappers, tuple(steps), tuple(sorted(constants)), tuple(scattering))


def _remembered(named: Named, filled: set[str]) -> str:
    """`filled` are the variables that start out empty only until a hook or a loader has run."""
    changed = {name for name, is_loaded in _changes(named) if not is_loaded}
    made_to_change = {name for name, value in named.values.items() if _is_state(value)}
    return min(changed or made_to_change - filled - {"", "params"}, default="")


def _is_state(value: Any) -> bool:
    """An empty collection, or an iterator that is no file or cursor."""
    if kind := next((k for k in (dict, list, set, deque) if is_a(value, k)), None):
        return not kind.__len__(value)
    value = value.__self__ if is_a(value, type(iter("").__next__)) else value
    is_handle = class_defines(value, "write") or class_defines(value, "execute")
    return class_defines(value, "__next__") and not is_handle


def _changes(named: Named) -> Iterator[tuple[str, bool]]:
    """Each variable that the functions change, and whether that only loads it."""
    for function in named.functions:
        code = function.__code__
        nodes = [node for each in source_of(function) for node in ast.walk(each)]
        owner, _, method = code.co_qualname.rpartition(".")
        has_lasting_self = owner in named.classes and method != "__init__"
        outer = {*code.co_varnames[:1]} & {"cls", "self" * has_lasting_self}
        outer |= {*globals_in(code), *code.co_freevars}
        for step in () if nodes else dis.get_instructions(code):  # as from `python -c`
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") and step.argval in outer:
                yield step.argval, not code.co_argcount
        gets_nothing = {*code.co_varnames[: code.co_argcount]} <= {"self", "cls"}
        loads = [node for node in nodes if gets_nothing] or list(_if_none(nodes, outer))
        loaded = [n.targets[0] for n in loads if type(n) is ast.Assign and _is_call(n.value)]
        for node in nodes:
            target = node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else None
            if type(node) is ast.Attribute and node.attr in _CHANGING and not target:
                value = named.values.get(_variable_of(node.value, outer, named))
                target = node.value if value is None or is_a(value, (*CONTAINERS, CACHED)) else None
            if name := _variable_of(target, outer, named):
                yield name, any(target is each for each in loaded)


def _if_none(nodes: list[ast.AST], outer: set[str]) -> Iterator[ast.AST]:
    """The assignment in `if model is None: model = load()`, if it uses no local variable."""
    for node in nodes:
        match node:
            case ast.If(body=[ast.Assign(targets=[target]) as load], orelse=[]):
                names = {each.id for each in ast.walk(load) if type(each) is ast.Name}
                if ast.unparse(node.test) == f"{ast.unparse(target)} is None" and names <= outer:
                    yield load


def _is_call(node: ast.AST) -> bool:
    return type(node.value if type(node) is ast.Await else node) is ast.Call


def _variable_of(node: ast.AST | None, outer: set[str], named: Named) -> str:
    """The last name in an expression that leads from one of the job's variables, or else ""."""
    match node:
        case ast.Name(id=name) if name in outer:
            is_library = is_a(value := named.values.get(name), ModuleType) and not is_users(value)
            return "" if is_library else name
        case ast.Attribute(value=inner, attr=name):
            return _variable_of(inner, outer, named) and name
        case ast.Subscript(value=inner):
            return _variable_of(inner, outer, named)
        case ast.Call(func=ast.Name(id=name)) if is_a(named.values.get(name), CACHED):
            return name
    return ""
