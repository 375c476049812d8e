"""A worker's side of the user's own modules: importing the copies that came with the job.

Those from the job's folder lie in it. Those from anywhere else lie in a hidden folder there, and
win over whatever version a node has of them. A worker has each module once: a function that came in
a pickle has the same globals as the module that `import` gives.
"""

import filecmp
import functools
import linecache
import marshal
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path, PosixPath
from types import CodeType, ModuleType

from peermr.job.travel.modules import is_reserved, modules_hidden, source_at
from peermr_protocol.records.spec import Code

ELSEWHERE = ".peermr-modules"
PACKAGE_NOTE = ".peermr-package"  # names the job file's package, if it has relative imports
SETTINGS_NOTE = ".peermr-settings"  # for each module, a pickle of what the script has changed

AroundImport = Callable[[ModuleType], AbstractContextManager[None]]

_finders: list["_Finder"] = []


@contextmanager
def own_modules_first(folder: Path, code: Code, around_import: AroundImport) -> Iterator[None]:
    finder = _Finder(folder, code, around_import)
    with modules_hidden(finder.elsewhere), finder.undo:
        for finders in (sys.meta_path, _finders):
            finders.insert(0, finder)
            finder.undo.callback(finders.remove, finder)
        yield


def forget_loads() -> None:
    """Between two programs, which may have other files at the same paths, and changed classes."""
    _is_copy.cache_clear()
    filecmp.clear_cache()
    linecache.clearcache()
    if pickler := sys.modules.get("cloudpickle.cloudpickle"):  # or it would reuse the old classes
        pickler._DYNAMIC_CLASS_TRACKER_BY_ID.clear()


def is_in_a_worker() -> bool:
    return bool(_finders)


def home_of(name: str, file: str | None = None, package: str | None = None) -> ModuleType:
    """The module for what a pickle brings of the client's module. Only a worker can import it."""
    module = _finders[0].home_of(name, file) if _finders else ModuleType(name)
    module.__package__ = package or module.__package__
    return module


home_of.__module__ = "peermr"  # stored pickles name it by a place that outlasts any move


def move_clients_paths() -> None:
    """Make each global that is a path in one of the client's packages lead to this node's copy."""
    finder = _finders[0]
    for name, module in finder.homes.items():
        for key, value in list(vars(module).items()):
            if type(value) in (str, PosixPath) and (moved := finder.moved(name, str(value))):
                vars(module)[key] = type(value)(moved)


class _Loader(SourceFileLoader):
    """Runs the file `source`, for a module that takes `path` to be its file."""

    def __init__(self, name: str, path: str, source: Path, finder: "_Finder") -> None:
        super().__init__(name, path)
        self.source = source
        self._finder = finder

    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.source.read_bytes(), self.path)

    def exec_module(self, module: ModuleType) -> None:
        with self._finder.around_import(module):
            super().exec_module(module)
            if settings := self._finder.settings.get(self.name):
                from peermr.job.travel.pickled_params import unpickle_param

                vars(module).update(unpickle_param(settings, None))


@functools.lru_cache(maxsize=4096)  # a job may be loaded again for each task
def _compiled(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


class _Finder:
    def __init__(self, folder: Path, code: Code, around_import: AroundImport) -> None:
        self._folder = folder
        self._root = folder / ELSEWHERE
        self._code = code
        self.around_import = around_import
        self.undo = ExitStack()
        self.homes: dict[str, ModuleType] = {}
        self.elsewhere = {
            entry.name.removesuffix(".py")
            for entry in (self._root.iterdir() if self._root.is_dir() else ())
            if entry.suffix == ".py" or any(entry.rglob("*.py"))
        }
        note = folder / SETTINGS_NOTE
        self.settings: dict[str, bytes] = marshal.loads(note.read_bytes()) if note.exists() else {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if is_reserved(name):
            return None
        top, *rest = name.split(".")
        source = source_at(place := self._place_of(name))
        if top not in self.elsewhere:
            # The import path decides, as a side file may have the name of an installed module.
            spec = PathFinder.find_spec(name, path) if source else None
            if spec is None or spec.origin not in (str(source), self._shown(name, source)):
                return None
        elif source is None:
            nodes = [os.path.join(each, *rest[:-1]) for each in self._nodes_places(top)]
            if not place.is_dir():  # such as a compiled module, which a node may have built itself
                return PathFinder.find_spec(name, nodes) if rest else None
            spec = ModuleSpec(name, None, is_package=True)
            folders = [self._shown(name, place), *(os.path.join(n, *rest[-1:]) for n in nodes)]
            spec.submodule_search_locations = list(dict.fromkeys(folders))
            return spec
        assert source is not None
        return self._spec_of(name, self._shown(name, source), source)

    def home_of(self, name: str, file: str | None) -> ModuleType:
        if name not in self.homes:
            parent, _, last = name.rpartition(".")
            outer = self.home_of(parent, _parents_file(file)) if parent else None
            place = self._place_of(name)
            is_here = place.is_dir() or source_at(place)
            if is_here and name not in self._code.stand_ins and not is_reserved(name):
                self.homes[name] = import_module(name)
            else:
                self.homes[name] = self._stand_in(name, file and (self.moved(name, file) or file))
                if outer is not None:
                    vars(outer).setdefault(last, self.homes[name])
        return self.homes[name]

    def moved(self, module: str, path: str) -> str | None:
        """Where a path in the client's copy of a module's package lies here, if it came along."""
        top = module.partition(".")[0]
        origin = self._code.origins.get(top)
        if top not in self.elsewhere or origin is None or not f"{path}/".startswith(f"{origin}/"):
            return None
        ours = self._root / (f"{top}.py" if origin.endswith(".py") else top)
        return self._shown(top, ours) + path.removeprefix(origin)

    def _stand_in(self, name: str, file: str | None) -> ModuleType:
        """An empty module. If it hides one of this process's, that one supplies what it lacks."""
        source = self._place_of(name)
        module = module_from_spec(self._spec_of(name, file, source)) if file else ModuleType(name)
        if hidden := sys.modules.get(name):
            vars(module)["__getattr__"] = functools.partial(getattr, hidden)
            self.undo.callback(sys.modules.__setitem__, name, hidden)
        else:
            self.undo.callback(sys.modules.pop, name, None)
        sys.modules[name] = module
        return module

    def _spec_of(self, name: str, file: str, source: Path) -> ModuleSpec:
        spec = spec_from_file_location(name, file, loader=_Loader(name, file, source, self))
        assert spec is not None
        return spec

    def _place_of(self, name: str) -> Path:
        parts = name.split(".")
        return (self._root if parts[0] in self.elsewhere else self._folder).joinpath(*parts)

    def _shown(self, name: str, path: Path | None) -> str:
        """The path that a module takes for its own, and by which it finds what lies around it.

        That is in a copy which this machine has already, if one is the same as what came along.
        """
        top = name.partition(".")[0]
        ours = self._place_of(top)
        places = [self._code.origins.get(top, "").removesuffix(".py")]
        if top in self.elsewhere:
            places[:0] = self._nodes_places(top)
        elif self._code.folder is None:
            return str(path)  # the job's side files lie around it
        same = next((each for each in places if each and _is_copy(ours, Path(each))), str(ours))
        return same + str(path).removeprefix(str(ours))

    def _nodes_places(self, top: str) -> list[str]:
        """The folders of this node's own package of that name, or its module without `.py`."""
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(top, None) for finder in others)), None)
        if spec is None:
            return []
        return list(spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")])


@functools.lru_cache(maxsize=256)
def _is_copy(ours: Path, theirs: Path) -> bool:
    """Of a package, or of a module and the data beside it. A node may build its own `.so`."""
    if ours.is_dir():
        files = [file for file in ours.rglob("*") if "__pycache__" not in file.parts]
    else:
        beside = ours.parent.iterdir() if ours.parent.name == ELSEWHERE else ()
        files = [ours.with_suffix(".py"), *(file for file in beside if file.suffix != ".py")]
        ours, theirs = ours.parent, theirs.parent
    names = [file.relative_to(ours) for file in files if file.suffix != ".so" and file.is_file()]
    return len(filecmp.cmpfiles(ours, theirs, names)[0]) == len(names)


def _parents_file(file: str | None) -> str | None:
    """The `__init__.py` of the package around a module's file."""
    folder = os.path.dirname(file.removesuffix("/__init__.py")) if file else None
    return folder and f"{folder}/__init__.py"
