"""Telling when one task has left data behind that the next would yield again.

A job may gather a task's pairs in a global and yield them in `mapper_final`. With no `mapper_init`
that empties it, a worker's second task would yield the first one's pairs too. So a job is loaded
anew after a task that changed a variable which a final hook uses and its init hook does not. Other
globals last, so a model loads once.
"""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from peermr.job.definition import Job
from peermr.job.imports import names_in
from peermr.job.state.looking import (
    attributes_of,
    class_defines,
    classes_of,
    is_a,
    is_library_module,
)
from peermr.job.tracebacks import is_users_code

# What gathers a task's data starts out empty or as zeros, and so compresses to little. What is
# larger at loading is a table or a model.
_MAX_BYTES = 128 << 10
_PIECE_BYTES = 64 << 10
_DATA = (str, bytes, tuple, list, set, dict)
_NO_DATA = (ModuleType, type, BuiltinFunctionType, bool)  # a flag says that something was loaded
_IMMUTABLE = (int, float, str, bytes, tuple, frozenset)
_BUILT_IN = (None, "builtins")
_FUNCTIONS = (FunctionType, MethodType, partial, classmethod, staticmethod, property)

Getter = Callable[[], Any]
Variable = tuple[int, str]  # the id of what holds it, and its name


class Leftovers:
    def __init__(self, job: Job) -> None:
        self._watched: list[tuple[Getter, bool, bytes]] = []
        self.are_likely = False
        """As far as can be told before a task has run."""
        for step in job.steps:
            self._watch(step.mapper_init, step.mapper_final)
            self._watch(step.reducer_init, step.reducer_final)

    def _watch(self, init: object, final: object) -> None:
        reset = dict(_variables_of(init, set()))
        for variable, get in dict(_variables_of(final, set())).items():
            if variable in reset or is_a(value := get(), _NO_DATA):
                continue
            if before := small_pickle(value, _MAX_BYTES):
                self._watched.append((get, value is None, before))
                # Whoever wrote an init hook probably uses such a value as a constant.
                self.are_likely |= init is None or not is_a(value, _IMMUTABLE)

    def exist(self) -> bool:
        return any(
            _is_data(get()) if was_none else small_pickle(get(), _MAX_BYTES) != before
            for get, was_none, before in self._watched
        )


def _is_data(value: object) -> bool:
    """As opposed to a model or a connection that was made on first use."""
    is_container = is_a(value, _DATA) or class_defines(value, "__array__")
    return is_container or (value is not None and small_pickle(value, _MAX_BYTES) is not None)


def _variables_of(
    function: Any, seen: set[int], callers_owners: Iterable[object] = ()
) -> Iterator[tuple[Variable, Getter]]:
    """The lasting variables that a function names, or that the user's functions it calls do."""
    if id(function) in seen:
        return
    seen.add(id(function))
    if is_a(function, partial):
        yield (id(function), ""), lambda: (function.args, function.keywords)
        yield from _variables_of(function.func, seen)
        return
    plain = function
    if is_a(function, _FUNCTIONS):
        plain = getattr(function, "fget" if is_a(function, property) else "__func__", function)
    if type(plain) is not FunctionType or not is_users_code(plain.__code__.co_filename):
        return
    names = sorted(names_in(plain.__code__))
    found = {
        (id(plain.__globals__), name): partial(plain.__globals__.get, name)
        for name in names
        if name in plain.__globals__
    }
    found |= {(id(cell), ""): partial(_content, cell) for cell in plain.__closure__ or ()}
    # A method reaches its class through `self`, so the owners that its caller named count for it.
    bound = [function.__self__] if is_a(function, MethodType) else []
    named = [*bound, *(get() for get in found.values())]
    owners = [*callers_owners, *bound, *(owner for each in named for owner in _owners_in(each))]
    for owner in owners:
        attributes = attributes_of(owner)
        holder = id(owner if is_a(owner, type) else attributes)
        found |= {(holder, n): partial(attributes.get, n) for n in names if n in attributes}
    for variable, get in found.items():
        if is_a(get(), _FUNCTIONS):
            yield from _variables_of(get(), seen, owners)
        else:
            yield variable, get


def _owners_in(value: object) -> Iterable[object]:
    """The module or the classes whose attributes a pickle of this value would leave out."""
    if is_a(value, ModuleType):
        return [] if is_library_module(value) else [value]
    classes = classes_of(value)
    return [each for each in classes if attributes_of(each).get("__module__") not in _BUILT_IN]


def _content(cell: Any) -> Any:
    with suppress(ValueError):  # it has no value yet
        return cell.cell_contents


class _SmallFile:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._compressor = zlib.compressobj(1)
        self._content = bytearray()

    def write(self, data: Any, /) -> None:
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), _PIECE_BYTES):
            self._content += self._compressor.compress(view[start : start + _PIECE_BYTES])
            if len(self._content) > self._most_bytes:
                raise OverflowError

    def finish(self) -> bytes:
        return bytes(self._content) + self._compressor.flush()


def small_pickle(value: object, most_bytes: int) -> bytes | None:
    """Compressed. None if it is larger, which takes no longer to find out, or cannot be made."""
    import cloudpickle

    file = _SmallFile(most_bytes)
    try:
        cloudpickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    except Exception:  # a class's own way of pickling may raise anything
        return None
    return file.finish()
