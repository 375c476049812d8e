"""Telling quickly whether a function, a class or a module would still be pickled as it was.

To pickle a function takes a hundred times as long as a light call does. But what it is made of
is mostly never changed in place: code, modules, numbers and strings. For those it is enough to
see that each name still has the same object. Only the rest, such as a list, is pickled again.
"""

import ctypes
import functools
import gc
import os
import pickle
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from operator import is_
from pathlib import Path
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any, NewType

import cloudpickle
from zlib_ng import zlib_ng

from peermr.job.sharing.process_objects import is_perishable
from peermr.job.travel.changed_settings import settings_in
from peermr.job.travel.class_names import has_its_name
from peermr.job.travel.imports import Search, module_name, parse_file
from peermr.job.travel.modules import is_own_module
from peermr.job.travel.pickled import settle_annotations
from peermr.job.variables.generators import generator_kind
from peermr.job.variables.looking import globals_in, is_a

_CACHED = type(functools.cache(len))
DEFINITIONS = (type, FunctionType, ModuleType, _CACHED, NewType)
"""The kinds of object that are pickled by value if they are the user's, and else by name."""

_NEVER_CHANGING = frozenset((int, float, complex, bool, type(None), str, bytes, range, re.Pattern))
_RECORDS = re.compile(
    r"_abc_impl|_(value2)?member_\w+_|__(dataclass|attrs|pydantic)_\w+__"
    r"|__(annotations|builtins|dict|loader|orig_bases|parameters|spec|weakref)__"
)
"""What Python and libraries note in a class or a module. It changes only along with the rest."""
_TABLE_ITEMS = 100
_VERSION_OFFSET = object.__basicsize__ + 8  # of a dict's `ma_version_tag`


def is_own(definition: Any) -> bool:
    """Whether it is the user's, and so must travel. The module `__main__` itself does not."""
    if is_a(definition, ModuleType):
        return _is_own_module(definition.__name__, definition)
    name = getattr(definition, "__module__", None) or ""
    module = sys.modules.get(name)
    return module is None or name == "__main__" or _is_own_module(name, module)


_is_own_module = functools.lru_cache(maxsize=4096)(is_own_module)


class Snapshot:
    """A definition and all that it leads to, as they were at one time."""

    def __init__(self, definition: object) -> None:
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []  # one for each of those
        self._holders: list[object] = []  # all that these refer to is compared
        self._keyed: list[Iterable[str]] = []  # dicts among those, which do not refer to their keys
        self._mutable: list[object] = []
        self._tables: list[ctypes.c_uint64] = []  # the versions of large dicts
        self._sources: list[Path] = []
        self._unsearched: list[FunctionType] = []
        self._seen: dict[int, object] = {}
        self._unread: list[object] = []
        self._content: list[bytes | int] | None = None
        self.seconds = 0.0
        """About how long `is_current` takes, for the content of lists, arrays and the like."""
        self.is_perishable = False
        """Whether it leads to a writable memmap or a manager's proxy."""
        self._take(definition)
        with suppress(Exception):  # it cannot be pickled then, and is never current
            self._read_all()
            self.is_perishable = any(map(is_perishable, self._mutable))
            started = time.thread_time()
            self._content = _content_of(self._mutable, [])
            self.seconds = time.thread_time() - started
        self._objects, self._stamps = self._objects_now(), self._stamps_now()

    def is_current(self) -> bool:
        objects = self._objects_now()
        if len(objects) != len(self._objects) or not all(map(is_, objects, self._objects)):
            return False
        if (self._sources or self._tables) and self._stamps_now() != self._stamps:
            return False
        if not self._mutable:
            return self._content is not None
        try:
            return _content_of(self._mutable, []) == self._content
        except Exception:  # a class's own way of pickling may raise anything
            return False

    def _objects_now(self) -> list[object]:
        named = map(dict.get, self._namespaces, self._names)
        return [*named, *gc.get_referents(*self._holders), *chain(*self._keyed)]

    def _stamps_now(self) -> list[object] | None:
        with suppress(OSError):
            files = ((each.st_mtime_ns, each.st_size) for each in map(os.stat, self._sources))
            return [*files, *(version.value for version in self._tables)]
        return None

    def _read_all(self) -> None:
        looked_into = 0
        while self._unread or self._unsearched or looked_into < len(self._mutable):
            if self._unread:
                self._read(self._unread.pop())
            elif self._unsearched:
                self._read_imports()
            else:
                _content_of(self._mutable[looked_into:], inside := list[object]())
                looked_into = len(self._mutable)
                self._take_all(inside)

    def _take(self, value: Any) -> None:
        if type(value) not in _NEVER_CHANGING and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._unread.append(value)

    def _take_all(self, values: Iterable[object]) -> None:
        for each in values:
            self._take(each)

    def _read(self, value: Any) -> None:
        kind = type(value)
        if is_a(value, DEFINITIONS) and is_own(value):
            self._watch_its_name(value)
        if kind is tuple or kind is frozenset:
            if not _NEVER_CHANGING.issuperset(map(type, value)):
                self._take_all(value)
        elif kind is dict and _is_a_table(value):
            self._tables.append(ctypes.c_uint64.from_address(id(value) + _VERSION_OFFSET))
        elif kind is FunctionType:
            if is_own(value) or not has_its_name(value):
                self._read_function(value)
        elif kind is _CACHED:
            if is_own(value) or not has_its_name(value):
                self._take(value.__wrapped__)
        elif kind is staticmethod or kind is classmethod:
            self._take(value.__func__)
        elif kind is property:
            self._take_all((value.fget, value.fset, value.fdel))
        elif kind is functools.cached_property:
            self._take(value.func)
        elif is_a(value, type | ModuleType):
            if is_own(value):
                self._read_namespace(value)
        elif not (kind is BuiltinFunctionType and is_a(value.__self__, ModuleType)):
            self._mutable.append(value)

    def _read_function(self, function: FunctionType) -> None:
        attributes = vars(function)
        if function.__code__.co_filename == functools.__file__ and "registry" in attributes:
            self._holders += gc.get_referents(registry := attributes["registry"])
            self._take_all(registry.values())  # of `singledispatch`, whose closure is a cache
            return
        settle_annotations(function)  # or to pickle it would change it
        cells: tuple[CellType, ...] = function.__closure__ or ()
        keywords = function.__kwdefaults__ or {}
        self._holders += (function, attributes, keywords, *cells)
        self._keyed += filter(None, (attributes, keywords))
        self._take_all([function.__defaults__, *attributes.values(), *keywords.values()])
        self._take_all(gc.get_referents(*cells))
        for name in globals_in(function.__code__):
            self._take(self._watch_name(function.__globals__, name))
        self._unsearched.append(function)

    def _read_namespace(self, holder: Any) -> None:
        names = vars(holder)
        self._holders += [names] if type(names) is dict else gc.get_referents(names)
        self._keyed.append(names)
        for name, value in list(names.items()):
            if is_a(value, FunctionType | classmethod) or not _RECORDS.fullmatch(name):
                self._take(value)
        if is_a(holder, type):
            self._holders.append(holder)  # for its bases
            self._take_all((*holder.__bases__, type(holder)))

    def _read_imports(self) -> None:
        """Watch the source and the settings of the user's modules that the functions import."""
        search = Search(Path(os.path.abspath(sys.path[0])))
        while self._unsearched:
            search.read_function(self._unsearched.pop())
        found = search.finish()
        for name, file in (found.beside | found.elsewhere).items():
            self._sources.append(file)
            if module := self._watch_name(sys.modules, module_name(name)):
                with suppress(OSError, SyntaxError, ValueError):
                    for setting, _ in settings_in(parse_file(file)):
                        value = self._watch_name(vars(module), setting)
                        with suppress(Exception):  # such as a connection, which does not travel
                            _content_of([value], [])
                            self._take(value)

    def _watch_its_name(self, definition: Any) -> None:
        """Watch what its name stands for, since a notebook may give that to another object."""
        if (is_named := has_its_name(definition)) or is_a(definition, type):
            name = definition.__qualname__.partition(".")[0] if is_named else definition.__name__
            self._watch_name(getattr(sys.modules.get(definition.__module__), "__dict__", {}), name)

    def _watch_name(self, namespace: dict[str, Any], name: str) -> Any:
        self._namespaces.append(namespace)
        self._names.append(name)
        return namespace.get(name)


def _is_a_table(items: dict[Any, Any]) -> bool:
    """Whether it is a large dict whose version number (PEP 509) tells of every change to it.

    Only ctypes can read that number. To compare the items instead would cost each `submit` 10 ms
    for 100,000 of them. Python 3.14 has no such number, and there they are pickled, as a list is.
    """
    return (
        sys.version_info < (3, 14)
        and len(items) >= _TABLE_ITEMS
        and _NEVER_CHANGING.issuperset(map(type, chain(items, items.values())))
    )


class _ContentPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes an array as its checksum, and a definition or what is perishable as its identity."""

    def __init__(self, definitions: list[object]) -> None:
        self.content: list[bytes | int] = []
        self._definitions = definitions
        super().__init__(_File(self.content), 5, buffer_callback=_File(self.content).add_checksum)

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        if is_a(value, DEFINITIONS) or is_perishable(value):
            self._definitions.append(value)
        elif not generator_kind(type(value)):  # whose state no worker uses
            return NotImplemented
        return int, (id(value),)


class _File:
    def __init__(self, content: list[bytes | int]) -> None:
        self._content = content

    def write(self, data: bytes | bytearray) -> None:
        self._content.append(bytes(data))

    def add_checksum(self, buffer: pickle.PickleBuffer) -> None:
        self._content.append(zlib_ng.crc32(buffer.raw()))


def _content_of(values: list[object], definitions: list[object]) -> list[bytes | int]:
    """Pieces that are equal if the values pickle alike. It adds the definitions they hold."""
    if not values:
        return []
    pickler = _ContentPickler(definitions)
    pickle.Pickler.dump(pickler, values)
    return pickler.content
