"""Which of a job's functions remember: they change a variable that outlasts the call, and read it.

This is read from their source, so it is a guess. To take a function for one that remembers costs
speed. The variables that no function seems to change are watched while tasks run, so to miss one
costs a message (`engine/lifetimes/loads.py`).
"""

import ast
import dis
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

from peermr.job.definition import Job, Memory
from peermr.job.variables.looking import class_defines, codes_in, is_a, names_in
from peermr.job.variables.named import CACHED, CONTAINERS, Named, is_users

_ADDING = {"add", "append", "update"}  # these change a library's objects too
_CHANGING = _ADDING | {"appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"}
_CHANGING |= {"popleft", "remove", "rotate", "setdefault", "subtract", "__next__"}
_CHANGE_THEIR_ARGUMENT = {"heappush", "heappop", "heappushpop", "insort", "next", "setattr"}
_LOGGING = {"print", "debug", "info", "warning", "error"}
_LEAVING = (ast.Return, ast.Yield, ast.YieldFrom, ast.Continue, ast.Break)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

Path = tuple[str, ...]  # a variable and its attributes; empty for what ends with the call


def memory_of(job: Job, params: Mapping[str, object]) -> Memory:
    trees: dict[str, list[Any]] = {}
    mappers, wholes = [], []
    for index, step in enumerate(job.steps):
        roots = [step.mapper, step.batch_mapper, None if index else job.reader]
        mappers.append(_Reading(Named(roots, params), trees))
        wholes.append(_Reading(Named([*roots, *vars(step).values(), job.writer], params), trees))
    read = {name for each in wholes for name in each.read}
    changing = {name for each in wholes for path in each.changed | each.loaded for name in path}
    return Memory(
        {index: name for index, each in enumerate(mappers) if (name := each.remembered(read))},
        tuple(index for index, each in enumerate(wholes) if each.remembered(read)),
        tuple(sorted({name for each in wholes for name in each.data} - changing)),
    )


def only_written(named: Named) -> list[object]:
    """The values that these functions change and never read."""
    reading = _Reading(named, {})
    return [
        reading.values.get(path[-1]) for path in reading.changed if reading.read.isdisjoint(path)
    ]


class _Reading:
    """What some functions read, change, and load: fill with something that is not from a record."""

    def __init__(self, named: Named, trees: dict[str, list[Any]]) -> None:
        self.values: dict[str, Any] = {name: value for name, value, _ in reversed(named.variables)}
        self.data = {name for name, value, _ in named.variables if not _is_code(value)} - {""}
        self.read: set[str] = set()
        self.changed: set[Path] = {
            (name,) for name, value in self.values.items() if _changes_by_use(value)
        }
        self.loaded: set[Path] = set()
        self.bodies: list[_Body] = []
        for function in named.functions:
            if nodes := _source_of(function, trees):
                self.bodies += [_Body(self, function, node, named.classes) for node in nodes]
            else:
                self._suspect(function)
        while any([body.find_aliases() for body in self.bodies]):  # noqa: C419 (all must run)
            pass
        for body in self.bodies:
            body.find_changes()

    def remembered(self, read: set[str]) -> str:
        return min((".".join(path) for path in self.changed if read.intersection(path)), default="")

    def _suspect(self, function: FunctionType) -> None:
        """With no source, all that it assigns or that starts out empty is taken for memory."""
        self.read |= (names := {*names_in(function.__code__), *function.__code__.co_freevars})
        steps = [each for code in codes_in(function.__code__) for each in dis.Bytecode(code)]
        stored = {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        empty = {n for n, v in self.values.items() if type(v) in (dict, list, set) and not v}
        self.changed |= {(name,) for name in names & (stored | empty)}


class _Body:
    def __init__(self, reading: _Reading, function: FunctionType, node: Any, classes: set[str]):
        self._reading, self._node, code = reading, node, function.__code__
        self._all = list(ast.walk(node))
        self._locals = {n for each in codes_in(code) for n in each.co_varnames + each.co_cellvars}
        self._stores = Counter(
            each.id for each in self._all if type(each) is ast.Name and type(each.ctx) is ast.Store
        )
        self._parameters = [each.arg for each in ast.walk(node.args) if type(each) is ast.arg]
        # A parameter with a default, or one that a `partial` fills, is among the variables.
        given = [name for name in self._parameters if name in reading.data]
        self._aliases: dict[str, Path] = {name: (name,) for name in given if not self._stores[name]}
        owner, _, self._name = code.co_qualname.rpartition(".")
        self._self = [name for name in self._parameters[:1] if name in ("self", "cls")]
        if self._self == ["cls"] or (owner in classes and self._name != "__init__"):
            self._aliases |= {name: (name,) for name in self._self}

    def find_aliases(self) -> bool:
        """Note the locals and the callees' parameters that stand for a variable. True if any."""
        found: list[tuple[_Body, str, Path]] = []
        for node in self._all:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)]) if self._stores[name] == 1:
                    found += [(self, name, self._path(node.value))] * (name in self._locals)
                case ast.Call():
                    for callee in self._reading.bodies:
                        if callee._name == _name_of(node.func):
                            places = callee._parameters[len(callee._self) :]
                            given = dict(zip(places, node.args, strict=False))
                            given |= {each.arg or "": each.value for each in node.keywords}
                            kept = [name for name in given if not callee._stores[name]]
                            found += [(callee, name, self._path(given[name])) for name in kept]
        found = [(body, name, path) for body, name, path in found if path]
        is_new = any(name not in body._aliases for body, name, _ in found)
        for body, name, path in found:
            body._aliases.setdefault(name, path)
        return is_new

    def find_changes(self) -> None:
        self._of_record = set(self._parameters) - self._aliases.keys() - set(self._self)
        for _ in range(2):  # a loop may use a name above its assignment
            for node in sorted(self._all, key=lambda node: getattr(node, "lineno", 0)):
                if any(map(self._is_of_record, _fields(node, "value", "iter", "context_expr"))):
                    for target in _fields(node, "target", "targets", "optional_vars"):
                        self._of_record |= _names(target) & self._locals - self._aliases.keys()
        self._visit(self._node, None, is_once=False, unread=())

    def _visit(self, node: Any, test: ast.AST | None, is_once: bool, unread: Path) -> None:
        """`test` is that of the nearest `if`. A statement does not read what it only changes."""
        if _only_logs(node):
            return
        if type(node) is ast.If:
            test, is_once = node.test, is_once or self._runs_once(node)
        for path in self._changes(node):
            is_loaded = is_once or self._loads(node, path, test)
            (self._reading.loaded if is_loaded else self._reading.changed).add(path)
            unread += path if isinstance(node, ast.stmt) and not _has(node, ast.Tuple) else ()
        match node:
            case ast.Expr(value=ast.Call() as call):
                unread += sum(self._changes(call), ())
            case ast.Name() | ast.Attribute():
                self._reading.read |= {*self._path(node)[-1:], getattr(node, "attr", "")} - {
                    *(*unread, "", "self", "cls")
                }
        for child in ast.iter_child_nodes(node):
            self._visit(child, test, is_once, unread)

    def _changes(self, node: ast.AST) -> list[Path]:
        targets: list[ast.AST] = []
        match node:
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Delete() | ast.NamedExpr():
                for target in _fields(node, "target", "targets"):
                    targets += getattr(target, "elts", [target])
                targets = [each for each in targets if getattr(each, "id", "") not in self._locals]
            case ast.Call(args=[first, *_]) if _name_of(node.func) in _CHANGE_THEIR_ARGUMENT:
                targets = [first]
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _CHANGING:
                value = self._reading.values.get(_name_of(owner))
                is_followed = is_users(type(value)) or is_a(value, type | ModuleType)
                may_be_container = value is None or is_a(value, (*CONTAINERS, CACHED))
                if is_a(value, CONTAINERS) or (
                    not is_followed and (may_be_container or method in _ADDING)
                ):
                    targets = [owner]
        return [path for each in targets if (path := self._path(each, is_target=True))]

    def _path(self, node: ast.AST, *, is_target: bool = False) -> Path:
        values = self._reading.values
        match node:
            case ast.Constant():
                return ("",)
            case ast.Name(id=name) if name in self._locals:
                return self._aliases.get(name, ())
            case ast.Name(id=name):
                return (
                    ()
                    if is_a(value := values.get(name), ModuleType) and not is_users(value)
                    else (name,)
                )
            case ast.Attribute(attr="params"):
                return ("params",)
            case ast.Attribute(value=owner, attr=name):
                return (path := self._path(owner, is_target=is_target)) and (*path, name)
            case ast.Subscript(value=owner) if type(node.slice) is not ast.Slice or is_target:
                path = self._path(owner, is_target=is_target)  # an array's item may be a copy
                return (
                    path if is_target or (path and is_a(values.get(path[-1]), CONTAINERS)) else ()
                )
            case ast.Call(func=ast.Name(id=name)) if name == "type" or is_a(
                values.get(name), CACHED
            ):
                return (name,)
        return ()

    def _loads(self, node: ast.AST, path: Path, test: ast.AST | None) -> bool:
        """As `model = load()` and `model = model or load()` do."""
        if type(node) not in (ast.Assign, ast.AnnAssign) or any(
            map(self._is_of_record, (node, test))
        ):
            return False
        value = getattr(node, "value", None) or node
        value = value.values[-1] if type(value) is ast.BoolOp else value
        return _has(value, ast.Call) and path[-1] not in _names(value)

    def _runs_once(self, node: ast.If) -> bool:
        """As `if not is_ready: TABLE.update(load()); is_ready = True` does."""
        changed = {path[-1] for each in ast.walk(node) for path in self._changes(each)}
        does_more = node.orelse or _has(node, _LEAVING) or self._is_of_record(node)
        calls = any(_has(each, ast.Call) and not _only_logs(each) for each in node.body)
        return calls and not does_more and bool(changed & _names(node.test))

    def _is_of_record(self, node: ast.AST | None) -> bool:
        inner = ast.walk(node) if node else ()
        return any(type(each) is ast.Name and each.id in self._of_record for each in inner)


def _source_of(function: FunctionType, trees: dict[str, list[Any]]) -> list[Any]:
    """Its definition. Several lambdas may share a line."""
    code = function.__code__
    if (file := code.co_filename) not in trees:
        linecache.checkcache(file)
        trees[file] = []
        with suppress(SyntaxError, ValueError):
            tree = ast.parse("".join(linecache.getlines(file)))
            trees[file] = [each for each in ast.walk(tree) if isinstance(each, _FUNCTIONS)]
    return [
        node
        for node in trees[file]
        if getattr(node, "name", "<lambda>") == code.co_name
        and code.co_firstlineno
        in (each.lineno for each in (node, *_fields(node, "decorator_list")))
    ]


def _changes_by_use(value: Any) -> bool:
    if is_a(value, BuiltinMethodType | MethodWrapperType):
        return value.__name__ in _CHANGING and not is_a(value.__self__, ModuleType)
    if type(value) is defaultdict:
        return not value
    is_file_or_cursor = class_defines(value, "write") or class_defines(value, "execute")
    return class_defines(value, "__next__") and not is_file_or_cursor


def _is_code(value: object) -> bool:
    return is_a(value, ModuleType | type | FunctionType | BuiltinMethodType)


def _only_logs(node: ast.AST) -> bool:
    match node:
        case ast.If(orelse=[]):
            return all(map(_only_logs, node.body))
        case ast.Expr(value=ast.Call(func=function)):
            return _name_of(function) in _LOGGING
    return False


def _name_of(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _names(node: ast.AST) -> set[str]:
    return set(map(_name_of, ast.walk(node)))


def _has(node: ast.AST, kinds: Any) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(node))


def _fields(node: ast.AST, *names: str) -> Iterator[Any]:
    for name in names:
        field = getattr(node, name, None)
        yield from field if type(field) is list else [field] * isinstance(field, ast.AST)
