"""Importing a job file in a process of its own, for a client that is part of someone's program.

A job file runs in its own folder, and may print, seed, start an event loop or change the import
path. All of those belong to a whole process, and the caller's must stay as they are.
"""

import importlib.util
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal

from peermr.errors import InputError, Refused
from peermr.job.as_plan import plan_of
from peermr.job.environment import Environment
from peermr.job.sharing.stored import collected
from peermr.job.travel.helper import end_helpers, in_a_child
from peermr.job.travel.imports import Search, module_name, parse_file
from peermr.job.travel.job_file import imported_job
from peermr.job.travel.libraries import OF_THE_FORMATS, LeadingImports
from peermr.job.travel.modules import inside
from peermr.job.travel.opened_files import observing
from peermr.job.travel.packing import Packed, pack_job_file
from peermr.job.travel.params import PackedParams
from peermr.plan.plans import Plan
from peermr.storage.folders import pin_folder

_MAX_GLOBAL_BYTES = 32 << 20


def pack_job_file_apart(
    path: str | os.PathLike[str], params: PackedParams, environment: Environment
) -> tuple[Plan, Packed, Mapping[str, ModuleType]]:
    """The job's plan, its code, and the modules that its result may need. Raises Refused."""
    plan, packed, names = in_a_child(environment, _plan_and_pack, path, params)
    return plan, packed, _Definitions(os.path.abspath(path), params, environment, names)


class Preimport:
    """The libraries that a job file begins with, and the surroundings of their import."""

    def __init__(
        self, path: str, search_path: list[str], variables: dict[str, str], environment: Environment
    ) -> None:
        self.reseed: Callable[[], None] = lambda: None
        """Each fork must call this."""
        self._folder = (file := Path(path).resolve()).parent
        self._environment = environment
        self._modules: tuple[str, ...] = ()
        self._own: set[str] = set()
        with suppress(OSError, SyntaxError, ValueError, Refused), inside(self._folder):
            (search := Search(self._folder)).read_source(file, parse_file(file), "")
            (leading := LeadingImports(own := search.finish())).read_file(file, "")
            self._modules = tuple(name for name in leading.libraries() if name != OF_THE_FORMATS)
            self._own = {module_name(name).partition(".")[0] for name in own.beside | own.elsewhere}
        self._key = self._folder, search_path, variables, environment, self._modules

    def fits(self, needed: "Preimport") -> bool:
        return self._key == needed._key and not needed._own & sys.modules.keys()

    def run(self) -> Literal["shared", "not shared", "must be observed"]:
        """The last: they have used the job's files, which only the job's own import may find."""
        from peermr.job.shared_imports import import_for_forks

        if not self._modules or sys.platform != "linux":
            return "not shared"
        folder, is_shared = self._folder, False
        importing = import_for_forks(
            self._modules, self._environment, self._own, pin_folder(str(folder)), folder
        )
        # The job's own import meets the same error, and explains it.
        with (
            inside(folder),
            observing(str(folder)) as observed,
            suppress(Exception),
            importing as reseed,
        ):
            self.reseed, is_shared = reseed, True
        if any(observed.paths_in(str(folder))):
            return "must be observed"
        return "shared" if is_shared else "not shared"


class _Definitions(Mapping[str, ModuleType]):
    """The job's modules with their classes and functions, fetched only if a result needs one."""

    def __init__(
        self, path: str, params: PackedParams, environment: Environment, names: dict[str, bool]
    ) -> None:
        self._environment = environment
        self._path = path
        self._params = params
        self._stored = collected()  # the params' large values, which a later import needs too
        # A module from elsewhere that the caller can import is the caller's too.
        self._names = [name for name, is_beside in names.items() if is_beside or _is_missing(name)]

    def __getitem__(self, name: str) -> ModuleType:
        if name not in self._names:
            raise KeyError(name)
        return self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _modules(self) -> dict[str, ModuleType]:
        try:
            data = in_a_child(
                self._environment, _pickled_definitions, self._path, self._params, self._names
            )
        except Refused as error:
            raise InputError(f"the result holds classes of the job's, and {error}") from None
        finally:
            end_helpers()  # a result may be read after its cluster has closed
        modules = {name: ModuleType(name) for name in self._names}
        for name, definitions in pickle.loads(data).items():
            vars(modules[name]).update(definitions)
        return modules


def _is_missing(module: str) -> bool:
    top = module.partition(".")[0]
    return top not in sys.modules and importlib.util.find_spec(top) is None


def _plan_and_pack(path: str, params: PackedParams) -> tuple[Plan, Packed, dict[str, bool]]:
    with imported_job(path, params) as (job, _):
        names = dict.fromkeys(job.modules, True)
        for file in job.own_modules.elsewhere:
            if file.endswith(".py"):
                names[module_name(file)] = False
    return plan_of(job), pack_job_file(path, job), names


def _pickled_definitions(path: str, params: PackedParams, names: list[str]) -> bytes:
    from peermr.job.travel.pickled import JobPickler

    with imported_job(path, params):
        definitions: dict[str, dict[str, Any]] = {}
        for name in names:
            module = vars(importlib.import_module(name))
            definitions[name] = {}
            for key, value in list(module.items()):
                if isinstance(value, type | FunctionType):
                    definitions[name][key] = value
                # A model or a connection that some function uses must not keep the classes back.
                elif key[:2] != "__" and not _has_a_small_pickle(value):
                    del module[key]
        pickler = JobPickler(names)
        pickler.dump(definitions)
        return pickler.file.getvalue()


def _has_a_small_pickle(value: object) -> bool:
    import cloudpickle

    try:
        with mmap.mmap(-1, _MAX_GLOBAL_BYTES) as room:  # writing past its end raises
            cloudpickle.dump(value, room)
    except Exception:  # a class's own way of pickling may raise anything
        return False
    return True
