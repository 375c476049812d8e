"""Observing which files a job file's import reads, through Python's audit events."""

import functools
import glob
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from types import FrameType
from typing import Any

from peermr.job.tracebacks import is_users_code

_EVENTS = {
    *("open", "sqlite3.connect", "ctypes.dlopen", "os.listdir", "os.scandir"),
    *("glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"),
}


class Observed:
    """What an import has touched. Each path is absolute, and keeps the `..` that it was given."""

    def __init__(self, folder: str) -> None:
        self._is_read: dict[str, bool] = {}  # False: the import wrote it first
        self._patterns: list[str] = []
        # A job may lie in the home folder, or the root. What libraries keep there is not its own.
        home = re.escape(os.path.expanduser("~").rstrip("/"))
        self._not_the_jobs = re.compile(rf"(/proc|/sys|/etc|/usr|{home}/\.[^/]+)/")
        self._is_among_those = bool(self._not_the_jobs.match(f"{folder}/"))

    def paths_in(self, folder: str) -> Iterator[str]:
        """The files that it read or listed there, and the folders that it listed or wrote in."""
        prefix = os.path.join(folder, "")
        for pattern in self._patterns:
            if pattern.startswith((prefix, glob.escape(prefix))):
                for path in glob.iglob(pattern, recursive=True):
                    self._is_read.setdefault(path, True)
        for path, is_read in self._is_read.items():
            path = path if is_read else os.path.dirname(path)
            if path.startswith(prefix) and is_users_code(path) and "__pycache__" not in path:
                yield path

    def hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        path = os.fsdecode(arguments[0] or ".")
        if event == "open":
            flags = arguments[2]
            path = source_from_cache(path) if "/__pycache__/" in path else path
            self._opens(path, reads=not flags & (os.O_WRONLY | os.O_TRUNC))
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
        elif _is_the_users_listing(caller):
            self._opens(path)
            self._lists(path, "*")

    def _opens(self, path: str, *, reads: bool = True) -> None:
        if self._is_among_those or not self._not_the_jobs.match(path):
            self._is_read.setdefault(
                os.path.join(os.getcwd(), path), reads and os.path.exists(path)
            )

    def _lists(self, folder: str, pattern: str) -> None:
        self._patterns.append(os.path.join(glob.escape(os.path.join(os.getcwd(), folder)), pattern))


def _is_the_users_listing(frame: FrameType) -> bool:
    """The import system and libraries list folders to search them, and a glob has its own event."""
    while frame.f_back and frame.f_code.co_name != "_scandir":
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("os", "pathlib"):
            break
        frame = frame.f_back
    return is_users_code(frame.f_code.co_filename)


_observing: list[Observed] = []


@contextmanager
def observing(folder: str) -> Iterator[Observed]:
    _add_the_hook()
    _observing.append(Observed(folder))
    try:
        yield _observing[-1]
    finally:
        _observing.pop()


@functools.cache  # a hook cannot be removed
def _add_the_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _observing and event in _EVENTS:
            with suppress(OSError, TypeError, ValueError):  # such as a descriptor for a path
                _observing[-1].hear(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
