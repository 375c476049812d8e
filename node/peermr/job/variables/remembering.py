"""Which of a job's functions remember: they change a variable that outlasts the call, and read it.

This is read from their source, so it is a guess. To take a function for one that remembers costs
speed. The variables that no function seems to change are checked after each task, so to miss one
costs a message (`engine/lifetimes/loads.py`).
"""

import ast
import dis
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import BuiltinMethodType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

from peermr.job.definition import Job, Memory
from peermr.job.variables.looking import class_defines, codes_in, is_a, names_in
from peermr.job.variables.named import CACHED, CONTAINERS, Named, is_users

_ADDING = {"add", "append", "update"}  # these change a library's objects too
_CHANGING = _ADDING | {"appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"}
_CHANGING |= {"popleft", "remove", "rotate", "setdefault", "sort", "subtract", "__next__"}
_CHANGE_THEIR_ARGUMENT = {"heappush", "heappop", "heappushpop", "insort", "next", "shuffle"}
_OF_THE_TASK = {"input_path", "input_name", "index", "seed", "output_dir"}
_LOGGING = {"print", "debug", "info", "warning", "error"}
_LEAVING = (ast.Return, ast.Yield, ast.YieldFrom, ast.Continue, ast.Break)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

Path = tuple[str, ...]  # a variable and its attributes; empty for what ends with the call
_CONSTANT: Path = ("",)


def memory_of(job: Job, params: Mapping[str, object]) -> Memory:
    mappers, steps = [], []
    for index, step in enumerate(job.steps):
        roots = [step.mapper, step.batch_mapper, None if index else job.reader]
        mappers.append(_Uses(Named(roots, params)))
        whole = Named([*roots, *vars(step).values(), job.writer], params)
        steps.append(_Uses(whole, step.mapper_init, step.reducer_init))
    lasting = _Uses(Named([f for each in steps for f in each.named.per_worker], params))
    read = {name for each in steps for name in each.read}
    varying = {name for each in (*steps, lasting) for p in each.changed | each.loaded for name in p}
    data = {v.name for each in steps for v in each.named.variables if not v.is_code}
    return Memory(
        {index: name for index, each in enumerate(mappers) if (name := each.remembered(read))},
        tuple(index for index, each in enumerate(steps) if each.remembered(read)),
        tuple(sorted(data - varying - {""})),
    )


def only_written(named: Named) -> list[object]:
    """The values that these functions change and never read."""
    uses = _Uses(named)
    return [uses.values.get(path[-1]) for path in uses.changed if uses.read.isdisjoint(path)]


class _Uses:
    """What some functions read, change, and load: fill with something that is not from a record."""

    def __init__(self, named: Named, *init_hooks: object) -> None:
        self.named, self.init_hooks = named, init_hooks
        self.values = {each.name: each.value for each in reversed(named.variables)}
        self.read: set[str] = set()
        self.changed: set[Path] = {(n,) for n, v in self.values.items() if _changes_by_use(v)}
        self.loaded: set[Path] = set()
        self.bodies: dict[str, list[_Body]] = defaultdict(list)  # by the function's name
        for function in named.functions:
            nodes = _source_of(function) or self._suspect(function)
            self.bodies[function.__code__.co_name] += [_Body(self, function, n) for n in nodes]
        bodies = [body for same_name in self.bodies.values() for body in same_name]
        for callee, name, value in (each for body in bodies for each in body.arguments()):
            if _name_of(value) != name:
                callee.aliases.pop(name, None)  # its default is not all that it gets
        while sum(body.find_aliases() for body in bodies):
            pass
        for body in bodies:
            body.find_uses()

    def remembered(self, read: set[str]) -> str:
        return min((".".join(path) for path in self.changed if read.intersection(path)), default="")

    def _suspect(self, function: FunctionType) -> list[Any]:
        """With no source, all that it assigns or that starts out empty is taken for memory."""
        self.read |= (names := {*names_in(function.__code__), *function.__code__.co_freevars})
        steps = [each for code in codes_in(function.__code__) for each in dis.Bytecode(code)]
        stored = {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        empty = {n for n, v in self.values.items() if type(v) in (dict, list, set) and not v}
        self.changed |= {(name,) for name in names & (stored | empty)}
        return []


class _Body:
    """One function's source."""

    def __init__(self, uses: _Uses, function: FunctionType, node: Any) -> None:
        self._uses, self._node, code = uses, node, function.__code__
        self._all = sorted(ast.walk(node), key=lambda each: getattr(each, "lineno", 0))
        self._is_init = any(function is getattr(f, "__func__", f) for f in uses.init_hooks)
        self._locals = {n for each in codes_in(code) for n in each.co_varnames + each.co_cellvars}
        names = (each for each in self._all if type(each) is ast.Name)
        self._stores = Counter(each.id for each in names if type(each.ctx) is ast.Store)
        parameters = [each.arg for each in ast.walk(node.args) if type(each) is ast.arg]
        self._parameters = [name for name in parameters if name not in ("self", "cls")]
        owner, _, name = code.co_qualname.rpartition(".")
        given = {"cls": type, **uses.named.given[code]}
        given |= {"self": type} if owner in uses.named.classes and name != "__init__" else {}
        # The locals that stand for a variable, and those whose value comes from a record.
        self.aliases = {n: _path_of(n, value) for n, value in given.items() if not self._stores[n]}
        self._of_record: set[str] = set()

    def arguments(self) -> Iterator[tuple["_Body", str, ast.AST]]:
        """What it passes to the user's functions: each with the parameter and its value."""
        for call in (each for each in self._all if type(each) is ast.Call):
            for body in self._uses.bodies.get(_name_of(call.func), ()):
                given = dict(zip(body._parameters, call.args, strict=False))
                given |= {each.arg: each.value for each in call.keywords if each.arg}
                yield from ((body, name, given[name]) for name in given if not body._stores[name])

    def find_aliases(self) -> int:
        """Follow variables into locals, and into the functions that it calls. How many are new?"""
        found = list(self.arguments())
        for node in self._all:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)]) if self._stores[name] == 1:
                    found.append((self, name, node.value))
        new = [(b, n, p) for b, n, v in found if n not in b.aliases and (p := self._path(v))]
        for body, name, path in new:
            body.aliases[name] = path
        return len(new)

    def find_uses(self) -> None:
        self._of_record = set(self._parameters) - self.aliases.keys()
        for node in self._all * 2:  # a loop may use a name above its assignment
            targets = list(_fields(node, "target", "targets", "optional_vars"))
            if targets and self._is_of_record(*_fields(node, "value", "iter", "context_expr")):
                self._of_record |= _names(*targets) & self._locals - self.aliases.keys()
        self._visit(self._node, (), is_once=False, unread=("", "self", "cls"))

    def _visit(self, node: Any, test: tuple[ast.AST, ...], is_once: bool, unread: Path) -> None:
        """`test` is that of the nearest `if`. A statement does not read what it only changes."""
        if _only_logs(node):
            return
        if type(node) is ast.If:
            test, is_once = (node.test,), is_once or self._runs_once(node)
        for path in self._changes(node):
            is_loaded = is_once or self._loads(node, path, test)
            (self._uses.loaded if is_loaded else self._uses.changed).add(path)
            unread += path if isinstance(node, ast.stmt) and not _has(node, ast.Tuple) else ()
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
                unread += self._path(owner, is_target=True)
            case ast.Name() | ast.Attribute():
                self._uses.read |= {*self._path(node)[-1:], getattr(node, "attr", "")} - {*unread}
        for child in ast.iter_child_nodes(node):
            self._visit(child, test, is_once, unread)

    def _changes(self, node: ast.AST) -> list[Path]:
        targets: list[Any] = []
        match node:
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Delete() | ast.NamedExpr():
                for target in _fields(node, "target", "targets"):
                    targets += getattr(target, "elts", [target])
                targets = [each for each in targets if getattr(each, "id", "") not in self._locals]
            case ast.Call(args=[first, *_]) if _name_of(node.func) in _CHANGE_THEIR_ARGUMENT:
                targets = [first]
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _CHANGING:
                value = self._uses.values.get(_name_of(owner))
                is_librarys = not (is_users(type(value)) or is_a(value, type | ModuleType))
                may_be_container = value is None or is_a(value, CONTAINERS)
                targets = [owner] * (may_be_container or (is_librarys and method in _ADDING))
        paths = (self._path(each, is_target=True) for each in targets)
        return [path for path in paths if path[:1] not in ((), _CONSTANT)]

    def _path(self, node: ast.AST, *, is_target: bool = False) -> Path:
        values = self._uses.values
        match node:
            case ast.Constant():
                return _CONSTANT
            case ast.Name(id=name) if name in self._locals:
                return self.aliases.get(name, ())
            case ast.Name(id=name):
                is_library = is_a(values.get(name), ModuleType) and not is_users(values[name])
                return () if is_library else (name,)
            case ast.Attribute(attr="params", value=ast.Call(args=[])):
                return ("params",)
            case ast.Attribute(value=owner, attr=name):
                return (path := self._path(owner, is_target=is_target)) and (*path, name)
            case ast.Subscript(value=owner) if is_target:
                return self._path(owner, is_target=True)
            case ast.Subscript(value=owner) if type(node.slice) is not ast.Slice:
                path = self._path(owner)  # what an array or a data frame gives may be a copy
                return path if path and is_a(values.get(path[-1]), CONTAINERS) else ()
            case ast.Call(func=ast.Name(id=name)):
                return (name,) * (name == "type" or is_a(values.get(name), CACHED))
        return ()

    def _loads(self, node: ast.AST, path: Path, test: tuple[ast.AST, ...]) -> bool:
        """As `model = load()` and `model = model or load()` do, or an init hook that resets."""
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            return False
        value = node.value.values[-1] if type(node.value) is ast.BoolOp else node.value
        is_made = _has(value, ast.Call) and not self._is_of_record(node, *test)
        return (is_made or (self._is_init and not test)) and path[-1] not in _names(value)

    def _runs_once(self, node: ast.If) -> bool:
        """As `if not is_ready: TABLE.update(load()); is_ready = True` does."""
        if node.orelse or _has(node, _LEAVING) or self._is_of_record(node):
            return False
        changed = {path[-1] for each in ast.walk(node) for path in self._changes(each)}
        calls = any(_has(each, ast.Call) and not _only_logs(each) for each in node.body)
        return calls and bool(changed & _names(node.test))

    def _is_of_record(self, *nodes: ast.AST) -> bool:
        return any(
            getattr(each, "id", "") in self._of_record or getattr(each, "attr", "") in _OF_THE_TASK
            for node in nodes
            for each in ast.walk(node)
        )


def _path_of(name: str, value: object) -> Path:
    return _CONSTANT if is_a(value, (str, int, float, type(None))) else (name,)


def _source_of(function: FunctionType) -> list[Any]:
    """Its definition. Several lambdas may share a line."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    definitions = _definitions_in("".join(linecache.getlines(code.co_filename)))
    return definitions.get((code.co_name, code.co_firstlineno), [])


@lru_cache(maxsize=64)
def _definitions_in(source: str) -> dict[tuple[str, int], list[Any]]:
    found = defaultdict(list)
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _FUNCTIONS):
                line = next(_fields(node, "decorator_list"), node).lineno
                found[getattr(node, "name", "<lambda>"), line].append(node)
    return found


def _changes_by_use(value: Any) -> bool:
    if is_a(value, BuiltinMethodType | MethodWrapperType):
        return value.__name__ in _CHANGING and not is_a(value.__self__, ModuleType)
    if type(value) is defaultdict:
        return not value
    is_file_or_cursor = class_defines(value, "write") or class_defines(value, "execute")
    return class_defines(value, "__next__") and not is_file_or_cursor


def _only_logs(node: ast.AST) -> bool:
    match node:
        case ast.If(orelse=[]):
            return all(map(_only_logs, node.body))
        case ast.Expr(value=ast.Call(func=function)):
            return _name_of(function) in _LOGGING
    return False


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _names(*nodes: ast.AST) -> set[str]:
    return {_name_of(each) for node in nodes for each in ast.walk(node)}


def _has(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(node))


def _fields(node: ast.AST, *names: str) -> Iterator[Any]:
    for name in names:
        field = getattr(node, name, None)
        yield from field if type(field) is list else [field] * isinstance(field, ast.AST)
