"""Importing a job file in a process of its own, for a client that is part of someone's program.

A job file runs in its own folder, and may print, seed, start an event loop or change the import
path. All of those belong to a whole process, and the caller's must stay as they are.
"""

import copy
import importlib.util
import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from peermr.errors import InputError, Refused
from peermr.job.definition import Job, is_async
from peermr.job.packing import imported_job
from peermr.job.params import PackedParams

_CHILD = "import sys, peermr.job.apart as a; a.child_main(int(sys.argv[1]))"
_MAX_GLOBAL_BYTES = 16 << 20


def load_job_file_apart(path: str | os.PathLike[str], params: PackedParams) -> Job:
    """The job's settings, with a stand-in for each function. Raises Refused."""
    outline: tuple[Job, dict[str, bool]] = _in_a_child(_outline, path, params)
    job, names = outline
    job.modules = _Definitions(os.path.abspath(path), params, names)
    return job


class _Definitions(Mapping[str, ModuleType]):
    """The job's modules with their classes and functions, fetched only if a result needs one."""

    def __init__(self, path: str, params: PackedParams, names: dict[str, bool]) -> None:
        self._path = path
        self._params = params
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
            data = _in_a_child(_pickled_definitions, self._path, self._params, self._names)
        except Refused as error:
            raise InputError(f"the result holds classes of the job's, and {error}") from None
        modules = {name: ModuleType(name) for name in self._names}
        for name, definitions in pickle.loads(data).items():
            vars(modules[name]).update(definitions)
        return modules


def _is_missing(module: str) -> bool:
    top = module.partition(".")[0]
    return top not in sys.modules and importlib.util.find_spec(top) is None


def _in_a_child(function: Callable[..., Any], path: str | os.PathLike[str], *arguments: Any) -> Any:
    search_path = [os.path.abspath(entry) for entry in sys.path]
    # Files and not pipes, which a process that the job starts could hold open.
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as printed:
        status = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, str(answer.fileno())],
            input=pickle.dumps((search_path, function, (os.fspath(path), *arguments))),
            stdout=printed,
            stderr=printed,
            pass_fds=[answer.fileno()],
        ).returncode
        printed.seek(0)
        if text := printed.read().decode(errors="backslashreplace"):
            print(text, end="", file=sys.stderr)
        answer.seek(0)
        if not answer.peek(1):
            raise Refused(f"cannot load {path}: its process ended early, with status {status}")
        outcome = pickle.load(answer)
    if isinstance(outcome, Refused):
        raise outcome
    return outcome


def child_main(answer_fd: int) -> None:
    sys.path[:], function, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments)
    except Refused as error:
        outcome = error
    data = pickle.dumps(outcome)
    with open(answer_fd, "wb") as answer:
        answer.write(data)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # the job may have started threads that never end


def _outline(path: str, params: PackedParams) -> tuple[Job, dict[str, bool]]:
    with imported_job(path, params) as (job, _):
        names = dict.fromkeys(job.modules, True)
        for file in job.own_modules.elsewhere:
            if file.endswith(".py"):
                names[file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")] = False
    outline = _without_functions(job)
    outline.steps, outline.modules = tuple(map(_without_functions, job.steps)), {}
    return outline, names


def _without_functions(holder: Any) -> Any:
    bare = copy.copy(holder)
    vars(bare).update(
        {name: _stand_in(value) for name, value in vars(holder).items() if callable(value)}
    )
    return bare


def _stand_in(function: object) -> object:
    """Planning calls no function, but asks what kind each is."""
    if inspect.isasyncgenfunction(function):
        return _async_generator
    if inspect.isgeneratorfunction(function):
        return _generator
    return _coroutine if is_async(function) else _plain


def _plain() -> None: ...


async def _coroutine() -> None: ...


def _generator() -> Iterator[None]:
    yield


async def _async_generator() -> AsyncIterator[None]:
    yield


def _pickled_definitions(path: str, params: PackedParams, names: list[str]) -> bytes:
    from peermr.job.pickled import JobPickler
    from peermr.job.state.leftovers import small_pickle

    with imported_job(path, params):
        definitions: dict[str, dict[str, Any]] = {}
        for name in names:
            module = vars(importlib.import_module(name))
            definitions[name] = {}
            for key, value in list(module.items()):
                if isinstance(value, type | FunctionType):
                    definitions[name][key] = value
                # A model or a connection that some function uses must not keep the classes back.
                elif key[:2] != "__" and small_pickle(value, _MAX_GLOBAL_BYTES) is None:
                    del module[key]
        pickler = JobPickler(names)
        pickler.dump(definitions)
        return pickler.file.getvalue()
