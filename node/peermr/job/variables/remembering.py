"""Which of a job's functions remember: they change one of its variables, other than to load it.

This is read from their source, so it is a guess. To take a function for one that remembers costs
speed. The other variables are checked after each task, so to miss one costs a message.
"""

import ast
import builtins
import dis
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from peermr.job.definition import Job, Memory
from peermr.job.variables.looking import class_defines, globals_in, is_a, source_of
from peermr.job.variables.named import CACHED, CONTAINERS, Named, is_users
from peermr.job.variables.scattering import scatters

_CHANGING = {"add", "append", "appendleft", "extend", "pop", "popleft", "setdefault", "update"}
_READING = {*dir(tuple), *dir(frozenset), *dir(MappingProxyType)}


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


def loading_lines(job: Job, params: Mapping[str, object]) -> dict[tuple[str, int], str]:
    """What is loaded at each file and line: in `init` hooks, cached functions and assignments."""
    named = Named(job.functions(), params)
    lines = {
        (function.__code__.co_filename, line): ast.unparse(load.targets[0])
        for function in named.functions
        for load in _loads_in(function, named)
        for line in range(load.lineno, (load.end_lineno or 0) + 1)
    }
    hooks = [hook for step in job.steps for hook in (step.mapper_init, step.reducer_init)]
    for function in [*hooks, *named.lasting]:
        if code := getattr(function, "__code__", None):
            lines |= {(code.co_filename, line): code.co_name for _, _, line in code.co_lines()}
    return lines


def _remembered(named: Named, filled: set[str]) -> str:
    """A variable in which the functions remember, or "". A hook or a loader fills `filled`."""
    changed = {name for name, is_loaded in _changes(named) if not is_loaded}
    made_to_change = {name for name, value in named.values.items() if _changes_when_read(value)}
    made_to_change |= {name for name in _handed_on(named) if _is_empty(named.values.get(name))}
    params = {name for name, value in named.values.items() if value is named.params}
    return min(changed or made_to_change - filled - params - {""}, default="")


def _is_empty(value: Any) -> bool:
    return any(is_a(value, kind) and not kind.__len__(value) for kind in (dict, list, set, deque))


def _changes_when_read(value: Any) -> bool:
    """An empty `defaultdict`, or an iterator that is no file or cursor."""
    if is_a(value, defaultdict):
        return _is_empty(value)
    value = value.__self__ if is_a(value, type(iter("").__next__)) else value
    is_handle = class_defines(value, "write") or class_defines(value, "execute")
    return class_defines(value, "__next__") and not is_handle


def _handed_on(named: Named) -> Iterator[str]:
    """The variables that the functions may change under another name, or in an unknown way."""
    for function in named.functions:
        nodes, outer = _nodes_of(function), _outer_names(function, named)
        yield from () if nodes else outer
        for node in nodes:
            match node:
                case ast.Call(func=ast.Name(id=name)) if name in vars(builtins):
                    pass
                case ast.Call(args=arguments):
                    yield from (_variable_of(each, outer, named) for each in arguments)
                case ast.keyword() | ast.Assign() | ast.Return():
                    yield _variable_of(node.value, outer, named)
                case ast.Attribute(value=value, attr=name) if name not in _READING:
                    yield _variable_of(value, outer, named)


def _changes(named: Named) -> Iterator[tuple[str, bool]]:
    """Each variable that the functions change, and whether that only loads it."""
    for function in named.functions:
        code, nodes, outer = function.__code__, _nodes_of(function), _outer_names(function, named)
        for step in () if nodes else dis.get_instructions(code):  # as from `python -c`
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") and step.argval in outer:
                yield step.argval, not code.co_argcount
        loaded = [load.targets[0] for load in _loads_in(function, named)]
        for node in nodes:
            target = node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else None
            if type(node) is ast.Attribute and node.attr in _CHANGING and not target:
                value = named.values.get(_variable_of(node.value, outer, named))
                target = node.value if value is None or is_a(value, (*CONTAINERS, CACHED)) else None
            is_local = type(target) is ast.Name and target is node and target.id in code.co_varnames
            if not is_local and (name := _variable_of(target, outer, named)):
                yield name, any(target is each for each in loaded)


def _outer_names(function: FunctionType, named: Named) -> set[str]:
    """The names by which a function reaches what outlasts its call."""
    code = function.__code__
    owner, _, method = code.co_qualname.rpartition(".")
    outer = {*globals_in(code), *code.co_freevars}
    if method != "__init__":
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        outer |= {*parameters[:1]} & ({"cls", "self"} if owner in named.classes else {"cls"})
        outer |= {name for name in parameters if is_a(named.values.get(name), CONTAINERS)}
    return outer


def _loads_in(function: FunctionType, named: Named) -> Iterator[ast.Assign]:
    """The assignments that load something, and that no record has a part in."""
    code, outer = function.__code__, _outer_names(function, named)
    gets_nothing = {*code.co_varnames[: code.co_argcount]} <= {"self", "cls"}
    for node in _nodes_of(function):
        match node:
            case ast.Assign(targets=[target]) if gets_nothing:
                load = node
                is_unset = named.values.get(_variable_of(target, outer, named)) is None
            case ast.If(body=[ast.Assign(targets=[target]) as load], orelse=[]):
                names = {each.id for each in ast.walk(load) if type(each) is ast.Name}
                if ast.unparse(node.test) != f"{ast.unparse(target)} is None" or names - outer:
                    continue
                is_unset = True
            case _:
                continue
        value = load.value.value if type(load.value) is ast.Await else load.value
        is_made = type(value) is ast.Call or (is_unset and type(value) is not ast.Constant)
        used = (ast.unparse(each) for each in ast.walk(value) if type(each) is type(target))
        if is_made and ast.unparse(target) not in used:
            yield load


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


def _nodes_of(function: FunctionType) -> list[ast.AST]:
    return [node for each in source_of(function) for node in _walked(each)]


@lru_cache(maxsize=256)
def _walked(definition: ast.AST) -> list[ast.AST]:
    return list(ast.walk(definition))
