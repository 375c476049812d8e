"""Importing a job's own modules from its folder, and forgetting them afterwards."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

_OWN_PACKAGES = ("peermr", "peermr_protocol")
_FALLBACK_NAME = "peermr_job"
_STANDARD_PATH = [
    entry
    for entry in sys.path
    if entry == os.path.dirname(os.__file__) or entry.endswith("lib-dynload")
]
# The current folder and the import path belong to the whole process.
_lock = threading.RLock()


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    """Work in `folder` and import from it first, as a script there would.

    Only the standard library comes before it, so that no name depends on what is already loaded.
    """
    with _lock, chdir(folder):
        names = {name.removesuffix(".py") for name in os.listdir() if _is_module(name)}
        # A module of the same name from elsewhere, or from before an edit, must not stand in.
        hidden = _take_modules([name for name in sys.modules if _top_name(name) in names])
        before = set(sys.modules)
        path, bytecode = sys.path.copy(), sys.dont_write_bytecode
        sys.path[:0] = [*_STANDARD_PATH, str(folder)]
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            _take_modules([name for name in modules_from(folder) if name not in before])
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, bytecode
            sys.path_importer_cache.pop(str(folder), None)


def import_job_file(path: Path) -> ModuleType:
    """Run a job file as a module, which pickle can then find for the classes that it defines."""
    name = path.stem
    if not name.isidentifier() or is_reserved(name) or name in sys.modules:
        name = _FALLBACK_NAME
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def modules_from(folder: Path) -> dict[str, ModuleType]:
    """The loaded modules for which `folder` is the root, as opposed to a virtualenv inside it."""
    return {
        name: module
        for name, module in list(sys.modules.items())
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


def is_reserved(name: str) -> bool:
    top = _top_name(name)
    return top in sys.stdlib_module_names or top in _OWN_PACKAGES or top == "__main__"


def _is_module(entry: str) -> bool:
    if is_reserved(entry):
        return False
    return entry.endswith(".py") or os.path.isfile(os.path.join(entry, "__init__.py"))


def _top_name(name: str) -> str:
    return name.partition(".")[0]


def _take_modules(names: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names}
