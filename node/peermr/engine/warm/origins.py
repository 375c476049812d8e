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
from pathlib import Path
from typing import Any

from peermr.engine.warm import process
from peermr.engine.warm.settings import Settings, write_settings
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.finder import ELSEWHERE, SETTINGS_NOTE
from peermr.job.travel.imports import module_name
from peermr.job.travel.packing import STORED_NOTE
from peermr.storage.files import checksum_of
from peermr_protocol.records.spec import Code

_NOT_DATA = ("/proc/", "/sys/", "/dev/")
_MAX_FILES = 10_000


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

    def source(self) -> bytes:
        """Of its modules, and its job file or pickle."""
        files = self.code.files
        return b"".join(files[name] for name in files if name == self.code.entry or _is_code(name))

    def has_module(self, names: set[str]) -> bool:
        home = os.path.dirname(self.code.entry)
        files = (os.path.relpath(name, home) for name in self.stamps if name.endswith(".py"))
        modules = (module_name(file.removeprefix(f"{ELSEWHERE}/")) for file in files)
        return any(names.intersection(module.split(".")) for module in modules)


brought: Brought | None = None


def take_away() -> None:
    """The code that was brought has been unloaded."""
    global brought
    if brought is not None and process.current is not None:
        process.current.has_run(brought.source())
    brought = None


def _is_code(name: str) -> bool:
    return name.endswith((".py", SETTINGS_NOTE))


@dataclass
class Origins:
    """Of one result. It is empty but in a warm worker."""

    program: Brought | None = field(default_factory=lambda: brought)  # the last that used it
    stamps: dict[str, object] = field(default_factory=dict)  # of the files that it brought
    files: dict[str, object] = field(default_factory=dict)  # any others, by path
    settings: Settings = field(default_factory=dict)  # that the function has changed

    def still_hold(self) -> bool:
        """If they do, the running program finds the settings as the function left them."""
        if brought is None or self.program is brought:
            return True
        if any(brought.stamps.get(name, stamp) != stamp for name, stamp in self.stamps.items()):
            return False
        if any(_stamp_of(path) != stamp for path, stamp in self.files.items()):
            return False
        self.program = brought
        with suppress(ValueError):  # only the main thread may set a signal's handler
            write_settings(self.settings)
        return True

    @contextmanager
    def observing(self, imports: set[str], texts: Iterable[str]) -> Iterator[None]:
        """Around the call. A library may open a file unseen, so any text may be a file's name."""
        if process.current is None or brought is None:
            yield
            return
        with process.current.making_what_lasts() as self.settings, _opened_files() as opened:
            yield
        with_code = bool(imports) and brought.has_module(imports)
        self.stamps = {n: s for n, s in brought.stamps.items() if with_code or not _is_code(n)}
        for path in {*map(os.path.abspath, texts), *opened}:
            is_data = is_users_code(path) and not path.startswith((*_NOT_DATA, str(brought.folder)))
            if is_data and not opened.get(path) and (stamp := _stamp_of(path)):
                self.files[path] = stamp


def _stamp_of(path: str) -> object:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None


_observers: dict[int, dict[str, bool]] = {}
_lock = threading.Lock()


@contextmanager
def _opened_files() -> Iterator[dict[str, bool]]:
    """The paths that any thread opens, each with whether that was for writing."""
    with _lock:
        _listen()
    opened: dict[str, bool] = {}
    _observers[id(opened)] = opened
    try:
        yield opened
    finally:
        del _observers[id(opened)]


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _observers and event in ("open", "sqlite3.connect"):
            with suppress(TypeError, OSError):  # a descriptor, or no current folder
                path = os.path.abspath(os.fsdecode(arguments[0]))
                writes = event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                for opened in list(_observers.values()):
                    if len(opened) < _MAX_FILES:
                        opened[path] = writes or opened.get(path, False)

    sys.addaudithook(hook)
