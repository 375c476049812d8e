"""Importing a job file, and finding out on the client what must travel with it."""

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from peermr.errors import Refused
from peermr.job.definition import Job, job_from_module
from peermr.job.scopes import running
from peermr.job.task_info import TaskInfo
from peermr.job.tracebacks import summarize, user_traceback
from peermr.job.travel.imports import Search, parse_file
from peermr.job.travel.libraries import LeadingImports, first_function
from peermr.job.travel.modules import (
    inside,
    is_own_module,
    modules_from,
    modules_since,
    new_job_module,
)
from peermr.job.travel.opened_files import observing
from peermr.job.travel.packing import opened_by_name
from peermr.job.travel.params import PackedParams, pack_params, unpack_params
from peermr.job.typos import check_spelling
from peermr.job.variables.remembering import memory_of

_NOT_IN_A_PACKAGE = (
    "(A job file runs as a script does. To import from its package, use a relative import, or put "
    "the folder that holds the package on PYTHONPATH.)"
)
_HOW_TO_ASK = (
    "(To have its package installed, here and on the nodes, name it in the job file's "
    "`# /// script` block or in `--requirements FILE`.)"
)


def load_job_file(path: str | os.PathLike[str], params: Mapping[str, object]) -> Job:
    """Import a job file in this process, to learn its settings. Raises Refused."""
    with imported_job(path, pack_params(params, path)) as (job, _):
        return job


@contextmanager
def imported_job(
    path: str | os.PathLike[str], packed: PackedParams
) -> Iterator[tuple[Job, dict[str, Any]]]:
    """The job in a file and its params, with its folder current and its modules importable."""
    if not os.path.isfile(path):
        raise Refused(f"there is no job file {path}")
    file = Path(path).resolve()
    with inside(file.parent):
        before = set(sys.modules)
        try:
            tree = parse_file(file)
            package = _enter_package(file, tree)
            with redirect_stdout(sys.stderr), observing(str(file.parent)) as observed:
                module, params = run_job_file(file, package, packed)
            check_spelling(tree, vars(module))
            job = job_from_module(module)
        except Refused as error:
            lines = (f"{path}: {error}", user_traceback(error, file.parent))
            raise Refused("\n".join(filter(None, lines))) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and (file.parent / "__init__.py").exists():
                error.add_note(_NOT_IN_A_PACKAGE)
            elif isinstance(error, ModuleNotFoundError):
                error.add_note(_HOW_TO_ASK)
            lines = (user_traceback(error, file.parent), summarize(error))
            raise Refused("\n".join([f"cannot load {path}:", *filter(None, lines)])) from None
        job.modules = modules_from(file.parent, before)
        search = Search(file.parent)
        search.read_source(file, tree, package)
        for name, each in modules_since(before).items():
            source = is_own_module(name, each) and getattr(each, "__file__", None)
            if source and each is not module:
                search.add_loaded(name, Path(os.path.abspath(source)))
        own = job.own_modules = search.finish()
        own.beside[file.name], own.package = file, package
        own.opened = opened_by_name(observed, file.parent, own)
        if not observed.by_libraries.intersection(map(str, own.opened.values())):
            leading = LeadingImports(own)
            leading.read_file(file, package)
            leading.read_function(first_function(job))
            own.libraries = leading.libraries()
        job.memory = memory_of(job, params)
        yield job, params


def run_job_file(
    file: Path, package: str, packed: PackedParams, slot: int = 0
) -> tuple[ModuleType, dict[str, Any]]:
    module, info = new_job_module(file, package), TaskInfo(slot=slot)
    unpack_params(packed, info.params, module)
    with running(info):
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    unpack_params(packed, info.params, module)
    if missing := packed.pickles.keys() - info.params.keys():
        raise Refused(f"the param {min(missing)!r} is of a class that importing it does not define")
    return module, info.params


def _enter_package(file: Path, tree: ast.Module) -> str:
    """If a job file has relative imports, make its package importable, and return its name."""
    depth = max((node.level for node in ast.walk(tree) if type(node) is ast.ImportFrom), default=0)
    while (
        depth and depth < len(file.parents) - 1 and (file.parents[depth] / "__init__.py").exists()
    ):
        depth += 1
    if not 0 < depth < len(file.parents):
        return ""
    sys.path.insert(sys.path.index(str(file.parent)) + 1, str(file.parents[depth]))
    return ".".join(file.parent.parts[-depth:])
