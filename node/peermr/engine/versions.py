"""The versions of what a task ran and the job did not bring, by which nodes are compared."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from peermr.job.travel.modules import distribution_of, is_reserved, root_of
from peermr.job.variables.looking import attributes_of

_MAX_VERSIONS = 200  # they are in the tally of every task

_settled: set[str] = set()  # in a worker, the modules that no job need look at
_installed: dict[str, tuple[str, str]] = {}  # by top-level module, for all of a worker's jobs


def count_later_imports() -> None:
    """For a process that forks workers, which may have libraries before their job begins."""
    _settled.update(sys.modules)


class Versions:
    """Covers Python, and the modules from outside of `job_folder` that tasks may have imported."""

    def __init__(self, job_folder: Path) -> None:
        self._job_folder = job_folder
        self._seen = set(_settled or sys.modules)
        self._versions: dict[str, tuple[str, ...]] = {"Python": (platform.python_version(),)}
        self._versions |= {name: (version,) for name, version in _installed.values()}
        self._installed = set(_installed)
        self._count = 0

    def so_far(self) -> dict[str, tuple[str, ...]]:
        if len(sys.modules) != self._count:
            fresh, self._count = sys.modules.keys() - self._seen, len(sys.modules)
            self._seen |= fresh
            for module in sorted(fresh):
                self._versions |= {name: (version,) for name, version in self._version_of(module)}
            if _settled:
                _settled.update(
                    m for m in fresh if m.partition(".")[0] in _installed or is_reserved(m)
                )
        return dict(self._versions)

    def _version_of(self, name: str) -> Iterator[tuple[str, str]]:
        if (top := name.partition(".")[0]) in self._installed or is_reserved(name):
            return
        names = attributes_of(module := sys.modules.get(name))
        if not isinstance(file := names.get("__file__"), str):
            return
        source = getattr(names.get("__loader__"), "source", file)
        if Path(source).is_relative_to(self._job_folder) or not (root := root_of(name, module)):
            return
        if distribution := distribution_of(root, os.path.relpath(file, root)):
            self._installed.add(top)
            if _settled:
                _installed[top] = distribution
            yield distribution
        elif isinstance(version := attributes_of(sys.modules.get(top)).get("__version__"), str):
            self._installed.add(top)
            yield top, version[:80]
        elif len(self._versions) < _MAX_VERSIONS:
            with suppress(OSError):
                yield name, f"checksum {hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]}"
