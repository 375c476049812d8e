"""Refusing a reducer or combiner that plainly goes through its values twice.

The second pass would find nothing, and `sum` of nothing is 0, not an error. At run time it looks
just like a right program that has reached the end, so the source is read instead. Only what is
certain is refused: every way to the second pass has emptied the iterator, and the pass is used.
"""

import ast
import builtins
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from peermr.errors import Refused
from peermr.job.state.looking import attributes_of, classes_of, closure_of, is_a
from peermr.job.tracebacks import is_users_code

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# By package and name: the place of the argument that a call goes through to its end.
_DRAINS = {
    **{("builtins", name): 0 for name in ("sum", "min", "max", "sorted")},
    **{("builtins", name): 0 for name in ("list", "tuple", "set", "frozenset", "dict")},
    **{("collections", name): 0 for name in ("Counter", "deque", "OrderedDict")},
    **{("math", name): 0 for name in ("fsum", "prod")},
    **{("pandas", name): 0 for name in ("DataFrame", "Series")},
    **{("heapq", name): 1 for name in ("nlargest", "nsmallest")},
    ("_functools", "reduce"): 1,
    ("numpy", "fromiter"): 0,
}
# These do so for the standard containers. A class of the user's may mean anything by them.
_DRAINING_METHODS = ("join", "extend", "update", "writelines", "union", "fromkeys")
# These give an iterator that empties their last argument if it is itself gone through.
_WRAPPERS = ("iter", "enumerate", "filter", "map", "chain", "from_iterable", "groupby", "starmap")
# These take some values, and perhaps not all.
_READERS = ("any", "all", "zip", "islice", "takewhile")
_MAX_CALL_DEPTH = 3

_is_checked = ContextVar("is_checked", default=False)


class _SecondPass(Exception):
    def __init__(self, code: CodeType, first: ast.expr, second: ast.expr) -> None:
        self.code, self.first, self.second = code, first, second


@contextmanager
def checked_by_the_client() -> Iterator[None]:
    """Spare each worker from parsing the job's source again."""
    outer = _is_checked.set(True)
    try:
        yield
    finally:
        _is_checked.reset(outer)


def check_one_pass(role: str, function: object) -> None:
    if _is_checked.get():
        return
    try:
        _drains(function, 1, 0)
    except _SecondPass as found:
        file, number = found.code.co_filename, found.second.lineno
        raise Refused(
            f"the {role} goes through its values twice, and the second pass would find none:\n"
            f'  File "{file}", line {number}, in {found.code.co_name}\n'
            f"    {_source_of(found.code).splitlines()[number - 1].strip()}\n"
            f"They are an iterator, which line {found.first.lineno} has emptied. Work out all that "
            "you need in one loop or, if a key's values fit in memory, first put them in a list: "
            "`values = list(values)`"
        ) from None


def _drains(function: Any, place: int, depth: int, drained: ast.expr | None = None) -> bool:
    """Whether a call surely empties its argument at `place`. Raises _SecondPass."""
    if is_a(function, functools.partial):
        return _drains(function.func, place + len(function.args), depth, drained)
    if is_a(function, MethodType):
        return _drains(function.__func__, place + 1, depth, drained)
    if not is_a(function, FunctionType):
        call = attributes_of(type(function)).get("__call__")
        return is_a(call, FunctionType) and _drains(call, place + 1, depth, drained)
    code = function.__code__
    if place >= code.co_argcount or depth > _MAX_CALL_DEPTH or not is_users_code(code.co_filename):
        return False
    if (tree := _tree_of(code)) is None:
        return False
    walk = _Walk(function, tree, depth)
    state = _State(frozenset([code.co_varnames[place]]), drained)
    body: list[ast.stmt] = [ast.Return(tree.body)] if isinstance(tree, ast.Lambda) else tree.body
    end = _common([walk.block(body, state), *walk.returns])
    return end is not None and end.drained is not None


@dataclass(frozen=True)
class _State:
    names: frozenset[str]  # the variables that surely hold the iterator, or one that wraps it
    drained: ast.expr | None = None  # what has surely emptied it


def _common(states: Iterable[_State | None]) -> _State | None:
    """What holds on all of several ways. None stands for a way that does not get here."""
    ways = [state for state in states if state is not None]
    if not ways:
        return None
    drained = ways[0].drained if all(way.drained for way in ways) else None
    return _State(frozenset.intersection(*(way.names for way in ways)), drained)


class _Walk:
    """Follows one function's statements in the order in which they run."""

    def __init__(self, function: FunctionType, tree: Function, depth: int) -> None:
        self._tree = tree
        self._function = function
        self._depth = depth
        self.returns: list[_State] = []
        self._breaks: list[_State] = []
        self._continues: list[_State] = []

    def block(self, statements: list[ast.stmt], state: _State | None) -> _State | None:
        for statement in statements:
            if state is not None:
                state = self._statement(statement, state)
        return state

    def _statement(self, node: ast.stmt, state: _State) -> _State | None:
        if state.drained and self._discards(node):
            return _without(state, [node])
        match node:
            case ast.If():
                state = self._expression(node.test, state)
                return _common([self.block(node.body, state), self.block(node.orelse, state)])
            case ast.For() | ast.While():
                return self._loop(node, state)
            case ast.With():
                end = self.block(node.body, _without(state, node.items))
                swallows = any("suppress" in ast.unparse(item) for item in node.items)
                return _without(state, [node]) if swallows else end
            case ast.Try():
                before = _without(state, node.body)
                ways = [self.block(node.body + node.orelse, state)]
                ways += [self.block(handler.body, before) for handler in node.handlers]
                # `finally` also runs after an error, when values may be left.
                last, end = self.block(node.finalbody, before), _common(ways)
                return _without(end, node.finalbody) if end and last else None
            case ast.Match():
                state = _without(self._expression(node.subject, state), node.cases)
                return _common([state, *(self.block(case.body, state) for case in node.cases)])
            case ast.Assign(targets=[ast.Name(id=name)]) if self._is_values(node.value, state):
                return replace(state, names=state.names | {name})
            case ast.Assign(targets=[ast.Tuple() | ast.List()]):
                return _without(self._consume(node.value, state), node.targets)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr() | ast.Return():
                state = _without(self._expression(node.value, state), [node])
                if isinstance(node, ast.Return):
                    self.returns.append(state)
                    return None
                return state
            case ast.Break() | ast.Continue():
                (self._breaks if isinstance(node, ast.Break) else self._continues).append(state)
                return None
            case ast.Raise():
                return None
        return _without(state, [node])

    def _discards(self, node: ast.stmt) -> bool:
        """Whether it only makes sure that an iterator is at its end."""
        match node:
            case ast.For(
                target=ast.Name(id=name),
                iter=ast.Name(),
                body=[ast.Pass() | ast.Continue() | ast.Expr(value=ast.Constant())],
                orelse=[],
            ):
                return all(isinstance(each.ctx, ast.Store) for each in self._uses_of(name))
            case ast.Expr(value=call) | ast.Assign(targets=[ast.Name(id="_")], value=call):
                if isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Name):
                    return _name_of(self._resolve(call.func)) in _DRAINS
        return False

    def _uses_of(self, name: str) -> list[ast.Name]:
        nodes = ast.walk(self._tree)
        return [each for each in nodes if isinstance(each, ast.Name) and each.id == name]

    def _loop(self, node: ast.For | ast.While, state: _State) -> _State | None:
        head = node.iter if isinstance(node, ast.For) else node.test
        over_values = isinstance(node, ast.For) and self._is_values(head, state)
        reads_values = _mentions(head, state)
        state = self._read(head, state) if over_values else self._expression(head, state)
        inside = _without(state, [node])
        outer, self._breaks, self._continues = (self._breaks, self._continues), [], []
        again = _common([self.block(node.body, inside), *self._continues])
        if again and again.drained and isinstance(node, ast.For):
            if not reads_values:
                self.block(node.body, again)
            elif over_values and _divides_by(node, again.drained):
                raise _SecondPass(self._function.__code__, again.drained, head)
        breaks, (self._breaks, self._continues) = self._breaks, outer
        done = replace(inside, drained=head) if over_values else inside
        return _common([self.block(node.orelse, done), *breaks])

    def _expression(self, node: ast.AST | None, state: _State) -> _State:
        match node:
            case None | ast.Lambda():
                return state
            case ast.GeneratorExp():  # nothing of it runs until something goes through it
                return self._expression(node.generators[0].iter, state)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node, state)
            case ast.Starred() | ast.YieldFrom():
                return self._consume(node.value, state)
            case ast.Call():
                return self._call(node, state)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                return self._read(container, self._expression(node.left, state))
            case ast.NamedExpr():
                return _without(self._expression(node.value, state), [node.target])
            case ast.IfExp():
                state = self._expression(node.test, state)
                ways = [self._expression(node.body, state), self._expression(node.orelse, state)]
                return _common(ways) or state
            case ast.BoolOp(values=[first, *others]):
                state = self._expression(first, state)
                for other in others:
                    self._expression(other, state)
                return _without(state, others)
        for child in ast.iter_child_nodes(node):
            state = self._expression(child, state)
        return state

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, state: _State
    ) -> _State:
        first, *others = node.generators
        after = self._consume(first.iter, state)
        # The rest runs once for each item, and may take the values that follow the first.
        over_values = self._is_values(first.iter, state)
        inside = _without(
            state if over_values else after, [each.target for each in node.generators]
        )
        for _ in range(1 if _mentions(first.iter, state) else 2):
            if any(each.ifs for each in node.generators) and not inside.drained:
                break
            for each in others:
                inside = self._consume(each.iter, inside)
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                inside = self._expression(part, inside)
        if over_values and inside.drained and _divides_by(node, inside.drained):
            raise _SecondPass(self._function.__code__, first.iter, inside.drained)
        return after

    def _call(self, node: ast.Call, state: _State) -> _State:
        state = self._expression(node.func, state)
        callee = self._resolve(node.func)
        for place, argument in enumerate(node.args):
            if self._call_drains(node, callee, place, state):
                state = self._consume(argument, state, node)
            elif _standard_name(callee) in _READERS:
                state = self._read(argument, state)
            else:
                state = self._expression(argument, state)
        for keyword in node.keywords:
            state = self._expression(keyword.value, state)
        return state

    def _call_drains(self, node: ast.Call, callee: object, place: int, state: _State) -> bool:
        package, name = _name_of(callee)
        if name in ("min", "max", "fromiter") and len(node.args) > 1 + (name == "fromiter"):
            return False
        if any(keyword.arg == "count" for keyword in node.keywords):
            return False
        if package == "statistics" or (package, name) in _DRAINS:
            return place == _DRAINS.get((package, name), 0)
        if isinstance(node.func, ast.Attribute) and not is_a(callee, FunctionType):
            return node.func.attr in _DRAINING_METHODS and self._is_standard(node.func.value)
        if _is_lazy(callee) or not self._is_values(node.args[place], state):
            return False
        if not state.drained:
            return _drains(callee, place, self._depth + 1)
        try:
            _drains(callee, place, self._depth + 1, state.drained)
        except _SecondPass:
            return True
        return False

    def _is_standard(self, node: ast.expr) -> bool:
        """Whether it surely is a string or container of Python's own, or the class of one."""
        if isinstance(node, ast.Name) and (uses := self._uses_of(node.id)):
            stores = [each for each in uses if isinstance(each.ctx, ast.Store)]
            values = [
                each.value
                for each in ast.walk(self._tree)
                if isinstance(each, ast.Assign) and each.targets[0] in stores
            ]
            if stores:
                return len(values) == len(stores) and all(map(self._makes_standard, values))
        owner = self._resolve(node)
        kind = owner if is_a(owner, type) else type(owner)
        return type(owner) is str or _name_of(kind) in _DRAINS or self._makes_standard(node)

    def _makes_standard(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return is_a(kind := self._resolve(node.func), type) and _name_of(kind) in _DRAINS
        return isinstance(node, ast.Constant | ast.List | ast.Set | ast.Dict)

    def _consume(self, node: ast.expr, state: _State, by: ast.expr | None = None) -> _State:
        """Something goes through all of `node`."""
        if isinstance(node, ast.GeneratorExp):
            after = self._comprehension(node, state)
            return (
                replace(after, drained=by) if by and after.drained is not state.drained else after
            )
        state = self._read(node, state)
        return replace(state, drained=by or node) if self._is_values(node, state) else state

    def _read(self, node: ast.expr, state: _State) -> _State:
        """Something takes items from `node`."""
        if state.drained and self._is_values(node, state):
            raise _SecondPass(self._function.__code__, state.drained, node)
        return self._expression(node, state)

    def _is_values(self, node: ast.expr, state: _State) -> bool:
        match node:
            case ast.Name(id=name):
                return name in state.names
            case ast.GeneratorExp():
                return self._is_values(node.generators[0].iter, state)
            case ast.Call() if (name := _standard_name(self._resolve(node.func))) in _WRAPPERS:
                sources = node.args[1:] if name in ("filter", "map", "starmap") else node.args[:1]
                return len(sources) == 1 and self._is_values(sources[0], state)
            case ast.Call() if _is_lazy(callee := self._resolve(node.func)):
                return any(
                    self._is_values(argument, state) and _drains(callee, place, self._depth + 1)
                    for place, argument in enumerate(node.args)
                )
        return False

    def _resolve(self, node: ast.expr) -> object:
        """The object that a name stands for, if it is not one of the function's variables."""
        function, code = self._function, self._function.__code__
        if isinstance(node, ast.Attribute):
            owner = self._resolve(node.value)
            if is_a(owner, ModuleType):
                return attributes_of(owner).get(node.attr)
            if is_a(owner, type) and any(node.attr in attributes_of(c) for c in classes_of(owner)):
                with suppress(Exception):  # a descriptor may raise anything
                    return getattr(owner, node.attr)
        elif isinstance(node, ast.Name) and node.id not in code.co_varnames + code.co_cellvars:
            if node.id in code.co_freevars:
                return closure_of(function).get(node.id)
            return function.__globals__.get(node.id, vars(builtins).get(node.id))
        return None


def _divides_by(loop: ast.AST, drain: ast.expr) -> bool:
    """In a loop over the values, `sum(values)` is that of the rest, which is a way to tell the
    first value from the others. But `value / sum(values)` is meant as a share of them all."""
    return any(
        isinstance(each, ast.BinOp)
        and isinstance(each.op, ast.Div)
        and drain in ast.walk(each.right)
        for each in ast.walk(loop)
    )


def _is_lazy(callee: object) -> bool:
    """Whether calling it runs none of its code yet."""
    flags = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
    return type(callee) is FunctionType and bool(callee.__code__.co_flags & flags)


def _name_of(callee: Any) -> tuple[str, str]:
    """Its package, and its name there."""
    with suppress(Exception):  # it has no name, or is a proxy, which may raise anything
        owner = getattr(callee, "__self__", None)
        module = (owner if is_a(owner, type) else callee).__module__
        return str.partition(module, ".")[0], str(callee.__name__)
    return "", ""


def _standard_name(callee: object) -> str:
    package, name = _name_of(callee)
    return name if package in ("builtins", "itertools") else ""


def _mentions(node: ast.expr, state: _State) -> bool:
    return any(isinstance(each, ast.Name) and each.id in state.names for each in ast.walk(node))


def _without(state: _State, nodes: Iterable[ast.AST]) -> _State:
    """Forget the variables that these nodes may give another value."""
    assigned = {
        each.id
        for node in nodes
        for each in ast.walk(node)
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)
    }
    return replace(state, names=state.names - assigned)


def _source_of(code: CodeType) -> str:
    if code.co_filename == "<string>" and "-c" in sys.orig_argv:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    linecache.checkcache(code.co_filename)
    return "".join(linecache.getlines(code.co_filename))


def _tree_of(code: CodeType) -> Function | None:
    key = (code.co_firstlineno, code.co_name, code.co_varnames[: code.co_argcount])
    found = _functions_in(_source_of(code)).get(key, [])
    return found[0] if len(found) == 1 else _by_position(found, code)


def _by_position(found: list[Function], code: CodeType) -> Function | None:
    """Tell apart the lambdas of one line."""
    columns = {(line, start, end) for line, _, start, end in code.co_positions()}
    for node in found:
        if isinstance(body := node.body, ast.expr) and (
            (body.lineno, body.col_offset, body.end_col_offset) in columns
        ):
            return node
    return None


@functools.lru_cache(maxsize=8)
def _functions_in(source: str) -> dict[tuple[int, str, tuple[str, ...]], list[Function]]:
    functions: dict[tuple[int, str, tuple[str, ...]], list[Function]] = {}
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, Function):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                arguments = tuple(each.arg for each in node.args.posonlyargs + node.args.args)
                key = (first, getattr(node, "name", "<lambda>"), arguments)
                functions.setdefault(key, []).append(node)
    return functions
