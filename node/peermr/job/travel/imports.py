"""The client's side of the user's own modules: finding all that a job imports, wherever they lie.

A module is the user's own unless it is Python's, peermr's or part of an installed distribution.
One in an editable install is the user's own.
"""

import ast
import dis
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType

from msgspec import Struct, field

from peermr.job.travel.modules import is_installed, is_reserved, source_at
from peermr.job.travel.named_modules import note_modules
from peermr.job.variables.looking import codes_in

_IMPORTS_BY_NAME = {"import_module", "__import__", "iter_modules", "walk_packages"}


class OwnModules(Struct):
    """Files and folders, by their names from the entry of the import path in which they lie."""

    beside: dict[str, Path] = field(default_factory=dict)  # in the job's folder
    elsewhere: dict[str, Path] = field(default_factory=dict)
    packages: dict[Path, Path] = field(default_factory=dict)  # each folder, to its name
    opened: dict[str, Path] = field(default_factory=dict)  # by their names in a worker's folder
    too_large: list[Path] = field(default_factory=list)  # folders that the import only tested for
    package: str = ""  # the job file's, if it has relative imports
    libraries: tuple[str, ...] = ()  # see libraries.py
    # Each file that a module of the standard library hides, with a file that imports that name.
    hidden: list[tuple[Path, Path]] = field(default_factory=list)


def module_name(file_name: str) -> str:
    return file_name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def parse_file(file: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        # `ast.parse` would put a frame of its own into a SyntaxError's traceback.
        tree = compile(file.read_bytes(), str(file), "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    return tree


class Search:
    """Finds what some code may import. It searches the import path, and imports nothing."""

    def __init__(self, folder: Path, *, is_on_the_path: bool = True) -> None:
        self._folder = folder
        self._is_on_the_path = is_on_the_path
        self._found = OwnModules()
        self._unread: list[tuple[Path, Path]] = []
        self._followed: set[str] = set()
        self._imports_by_name = False

    def add_loaded(self, module: str, file: Path) -> None:
        depth = module.count(".") + (file.stem == "__init__")
        self._add(Path(*file.parts[-depth - 1 :]), file)
        self._follow(module)

    def read_source(self, file: Path, tree: ast.Module, package: str) -> None:
        modules, words, strings = [], set(), set()
        for node in ast.walk(tree):
            match node:
                case ast.Name(word) | ast.Attribute(_, word) | ast.alias(word):
                    words.add(word)
                case ast.Constant(str(text)):
                    strings.add(text)
                case ast.Import(names):
                    modules += [each.name for each in names]
                case ast.ImportFrom(module, names, level):
                    start = "." * level + (f"{module}." if module else "")
                    modules += [start + each.name for each in names]
        self._take(file, package, modules, strings if words & _IMPORTS_BY_NAME else None)

    def read_function(self, function: FunctionType) -> None:
        """Follow the imports in a function's bytecode, with each possible number of dots."""
        package = function.__globals__.get("__package__") or ""
        dots = ["." * level for level in range(len(package.split(".")) + bool(package))]
        for code in codes_in(function.__code__):
            names, module = [], ""
            for each in dis.get_instructions(code):
                if each.opname == "IMPORT_NAME":
                    names.append(module := each.argval)
                elif each.opname == "IMPORT_FROM":
                    names.append(f"{module}.{each.argval}".lstrip("."))
            by_name = _IMPORTS_BY_NAME.intersection(code.co_names)
            strings = _strings_in(function.__code__) if by_name else None
            modules = [start + name for start in dots for name in names]
            self._take(Path(code.co_filename), package, modules, strings)

    def finish(self) -> OwnModules:
        while self._unread or self._add_whole_packages():
            name, file = self._unread.pop()
            # A file that does not compile is reported when it is packed, or by a task.
            with suppress(OSError, SyntaxError, ValueError):
                self.read_source(file, parse_file(file), ".".join(name.parent.parts))
        return self._found

    def _take(
        self, importer: Path, package: str, modules: list[str], strings: Iterable[str] | None
    ) -> None:
        """Follow a file's imports. `strings` are those of code that imports by name."""
        for module in modules:
            twin = self._folder / f"{module.partition('.')[0]}.py"
            if twin.stem in sys.stdlib_module_names and twin != importer and twin.is_file():
                self._found.hidden.append((twin, importer))
        self._imports_by_name |= strings is not None
        for module in (*modules, *sorted(text for text in strings or () if len(text) < 200)):
            with suppress(ImportError):  # it has more dots than there are packages
                self._follow(importlib.util.resolve_name(module, package))

    def _follow(self, module: str) -> None:
        """Add the files that importing this dotted name would run."""
        parts = module.rstrip(".*").split(".")
        if module in self._followed or is_reserved(module) or not parts[0].isidentifier():
            return
        self._followed.add(module)
        file, folders = self._find_top_level(parts[0])
        note_modules([".".join(parts)])
        for depth, part in enumerate(parts):
            if not part.isidentifier():
                return
            if depth:
                file, folders = _inside(folders, part)
            name = Path(*parts[: depth + 1])
            if file is not None:
                self._add(name / file.name if folders else name.with_suffix(".py"), file)
            for folder in folders:
                is_own = not is_installed(name / "__init__.py", folder / "__init__.py")
                if is_own and (file or any(folder.glob("*.py"))):
                    self._found.packages[folder] = name

    def _find_top_level(self, name: str) -> tuple[Path | None, list[Path]]:
        if self._is_on_the_path:
            return find_top_level(name)
        beside = _inside([self._folder], name)
        return beside if beside[0] or not any(found := find_top_level(name)) else found

    def _add(self, name: Path, file: Path) -> None:
        if file == self._folder / name:
            files = self._found.beside
        elif file.suffix == ".py" and file.is_file() and not is_installed(name, file):
            files = self._found.elsewhere
        else:
            return
        if str(name) not in files:
            files[str(name)] = file
            self._unread.append((name, file))

    def _add_whole_packages(self) -> bool:
        """Add all modules of the packages, if any code imports by name. True if some are new."""
        for folder, name in list(self._found.packages.items()) if self._imports_by_name else ():
            for file in sorted([*folder.glob("*.py"), *folder.glob("*/__init__.py")]):
                self._follow(module_name(str(name / file.relative_to(folder))))
        return bool(self._unread)


def find_top_level(name: str) -> tuple[Path | None, list[Path]]:
    """A module's file and, if it is a package, its folders."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return None, []
    file = Path(os.path.abspath(spec.origin)) if spec.has_location and spec.origin else None
    folders = [Path(os.path.abspath(each)) for each in spec.submodule_search_locations or ()]
    return file, [folder for folder in folders if folder.is_dir()]


def _inside(folders: list[Path], name: str) -> tuple[Path | None, list[Path]]:
    for folder in folders:
        if file := source_at(folder / name):
            return file, [] if file.parent == folder else [file.parent]
    return None, [folder / name for folder in folders if (folder / name).is_dir()]


def _strings_in(code: CodeType) -> set[str]:
    constants = (constant for each in codes_in(code) for constant in each.co_consts)
    items = (item for each in constants for item in (each if type(each) is tuple else [each]))
    return {item for item in items if isinstance(item, str)}
