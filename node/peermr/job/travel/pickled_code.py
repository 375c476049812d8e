"""Pickling functions together with their globals, and loading them in a worker."""

import gc
import hashlib
import io
import pickle
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct

from peermr.errors import Refused
from peermr.job.definition import Job, is_dataset
from peermr.job.sharing.large import open_pickles, stored_pickles
from peermr.job.sharing.stored import is_collecting
from peermr.job.travel.class_names import Names, modules_for_results, name_all, put_in
from peermr.job.travel.finder import home_of, is_in_a_worker, move_clients_paths
from peermr.job.travel.modules import own_module_names
from peermr.job.travel.pickled import SET_BY_IMPORT, UNPICKLABLE, JobPickler, Met
from peermr.job.variables.looking import attributes_of, globals_in, is_a
from peermr.stored_pickles import StoredUnpickler

_FOR_OUTPUT = ("writer", "output_suffix", "output_schema")
_MAX_TRIED_VARIABLES = 200
_SMALL_KINDS = (int, float, bool, type(None))


class PickledCode(Struct, frozen=True):
    data: bytes
    functions: list[FunctionType]  # the user's
    modules: set[str]  # those that it rebuilds, and the packages around them
    libraries: tuple[str, ...]  # the other modules that it names
    digest: str
    names: Names  # under which a worker has the user's classes and functions


def contents_of(job: Job) -> object:
    """All of a job that is pickled."""
    for_output = {name: getattr(job, name) for name in _FOR_OUTPUT}
    steps = job.dataset_steps if is_dataset(job) else job.steps
    return steps, job.reader, for_output


def pickle_job(job: Job) -> PickledCode:
    try:
        pickled = pickle_code(contents_of(job), job.classes)
    except UNPICKLABLE as error:
        if is_dataset(job):
            _check_operations(each for step in job.dataset_steps for each in step.operations())
        raise Refused(
            f"the job's functions, or a global that they use, cannot be pickled: {error}. "
            "Make such an object in mapper_init or reducer_init instead"
        ) from error
    job.classes, job.modules = tuple(pickled.names.values()), modules_for_results(pickled.names)
    return pickled


def _check_operations(operations: Iterable[Any]) -> None:
    """Refuse, by its name, the first operation that cannot be pickled."""
    for operation in operations:
        try:
            pickle_code(operation)
        except UNPICKLABLE as error:
            raise Refused(
                f"the function of {operation.origin}, or a global that it uses, cannot be pickled: "
                f"{error}. Make such an object in a peermr.per_worker function instead"
            ) from error


def pickle_code(
    value: object, inherited: tuple[Any, ...] = (), kind: type[JobPickler] = JobPickler
) -> PickledCode:
    """Functions, with their globals as they are now. `inherited` are classes in their input."""
    pickler, ends = _pickle_large_first(value, kind)
    own = list(pickler.definitions)
    pickler.dump(inherited)
    own += [each for each in pickler.definitions[len(own) :] if each not in inherited]
    names = name_all(own, inherited)
    pickler.dump({"names": names})
    whole = pickler.file.getvalue()
    *first, rest = (memoryview(whole)[a:b] for a, b in pairwise([0, *ends, len(whole)]))
    data = stored_pickles(first, rest) if is_collecting() else whole
    same_in_each_run = whole if pickler.class_ids else data
    for class_id in pickler.class_ids:
        same_in_each_run = same_in_each_run.replace(class_id, b"")
    parts = (name.split(".") for name in pickler.homes if name != "__main__")
    modules = {".".join(each[: n + 1]) for each in parts for n in range(len(each))}
    digest = hashlib.sha256(same_in_each_run).hexdigest()
    return PickledCode(data, pickler.functions, modules, tuple(pickler.libraries), digest, names)


def _pickle_large_first(value: object, kind: type[JobPickler]) -> tuple[JobPickler, list[int]]:
    """A pickler that has dumped each large variable, and then the value; and where those end.

    So a large one's pickle stays the same, whatever becomes of the others. The memo keeps what
    they share.
    """
    modules, ends = own_module_names(), list[int]()
    met: Met | None = {} if is_collecting() else None
    if (trial := kind(modules, met)).dump_if_small(value):
        return trial, ends
    pickler = kind(modules, met)
    for each in _variables_of(trial.functions, modules):
        if not kind(modules, met).dump_if_small(each):
            pickler.dump(each)
            ends.append(pickler.file.tell())
    pickler.dump(value)
    return pickler, ends


def _variables_of(functions: list[FunctionType], modules: set[str]) -> list[object]:
    """The data that these take along: in globals, closures and defaults, also of their helpers."""
    waiting, found, data = deque[Any](functions), set[int](), list[object]()
    while waiting and len(found) < _MAX_TRIED_VARIABLES:
        each = waiting.popleft()
        if id(each) in found or type(each) in _SMALL_KINDS:
            continue
        found.add(id(each))
        if type(each) is FunctionType and each.__module__ in ("__main__", *modules):
            names = sorted(each.__globals__.keys() & globals_in(each.__code__))
            waiting += [*map(each.__globals__.get, names), *(each.__defaults__ or ())]
            waiting += gc.get_referents(*each.__closure__ or ())
        elif type(each) is ModuleType and each.__name__ in modules:
            waiting += (v for k, v in vars(each).items() if k not in SET_BY_IMPORT)
        elif type(wrapped := attributes_of(each).get("__wrapped__")) is FunctionType:
            waiting.append(wrapped)
        elif not is_a(each, type | ModuleType | FunctionType):
            data.append(each)
    return data


def unpickler_of(data: bytes, kind: type[pickle.Unpickler]) -> pickle.Unpickler:
    """An unpickler of what `stored_pickles` gave, past the large variables at its start."""
    passed_over, pickles = open_pickles(data)
    unpickler = kind(io.BytesIO(pickles))
    for _ in range(passed_over):
        unpickler.load()
    return unpickler


def unpickle_code(path: Path, undo: ExitStack) -> Any:
    unpickler = unpickler_of(path.read_bytes(), StoredUnpickler)
    value, definitions, extras = unpickler.load(), unpickler.load(), {}
    with suppress(EOFError):  # the first release had none
        extras = unpickler.load()
    for each in put_in_their_modules(extras.get("names", definitions)):
        if isinstance(each, type):  # cloudpickle gives the same class again, if it still exists
            undo.callback(_remove_added, each, set(vars(each)))
    return value


def _remove_added(kind: type, names: set[str]) -> None:
    for name in vars(kind).keys() - names:
        type.__delattr__(kind, name)


def put_in_their_modules(definitions: Names | tuple[Any, ...]) -> Iterable[Any]:
    """In a worker, put unpickled classes and functions where the plain pickle will find them."""
    if isinstance(definitions, tuple):  # from release 0.2.0, in which each had its own name
        definitions = {(each.__module__, each.__qualname__): each for each in definitions}
    if is_in_a_worker():
        for module, name in sorted(definitions):  # a class comes before those inside it
            put_in(home_of(module), name, definitions[module, name])
        move_clients_paths()
    return definitions.values()
