"""Noticing the files that a task writes in its working folder, which goes when the job ends."""

import os
from contextlib import suppress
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
        folders = [str(self._root)]
        while folders:
            # A process that the job started may still be at work.
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        found[entry.path] = status.st_mtime_ns, status.st_size
                    elif entry.name != "__pycache__":
                        folders.append(entry.path)
        return found
