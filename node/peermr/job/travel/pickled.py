"""The pickler for what travels as a cloudpickle: functions of a script or a notebook, and params.

A node has no copy of the user's own modules, so their functions and classes are pickled by value.
Each goes into the worker's one module of that name, with the globals that it uses. Values are later
pickled by the plain pickle, which finds a class by its module and name.
"""

import functools
import importlib
import io
import marshal
import math
import os
import pickle
import sys
import threading
import typing
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from operator import getitem
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from peermr.job.sharing.large import LARGE_BYTES, reduce_large, stored_pickles
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.class_names import has_its_name, name_all
from peermr.job.travel.finder import home_of
from peermr.job.travel.named_modules import note_pickled
from peermr.job.variables.generators import advance, generator_kind, shared_generators
from peermr.job.variables.looking import is_a

_CACHED = type(functools.cache(len))
_ALIAS: Any = getattr(typing, "TypeAliasType", ())  # what `type X = ...` makes, from Python 3.12
SET_BY_IMPORT = ("__builtins__", "__cached__", "__loader__", "__path__", "__spec__")
UNPICKLABLE = (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError)
# cloudpickle's list of the modules to pickle by value belongs to the whole process.
_by_value_lock = threading.RLock()

Met = dict[int, tuple[object, Any]]  # by id: a generator or a large array, and how to pickle it


class _Call:
    """Stands in a pickle for what a call gives when the pickle is loaded."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


class _TooLarge(Exception):
    pass


class _File(io.BytesIO):
    limit_bytes = math.inf

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes >= self.limit_bytes:
            raise _TooLarge
        return super().write(data)


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by value what is defined in `modules` and in the script.

    With `met`, it stores large arrays apart. That is shared by all tries at one value.
    """

    def __init__(self, modules: Iterable[str], met: Met | None = None, into: Any = None) -> None:
        self.file = _File()
        super().__init__(into or self.file)
        self._met = met
        self._modules = set(modules)
        self._shared = {id(each): name for name, each in shared_generators().items()}
        self.definitions: list[Any] = []
        self.functions: list[FunctionType] = []  # the user's
        self.homes: dict[str, _Call] = {}  # the modules that it rebuilds
        self.libraries: dict[str, None] = {}  # the other modules that it names, in order
        self.class_ids: list[bytes] = []  # cloudpickle's, which differ in each process

    def dump(self, value: object) -> None:
        with _by_value_lock, ExitStack() as stack:
            for name in self._modules - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            super().dump(value)

    def dump_if_small(self, value: object) -> bool:
        """Dump the value, and say whether it was small. After False, the pickler is of no use."""
        self.file.limit_bytes = math.inf if self._met is None else LARGE_BYTES
        try:
            self.dump(value)
        except _TooLarge:
            return False
        self.file.limit_bytes = math.inf
        return True

    def with_names(self, value: object) -> bytes:
        """A pickle that `unpickle_param` reads."""
        self.dump(value)
        self.dump(name_all(self.definitions))
        return (
            self.file.getvalue() if self._met is None else stored_pickles((), self.file.getbuffer())
        )

    def reducer_override(self, value: Any) -> Any:
        note_pickled(value)
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if id(value) in self._shared:  # as after `from random import choice`
            return _shared_generator, (self._shared[id(value)],)
        if self._met is None:
            advance(value)
        elif (reduced := self._meet(value, self._met)) is not None:
            return reduced
        if type(value) is ModuleType and value.__name__ in self._modules:
            names = {k: v for k, v in vars(value).items() if k not in SET_BY_IMPORT}
            return getitem, ([self._home_of(value)], 0), names  # which then fill its __dict__
        if isinstance(value, _CACHED) and not self._is_own(value) and not has_its_name(value):
            return _cached, (value.__wrapped__, value.cache_parameters())  # as in `cache(urlparse)`
        if is_a(value, _ALIAS) and self._is_own(value):
            make = functools.partial(_ALIAS, type_params=value.__type_params__)
            return make, (value.__name__, value.__value__)
        if isinstance(value, functools.cached_property):  # it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, type | FunctionType | _CACHED | typing.NewType) and self._is_own(
            value
        ):
            return self._reduce_own(value)
        if isinstance(value, ModuleType | type | FunctionType):
            self.libraries[
                value.__name__ if isinstance(value, ModuleType) else value.__module__
            ] = None
        return super().reducer_override(value)

    def _meet(self, value: Any, met: Met) -> Any:
        if id(value) in met:
            return met[id(value)][1]
        if (reduced := reduce_large(value)) is not None or generator_kind(type(value)):
            met[id(value)] = value, reduced
            advance(value)
        return reduced

    def _is_own(self, value: Any) -> bool:
        module = getattr(value, "__module__", None)
        return module == "__main__" or module in self._modules or module not in sys.modules

    def _home_of(self, module: ModuleType) -> _Call:
        name, file = module.__name__, vars(module).get("__file__")
        if name not in self.homes:
            if not isinstance(file, str) and (folders := list(vars(module).get("__path__", ()))):
                file = f"{folders[0]}/__init__.py"
            self.homes[name] = _Call(
                home_of, name, file and os.path.abspath(file), module.__package__
            )
        return self.homes[name]

    def _share_globals_of(self, function: FunctionType) -> None:
        """Give a function its module's globals. cloudpickle would give it a dict of its own."""
        names = function.__globals__
        module = sys.modules.get(names.get("__name__", ""))
        if id(names) not in self.globals_ref and getattr(module, "__dict__", None) is names:
            assert module is not None
            if module.__name__ == "__main__" or module.__name__ in self._modules:
                self.globals_ref[id(names)] = _Call(vars, self._home_of(module))

    def _reduce_own(self, value: Any) -> Any:
        name = getattr(value, "__qualname__", "")
        module = sys.modules.get(value.__module__)
        if module and (isinstance(value, type) or (name.isidentifier() and has_its_name(value))):
            self._home_of(module)
            self.definitions.append(value)
        # These three pickle themselves by name, or hold what cannot be pickled.
        if isinstance(value, _CACHED):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, typing.NewType):
            return typing.NewType, (name, value.__supertype__), {"__module__": value.__module__}
        if isinstance(value, FunctionType) and value.__code__.co_filename == functools.__file__:
            if registry := getattr(value, "registry", None):
                return (
                    functools.singledispatch,
                    (registry[object],),
                    dict(registry),
                    None,
                    None,
                    _register,
                )
        elif isinstance(value, FunctionType) and is_users_code(value.__code__.co_filename):
            self.functions.append(value)
        if isinstance(value, FunctionType):
            self._share_globals_of(value)
            settle_annotations(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.class_ids += [each.encode() for each in reduced[1][-2:] if type(each) is str]
            if slots := vars(value).get("__slots__"):  # cloudpickle would set them too late
                reduced[1][3]["__slots__"] = slots
            if module and module.__name__ != "__main__" and has_its_name(value):
                return _class_in, (self._home_of(module), name, *reduced[:2]), *reduced[2:]
        return reduced


def settle_annotations(function: FunctionType) -> None:
    """Evaluate its annotations, which Python 3.14 puts off. If that fails, they become text."""
    try:
        function.__annotations__  # noqa: B018
    except NameError:
        library = importlib.import_module("annotationlib")
        function.__annotations__ = library.get_annotations(function, format=library.Format.STRING)


# Stored pickles name the following functions, so they stay in this module.


def _shared_generator(module: str) -> Any:
    importlib.import_module(module)
    return shared_generators()[module]


def _class_in(
    module: ModuleType, name: str, make: Callable[..., type], arguments: tuple[Any, ...]
) -> type:
    """The module's class of this name, if an import from its source made one. Else a new one."""
    found: Any = module
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else make(*arguments)


def _cached(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
