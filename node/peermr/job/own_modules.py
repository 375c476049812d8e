"""A worker's side of the user's own modules: importing the copies that came with the job.

Those from the job's folder lie in it. Those from anywhere else lie in a hidden folder there, and
win over whatever version a node has of them.
"""

import filecmp
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from peermr.job.modules import is_reserved, modules_hidden

ELSEWHERE = ".peermr-modules"
PACKAGE_NOTE = ".peermr-package"  # names the job file's package, if it has relative imports
TOO_LARGE_NOTE = ".peermr-too-large"  # the names and sizes of the data that stayed behind

AroundImport = Callable[[ModuleType], AbstractContextManager[None]]


@contextmanager
def own_modules_first(folder: Path, around_import: AroundImport) -> Iterator[None]:
    finder = _Finder(folder, around_import)
    with modules_hidden(finder.names):
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)


def is_left_behind(error: BaseException) -> bool:
    """Whether this is about a data file that was too large to travel."""
    name = error.filename if isinstance(error, FileNotFoundError) else None
    return isinstance(name, str) and ELSEWHERE in name and os.path.islink(name)


class _Loader(SourceFileLoader):
    """Runs the file `source`, for a module that takes `path` to be its file."""

    def __init__(self, name: str, path: str, source: Path, around_import: AroundImport) -> None:
        super().__init__(name, path)
        self.source = source
        self._around_import = around_import

    def get_code(self, fullname: str) -> CodeType | None:
        if self.path != str(self.source):  # the same text, of which the node may have bytecode
            return super().get_code(fullname)
        return compile(self.source.read_bytes(), str(self.source), "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with self._around_import(module):
            super().exec_module(module)


class _Finder:
    def __init__(self, folder: Path, around_import: AroundImport) -> None:
        self._folder = folder
        self._root = folder / ELSEWHERE
        self._around_import = around_import
        self._files = [f"{at}/{name}" for at, _, names in os.walk(self._root) for name in names]
        self.names = {
            file[len(str(self._root)) + 1 :].partition("/")[0].removesuffix(".py")
            for file in self._files
            if file.endswith(".py")
        }
        self._nodes_folders: dict[str, list[str]] = {}  # by package
        note = folder / TOO_LARGE_NOTE
        sizes = json.loads(note.read_bytes()) if note.exists() else {}
        self._too_large: dict[Path, int] = {self._root / name: sizes[name] for name in sizes}
        # With a broken link in its place, code that lists a folder fails, and skips no file.
        for file in self._too_large:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to("too-large-to-travel")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if is_reserved(name):
            return None
        if name.partition(".")[0] in self.names:
            return self._from_elsewhere(name, path)
        place = self._folder.joinpath(*name.split("."))
        if (source := _source_at(place)) is None:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin != str(source):
            return None
        spec.loader = _Loader(name, spec.origin, source, self._around_import)
        return spec

    def _from_elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        place = self._root.joinpath(*name.split("."))
        source, nodes = _source_at(place), self._nodes_copy(name)
        if source is None and not place.is_dir():
            return nodes  # such as a compiled module, which each node builds for itself
        folders = self._nodes_folders[name] = list(
            (nodes and nodes.submodule_search_locations) or ()
        )
        if source is None:  # a package with no __init__.py
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(place), *folders]
            return spec
        # A module finds its data by `__file__`, and only the node's own copy has all of that.
        shown = source
        if nodes and nodes.origin and self._is_copied(source, Path(nodes.origin)):
            shown = Path(nodes.origin)
        loader = _Loader(name, str(shown), source, self._around_import)
        return spec_from_file_location(name, shown, loader=loader)

    def _nodes_copy(self, name: str) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        path = self._nodes_folders.get(parent) if parent else None
        if parent and path is None:
            return None  # its package is the node's too, and the usual search goes on
        others = (finder for finder in sys.meta_path if finder is not self)
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _is_copied(self, source: Path, nodes: Path) -> bool:
        """Whether the node's file is the same as ours, and so is all that came from beside it."""
        folder = f"{source.parent}/"
        names = [file.removeprefix(folder) for file in self._files if file.startswith(folder)]
        if source.name != "__init__.py":
            names = [source.name, *(name for name in names if not name.endswith(".py"))]
        same, _, _ = filecmp.cmpfiles(source.parent, nodes.parent, names, shallow=False)
        return len(same) == len(names) and all(
            _has_size(nodes.parent / file.relative_to(source.parent), size)
            for file, size in self._too_large.items()
            if file.is_relative_to(source.parent)
        )


def _has_size(file: Path, size: int) -> bool:
    return file.is_file() and file.stat().st_size == size


def _source_at(place: Path) -> Path | None:
    files = (place / "__init__.py", place.with_name(f"{place.name}.py"))
    return next((file for file in files if file.is_file()), None)
