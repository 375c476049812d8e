"""Jobs whose functions come from a script or a notebook, and so travel as a cloudpickle.

A node has no copy of the user's own modules, so their functions and classes are pickled by value.
Values are later pickled by the plain pickle, which finds a class by its module and name; so
loading a job also puts its classes under those names.
"""

import importlib
import io
import marshal
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.job.imports import imports_in
from peermr.job.modules import is_reserved, root_of
from peermr.job.tracebacks import is_library
from peermr.stored_pickles import StoredUnpickler


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, local: set[str]) -> None:
        super().__init__(file)
        self._local = local
        self.classes: list[type] = []
        self.modules: set[str] = set()
        self.imports: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | FunctionType) and value.__module__ in self._local:
            self.modules.add(value.__module__)
            if isinstance(value, FunctionType):
                package = value.__globals__.get("__package__") or ""
                self.imports.update(imports_in(value.__code__, package))
            elif value.__qualname__.isidentifier():
                self.classes.append(value)
        return super().reducer_override(value)


def pickle_job(job: Job) -> tuple[bytes, list[str], list[Path]]:
    """The pickle, the modules that its functions import when called, and where to seek those."""
    roots = {
        name: root
        for name, module in list(sys.modules.items())
        if not is_reserved(name)
        and (root := root_of(name, module))
        and not is_library(f"{root}/")
        and getattr(module, "__name__", None) == name
    }
    file = io.BytesIO()
    pickler = _Pickler(file, {"__main__", *roots})
    with ExitStack() as stack:
        for name in roots.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            pickler.dump((job.steps, job.reader))
            # The job's own come last, and so win over an older class of the same name.
            inherited = [kind for kind in job.classes if kind not in pickler.classes]
            job.classes = (*dict.fromkeys(inherited), *pickler.classes)
            pickler.dump(job.classes)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise Refused(
                f"the job's functions, or a global that they use, cannot be pickled: {error}. "
                "Make such an object in mapper_init or reducer_init instead"
            ) from error
    script_folder = Path(sys.path[0]).absolute()
    folders = [script_folder, *sorted(roots[name] for name in pickler.modules & roots.keys())]
    searched = [folder for folder in dict.fromkeys(folders) if not is_library(f"{folder}/")]
    return file.getvalue(), sorted(pickler.imports), searched


def unpickle_job(path: Path, undo: ExitStack) -> Job:
    with path.open("rb") as file:
        unpickler = StoredUnpickler(file)
        (steps, reader), classes = unpickler.load(), unpickler.load()
    for kind in classes:
        names = vars(_home_of(kind.__module__, path.parent, undo))
        if kind.__qualname__ not in names:
            undo.callback(names.pop, kind.__qualname__, None)
        names[kind.__qualname__] = kind
    return Job(steps=steps, reader=reader)


def _home_of(name: str, folder: Path, undo: ExitStack) -> ModuleType:
    """The module of that name: the real one if it travelled, or else an empty one."""
    if name not in sys.modules:
        if parent := name.rpartition(".")[0]:
            _home_of(parent, folder, undo)
        place = folder.joinpath(*name.split("."))
        if place.is_dir() or place.with_suffix(".py").is_file():
            return importlib.import_module(name)
        sys.modules[name] = ModuleType(name)
        undo.callback(sys.modules.pop, name, None)
    return sys.modules[name]
