"""What a `per_worker` result was made from, beyond code, globals and arguments: files.

A later program gets the result only if none of them has changed.
"""

import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from glob import escape, iglob
from itertools import islice
from pathlib import Path
from typing import Any

from peermr.engine.warm import process
from peermr.engine.warm.settings import Settings, write_settings
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.finder import ELSEWHERE, SETTINGS_NOTE
from peermr.job.travel.imports import module_name
from peermr.job.travel.modules import is_own_module
from peermr.job.travel.packing import STORED_NOTE
from peermr.storage.files import checksum_of
from peermr_protocol.records.spec import Code

_NOT_DATA = ("/proc/", "/sys/", "/dev/")
_MAX_FILES = 10_000
_MAX_IN_A_FOLDER = 1000
_EVENTS = {"open", "sqlite3.connect", "os.mkdir", "os.listdir", "os.scandir"}


@dataclass(frozen=True, eq=False)
class Brought:
    """The files that came with the running program, and that lie in `folder`."""

    code: Code
    folder: Path
    large: Mapping[str, object]  # by name, what tells each large one from another

    @cached_property
    def stamps(self) -> dict[str, object]:
        stamps = dict(self.large)
        for name in self.code.files.keys() - {self.code.entry, STORED_NOTE}:
            with suppress(OSError), open(self.folder / name, "rb") as file:  # sealed in `code`
                stamps[name] = checksum_of(file)
        return stamps

    def has_module(self, names: set[str]) -> bool:
        home = os.path.dirname(self.code.entry)
        files = (os.path.relpath(name, home) for name in self.stamps if name.endswith(".py"))
        modules = (module_name(file.removeprefix(f"{ELSEWHERE}/")) for file in files)
        return any(names.intersection(module.split(".")) for module in modules)


brought: Brought | None = None


def take_away() -> None:
    """Forget the program's files, once its code has been unloaded."""
    global brought
    if brought is not None and process.current is not None:
        process.current.has_run(source_of(brought.code))
    brought = None


def source_of(code: Code) -> bytes:
    """The source of its modules, with its job file or pickle."""
    return b"".join(data for n, data in code.files.items() if n == code.entry or _is_code(n))


def _is_code(name: str) -> bool:
    return name.endswith((".py", SETTINGS_NOTE))


@dataclass
class Origins:
    """What one result was made from. Only a warm worker fills it."""

    program: Brought | None = field(default_factory=lambda: brought)  # the last that used it
    stamps: dict[str, object] = field(default_factory=dict)  # of the files that it brought
    files: dict[str, object] = field(default_factory=dict)  # others, also folders and absent ones
    folder: str = ""  # the current one
    variables: dict[str, str | None] = field(default_factory=dict)  # that it may have read
    has_own_modules: bool = False  # it imported the user's, or unpickled their classes
    settings: Settings = field(default_factory=dict)  # that the function has changed

    def still_hold(self) -> bool:
        """Whether nothing has changed. If so, it makes the function's settings again."""
        if brought is None or self.program is brought:
            return True
        before, now = self.stamps, brought.stamps
        names = (n for n in before | now if not _is_code(n) or (n in before and n in now))
        if (
            self.folder != os.getcwd()
            or any(os.environ.get(name) != value for name, value in self.variables.items())
            or any(before.get(name) != now.get(name) for name in names)
            or any(stamp_of(path) != stamp for path, stamp in self.files.items())
        ):
            return False
        self.program = brought
        with suppress(ValueError):  # only the main thread may set a signal's handler
            write_settings(self.settings)
        return True

    def add(self, inner: "Origins") -> None:
        """Add those of another function's result, which this one may be made of."""
        self.stamps = inner.stamps | self.stamps
        self.files |= inner.files
        self.has_own_modules |= inner.has_own_modules

    @contextmanager
    def observing(self, imports: set[str], texts: set[str]) -> Iterator[None]:
        """Note what the call reads. Any text counts as a path, as a library may open it unseen."""
        if process.current is None or brought is None:
            yield
            return
        self.folder, modules = os.getcwd(), set(sys.modules)
        self.variables = {name: os.environ.get(name) for name in texts if name.isidentifier()}
        with process.current.making_what_lasts() as self.settings, _hearing() as heard:
            yield
        used = heard.modules | (sys.modules.keys() - modules)
        used = {n for n in used if n == "__main__" or is_own_module(n, sys.modules.get(n))}
        self.has_own_modules, opened = bool(used), heard.paths
        with_code = bool(used) or (bool(imports) and brought.has_module(imports))
        self.stamps = {n: s for n, s in brought.stamps.items() if with_code or not _is_code(n)}
        written = {path for path, writes in opened.items() if writes}
        for path in {*_named_by(texts, opened, written), *opened}:
            if _is_data(path) and not _is_around(path, written):
                self.files[path] = stamp_of(path)


def _named_by(texts: set[str], opened: Iterable[str], written: set[str]) -> Iterator[str]:
    """Each text as a path, and what a library may have read in the folders among them."""
    paths = set(map(os.path.abspath, texts))
    folders = {path for path in paths if os.path.isdir(path) and _is_data(path)}
    yield from paths - folders
    for folder in folders:
        joined = [*filter(os.path.isfile, (os.path.normpath(f"{folder}/{t}") for t in texts))]
        yield from joined
        if _is_around(folder, [os.getcwd(), *written]):
            continue
        if _is_around(folder, [*joined, *opened]):  # so its other folders may be outputs
            found: Iterator[str] = filter(os.path.isfile, iglob(f"{escape(folder)}/*"))
        else:
            found = map(os.path.normpath, iglob(f"{escape(folder)}/**", recursive=True))
        yield from (path for path in islice(found, _MAX_IN_A_FOLDER) if not _is_code(path))


def _is_data(path: str) -> bool:
    assert brought is not None
    return is_users_code(path) and not f"{path}/".startswith((*_NOT_DATA, f"{brought.folder}/"))


def _is_around(folder: str, paths: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(os.path.join(folder, "")) for path in paths)


def stamp_of(path: str) -> tuple[int, int, int] | None:
    """What tells one version of a file or folder from another. None if there is none."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG(mode := (status := os.stat(path)).st_mode) or stat.S_ISDIR(mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None


@dataclass
class _Heard:
    paths: dict[str, bool] = field(default_factory=dict)  # each with whether it was written to
    modules: set[str] = field(default_factory=set)  # in which a pickle found something


_observers: dict[int, _Heard] = {}
_lock = threading.Lock()


@contextmanager
def _hearing() -> Iterator[_Heard]:
    """What any thread opens, lists or unpickles."""
    with _lock:
        _listen()
    heard = _Heard()
    _observers[id(heard)] = heard
    try:
        yield heard
    finally:
        del _observers[id(heard)]


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _observers and event == "pickle.find_class":
            for heard in list(_observers.values()):
                heard.modules.add(arguments[0])
        elif _observers and event in _EVENTS:
            with suppress(TypeError, OSError):  # a descriptor, or no current folder
                path = os.path.abspath(os.fsdecode(arguments[0] or "."))
                flags = arguments[2] if event == "open" else 0
                writes = event == "os.mkdir" or bool(flags & (os.O_WRONLY | os.O_RDWR))
                for opened in [heard.paths for heard in list(_observers.values())]:
                    if len(opened) < _MAX_FILES:
                        opened[path] = writes or opened.get(path, False)

    sys.addaudithook(hook)
