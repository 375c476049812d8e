"""What travels as a cloudpickle: the functions of a script or a notebook, and params.

A node has no copy of the user's own modules, so their functions and classes are pickled by value.
Each goes into the worker's one module of that name, with the globals that it uses. Values are later
pickled by the plain pickle, which finds a class by its module and name.
"""

import functools
import gc
import hashlib
import importlib
import io
import marshal
import math
import os
import pickle
import sys
import threading
import typing
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import pairwise
from operator import attrgetter, getitem
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from msgspec import Struct

from peermr.errors import Refused
from peermr.job.definition import Job, is_dataset
from peermr.job.sharing.large import LARGE_BYTES, open_pickles, reduce_large, stored_pickles
from peermr.job.sharing.stored import is_collecting
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.class_names import Names, has_its_name, modules_for_results, name_all, put_in
from peermr.job.travel.finder import home_of, is_in_a_worker, move_clients_paths
from peermr.job.travel.modules import own_module_names
from peermr.job.travel.named_modules import note_pickled
from peermr.job.variables.generators import advance, generator_kind, shared_generators
from peermr.job.variables.looking import attributes_of, globals_in, is_a
from peermr.stored_pickles import StoredUnpickler

_CACHED = type(functools.cache(len))
_ALIAS: Any = getattr(typing, "TypeAliasType", ())  # what `type X = ...` makes, from Python 3.12
_FOR_OUTPUT = ("writer", "output_suffix", "output_schema")
_OF_THE_IMPORT = ("__builtins__", "__cached__", "__loader__", "__path__", "__spec__")
UNPICKLABLE = (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError)
_MAX_TRIED_VARIABLES = 200
_SMALL_KINDS = (int, float, bool, type(None))
# cloudpickle's list of the modules to pickle by value belongs to the whole process.
_by_value_lock = threading.RLock()

_Met = dict[int, tuple[object, Any]]  # by id: a generator or a large array, and how to pickle it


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

    def __init__(self, modules: Iterable[str], met: _Met | None = None, into: Any = None) -> None:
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
        """If it is not, the pickler is of no further use."""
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
            names = {k: v for k, v in vars(value).items() if k not in _OF_THE_IMPORT}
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

    def _meet(self, value: Any, met: _Met) -> Any:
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
        """cloudpickle would give it a dict of its own, apart from its module's."""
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
    """Python 3.14 evaluates them at their first use. Those that only a checker can, become text."""
    try:
        function.__annotations__  # noqa: B018
    except NameError:
        library = importlib.import_module("annotationlib")
        function.__annotations__ = library.get_annotations(function, format=library.Format.STRING)


class PickledCode(Struct, frozen=True):
    data: bytes
    functions: list[FunctionType]  # the user's
    modules: set[str]  # those that it rebuilds, and the packages around them
    libraries: tuple[str, ...]  # the other modules that it names
    digest: str
    names: Names  # under which a worker has the user's classes and functions


def contents_of(job: Job) -> object:
    """All of a job that is pickled."""
    for_output = {name: getattr(job, name) for name in _FOR_OUTPUT}
    steps = job.dataset_steps if is_dataset(job) else job.steps
    return steps, job.reader, for_output


def pickle_job(job: Job) -> PickledCode:
    try:
        pickled = pickle_code(contents_of(job), job.classes)
    except UNPICKLABLE as error:
        if is_dataset(job):
            _check_operations(each for step in job.dataset_steps for each in step.operations())
        raise Refused(
            f"the job's functions, or a global that they use, cannot be pickled: {error}. "
            "Make such an object in mapper_init or reducer_init instead"
        ) from error
    job.classes, job.modules = tuple(pickled.names.values()), modules_for_results(pickled.names)
    return pickled


def _check_operations(operations: Iterable[Any]) -> None:
    """Refuse, by its name, the first operation that cannot be pickled."""
    for operation in operations:
        try:
            pickle_code(operation)
        except UNPICKLABLE as error:
            raise Refused(
                f"the function of {operation.origin}, or a global that it uses, cannot be pickled: "
                f"{error}. Make such an object in a peermr.per_worker function instead"
            ) from error


def pickle_code(value: object, inherited: tuple[Any, ...] = ()) -> PickledCode:
    """Functions, with their globals as they are now. `inherited` are classes in their input."""
    pickler, ends = _pickle_large_first(value)
    own = list(pickler.definitions)
    pickler.dump(inherited)
    own += [each for each in pickler.definitions[len(own) :] if each not in inherited]
    names = name_all(own, inherited)
    pickler.dump({"names": names})
    whole = pickler.file.getvalue()
    *first, rest = (memoryview(whole)[a:b] for a, b in pairwise([0, *ends, len(whole)]))
    data = stored_pickles(first, rest) if is_collecting() else whole
    same_in_each_run = whole if pickler.class_ids else data
    for class_id in pickler.class_ids:
        same_in_each_run = same_in_each_run.replace(class_id, b"")
    parts = (name.split(".") for name in pickler.homes if name != "__main__")
    modules = {".".join(each[: n + 1]) for each in parts for n in range(len(each))}
    digest = hashlib.sha256(same_in_each_run).hexdigest()
    return PickledCode(data, pickler.functions, modules, tuple(pickler.libraries), digest, names)


def _pickle_large_first(value: object) -> tuple[JobPickler, list[int]]:
    """A pickler that has dumped each large variable, and then the value; and where those end.

    So a large one's pickle stays the same, whatever becomes of the others. The memo keeps what
    they share.
    """
    modules, ends = own_module_names(), list[int]()
    met: _Met | None = {} if is_collecting() else None
    if (trial := JobPickler(modules, met)).dump_if_small(value):
        return trial, ends
    pickler = JobPickler(modules, met)
    for each in _variables_of(trial.functions, modules):
        if not JobPickler(modules, met).dump_if_small(each):
            pickler.dump(each)
            ends.append(pickler.file.tell())
    pickler.dump(value)
    return pickler, ends


def _variables_of(functions: list[FunctionType], modules: set[str]) -> list[object]:
    """The data that these take along: in globals, closures and defaults, also of their helpers."""
    waiting, found, data = deque[Any](functions), set[int](), list[object]()
    while waiting and len(found) < _MAX_TRIED_VARIABLES:
        each = waiting.popleft()
        if id(each) in found or type(each) in _SMALL_KINDS:
            continue
        found.add(id(each))
        if type(each) is FunctionType and each.__module__ in ("__main__", *modules):
            names = sorted(each.__globals__.keys() & globals_in(each.__code__))
            waiting += [*map(each.__globals__.get, names), *(each.__defaults__ or ())]
            waiting += gc.get_referents(*each.__closure__ or ())
        elif type(each) is ModuleType and each.__name__ in modules:
            waiting += (v for k, v in vars(each).items() if k not in _OF_THE_IMPORT)
        elif type(wrapped := attributes_of(each).get("__wrapped__")) is FunctionType:
            waiting.append(wrapped)
        elif not is_a(each, type | ModuleType | FunctionType):
            data.append(each)
    return data


def unpickler_of(data: bytes, kind: type[pickle.Unpickler]) -> pickle.Unpickler:
    """For what `stored_pickles` gave."""
    passed_over, pickles = open_pickles(data)
    unpickler = kind(io.BytesIO(pickles))
    for _ in range(passed_over):
        unpickler.load()
    return unpickler


def unpickle_code(path: Path, undo: ExitStack) -> Any:
    unpickler = unpickler_of(path.read_bytes(), StoredUnpickler)
    value, definitions, extras = unpickler.load(), unpickler.load(), {}
    with suppress(EOFError):  # the first release had none
        extras = unpickler.load()
    for each in _put_in_their_modules(extras.get("names", definitions)):
        if isinstance(each, type):  # cloudpickle gives the same class again, if it still exists
            undo.callback(_remove_added, each, set(vars(each)))
    return value


def _remove_added(kind: type, names: set[str]) -> None:
    for name in vars(kind).keys() - names:
        type.__delattr__(kind, name)


class NotDefinedYet(Exception):
    """A param's class is one of the job file's, which has not run that far."""


class _ParamPickler(JobPickler):
    """For a job file, whose own modules travel: its params must be of the classes that it sees."""

    def __init__(self, job_file: str | os.PathLike[str], met: _Met | None) -> None:
        super().__init__((), met)
        self._job_file = os.path.realpath(job_file)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type | FunctionType) and "<" not in value.__qualname__:
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if file is not None and os.path.realpath(file) == self._job_file:
                return value.__qualname__
        return None


def pickle_param(name: str, value: object, job_file: str | os.PathLike[str] | None) -> bytes:
    met: _Met | None = {} if is_collecting() else None
    pickler = (
        JobPickler(own_module_names(), met) if job_file is None else _ParamPickler(job_file, met)
    )
    try:
        return pickler.with_names(value)
    except UNPICKLABLE as error:
        raise Refused(f"the param {name!r} cannot be pickled: {error}") from error


def unpickle_param(data: bytes, job_module: ModuleType | None) -> Any:
    class Unpickler(StoredUnpickler):
        def persistent_load(self, name: str) -> Any:
            try:
                return attrgetter(name)(job_module)
            except AttributeError:
                raise NotDefinedYet(name) from None

    unpickler = unpickler_of(data, Unpickler)
    value, definitions = unpickler.load(), unpickler.load()
    _put_in_their_modules(definitions)
    return value


def _shared_generator(module: str) -> Any:
    importlib.import_module(module)
    return shared_generators()[module]


def _class_in(
    module: ModuleType, name: str, make: Callable[..., type], arguments: tuple[Any, ...]
) -> type:
    """A module that was imported from its source has the class already, and may have used it."""
    found: Any = module
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else make(*arguments)


def _cached(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _put_in_their_modules(definitions: Names | tuple[Any, ...]) -> Iterable[Any]:
    """Release 0.2.0 stored a tuple, in which each had its own name."""
    if isinstance(definitions, tuple):
        definitions = {(each.__module__, each.__qualname__): each for each in definitions}
    if is_in_a_worker():
        for module, name in sorted(definitions):  # a class comes before those inside it
            put_in(home_of(module), name, definitions[module, name])
        move_clients_paths()
    return definitions.values()
