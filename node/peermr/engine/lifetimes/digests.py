"""A digest of a function with all that it uses, or of arguments, that two loads of a job share."""

import builtins
import copyreg
import gc
import hashlib
import io
import pickle
import threading
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from peermr.job.task_context import task
from peermr.job.tracebacks import is_users_code
from peermr.job.variables.looking import (
    attributes_of,
    classes_of,
    codes_in,
    globals_in,
    is_a,
    names_in,
)
from peermr.job.variables.named import CACHED, is_users

LOCKS = (type(threading.Lock()), type(threading.RLock()))
_PATH_LENGTH = 4096
_WRAPPERS = (classmethod, staticmethod, property)


class Digest(pickle.Pickler):
    """A value's digest. The user's code counts by its content, and a library's by its name.

    What cannot be pickled, such as a connection, is the same only as itself.
    """

    def __init__(self, value: object) -> None:
        digest = hashlib.sha256()
        super().__init__(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
        self.held: list[object] = []  # those that count by their id, which must stay theirs
        self.has_classes = False  # of the user's
        self.imports: set[str] = set()  # what the user's functions may import as they run
        self.texts: list[str] = []  # the paths, and the strings that those functions name
        self.per_workers: list[Any] = []
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []
        try:
            self.dump(value)
            names = None
            while names != (names := (len(self._names), len(self._modules))):
                self.dump([self._used_in(attributes_of(each)) for each in self._modules])
            self.dump(task().params if "params" in self._names else None)
        except (pickle.PicklingError, RecursionError, RuntimeError):
            self.held.append(value)
            digest.update(b"%d" % id(value))
        self.clear_memo()
        self.bytes = digest.digest()

    def reducer_override(self, value: Any) -> Any:
        content = self._content_of(value)
        # As state, and not as an argument, the content may lead back to the value.
        return NotImplemented if content is None else (io.BytesIO, (), content)

    def _content_of(self, value: Any) -> object:
        if type(value) is CodeType:
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, shape
        if type(value) is FunctionType:
            code, cells = value.__code__, gc.get_referents(*value.__closure__ or ())
            if not is_users_code(code.co_filename):
                return value.__module__, value.__qualname__, code.co_name, cells
            self._names |= names_in(code)
            names = sorted(value.__globals__.keys() & globals_in(code))
            used = {name: value.__globals__[name] for name in names}
            constants = [each for inner in codes_in(code) for each in inner.co_consts]
            named = (*constants, *used.values(), *cells, *(value.__defaults__ or ()))
            self.texts += (texts := [s for s in named if type(s) is str and len(s) < _PATH_LENGTH])
            imports = [*(globals_in(code) - used.keys() - vars(builtins).keys())]
            imports += texts if {"import_module", "__import__"} & names_in(code) else ()
            self.imports.update(part for name in imports for part in name.split("."))
            return code, used, cells, value.__defaults__, value.__kwdefaults__
        if is_a(value, ModuleType):
            self._modules += [value] * is_users(value)
            return (attributes_of(value).get("__name__"),)
        if is_a(value, type):
            if value is io.BytesIO or not is_users(value):
                return None if value is io.BytesIO else (value.__module__, value.__qualname__)
            self.has_classes = True
            own = {k: v for k, v in attributes_of(value).items() if _is_written(k, v)}
            return value.__qualname__, classes_of(value)[1:], own
        if is_a(value, PurePath):
            self.texts.append(str(value))
        elif type(value).__name__ == "PerWorker":
            self.per_workers.append(value)
        if is_a(value, CACHED):
            return (value.__wrapped__,)
        if is_a(value, _WRAPPERS):
            return [each for each in gc.get_referents(value) if callable(each)]
        if type(value) is MappingProxyType:
            return gc.get_referents(value)
        if is_a(value, (*LOCKS, threading.local)):
            return (type(value).__name__,)
        if not can_be_pickled(value):
            self.held.append(value)
            return (id(value),)
        return None

    def _used_in(self, attributes: Any) -> dict[str, object]:
        return {name: attributes[name] for name in sorted(self._names & attributes.keys())}


def _is_written(name: str, value: object) -> bool:
    """Whether a class's attribute is its author's. Python's own may change as the class is used."""
    is_method = is_a(value, (FunctionType, *_WRAPPERS)) and not name.startswith("__annotate")
    return is_method or not name.startswith(("__", "_abc_"))


def can_be_pickled(value: object) -> bool:
    """Whether the object itself can be pickled, whatever it holds."""
    try:
        return type(value) in copyreg.dispatch_table or bool(value.__reduce_ex__(5))
    except Exception:  # a class's own way of pickling may raise anything
        return False
