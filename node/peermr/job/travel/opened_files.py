"""Observing which files a job file's import opens, lists or tests for."""

import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from types import FrameType
from typing import Any

from peermr.job.tracebacks import is_library, is_users_code

_EVENTS = {
    *("open", "sqlite3.connect", "ctypes.dlopen", "os.mkdir", "os.listdir", "os.scandir"),
    *("glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"),
}
# Through these a process changes something, or reaches another. So does an `open` for writing.
EFFECTS = {
    *("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.truncate"),
    *("os.chmod", "os.utime", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system"),
    *("subprocess.Popen", "os.kill", "socket.connect", "socket.bind", "socket.sendto"),
    *("sqlite3.connect", "fcntl.flock", "fcntl.lockf"),
}
_WITH_NO_EVENT = ("stat", "lstat", "access")  # of `os`; `os.path` and `pathlib` test through them
_TESTS = ("exists", "lexists", "isdir", "is_dir", "stat", "lstat")


class Observed:
    """What an import has touched. Each path is absolute, and keeps the `..` that it was given."""

    def __init__(self, folder: str) -> None:
        self.tested_folders: set[str] = set()
        self.by_libraries: set[str] = set()  # what their own imports touched, such as matplotlibrc
        self._is_read: dict[str, bool] = {}  # False: the import wrote it first
        self._absent: set[str] = set()  # when first touched; a node's import makes these again
        self._patterns: list[str] = []
        # A job may lie in the home folder, or the root. What libraries keep there is not its own.
        home = re.escape(os.path.expanduser("~").rstrip("/"))
        self._not_the_jobs = re.compile(rf"(/proc|/sys|/etc|/usr|{home}/\.[^/]+)/")
        self._is_among_those = bool(self._not_the_jobs.match(f"{folder}/"))

    def paths_in(self, folder: str) -> Iterator[str]:
        """What the import used in a folder, and the folders it wrote in, but nothing it made."""
        prefix = os.path.join(folder, "")
        for pattern in self._patterns:
            if pattern.startswith((prefix, glob.escape(prefix))):
                for path in glob.iglob(pattern, recursive=True):
                    self._is_read.setdefault(path, True)
        for path, is_read in self._is_read.items():
            path = path if is_read else os.path.dirname(path)
            is_users = path.startswith(prefix) and is_users_code(path) and "__pycache__" not in path
            if is_users and not self._is_new(os.path.normpath(path)):
                yield path

    def hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        if event in EFFECTS and event not in _EVENTS:
            return
        path = os.fsdecode(arguments[0] or ".")
        if event == "stat":
            self._tests(path, caller)
        elif event == "open":
            flags = arguments[2]
            path = source_from_cache(path) if "/__pycache__/" in path else path
            self._opens(path, reads=not flags & (os.O_WRONLY | os.O_TRUNC))
        elif event == "os.mkdir":
            self._opens(os.path.normpath(path), reads=False)
        elif event == "ctypes.dlopen":
            self._opens(path)
        elif event == "sqlite3.connect":
            path = re.sub(r"^file:(?://)?([^?]*).*", r"\1", path)
            self._opens(path)
            self._opens(f"{path}-wal")  # its newest rows may lie there
        elif event == "glob.glob/2":
            self._lists(os.fsdecode(arguments[2] or ""), path)
        elif event.startswith("pathlib"):
            self._lists(path, f"{'**/' * event.endswith('rglob')}{arguments[1]}")
        elif is_the_users_listing(caller):
            self._opens(path)
            self._lists(path, "*")

    def _tests(self, path: str, caller: FrameType) -> None:
        """Note a test for a path. Only the user's counts for a folder: `realpath` tests too."""
        if not self._finds(path):
            return
        if not _exists(f"{path}/."):
            self._opens(path)
        elif is_the_users_test(caller):
            self._opens(path)
            self.tested_folders.add(os.path.abspath(path))

    def _opens(self, path: str, *, reads: bool = True) -> None:
        if self._is_among_those or not self._not_the_jobs.match(path):
            whole = os.path.join(os.getcwd(), path)
            self._is_read.setdefault(whole, self._finds(path) and reads)
            if is_users_code(whole) and is_in_a_librarys_import(sys._getframe()):
                self.by_libraries.add(whole)

    def _finds(self, path: str) -> bool:
        if not _exists(plain := os.path.abspath(path)):
            self._absent.add(plain)
        return _exists(path)

    def _lists(self, folder: str, pattern: str) -> None:
        self._patterns.append(os.path.join(glob.escape(os.path.join(os.getcwd(), folder)), pattern))

    def _is_new(self, path: str) -> bool:
        above = os.path.dirname(path)
        return path in self._absent or (above != path and self._is_new(above))


def _exists(path: str, access: Callable[[str, int], bool] = os.access) -> bool:
    """Unlike `os.path.exists`, this goes unheard."""
    return access(path, os.F_OK)


def is_in_a_librarys_import(frame: FrameType | None) -> bool:
    """Whether the innermost module whose top level is running is an installed one."""
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and is_library(frame.f_code.co_filename)


def is_the_users_listing(frame: FrameType) -> bool:
    """Whether the user's code lists a folder, and not the import system, a library or a glob."""
    while frame.f_back and frame.f_code.co_name != "_scandir":
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("os", "pathlib"):
            break
        frame = frame.f_back
    return is_users_code(frame.f_code.co_filename)


def is_the_users_test(frame: FrameType) -> bool:
    while frame.f_back and frame.f_code.co_name in _TESTS:
        frame = frame.f_back
    return is_users_code(frame.f_code.co_filename)


Listener = Callable[[str, tuple[Any, ...], FrameType], None]  # an event, its arguments, its caller

_listeners: list[Listener] = []


@contextmanager
def observing(folder: str) -> Iterator[Observed]:
    with listening((observed := Observed(folder)).hear):
        yield observed


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Tell the listener of each use of a file, and of each effect, before it happens."""
    _add_the_hook()
    unheard = {name: getattr(os, name) for name in _WITH_NO_EVENT}
    _listeners.append(listener)
    vars(os).update({name: _Heard(function) for name, function in unheard.items()})
    try:
        yield
    finally:
        vars(os).update(unheard)
        _listeners.pop()


@functools.cache  # a hook cannot be removed
def _add_the_hook() -> None:
    heard = _EVENTS | EFFECTS

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in heard:
            _tell(event, arguments)

    sys.addaudithook(hook)


def _tell(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners:
        with suppress(OSError, TypeError, ValueError):  # such as a descriptor for a path
            _listeners[-1](event, arguments, sys._getframe(2))


class _Heard:
    """Stands in for a function of `os`. It equals that, for sets such as `os.supports_dir_fd`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, path: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            _tell("stat", (path,))
        return self._function(path, *arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return self._function == other

    def __hash__(self) -> int:
        return hash(self._function)
