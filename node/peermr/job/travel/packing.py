"""Packing a job's code and the files that travel with it, on the client."""

import marshal
import os
import sys
import warnings
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from peermr.errors import PeermrWarning, Refused
from peermr.job.definition import Job
from peermr.job.sharing.stored import block_folders, store
from peermr.job.travel.finder import ELSEWHERE, PACKAGE_NOTE, SETTINGS_NOTE
from peermr.job.travel.imports import OwnModules, Search, find_top_level, module_name, parse_file
from peermr.job.travel.libraries import LeadingImports, first_function
from peermr.job.travel.opened_files import Observed
from peermr.packages.requirements import without_secrets
from peermr.storage.folders import pin_folder
from peermr_protocol.records.spec import BLOCK_BYTES, Code

if TYPE_CHECKING:
    from peermr.job.travel.pickled_code import PickledCode

# A spec lies in every node's ledger, and crosses every link. Larger side files go as inputs do.
MAX_EMBEDDED_BYTES = 2 << 20
_MAX_UNNAMED_FILES = 50_000
_MAX_TESTED_FILES = 1_000
_MAX_TESTED_BYTES = 32 << 20
STORED_NOTE = ".peermr-stored"
_PICKLE_NAME = ".peermr-job"

Packed = tuple[Code, dict[str, Path]]


def opened_by_name(observed: Observed, folder: Path, modules: OwnModules) -> dict[str, Path]:
    """What the import used in the job's folder, in its packages and beside its other modules."""
    places = {folder: ""} | {at: _name_on_node(folder, n, at) for at, n in modules.packages.items()}
    places |= {at.parent: ELSEWHERE for name, at in modules.elsewhere.items() if "/" not in name}
    sources, opened = {*modules.beside.values(), *modules.elsewhere.values()}, {}
    stores = [Path(each).parent for each in block_folders()]  # a job file may lie in /tmp
    for place, name in [*places.items(), (folder, "")]:
        for given in observed.paths_in(str(place)):
            path = Path(os.path.normpath(given))
            if path in sources or (name and not path.is_relative_to(place)):
                continue
            if any(path.is_relative_to(each) for each in stores):
                continue
            found = [Path(given)]
            is_tested = str(path) in observed.tested_folders and not place.is_relative_to(path)
            if is_tested and not (found := _whole_if_small(path)):
                modules.too_large.append(path)
            for each in (each for each in found if os.access(each, os.R_OK)):
                opened[os.path.normpath(os.path.join(name, os.path.relpath(each, place)))] = each
    return opened


def _whole_if_small(folder: Path) -> list[Path]:
    """A folder and all its files, or nothing if they are too many or too large to travel."""
    files = list(islice(_visible_files(folder), _MAX_TESTED_FILES + 1))
    is_small = len(files) <= _MAX_TESTED_FILES and (
        sum(file.stat().st_size for file in files) < _MAX_TESTED_BYTES
    )
    return [folder, *files] if is_small else []


def _name_on_node(folder: Path, name: Path, path: Path) -> str:
    return str(name) if path == folder / name else f"{ELSEWHERE}/{name}"


def pack_job_file(path: str | os.PathLike[str], job: Job) -> Packed:
    """A job file's source and all that travels with it; and the files too large to embed."""
    return pack_sources(Path(path).resolve(), job.own_modules, job.files)


def pack_sources(file: Path, modules: OwnModules, files: Iterable[str]) -> Packed:
    made = {PACKAGE_NOTE: modules.package.encode()} if modules.package else {}
    code = Code("file", file.name, made, libraries=modules.libraries)
    return _pack(code, file.parent, file.parent, modules, files)


def pack_job(job: Job) -> Packed:
    """A job's functions, with their globals as they are now, and all that travels with them."""
    from peermr.job.travel.pickled_code import pickle_job

    return pack_pickled(pickle_job(job), job.files, first_function(job))


def pack_pickled(pickled: "PickledCode", files: Iterable[str] = (), first: object = None) -> Packed:
    """Pickled functions with the modules that they import, and with these side files.

    `first` is the function that is called before all others, if that is known.
    """
    from peermr.job.travel.changed_settings import changed_settings

    scripts_folder = Path(os.path.abspath(sys.path[0]))
    search = Search(scripts_folder)
    for function in pickled.functions:
        search.read_function(function)
    modules, made, settings = search.finish(), {_PICKLE_NAME: pickled.data}, {}
    imported = {module_name(n): file for n, file in (modules.beside | modules.elsewhere).items()}
    for name in sorted(imported.keys() & sys.modules.keys()):
        with suppress(OSError, SyntaxError, ValueError):  # it has no source, or has been edited
            tree = parse_file(imported[name])
            if changed := changed_settings(sys.modules[name], tree, imported.keys()):
                settings[name] = changed
    if settings:
        made[SETTINGS_NOTE] = marshal.dumps(settings, 2)  # a version with no references
    leading = LeadingImports(modules)
    for name in sorted(pickled.modules & imported.keys()):  # these run as the pickle is loaded
        leading.read_module(name)
    leading.add_unordered(pickled.libraries)
    leading.read_function(pickled.functions[0] if len(pickled.functions) == 1 else first)
    imported |= {module_name(str(name)): at for at, name in modules.packages.items()}
    tops = {name.partition(".")[0] for name in (*pickled.modules, *imported)}
    code = Code(
        "pickle",
        _PICKLE_NAME,
        made,
        python=python_version(),
        digest=pickled.digest,
        folder=pin_folder(os.getcwd()),
        origins={top: str(at[0]) for top in sorted(tops) if (at := _places_of(top))},
        stand_ins=tuple(sorted(pickled.modules - imported.keys())),
        libraries=leading.libraries(),
    )
    return _pack(code, Path.cwd(), scripts_folder, modules, files)


def _places_of(top: str) -> list[Path]:
    file, folders = find_top_level(top)
    return folders or ([file] if file else [])


def _pack(
    code: Code, folder: Path, modules_folder: Path, modules: OwnModules, files: Iterable[str]
) -> Packed:
    """Add the user's modules and files to `code`. A name that ends in `/` is a folder."""
    extras = dict(side_files(files, folder))
    _warn_of_what_stays(modules, [*extras.values(), *modules.opened.values()])
    elsewhere = {f"{ELSEWHERE}/{name}": file for name, file in modules.elsewhere.items()}
    sources = dict(sorted((modules.beside | elsewhere).items()))
    opened = {name: path for name, path in sorted(modules.opened.items()) if path.is_file()}
    _check_count(opened, "importing the job opens or lists", "do that inside a function")
    unnamed = dict(opened)
    for package, name in modules.packages.items():
        if name.parent == Path() or package.parent not in modules.packages:
            unnamed |= _package_files(package, _name_on_node(modules_folder, name, package))
    # For "../words.txt" to mean the same on a node, the job lies that deep in its folder there.
    depth = max((Path(name).parts.count("..") for name in (*extras, *modules.opened)), default=0)
    if depth >= len(folder.parts):
        raise Refused("FILES names a file above the root folder")
    home = Path(*folder.parts[len(folder.parts) - depth :])

    def placed(name: str) -> str:
        return os.path.normpath(home / name)

    made = {placed(name): data for name, data in code.files.items()}
    made |= {f"{placed(name)}/": b"" for name, path in modules.opened.items() if path.is_dir()}
    named = {placed(name): file for name, file in (extras | sources).items()}
    code = replace(
        code,
        entry=placed(code.entry),
        files=made,
        sealed=tuple(dict.fromkeys(name for name in map(placed, opened) if name not in named)),
        origins=_origins_of(modules) | code.origins,
    )
    unnamed = {placed(name): file for name, file in unnamed.items()}
    return _add_files(code, named, unnamed, set(map(placed, sources)))


def _warn_of_what_stays(modules: OwnModules, travelling: list[Path]) -> None:
    for twin, importer in dict.fromkeys(modules.hidden):
        text = f"it gets Python's own {twin.stem}, not {twin}; rename yours to use it"
        warnings.warn_explicit(text, PeermrWarning, str(importer), lineno=0)
    for folder in dict.fromkeys(modules.too_large):
        is_in_a_package = any(map(folder.is_relative_to, modules.packages))
        if not is_in_a_package and not any(path.is_relative_to(folder) for path in travelling):
            text = "importing the job tests for this folder, which is too large to travel unnamed"
            warnings.warn_explicit(f"{text}; name it in FILES", PeermrWarning, str(folder), 0)


def _origins_of(modules: OwnModules) -> dict[str, str]:
    places = [*modules.elsewhere.items(), *((str(n), at) for at, n in modules.packages.items())]
    return {module_name(name): str(place) for name, place in places if "/" not in name}


def packages_left_behind(code: Code) -> dict[str, str]:
    """The packages of which only pickled functions travel. Those may still look for their data."""
    home = os.path.dirname(code.entry)
    names = [os.path.relpath(n, home).removeprefix(f"{ELSEWHERE}/") for n in code.files]
    tops = {name.partition("/")[0] for name in names if name.endswith(".py")}
    return {top: at for top, at in code.origins.items() if top not in tops and os.path.isdir(at)}


def add_packages(code: Code, names: Iterable[str]) -> Packed:
    """Add these of the packages that were left behind, for nodes that do not see them."""
    return _add_files(code, {}, files_left_behind(code, names))


def files_left_behind(code: Code, names: Iterable[str] | None = None) -> dict[str, Path]:
    """The files of the packages that were left behind, or of some, by their names on a node."""
    files: dict[str, Path] = {}
    for name in packages_left_behind(code) if names is None else names:
        on_node = os.path.join(os.path.dirname(code.entry), ELSEWHERE, name)
        files |= _package_files(Path(code.origins[name]), on_node)
    return files


def with_large_files(code: Code, large: Mapping[str, Path]) -> Code:
    """The code of calls, with each file that is too large to embed stored in blocks."""
    import pickle

    def pieces(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    note = pickle.dumps({name: store(pieces(path)) for name, path in large.items()})
    return replace(code, files=code.files | {STORED_NOTE: note}) if large else code


def _add_files(
    code: Code, named: dict[str, Path], unnamed: dict[str, Path], sources: Collection[str] = ()
) -> Packed:
    embedded, large, executables = embed_files(named | unnamed | named, at_any_size=sources)
    embedded |= {name: without_secrets(embedded[name]) for name in sources}
    executables = (*code.executables, *executables)
    return replace(code, files=embedded | code.files, executables=executables), large


def _package_files(folder: Path, name: str) -> dict[str, Path]:
    found = islice(_visible_files(folder), _MAX_UNNAMED_FILES + 1)
    files = {f"{name}/{file.relative_to(folder)}": file for file in found}
    _check_count(files, f"the package {folder} travels whole, and has", "keep its data elsewhere")
    return files


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """All that can be read, but what is hidden, bytecode, and a virtualenv."""
    if (real := folder.resolve()) in above or os.path.exists(folder / "pyvenv.cfg"):
        return
    for path in sorted(folder.glob("*")):
        if path.name.startswith((".", "__pycache__")) or not os.access(path, os.R_OK):
            continue
        if path.is_dir():
            yield from _visible_files(path, (*above, real))
        elif path.is_file():
            yield path


def _check_count(files: Sized, subject: str, cure: str) -> None:
    if len(files) > _MAX_UNNAMED_FILES:
        raise Refused(f"{subject} more than {_MAX_UNNAMED_FILES:,} files, too many to send; {cure}")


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
