"""The client's side of a job's code: loading a job file, and packing what must travel."""

import ast
import json
import os
import sys
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.job.checks.typos import check_spelling
from peermr.job.definition import Job, job_from_module
from peermr.job.imports import OwnModules, compile_file, find_own_modules
from peermr.job.modules import inside, is_own_module, modules_from, modules_since, new_job_module
from peermr.job.own_modules import ELSEWHERE, PACKAGE_NOTE, TOO_LARGE_NOTE
from peermr.job.params import PackedParams, pack_params, unpack_params
from peermr.job.task_context import TaskInfo, running
from peermr.job.tracebacks import summarize, user_traceback
from peermr.job.variables.remembering import memory_of
from peermr_protocol.records.spec import Code

# A spec lies in every node's ledger, and crosses every link. Larger side files go as inputs do.
MAX_EMBEDDED_BYTES = 2 << 20
_PICKLE_NAME = ".peermr-job"
_NOT_IN_A_PACKAGE = (
    "(A job file runs as a script does. To import from its package, use a relative import, or put "
    "the folder that holds the package on PYTHONPATH.)"
)

Packed = tuple[Code, dict[str, Path]]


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
    with inside(file.parent), ExitStack() as undo:
        before = set(sys.modules)
        try:
            tree = _parse(file)
            package = _enter_package(file, tree)
            with redirect_stdout(sys.stderr):
                module, params = run_job_file(file, package, packed, undo)
            check_spelling(tree, vars(module))
            job = job_from_module(module)
        except Refused as error:
            lines = (f"{path}: {error}", user_traceback(error, file.parent))
            raise Refused("\n".join(filter(None, lines))) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and (file.parent / "__init__.py").exists():
                error.add_note(_NOT_IN_A_PACKAGE)
            lines = (user_traceback(error, file.parent), summarize(error))
            raise Refused("\n".join([f"cannot load {path}:", *filter(None, lines)])) from None
        job.modules = modules_from(file.parent, before)
        loaded = {
            name: Path(os.path.abspath(source))
            for name, each in modules_since(before).items()
            if each is not module and is_own_module(name, each)
            if (source := getattr(each, "__file__", None))
        }
        job.own_modules = find_own_modules(file.parent, [(compile_file(file), package)], loaded)
        job.own_modules.package = package
        job.memory = memory_of(job, params)
        yield job, params


def run_job_file(
    file: Path, package: str, packed: PackedParams, undo: ExitStack, slot: int = 0
) -> tuple[ModuleType, dict[str, Any]]:
    module, info = new_job_module(file, package), TaskInfo(slot=slot)
    unpack_params(packed, info.params, module, undo)
    with running(info):
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    unpack_params(packed, info.params, module, undo)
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


def pack_job_file(path: str | os.PathLike[str], job: Job) -> Packed:
    """A job file's source, its own modules and its FILES; and the files too large to embed."""
    file, modules = Path(path).resolve(), job.own_modules
    modules.beside[file.name] = file
    made = {PACKAGE_NOTE: modules.package.encode()} if modules.package else {}
    return _pack(Code("file", file.name, made), file.parent, modules, job.files)


def pack_job(job: Job) -> Packed:
    """The same for a job's functions, with their globals as they are now."""
    from peermr.job.pickled import pickle_job

    pickled = pickle_job(job)
    codes = [(f.__code__, f.__globals__.get("__package__") or "") for f in pickled.functions]
    modules = find_own_modules(Path(os.path.abspath(sys.path[0])), codes, {})
    code = Code("pickle", _PICKLE_NAME, {_PICKLE_NAME: pickled.data}, python=python_version())
    return _pack(code, Path.cwd(), modules, job.files)


def _pack(code: Code, folder: Path, modules: OwnModules, files: Iterable[str]) -> Packed:
    """`code` holds only the files that we made ourselves."""
    for twin, importer in modules.hidden:
        text = f"it gets Python's own {twin.stem}, not {twin}; rename yours to use it"
        warnings.warn_explicit(text, UserWarning, str(importer), lineno=0)
    elsewhere = {f"{ELSEWHERE}/{name}": file for name, file in modules.elsewhere.items()}
    sources = dict(sorted((modules.beside | elsewhere).items()))
    extras = dict(side_files(files, folder))
    # For "../words.txt" to mean the same on a node, the job lies that deep in its folder there.
    depth = max((Path(name).parts.count("..") for name in extras), default=0)
    if depth >= len(folder.parts):
        raise Refused("FILES names a file above the root folder")
    home = Path(*folder.parts[len(folder.parts) - depth :])

    def placed(name: str) -> str:
        return os.path.normpath(home / name)

    named = {placed(name): file for name, file in (extras | sources).items()}
    embedded, large, executables = embed_files(named, set(map(placed, sources)))
    embedded |= {placed(name): data for name, data in code.files.items()}
    if modules.too_large:
        embedded[placed(TOO_LARGE_NOTE)] = json.dumps(modules.too_large, sort_keys=True).encode()
    return replace(code, entry=placed(code.entry), files=embedded, executables=executables), large


def embed_files(
    files: Mapping[str, Path], at_any_size: Container[str] = ()
) -> tuple[dict[str, bytes], dict[str, Path], tuple[str, ...]]:
    """The content of the files that fit in a spec, the other files, and the executable ones."""
    embedded: dict[str, bytes] = {}
    large: dict[str, Path] = {}
    room = MAX_EMBEDDED_BYTES
    for name, file in files.items():
        try:
            if name in at_any_size or file.stat().st_size <= room:
                embedded[name] = data = file.read_bytes()
                room -= len(data)
            else:
                large[name] = file
        except OSError as error:
            raise Refused(f"cannot read {file}: {error.strerror}") from None
    return embedded, large, tuple(name for name, file in files.items() if os.access(file, os.X_OK))


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def side_files(names: Iterable[str], folder: Path) -> Iterator[tuple[str, Path]]:
    """Each named file, and each file in a named folder, with its name from `folder`."""
    for name in names:
        if os.path.isabs(name):
            raise Refused(f"FILES: {name} must be given relative to {folder}")
        path = folder / name
        if not (path.is_file() or path.is_dir()):
            raise Refused(f"FILES: there is no {name} in {folder}")
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file() and "__pycache__" not in file.parts:
                yield os.path.relpath(file, folder), file


def _parse(file: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        # `ast.parse` would put a frame of its own into a SyntaxError's traceback.
        tree = compile(file.read_bytes(), str(file), "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    return tree
