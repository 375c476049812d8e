"""Hashes of pickled params and functions, which two runs of one script share."""

import hashlib
from types import CodeType
from typing import Any, TypeVar

from peermr.job.definition import Job, is_dataset
from peermr.job.operations.origins import Origin
from peermr.job.travel.modules import own_module_names
from peermr.job.travel.pickled import UNPICKLABLE, JobPickler
from peermr.job.travel.pickled_code import contents_of
from peermr.storage.files import unique_name

FUNCTIONS = "an operation, or a value that the functions use,"
_PLAIN = frozenset((int, float, bool, type(None)))


class _Hash:
    """A file that keeps only the hash of what is written to it."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.write = self.hash.update


class _LastingPickler(JobPickler):
    """Pickles all that travels, less what differs by chance between two processes.

    That is the order of a set, whether equal strings are one object, the ids that cloudpickle gives
    to classes, and where in its file a function stands.
    """

    def __init__(self, modules: set[str], outer: tuple[int, ...] = ()) -> None:
        self._hash, self._own, self._outer = _Hash(), modules, outer
        super().__init__(modules, {}, self._hash)
        self._ids: set[str] = set()

    def digest(self, value: object) -> str:
        self.dump(value)
        return self._hash.hash.hexdigest()[:20]

    def persistent_id(self, value: Any) -> object:
        kind = type(value)
        if kind is str:
            return b"" if value in self._ids else b"s" + value.encode(errors="surrogatepass")
        if kind is set or kind is frozenset:
            if id(value) in self._outer:  # one of its members leads back to it
                return self._outer.index(id(value))
            members = [self._member(each, value) for each in value]
            has_lasting_order = all(type(each) is int for each in value)
            return [kind.__name__, members if has_lasting_order else sorted(members)]
        return 0 if kind is Origin else None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            shape = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            body = value.co_code.hex(), value.co_exceptiontable.hex(), value.co_flags
            return list, ([ascii((names, shape, body)), *map(_unshared, value.co_consts)],)
        if type(value) is TypeVar:  # which has an id too
            return list, ([value.__name__, value.__bound__, *value.__constraints__],)
        reduced = super().reducer_override(value)
        self._ids.update(each.decode() for each in self.class_ids[len(self._ids) :])
        return reduced

    def _member(self, member: object, of: object) -> str:
        if type(member) in _PLAIN or type(member) in (str, bytes):
            return ascii(member)
        return _LastingPickler(self._own, (*self._outer, id(of))).digest(member)

    def _meet(self, value: Any, met: object) -> None:
        """Nothing is stored apart, and no generator is drawn from."""


def _unshared(constant: object) -> object:
    """The compiler makes one object of equal constants, and a `.pyc` file may make several."""
    if type(constant) is bytes:
        return ["bytes", constant.hex()]
    return ["tuple", *map(_unshared, constant)] if type(constant) is tuple else constant


def of_param(value: object, *, for_job_file: bool) -> str:
    return _digest(_LastingPickler(set() if for_job_file else own_module_names()), value)


def of_functions(job: Job) -> dict[str, str]:
    """Hashes of a job's code: one of all of it, and one for each function to name a change."""
    pickler = _LastingPickler(own_module_names())
    classes = sorted(job.classes, key=lambda each: (each.__module__, each.__qualname__))
    found = {FUNCTIONS: _digest(pickler, (contents_of(job), classes, is_dataset(job)))}
    for function in pickler.functions:
        name = function.__qualname__.rpartition("<locals>.")[2]
        name = "a lambda" if name == "<lambda>" else f"the function {name}"
        found[name] = _digest(_LastingPickler(set()), (found.get(name), function.__code__))
    return found


def _digest(pickler: _LastingPickler, value: object) -> str:
    try:
        return pickler.digest(value)
    except UNPICKLABLE:  # it is nested too deeply, say, and then never counts as the same
        return unique_name()
