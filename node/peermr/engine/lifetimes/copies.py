"""Fresh loads of functions that cannot be imported again: their variables are given copies.

Those are an installed package's, and the caller's own in `peermr.testing`. Functions, classes and
modules stay as they are, so that mocks, coverage and debuggers work.
"""

import copy
import io
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from peermr.engine.lifetimes.digests import LOCKS, can_be_pickled
from peermr.engine.lifetimes.per_worker import PerWorker
from peermr.job.loading import LoadedJob
from peermr.job.travel.modules import is_own_module, modules_since
from peermr.job.variables.generators import shared_generators
from peermr.job.variables.looking import attributes_of, globals_in, is_a
from peermr.job.variables.named import CACHED, CONTAINERS, Named, is_users

_UNSET = object()
_CODE = (type, FunctionType, ModuleType, CACHED, PerWorker, classmethod, staticmethod, property)
_HOLDERS = (*CONTAINERS, bytearray, MethodType, partial, SimpleNamespace, threading.local)
_PLAIN = (str, int, float, bytes, tuple, list, dict, set, bool, type(None))

Place = tuple[Any, str]  # a dict and a key, or another object and an attribute


@contextmanager
def on_copies(loaded: LoadedJob, shared: Iterable[object] = ()) -> Iterator[LoadedJob]:
    """The job, while it works on copies that are then thrown away. `shared` are not copied."""
    named = Named(loaded.job.functions(), loaded.params)
    places = list(_places_in(named))
    kept = [_UNSET, *shared_generators().values(), *shared]
    held = {name: getattr(loaded.job, name) for name in ("steps", "reader", "writer")}
    held, params, values = _copy((held, loaded.params, [_get(*each) for each in places]), kept)
    job = copy.copy(loaded.job)
    vars(job).update(held)
    with ExitStack() as undo:
        undo.callback(_forget_own_modules, set(sys.modules))
        for place, value in zip(places, values, strict=True):
            undo.callback(_set, *place, _get(*place))
            _set(*place, value)
        for cache in (each.value for each in named.variables if is_a(each.value, CACHED)):
            cache.cache_clear()
            undo.callback(cache.cache_clear)
        yield LoadedJob(job, params)


def _forget_own_modules(before: set[str]) -> None:
    """Forget the user's modules that a task has imported, whose variables got no copies."""
    for name, module in modules_since(before).items():
        if is_own_module(name, module):
            del sys.modules[name]
            parent, _, last = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(last, None)


def _copy(value: object, kept: list[object]) -> Any:
    pickler = _Pickler(file := io.BytesIO(), kept)
    pickler.dump(value)
    file.seek(0)
    unpickler = _Unpickler(file)
    unpickler.kept = pickler.kept
    return unpickler.load()


class _Pickler(pickle.Pickler):
    """Passes on as they are the code, the locks, the mocks, and what cannot be pickled whole."""

    def __init__(self, file: io.BytesIO, kept: Iterable[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.kept = {id(each): each for each in kept}
        mock = getattr(sys.modules.get("unittest.mock"), "NonCallableMock", type)
        self._kinds = (*_CODE, *LOCKS, mock)

    def persistent_id(self, value: object) -> int | None:
        if type(value) not in _PLAIN and (is_a(value, self._kinds) or not self._can_copy(value)):
            self.kept[id(value)] = value
        return id(value) if id(value) in self.kept else None

    def reducer_override(self, value: Any) -> Any:
        is_local = type(value) is threading.local
        return (threading.local, (), vars(value)) if is_local else NotImplemented

    def _can_copy(self, value: object) -> bool:
        """Whether to copy it. The user's object may be copied in part, a library's only whole."""
        if is_users(type(value)) or is_a(value, _HOLDERS):
            return type(value) is threading.local or can_be_pickled(value)
        try:
            _Trial(io.BytesIO(), ()).dump(value)
        except Exception:  # a class's own way of pickling may raise anything
            return False
        return True


class _Trial(_Pickler):
    def _can_copy(self, value: object) -> bool:
        return True


class _Unpickler(pickle.Unpickler):
    kept: dict[int, object]

    def persistent_load(self, number: int) -> object:
        return self.kept[number]


def _places_in(named: Named) -> Iterator[Place]:
    for function in named.functions:
        yield from ((function.__globals__, name) for name in globals_in(function.__code__))
        yield from ((cell, "cell_contents") for cell in function.__closure__ or ())
        yield from ((function, name) for name in ("__defaults__", "__kwdefaults__", "__dict__"))
    for owner in named.owners.values():
        yield from ((owner, name) for name in named.names if not name.startswith("__"))


def _get(holder: Any, name: str) -> object:
    if is_a(holder, dict | type | ModuleType):
        return (holder if type(holder) is dict else attributes_of(holder)).get(name, _UNSET)
    with suppress(ValueError):  # an empty cell
        return getattr(holder, name)
    return _UNSET


def _set(holder: Any, name: str, value: object) -> None:
    if _get(holder, name) is value:
        return
    if type(holder) is dict:
        holder.pop(name) if value is _UNSET else holder.update({name: value})
    else:
        delattr(holder, name) if value is _UNSET else setattr(holder, name, value)
