"""Pickling a param, and loading it in a worker."""

import os
import sys
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

from peermr.errors import Refused
from peermr.job.sharing.stored import is_collecting
from peermr.job.travel.modules import own_module_names
from peermr.job.travel.pickled import UNPICKLABLE, JobPickler, Met
from peermr.job.travel.pickled_code import put_in_their_modules, unpickler_of
from peermr.stored_pickles import StoredUnpickler


class NotDefinedYet(Exception):
    """A param's class is one of the job file's, which has not run that far."""


class _ParamPickler(JobPickler):
    """For a job file, whose own modules travel: its params must be of the classes that it sees."""

    def __init__(self, job_file: str | os.PathLike[str], met: Met | None) -> None:
        super().__init__((), met)
        self._job_file = os.path.realpath(job_file)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type | FunctionType) and "<" not in value.__qualname__:
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if file is not None and os.path.realpath(file) == self._job_file:
                return value.__qualname__
        return None


def pickle_param(name: str, value: object, job_file: str | os.PathLike[str] | None) -> bytes:
    met: Met | None = {} if is_collecting() else None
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
    put_in_their_modules(definitions)
    return value
