"""Importing a job file in a process of its own, for a client that is part of someone's program.

A job file runs in its own folder, and may print, seed, start an event loop or change the import
path. All of those belong to a whole process, and the caller's must stay as they are.
Starting Python takes longer than a small job does, so a helper stays, and has a child waiting.
"""

import atexit
import gc
import importlib.util
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import FunctionType, ModuleType
from typing import IO, Any, NoReturn

from peermr.errors import InputError, Refused
from peermr.job.as_plan import plan_of
from peermr.job.environment import Environment, SecretFilter, applied
from peermr.job.travel.imports import module_name
from peermr.job.travel.job_file import imported_job
from peermr.job.travel.packing import Packed, pack_job_file
from peermr.job.travel.params import PackedParams
from peermr.plan.plans import Plan

_HELPER = "import peermr.job.travel.apart as a; a.helper_main()"
_ASKED = b"?"  # a child that ends without it got no request, and must cause no reply
_MAX_GLOBAL_BYTES = 32 << 20

_idle_helpers: list[subprocess.Popen[bytes]] = []
os.register_at_fork(after_in_child=_idle_helpers.clear)


def pack_job_file_apart(
    path: str | os.PathLike[str], params: PackedParams, environment: Environment
) -> tuple[Plan, Packed, Mapping[str, ModuleType]]:
    """The job's plan, its code, and the modules that its result may need. Raises Refused."""
    plan, packed, names = _in_a_child(environment, _plan_and_pack, path, params)
    return plan, packed, _Definitions(os.path.abspath(path), params, environment, names)


class _Definitions(Mapping[str, ModuleType]):
    """The job's modules with their classes and functions, fetched only if a result needs one."""

    def __init__(
        self, path: str, params: PackedParams, environment: Environment, names: dict[str, bool]
    ) -> None:
        self._environment = environment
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
            data = _in_a_child(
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


@atexit.register
def end_helpers() -> None:
    with suppress(IndexError):
        while True:
            _end(_idle_helpers.pop())


def _end(helper: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), helper:  # leaving closes its pipes, and waits for it
        os.killpg(helper.pid, signal.SIGKILL)


def start_a_helper() -> None:
    """Spare the first job file from waiting for one."""
    _idle_helpers.append(_take_a_helper())


def _take_a_helper() -> "subprocess.Popen[bytes]":
    with suppress(IndexError):
        while (helper := _idle_helpers.pop()).poll() is not None:
            helper.communicate()
        return helper
    command = [sys.executable, "-P", "-c", _HELPER]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)


def _in_a_child(
    environment: Environment, function: Callable[..., Any], path: str | os.PathLike[str], *more: Any
) -> Any:
    search_path = [os.path.abspath(entry) for entry in sys.path]
    process = (os.getcwd(), search_path, dict(os.environ), environment)
    helper = _take_a_helper()
    assert helper.stdin and helper.stdout
    try:
        pickle.dump((*process, function, (os.fspath(path), *more)), helper.stdin)
        helper.stdin.flush()
        status, printed, answer = pickle.load(helper.stdout)
    except BaseException as error:
        _end(helper)
        if isinstance(error, OSError | EOFError):
            raise Refused(f"cannot load {path}: the process that imports it has ended") from None
        raise
    _idle_helpers.append(helper)
    if printed:
        secrets = SecretFilter(environment)
        text = (secrets.filter(printed) + secrets.rest()).decode(errors="backslashreplace")
        print(text, end="", file=sys.stderr)
    if not answer:
        raise Refused(f"cannot load {path}: its process ended early, with status {status}")
    if isinstance(outcome := pickle.loads(answer), Refused):
        raise outcome
    return outcome


def helper_main() -> None:
    """Serve one request at a time, until the client closes the pipe."""
    gc.freeze()  # or each child's collector would touch, and so copy, all of these pages
    with suppress(BrokenPipeError):
        while True:
            # Files and not pipes, which a process that the job starts could hold open.
            with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as answer:
                if (pid := os.fork()) == 0:
                    _answer_next_request(printed, answer)
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                printed.seek(0)
                answer.seek(0)
                if answer.read(len(_ASKED)) != _ASKED:
                    return
                pickle.dump((status, printed.read(), answer.read()), sys.stdout.buffer)
                sys.stdout.flush()


def _answer_next_request(printed: IO[bytes], answer: IO[bytes]) -> NoReturn:
    try:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        request = pickle.load(sys.stdin.buffer)
        os.write(answer.fileno(), _ASKED)
        folder, sys.path[:], clients_environment, environment, function, arguments = request
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(folder)
        if os.environ != clients_environment:
            os.environ.clear()
            os.environ.update(clients_environment)
        try:
            with applied(environment):
                outcome = function(*arguments)
        except Refused as error:
            outcome = error
        answer.write(pickle.dumps(outcome))
        answer.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1)  # the job may have started threads that never end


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
