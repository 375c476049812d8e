"""Taking the files that a skipped record has left in `output_dir` out again.

Two things show which files a call has made. An audit hook sees what Python opens or renames, and
the paths in the commands that it runs. And if no other call was in flight, all that has appeared
since the call began is its own, whoever wrote it.
"""

import gc
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from peermr.job import scopes, task_info
from peermr.job.scopes import CallScope
from peermr.showing import show

_EVENTS = frozenset(("open", "os.rename", "os.link", "subprocess.Popen", "os.system"))

_watching: "SkippedFiles | None" = None


class SkippedFiles:
    """With no `root`, no record can be skipped, and this does nothing."""

    def __init__(self, root: Path | None) -> None:
        global _watching
        self._root = "" if root is None else f"{root}{os.sep}"
        self._writers: dict[str, CallScope | None] = {}  # None if it is not one call's alone
        self._listings: dict[str, tuple[set[str], list[str]]] = {}  # a folder's files and folders
        self._outer = _watching
        if self._root:
            _add_audit_hook()
            _watching = self

    def close(self) -> None:
        global _watching
        _watching = self._outer

    def begin_only_call(self) -> None:
        if self._root:
            self._new_files(self._root)

    def remove(self, call: CallScope, error: Exception, *, was_alone: bool) -> None:
        """A file stays if other records write to it too, or if the job still has it open."""
        if overwritten := [path for path, existed in call.files.items() if existed]:
            name = show(overwritten[0].removeprefix(self._root))
            error.add_note(f"(The record cannot be skipped: it has overwritten {name}.)")
            raise error
        made = set(call.files)
        if was_alone and task_info.output_dir_is_known and self._root:
            made.update(self._new_files(self._root))
        made = {path for path in made if self._writers.get(path, call) is call}
        if _held_open(made):
            traceback.clear_frames(error.__traceback__)  # the call's own variables do not count
            gc.collect()
            made -= _held_open(made)
        for path in made:
            self._writers.pop(path, None)
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                os.unlink(path)

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        for path, replaces in self._paths_written(event, arguments):
            if path.startswith(self._root):
                call, exists = scopes.callers_call(), os.path.lexists(path)
                if self._writers.setdefault(path, None if exists else call) is not call:
                    self._writers[path] = None
                if call is not None:
                    call.is_bound = True
                    if replaces or not exists:
                        call.files.setdefault(path, exists)

    def _paths_written(self, event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, bool]]:
        """Each with whether a file that is there already is spoilt until the writing ends."""
        if event == "open":
            path, _, flags = arguments
            if flags & (os.O_WRONLY | os.O_RDWR) and not isinstance(path, int):
                yield os.path.abspath(os.fsdecode(path)), bool(flags & os.O_TRUNC)
        elif event in ("os.rename", "os.link"):
            yield os.path.abspath(os.fsdecode(arguments[1])), False
        else:
            command = arguments[1] if event == "subprocess.Popen" else arguments
            for word in map(os.fsdecode, command if isinstance(command, list | tuple) else ()):
                in_script = re.findall(re.escape(self._root) + r"""[^\s'";|&)]+""", word)
                yield from ((path, False) for path in (word, *in_script))

    def _new_files(self, folder: str) -> list[str]:
        """Those that have appeared since the last look.

        A folder's time is set to 0 before it is listed, so any other time shows a change.
        """
        files, folders = self._listings.get(folder, (set(), []))
        new: list[str] = []
        with suppress(FileNotFoundError, NotADirectoryError):
            if folder not in self._listings or os.stat(folder).st_mtime_ns:
                os.utime(folder, (0, 0))
                entries = list(os.scandir(folder))
                folders = [each.path for each in entries if each.is_dir(follow_symlinks=False)]
                found = {each.path for each in entries}.difference(folders)
                self._listings[folder], new = (found, folders), list(found - files)
        for each in folders:
            new += self._new_files(each)
        return new


def _held_open(paths: set[str]) -> set[str]:
    if not paths:
        return set()
    import psutil

    held = {file.path for file in psutil.Process().open_files()}
    return {path for path in paths if os.path.realpath(path) in held}


@cache
def _add_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watching is not None and task_info.output_dir_is_known:
            _watching.note(event, arguments)

    sys.addaudithook(hook)
