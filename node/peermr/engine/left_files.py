"""Noticing the files that a task writes in its working folder, which goes when the job ends."""

import os
from pathlib import Path

from peermr.notes import note


class LeftFiles:
    def __init__(self, root: Path, working_folder: Path) -> None:
        self._root = root
        self._working_folder = working_folder
        self._before = self._scan()

    def note_changes(self) -> None:
        """Note each file that has been made or changed since the last call."""
        before, self._before = self._before, self._scan()
        for path in sorted(self._before):
            if self._before[path] != before.get(path):
                note("left_files", example=os.path.relpath(path, self._working_folder))

    def _scan(self) -> dict[str, tuple[int, int]]:
        found = {}
        for folder, folders, names in os.walk(self._root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for path in (os.path.join(folder, name) for name in names):
                try:
                    status = os.lstat(path)
                except OSError:  # a process that the job started may still be at work
                    continue
                found[path] = status.st_mtime_ns, status.st_size
        return found
