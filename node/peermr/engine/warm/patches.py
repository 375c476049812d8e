"""Noticing that a job has assigned to an attribute of a library's module or class."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from peermr.job.tracebacks import is_users_code
from peermr.job.travel.modules import is_own_module
from peermr.job.variables.looking import attributes_of, is_a

_HEAP_TYPE = 1 << 9  # only such a class can be assigned to
_UNSET = object()
_OF_THE_WORKER = ("peermr", "peermr_protocol", "__main__", "sys")  # see also settings.py


class Patches:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._holders: dict[int, tuple[Mapping[str, Any], dict[str, Any]]] = {}  # and a copy

    def add_new_modules(self) -> None:
        for name in sys.modules.keys() - self._seen:
            module = sys.modules.get(name)
            if name.partition(".")[0] in _OF_THE_WORKER:
                self._seen.add(name)
            elif is_a(module, ModuleType) and not is_own_module(name, module):
                self._seen.add(name)
                values = list(attributes_of(module).values())
                classes = (each for each in values if is_a(each, type))
                for each in (module, *(each for each in classes if each.__flags__ & _HEAP_TYPE)):
                    if id(each) not in self._holders:
                        self._holders[id(each)] = attributes_of(each), dict(attributes_of(each))

    def has_any(self, sources: Iterable[bytes]) -> bool:
        """Libraries assign too, so a change counts if it is to a name in the job or to its code."""
        names: set[bytes] = set()
        for attributes, copy in self._holders.values():
            with suppress(Exception):  # a new value's own way of comparing may raise anything
                if attributes == copy:
                    continue
            now = dict(attributes)
            for name in now.keys() | copy.keys():
                if (value := now.get(name, _UNSET)) is not copy.get(name, _UNSET):
                    if type(value) is FunctionType and is_users_code(value.__code__.co_filename):
                        return True
                    if name in copy:
                        names.add(str(name).encode(errors="replace"))
            copy.clear()
            copy.update(now)
        return any(name in source for source in sources for name in names)
