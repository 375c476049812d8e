"""Which modules are the user's own; importing them from a folder, and forgetting them again."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Container, Iterator, Set
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from peermr.job.tracebacks import is_library

_OWN_PACKAGES = ("peermr", "peermr_protocol")
_FALLBACK_NAME = "peermr_job"
_STANDARD_PATH = [
    entry
    for entry in sys.path
    if entry == os.path.dirname(os.__file__) or entry.endswith("lib-dynload")
]
# The current folder and the import path belong to the whole process.
_lock = threading.RLock()
_not_own: dict[str, object] = {}


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    """Work in `folder` and import from it first, as a script there would.

    Only the standard library comes before it, so that no name depends on what is already loaded.
    """
    with _lock, chdir(folder):
        names = {name.removesuffix(".py") for name in os.listdir() if _is_module(name)}
        with modules_hidden(names):
            before = set(sys.modules)
            path, bytecode = sys.path.copy(), sys.dont_write_bytecode
            sys.path[:0] = [*_STANDARD_PATH, str(folder)]
            sys.dont_write_bytecode = True
            importlib.invalidate_caches()
            try:
                yield
            finally:
                _take_modules(list(modules_from(folder, before)))
                sys.path[:], sys.dont_write_bytecode = path, bytecode
                sys.path_importer_cache.pop(str(folder), None)


@contextmanager
def modules_hidden(names: Set[str]) -> Iterator[None]:
    """Take the modules of these top-level names out of `sys.modules`, so they are imported anew."""
    hidden = _take_modules(_loaded_under(names))
    try:
        yield
    finally:
        _take_modules(_loaded_under(names))
        sys.modules.update(hidden)


def new_job_module(path: Path, package: str) -> ModuleType:
    """An empty module for a job file, in which pickle can find the classes that it will define."""
    name = path.stem
    if not name.isidentifier() or is_reserved(name) or name in sys.modules:
        name = _FALLBACK_NAME
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    return module


def modules_since(before: Container[str]) -> dict[str, ModuleType]:
    """The loaded modules but these. It touches no other, which a forked process would copy."""
    return {name: sys.modules[name] for name in list(sys.modules) if name not in before}


def modules_from(folder: Path, before: Container[str]) -> dict[str, ModuleType]:
    """The new modules for which `folder` is the root, as opposed to a virtualenv inside it."""
    return {
        name: module
        for name, module in modules_since(before).items()
        if name == _FALLBACK_NAME or (not is_reserved(name) and root_of(name, module) == folder)
    }


def root_of(name: str, module: object) -> Path | None:
    """The entry of the import path in which a module was found."""
    attributes = getattr(module, "__dict__", {})
    depth = name.count(".")
    if isinstance(file := attributes.get("__file__"), str):
        parents = Path(file).parents
        depth += "__path__" in attributes
    elif "__path__" in attributes and (folders := list(attributes["__path__"])):
        parents = Path(folders[0]).parents  # a package with no __init__.py
    else:
        return None
    return parents[depth] if depth < len(parents) else None


def source_at(place: Path) -> Path | None:
    """The file of the package or module at a path that has no suffix."""
    files = (place / "__init__.py", place.with_name(f"{place.name}.py"))
    return next((file for file in files if file.is_file()), None)


def is_own_module(name: str, module: object) -> bool:
    """Whether a loaded module is the user's."""
    attributes = getattr(module, "__dict__", {})
    if is_reserved(name) or is_library(str(attributes.get("__file__"))):
        return False
    root = root_of(name, module)
    file = attributes.get("__file__") or f"{root}/{name.replace('.', '/')}/"
    return root is not None and not is_installed(Path(os.path.relpath(file, root)), Path(file))


def is_users_module(name: str) -> bool:
    """Whether the module that a class or function names is the script, the user's, or unloaded."""
    module = sys.modules.get(name)
    return name == "__main__" or module is None or is_own_module(name, module)


def own_module_names() -> set[str]:
    """The names of the user's loaded modules. Each library's module is examined only once."""
    own = set()
    for name, module in list(sys.modules.items()):
        if _not_own.get(name) is module:
            continue
        if is_own_module(name, module) and getattr(module, "__name__", None) == name:
            own.add(name)
        elif is_reserved(name) or is_library(str(getattr(module, "__dict__", {}).get("__file__"))):
            _not_own[name] = module
    return own


def is_installed(name: Path, file: Path) -> bool:
    """Whether a file, of this name from its entry of the import path, is part of a distribution."""
    if is_library(str(file)):
        return True
    return len(name.parts) < len(file.parts) and bool(
        distribution_of(file.parents[len(name.parts) - 1], str(name))
    )


def distribution_of(root: Path, name: str) -> tuple[str, str] | None:
    """The name and version of the distribution that put a file, of this name from `root`, there.

    importlib.metadata takes tenths of a second to answer that, and every worker asks.
    """
    top = name.partition("/")[0]
    plain = top.partition(".")[0].lower()
    found = _distributions_in(root)
    for folder in sorted(found, key=lambda folder: not folder.lower().startswith(f"{plain}-")):
        distribution, _, version = folder.removesuffix(".dist-info").partition("-")
        try:
            files = (root / folder / "RECORD").read_bytes()
        except OSError:  # a system's package manager keeps its own lists
            files = os.fsencode(f"{top}/") if distribution.lower() == plain else b""
        if any(os.fsencode(f"\n{top}{end}") in b"\n" + files for end in "/,"):
            return distribution, version
    return None


@functools.lru_cache(maxsize=64)
def _distributions_in(root: Path) -> list[str]:
    return sorted(folder.name for folder in root.glob("*.dist-info"))


def is_reserved(name: str) -> bool:
    top = _top_name(name)
    return top in sys.stdlib_module_names or top in _OWN_PACKAGES or top == "__main__"


def _is_module(entry: str) -> bool:
    if is_reserved(entry):
        return False
    return entry.endswith(".py") or os.path.isfile(os.path.join(entry, "__init__.py"))


def _top_name(name: str) -> str:
    return name.partition(".")[0]


def _loaded_under(tops: Set[str]) -> list[str]:
    starts = tuple(f"{top}." for top in tops)
    return (
        [name for name in list(sys.modules) if name in tops or name.startswith(starts)]
        if tops
        else []
    )


def _take_modules(names: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names}
