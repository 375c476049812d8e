"""What travels as a cloudpickle: the functions of a script or a notebook, and params.

A node has no copy of the user's own modules, so their functions and classes are pickled by value.
Values are later pickled by the plain pickle, which finds a class by its module and name; so
loading a job also puts its classes and functions under those names.
"""

import functools
import importlib
import importlib.util
import io
import marshal
import os
import pickle
import sys
import threading
import typing
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.job.modules import is_own_module
from peermr.job.own_modules import ELSEWHERE
from peermr.job.tracebacks import is_users_code
from peermr.job.variables.generators import advance, shared_generators
from peermr.stored_pickles import StoredUnpickler

_CACHED = type(functools.cache(len))
_FOR_OUTPUT = ("writer", "output_suffix", "output_schema")
_UNPICKLABLE = (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError)
# cloudpickle's list of the modules to pickle by value belongs to the whole process.
_by_value_lock = threading.RLock()


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by value what is defined in `modules` and in the script."""

    def __init__(self, modules: Iterable[str]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self._modules = set(modules)
        self._shared = {id(each): name for name, each in shared_generators().items()}
        self.definitions: list[Any] = []
        self.functions: list[FunctionType] = []  # the user's

    def dump(self, value: object) -> None:
        with _by_value_lock, ExitStack() as stack:
            for name in self._modules - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            super().dump(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if id(value) in self._shared:  # as after `from random import choice`
            return _shared_generator, (self._shared[id(value)],)
        advance(value)
        if isinstance(value, _CACHED) and not self._is_own(value) and not _is_named(value):
            return _cached, (value.__wrapped__, value.cache_parameters())  # as in `cache(urlparse)`
        if isinstance(value, functools.cached_property):  # it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, type | FunctionType | _CACHED | typing.NewType) and self._is_own(
            value
        ):
            return self._reduce_own(value)
        return super().reducer_override(value)

    def _is_own(self, value: Any) -> bool:
        module = getattr(value, "__module__", None)
        return module == "__main__" or module in self._modules or module not in sys.modules

    def _reduce_own(self, value: Any) -> Any:
        name = getattr(value, "__qualname__", "")
        names = getattr(sys.modules.get(value.__module__), "__dict__", {})
        if names and name.isidentifier() and (isinstance(value, type) or names.get(name) is value):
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
        return super().reducer_override(value)


@dataclass(frozen=True)
class PickledJob:
    data: bytes
    functions: list[FunctionType]  # the user's


def pickle_job(job: Job) -> PickledJob:
    pickler = JobPickler(_own_modules())
    try:
        pickler.dump((job.steps, job.reader, {name: getattr(job, name) for name in _FOR_OUTPUT}))
        # The job's own come last, and so win over an older class of the same name.
        inherited = [kind for kind in job.classes if kind not in pickler.definitions]
        job.classes = (*dict.fromkeys(inherited), *pickler.definitions)
        pickler.dump(job.classes)
    except _UNPICKLABLE as error:
        raise Refused(
            f"the job's functions, or a global that they use, cannot be pickled: {error}. "
            "Make such an object in mapper_init or reducer_init instead"
        ) from error
    return PickledJob(pickler.file.getvalue(), pickler.functions)


def unpickle_job(path: Path, undo: ExitStack) -> Job:
    with path.open("rb") as file:
        unpickler = StoredUnpickler(file)
        (steps, reader, *for_output), definitions = unpickler.load(), unpickler.load()
    _put_in_their_modules(definitions, undo)
    return Job(steps=steps, reader=reader, **dict(*for_output))


class NotDefinedYet(Exception):
    """A param's class is one of the job file's, which has not run that far."""


class _ParamPickler(JobPickler):
    """For a job file, whose own modules travel: its params must be of the classes that it sees."""

    def __init__(self, job_file: str | os.PathLike[str]) -> None:
        super().__init__(())
        self._job_file = os.path.realpath(job_file)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type | FunctionType) and "<" not in value.__qualname__:
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if file is not None and os.path.realpath(file) == self._job_file:
                return value.__qualname__
        return None


def pickle_param(name: str, value: object, job_file: str | os.PathLike[str] | None) -> bytes:
    pickler = JobPickler(_own_modules()) if job_file is None else _ParamPickler(job_file)
    try:
        pickler.dump(value)
        pickler.dump(tuple(pickler.definitions))
    except _UNPICKLABLE as error:
        raise Refused(f"the param {name!r} cannot be pickled: {error}") from error
    return pickler.file.getvalue()


def unpickle_param(data: bytes, job_module: ModuleType | None, undo: ExitStack) -> Any:
    class Unpickler(StoredUnpickler):
        def persistent_load(self, name: str) -> Any:
            try:
                return attrgetter(name)(job_module)
            except AttributeError:
                raise NotDefinedYet(name) from None

    unpickler = Unpickler(io.BytesIO(data))
    value, definitions = unpickler.load(), unpickler.load()
    _put_in_their_modules(definitions, undo)
    return value


def _own_modules() -> list[str]:
    return [
        name
        for name, module in list(sys.modules.items())
        if is_own_module(name, module) and getattr(module, "__name__", None) == name
    ]


def _is_named(value: Any) -> bool:
    """Whether its module has it under its name."""
    try:
        return attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    except (AttributeError, KeyError):
        return False


def _shared_generator(module: str) -> Any:
    importlib.import_module(module)
    return shared_generators()[module]


def _cached(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _put_in_their_modules(definitions: Iterable[Any], undo: ExitStack) -> None:
    for each in definitions:
        names, name = vars(_home_of(each.__module__, undo)), each.__qualname__
        if name in names:
            undo.callback(names.__setitem__, name, names[name])
        else:
            undo.callback(names.pop, name, None)
        names[name] = each


def _home_of(name: str, undo: ExitStack) -> ModuleType:
    """The module of that name: the real one if it travelled, or else an empty one."""
    if name not in sys.modules:
        if parent := name.rpartition(".")[0]:
            _home_of(parent, undo)
        # Tasks run in the job's folder.
        for place in (Path(*name.split(".")), Path(ELSEWHERE, *name.split("."))):
            if place.is_dir() or place.with_suffix(".py").is_file():
                return importlib.import_module(name)
        sys.modules[name] = ModuleType(name)
        undo.callback(sys.modules.pop, name, None)
    return sys.modules[name]
