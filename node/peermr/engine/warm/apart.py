"""Importing a job file in a process of its own, for a client that is part of someone's program.

A job file runs in its own folder, and may print, seed, start an event loop or change the import
path. All of those belong to a whole process, and the caller's must stay as they are.
"""

import importlib.util
import mmap
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from peermr.engine.lifetimes.lasting import as_a_new_worker
from peermr.engine.lifetimes.randomness import Generators
from peermr.engine.warm import process
from peermr.engine.warm.helper import NeedsNewProcess, end_helpers, in_a_child
from peermr.engine.warm.origins import source_of
from peermr.errors import InputError, Refused
from peermr.job.as_plan import plan_of
from peermr.job.environment import Environment
from peermr.job.sharing.stored import collected
from peermr.job.travel.imports import module_name
from peermr.job.travel.job_file import imported_job
from peermr.job.travel.named_modules import naming_modules, note_modules
from peermr.job.travel.packing import Packed, pack_job_file
from peermr.job.travel.params import PackedParams
from peermr.plan.plans import Plan
from peermr_protocol.records.spec import Packages

_MAX_GLOBAL_BYTES = 32 << 20

Seeds = dict[str, int]

_observed: set[object] = set()  # in this process's imports: files, and seeds that libraries set


def pack_job_file_apart(
    path: str | os.PathLike[str],
    params: PackedParams,
    environment: Environment,
    seeds: Seeds,
    packages: Packages | None,
    site: str,
) -> tuple[Plan, Packed, Mapping[str, ModuleType], Seeds]:
    """Its plan, its code, the modules that its result may need, and the seeds of its libraries."""
    found = in_a_child(environment, _plan_and_pack, path, params, seeds, site=site)
    plan, packed, names, seeds, named = found
    note_modules(named)
    definitions = _Definitions(os.path.abspath(path), params, environment, packages, names)
    return plan, packed, definitions, seeds


class _Definitions(Mapping[str, ModuleType]):
    """The job's modules with their classes and functions, fetched only if a result needs one."""

    def __init__(
        self,
        path: str,
        params: PackedParams,
        environment: Environment,
        packages: Packages | None,
        names: dict[str, bool],
    ) -> None:
        self._environment = environment
        self._packages = packages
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
        from peermr.packages.on_client import borrow, site_for

        arguments = self._path, self._params, self._names
        try:
            with site_for(self._packages) as site:
                data, named = in_a_child(
                    self._environment, _pickled_definitions, *arguments, site=site
                )
            for name in named:
                borrow(self._packages, name)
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


def _plan_and_pack(
    path: str, params: PackedParams, seeds: Seeds
) -> tuple[Plan, Packed, dict[str, bool], Seeds, set[str]]:
    generators = Generators()
    with (
        naming_modules() as named,
        as_a_new_worker(),
        generators.seeded(seeds),
        imported_job(path, params) as (job, _),
    ):
        names = dict.fromkeys(job.modules, True)
        for file in job.own_modules.elsewhere:
            if file.endswith(".py"):
                names[module_name(file)] = False
    # A library may read a file or set a seed only once, and a later job would then lack it.
    files = filter(os.path.isfile, job.own_modules.opened.values())
    if not _observed <= (found := {*files, *generators.library_seeds}):
        raise NeedsNewProcess
    _observed.update(found)
    code, large_files = pack_job_file(path, job)
    assert process.current is not None
    process.current.has_run(source_of(code))
    return plan_of(job), (code, large_files), names, generators.library_seeds, named


def _pickled_definitions(
    path: str, params: PackedParams, names: list[str]
) -> tuple[bytes, set[str]]:
    from peermr.job.travel.pickled import JobPickler

    with as_a_new_worker(), imported_job(path, params):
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
        with naming_modules() as named:
            pickler.dump(definitions)
        return pickler.file.getvalue(), named


def _has_a_small_pickle(value: object) -> bool:
    import cloudpickle

    try:
        with mmap.mmap(-1, _MAX_GLOBAL_BYTES) as room:  # writing past its end raises
            cloudpickle.dump(value, room)
    except Exception:  # a class's own way of pickling may raise anything
        return False
    return True
