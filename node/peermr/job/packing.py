"""The client's side of a job's code: loading a job file, and packing what must travel."""

import ast
import os
import sys
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from peermr.errors import Refused
from peermr.job.checks.typos import check_spelling
from peermr.job.definition import Job, job_from_module
from peermr.job.imports import module_files, with_local_imports
from peermr.job.modules import import_job_file, inside, modules_from
from peermr.job.task_context import TaskInfo, running
from peermr.job.tracebacks import summarize, user_traceback
from peermr_protocol.records.spec import Code

# A spec lies in every node's ledger, and crosses every link. Larger side files go as inputs do.
MAX_EMBEDDED_BYTES = 2 << 20
_PICKLE_NAME = ".peermr-job"
_NOT_IN_A_PACKAGE = (
    "(A job file runs as a script does. To import from its package, put a job file beside that "
    "package, with a line such as `from package.module import mapper, reducer`.)"
)

Packed = tuple[Code, dict[str, Path]]


def load_job_file(path: str | os.PathLike[str], params: Mapping[str, str]) -> Job:
    """Import a job file to learn its settings. Raises Refused."""
    with imported_job(path, params) as job:
        return job


@contextmanager
def imported_job(path: str | os.PathLike[str], params: Mapping[str, str]) -> Iterator[Job]:
    """The job in a file, with its folder current and its modules importable meanwhile."""
    if not os.path.isfile(path):
        raise Refused(f"there is no job file {path}")
    file = Path(path).resolve()
    with inside(file.parent):
        try:
            with redirect_stdout(sys.stderr), running(TaskInfo(params=dict(params))):
                module = import_job_file(file)
            job = job_from_module(module)
            check_spelling(_parse(file), vars(module))
        except Refused as error:
            lines = (f"{path}: {error}", user_traceback(error, file.parent))
            raise Refused("\n".join(filter(None, lines))) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and (file.parent / "__init__.py").exists():
                error.add_note(_NOT_IN_A_PACKAGE)
            lines = (user_traceback(error, file.parent), summarize(error))
            raise Refused("\n".join([f"cannot load {path}:", *filter(None, lines)])) from None
        job.modules = modules_from(file.parent)
        yield job


def pack_job_file(path: str | os.PathLike[str], job: Job) -> Packed:
    """A job file's source, its local imports and its FILES; and the files too large to embed."""
    file = Path(path).resolve()
    loaded = (getattr(module, "__file__", None) for module in job.modules.values())
    sources = with_local_imports([file, *map(Path, filter(None, loaded))], file.parent)
    return _pack(file.parent, file.name, None, sources, job.files)


def pack_job(job: Job) -> Packed:
    """The same for a job's functions, with their globals as they are now."""
    from peermr.job.pickled import pickle_job

    pickled, imports, roots = pickle_job(job)
    sources: dict[str, Path] = {}
    for root in roots:
        found = [file for name in imports for file in module_files(name, root)]
        sources = with_local_imports(found, root) | sources
    return _pack(Path.cwd(), _PICKLE_NAME, pickled, sources, job.files)


def _pack(
    folder: Path, entry: str, pickled: bytes | None, sources: dict[str, Path], files: Iterable[str]
) -> Packed:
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
    if pickled is None:
        return Code("file", placed(entry), embedded, executables), large
    embedded[placed(entry)] = pickled
    return Code("pickle", placed(entry), embedded, executables, {}, python_version()), large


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
        return ast.parse(file.read_bytes())
