"""The client's side of the user's own modules: finding all that a job imports, wherever they lie.

A module is the user's own unless it is Python's, peermr's or part of an installed distribution.
One in an editable install is the user's own.
"""

import dis
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import CodeType

from peermr.job.modules import is_installed, is_reserved

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_IMPORTS_BY_NAME = {"import_module", "__import__", "iter_modules", "walk_packages"}
_READS_BESIDE_ITSELF = {"__file__", "resources", "importlib.resources", "get_data"}
# Data is taken along on a guess, so only a little of it. FILES sends any amount.
_MAX_DATA_BYTES = 1 << 20
_MAX_DATA_FILES = 1_000


@dataclass
class OwnModules:
    """Files, by their names from the entry of the import path in which they lie."""

    beside: dict[str, Path] = field(default_factory=dict)  # in the job's folder
    elsewhere: dict[str, Path] = field(default_factory=dict)
    too_large: dict[str, int] = field(default_factory=dict)  # data that stays behind, with sizes
    package: str = ""  # the job file's, if it has relative imports
    # Each file that a module of the standard library hides, with a file that imports that name.
    hidden: list[tuple[Path, Path]] = field(default_factory=list)


def find_own_modules(
    folder: Path, codes: Iterable[tuple[CodeType, str]], loaded: dict[str, Path]
) -> OwnModules:
    """What these codes, each in its package, and these loaded modules' files import.

    It searches the import path as it is now, and imports nothing.
    """
    search = _Search(folder)
    for module, file in loaded.items():
        depth = module.count(".") + (file.stem == "__init__")
        search.add(Path(*file.parts[-depth - 1 :]), file)
        search.follow(module)
    for code, package in codes:
        search.read(code, package)
    return search.finish()


def imports_in(code: CodeType, package: str) -> Iterator[str]:
    """Absolute names. `from a import b` gives `a.b`, though `b` may be no module."""
    for each in _nested(code):
        if _IMPORT_NAME not in each.co_code[::2]:
            continue
        constants: list[object] = []
        for instruction in dis.get_instructions(each):
            if instruction.opcode == _IMPORT_NAME:
                # The two constants before this instruction are the leading dots and the names.
                level, names = constants[-2:]
                assert isinstance(level, int) and isinstance(names, tuple | None)
                module = _absolute("." * level + instruction.argval, package)
                yield from [f"{module}.{name}".lstrip(".") for name in names] if names else [module]
            elif instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(instruction.argval)


def compile_file(file: Path) -> CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(file.read_bytes(), str(file), "exec", dont_inherit=True)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that some code uses."""
    return {name for each in _nested(code) for name in each.co_names}


class _Search:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found = OwnModules()
        self._unread: list[tuple[Path, Path]] = []
        self._followed: set[str] = set()
        self._imports_by_name = False
        self._packages: dict[Path, Path] = {}  # the folders of those from elsewhere, to their names
        self._data_bytes = 0

    def finish(self) -> OwnModules:
        while self._unread:
            name, file = self._unread.pop()
            # A file that does not compile is reported when it is packed, or by a task.
            with suppress(OSError, SyntaxError, ValueError):
                code = compile_file(file)
                self.read(code, ".".join(name.parent.parts))
                if str(name) in self._found.elsewhere:
                    self._add_data(code, name, file)
            if not self._unread and self._imports_by_name:
                self._add_whole_packages()
        return self._found

    def read(self, code: CodeType, package: str) -> None:
        modules = list(imports_in(code, package))
        for module in modules:
            twin = self._folder / f"{module.partition('.')[0]}.py"
            importer = Path(code.co_filename)
            if twin.stem in sys.stdlib_module_names and twin != importer and twin.is_file():
                self._found.hidden.append((twin, importer))
        if _IMPORTS_BY_NAME & names_in(code):
            self._imports_by_name = True
            modules += [_absolute(text, package) for text in _strings_in(code)]
        for module in modules:
            self.follow(module)

    def follow(self, module: str) -> None:
        """Add the files that importing this dotted name would run."""
        parts = module.rstrip(".*").split(".")
        if module in self._followed or is_reserved(module) or not parts[0].isidentifier():
            return
        self._followed.add(module)
        file, folders = _top_level(parts[0])
        for depth, part in enumerate(parts):
            if not part.isidentifier():
                return
            if depth:
                file, folders = _inside(folders, part)
            name = Path(*parts[: depth + 1])
            if file is not None:
                self.add(name / file.name if folders else name.with_suffix(".py"), file)
            for folder in folders:
                if folder != self._folder / name and not is_installed(
                    name / "__init__.py", folder / "__init__.py"
                ):
                    self._packages[folder] = name

    def add(self, name: Path, file: Path) -> None:
        if file == self._folder / name:
            files = self._found.beside
        elif file.suffix == ".py" and file.is_file() and not is_installed(name, file):
            files = self._found.elsewhere
        else:
            return
        if str(name) not in files:
            files[str(name)] = file
            self._unread.append((name, file))

    def _add_whole_packages(self) -> None:
        """A name that is worked out at run time could be that of any module in them."""
        while self._packages:
            folder, name = self._packages.popitem()
            for entry in sorted(folder.iterdir()):
                if entry.stem.isidentifier() and entry.suffix == ".py":
                    self.add(name / entry.name, entry)
                elif (entry / "__init__.py").is_file() and not entry.is_symlink():
                    self._packages[entry] = name / entry.name

    def _add_data(self, code: CodeType, name: Path, file: Path) -> None:
        """The files beside a module that it names, or that lie in a folder which it names."""
        if not _READS_BESIDE_ITSELF & names_in(code):
            return
        for text in _strings_in(code):
            path = file.parent / text
            if text[:1] in ("", ".", "/") or ".." in text or not os.path.exists(path):
                continue
            for each in islice(path.rglob("*"), _MAX_DATA_FILES) if path.is_dir() else [path]:
                inner = each.relative_to(file.parent)
                is_hidden = any(part.startswith((".", "__pycache__")) for part in inner.parts)
                if is_hidden or each.suffix == ".py" or not each.is_file():
                    continue
                if (data := str(name.parent / inner)) in self._found.elsewhere:
                    continue
                if self._data_bytes + (size := each.stat().st_size) <= _MAX_DATA_BYTES:
                    self._data_bytes += size
                    self._found.elsewhere[data] = each
                else:
                    self._found.too_large[data] = size


def _top_level(name: str) -> tuple[Path | None, list[Path]]:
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
        if (file := folder / name / "__init__.py").is_file():
            return file, [file.parent]
        if (file := folder / f"{name}.py").is_file():
            return file, []
    return None, [folder / name for folder in folders if (folder / name).is_dir()]


def _absolute(module: str, package: str) -> str:
    rest = module.lstrip(".")
    level, parts = len(module) - len(rest), package.split(".") if package else []
    return ".".join([*(parts[: len(parts) + 1 - level] if level else ()), *filter(None, [rest])])


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _strings_in(code: CodeType) -> list[str]:
    """The short ones, which may be names."""
    constants = (constant for each in _nested(code) for constant in each.co_consts)
    items = (item for each in constants for item in (each if type(each) is tuple else [each]))
    return sorted({item for item in items if isinstance(item, str) and len(item) < 200})
