"""Noticing that a job has assigned to an attribute of a library's module or class."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from peermr.job.tracebacks import is_users_code
from peermr.job.travel.modules import is_own_module
from peermr.job.variables.looking import attributes_of, is_a

_HEAP_TYPE = 1 << 9  # only such a class can be assigned to
_UNSET = object()
_OF_THE_WORKER = ("peermr", "peermr_protocol", "__main__", "sys")  # see also settings.py
_SEARCHED_BYTES = 16 << 10  # in a longer source, finding the names takes longer than it saves


class Patches:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._holders: dict[int, tuple[Mapping[str, Any], dict[str, Any]]] = {}  # each with a copy
        self._by_name = defaultdict[bytes, set[int]](set)

    def add_new_modules(self) -> None:
        for name in sys.modules.keys() - self._seen:
            module = sys.modules.get(name)
            if name.partition(".")[0] in _OF_THE_WORKER:
                self._seen.add(name)
            elif is_a(module, ModuleType) and not is_own_module(name, module):
                self._seen.add(name)
                self._add(name.rpartition(".")[2], module)
                for key, value in list(attributes_of(module).items()):
                    if is_a(value, type) and value.__flags__ & _HEAP_TYPE:
                        self._add(key, value)

    def has_any(self, source: bytes) -> bool:
        """Whether an attribute has changed that the job names, or that now holds its code."""
        names = filter(
            source.__contains__ if len(source) < _SEARCHED_BYTES else None, self._by_name
        )
        for number in set[int]().union(*map(self._by_name.__getitem__, names)):
            attributes, copy = self._holders[number]
            for name, value, is_new in _take_changes(attributes, copy):
                if type(value) is FunctionType and is_users_code(value.__code__.co_filename):
                    return True
                # Python and lazy packages add what the job only reads.
                is_lazy = name.startswith("__") or is_a(value, ModuleType) or "__getattr__" in copy
                if not (is_new and is_lazy) and _is_named(name, source):
                    return True
        return False

    def _add(self, name: str, holder: object) -> None:
        self._by_name[_encoded(name)].add(id(holder))
        if id(holder) not in self._holders:
            self._holders[id(holder)] = attributes_of(holder), dict(attributes_of(holder))


of_this_process = Patches()  # a fork server fills it once for all its workers


def has_stand_in(before: Mapping[str, object], source: bytes) -> bool:
    """Whether the job has put something that no import made into `sys.modules`."""
    return any(
        attributes_of(module).get("__spec__") is None and _is_named(name, source)
        for name, module in list(sys.modules.items())
        if before.get(name, _UNSET) is not module
    )


def _take_changes(
    attributes: Mapping[str, Any], copy: dict[str, Any]
) -> Iterator[tuple[str, object, bool]]:
    with suppress(Exception):  # a new value's own way of comparing may raise anything
        if attributes == copy:
            return
    before = copy.copy()
    copy.clear()
    copy.update(attributes)
    for name in before.keys() | copy.keys():
        if (value := copy.get(name, _UNSET)) is not before.get(name, _UNSET):
            yield str(name), value, name not in before


def _is_named(name: str, source: bytes) -> bool:
    """Whether a word of the source begins with the name. In a pickle, a letter may follow it."""
    return bool(re.search(rb"(?<![A-Za-z_])" + re.escape(_encoded(name)), source))


def _encoded(name: object) -> bytes:
    return str(name).encode(errors="replace")
