"""The variables that a job's functions name, directly or through the user's code that they call."""

import builtins
import gc
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from peermr.job.tracebacks import is_library, is_users_code
from peermr.job.travel.modules import is_reserved
from peermr.job.variables.looking import attributes_of, classes_of, globals_in, is_a, names_in

CONTAINERS = (dict, list, set, deque, tuple)
CACHED = type(cache(len))
_METHODS = (MethodType, BuiltinFunctionType, classmethod, staticmethod, property, cached_property)
_USED_UNNAMED = "call init contains getitem setitem missing next enter wrapped"
# In a quick look, a table's first items stand for the rest, so that a large one takes no longer.
_ITEMS_OF_EACH = 100
_ITEMS_IN_ALL = 10_000
_BYTES_OF_EACH = 256 << 10  # of an array
# The limits of a thorough look, which costs each load of a job some milliseconds.
_MOST_ITEMS_IN_ALL = 250_000
_MOST_BYTES_OF_EACH = 4 << 20


class Variable(NamedTuple):
    name: str
    value: Any
    read: Callable[[], list[object]]  # what it holds at present
    read_thoroughly: Callable[[], list[object]] | None = None  # if `read` gives only its start

    @property
    def is_code(self) -> bool:
        return is_a(self.value, (ModuleType, type, FunctionType, BuiltinFunctionType))


class Named:
    """All that some functions lead to by the names in their code, and in the code that it leads to.

    It searches the user's modules, classes and objects, and stops at those of a library.
    """

    def __init__(self, roots: Iterable[object], params: Mapping[str, object]) -> None:
        self.params = params
        self.functions: list[FunctionType] = []
        self.lasting: list[object] = []  # cached and per_worker functions: it follows neither
        self.variables: list[Variable] = []
        self.classes: set[str] = set()  # the names of those that have an instance among them
        self.owners: dict[int, Any] = {}  # the user's classes and modules among them, by id
        self._waiting = deque[tuple[str, Any]](("", root) for root in roots if callable(root))
        # A job's functions may lie in an installed package, with their helpers beside them.
        self._homes = {id(f.__globals__) for _, f in self._waiting if type(f) is FunctionType}
        self.names = {f"__{name}__" for name in _USED_UNNAMED.split()}
        self._holders: list[tuple[Mapping[str, Any], set[str]]] = [({"params": params}, set())]
        seen: dict[int, object] = {}
        self._room, self._thorough_room = _ITEMS_IN_ALL, _MOST_ITEMS_IN_ALL
        while self._waiting:
            while self._waiting:
                name, value = self._waiting.popleft()
                if id(value) not in seen:
                    seen[id(value)] = value
                    self._open(name, value)
            for attributes, taken in self._holders:
                self._add_all(attributes, found := (self.names & attributes.keys()) - taken)
                taken |= found
        self.values = {each.name: each.value for each in reversed(self.variables)}

    def _open(self, name: str, value: Any) -> None:
        if type(value) is FunctionType:
            self._open_function(value)
        elif type(value) is partial and type(value.func) is FunctionType:
            given = dict(zip(value.func.__code__.co_varnames, value.args, strict=False))
            self._add_all(given | value.keywords)
        elif is_a(value, CACHED) or type(value).__name__ == "PerWorker":
            self.lasting.append(value.__wrapped__)
        elif kind := next((each for each in CONTAINERS if is_a(value, each)), None):
            # To look a key up in a defaultdict may add it.
            most = len(value) if type(value) is defaultdict else sys.maxsize
            content = partial(_content_of, kind, value, most)
            few, many = (
                min(_ITEMS_OF_EACH, self._room),
                min(kind.__len__(value), self._thorough_room),
            )
            self._thorough_room -= many
            read, thorough = partial(content, few), partial(content, many) if many > few else None
            self.variables.append(Variable(name, value, read, thorough))
            self._room = max(self._room - len(items := read()), 0)
            self._waiting += ((name, item) for item in items if gc.is_tracked(item))
        elif _checksum_of(value):
            thorough = partial(_checksum_of, value, _MOST_BYTES_OF_EACH)
            self.variables.append(Variable(name, value, partial(_checksum_of, value), thorough))
        if is_a(value, (*_METHODS, partial)):
            self._waiting += ((name, part) for part in gc.get_referents(value))
        elif id(value) not in self.owners:
            self._open_attributes(value)

    def _open_attributes(self, value: Any) -> None:
        """Search an object's attributes: its own first, since they hide those of its classes."""
        is_module = is_a(value, ModuleType)
        own = [each for each in ([value] if is_module else classes_of(value)) if is_users(each)]
        holders: list[Mapping[str, Any]] = []
        if not (is_module or is_a(value, type)) and (own or type(value) is SimpleNamespace):
            self.classes |= {each.__qualname__ for each in own}
            holders += [attributes_of(value), _Slots(value, own)]
        holders += [attributes_of(each) for each in own if id(each) not in self.owners]
        self.owners |= {id(each): each for each in own}
        self._holders += [(each, set()) for each in holders]

    def _open_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        reads = {name: partial(gc.get_referents, cell) for name, cell in cells.items()}
        is_home = id(function.__globals__) in self._homes and is_library(code.co_filename)
        if is_users_code(code.co_filename) or (is_home and not is_reserved(_home_of(function))):
            self.functions.append(function)
            self.names |= names_in(code)
            self._holders.append((attributes_of(function), set()))
            self._add_all(function.__globals__, function.__globals__.keys() & globals_in(code))
            defaults, parameters = function.__defaults__ or (), code.co_varnames[: code.co_argcount]
            given = dict(zip(reversed(parameters), reversed(defaults), strict=False))
            self._add_all(given | (function.__kwdefaults__ or {}))
            for name in globals_in(code) - function.__globals__.keys() - vars(builtins).keys():
                imported = self._modules.get(name.rpartition(".")[2], ())  # inside the function
                self._waiting += (("", module) for module in imported)
            for name, read in reads.items():
                self._add(name, read)
        elif is_library(code.co_filename):  # a decorator leads to the function that it wraps
            self._waiting += (("", f) for read in reads.values() for f in read() if callable(f))

    @cached_property
    def _modules(self) -> dict[str, list[object]]:
        """Those that have been imported, by the last part of their names."""
        found = defaultdict[str, list[object]](list)
        for name, module in list(sys.modules.items()):
            found[name.rpartition(".")[2]].append(module)
        return found

    def _add_all(self, holder: Mapping[str, Any], names: set[str] | None = None) -> None:
        for name in sorted(holder if names is None else names):
            self._add(name, lambda name=name: [holder.get(name)])  # type: ignore[misc]

    def _add(self, name: str, read: Callable[[], list[object]]) -> None:
        for value in read():
            self.variables.append(Variable(name, value, read))
            self._waiting.append((name, value))


class _Slots(dict[str, Any]):
    """An object's `__slots__`, for which `get` gives what they hold at present."""

    def __init__(self, value: object, classes: list[Any]) -> None:
        members = (pair for each in classes for pair in attributes_of(each).items())
        super().__init__(pair for pair in members if type(pair[1]) is MemberDescriptorType)
        self._value = value

    def get(self, name: str, default: Any = None) -> Any:
        with suppress(AttributeError):
            return self[name].__get__(self._value)
        return default


def is_users(value: object) -> bool:
    """Whether a module or a class is the user's own."""
    name = attributes_of(value).get("__module__" if is_a(value, type) else "__name__")
    if type(name) is not str:
        return False
    file = attributes_of(sys.modules.get(name)).get("__file__")
    return name == "__main__" or not (is_reserved(name) or is_library(str(file)))


def _home_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def _checksum_of(value: Any, most_bytes: int = _BYTES_OF_EACH) -> list[object]:
    """The checksum of a writable array's start, in a list. Empty for any other value."""
    with suppress(TypeError, ValueError, BufferError), memoryview(value) as view:
        return [] if view.readonly else [zlib.crc32(view.cast("B")[:most_bytes])]
    return []


def _content_of(kind: Any, container: Any, most: int, items: int) -> list[object]:
    size = min(kind.__len__(container), most)
    count, values = min(size, items), dict.values(container) if kind is dict else ()
    return [size, *islice(kind.__iter__(container), count), *islice(values, count)]
