"""Putting an environment first on this process's import path.

A process has one version of each package, for the job and for peermr alike. So one that has
imported a package which the environment replaces cannot enter it, and a new one has to. That runs
this module first, which therefore imports nothing but the standard library.
"""

import os
import site
import sys
from collections.abc import Iterable

_entered: dict[str, list[str]] = {}  # each folder, with all that it adds to the import path


def modules_in(folder: str) -> set[str]:
    """The top-level names that an environment has."""
    names = (name for name in os.listdir(folder) if not name.endswith((".dist-info", ".pth")))
    return {name.partition(".")[0] for name in names} - {"", "bin", "__pycache__"}


def can_enter(folder: str, imports_later: Iterable[str] = ()) -> bool:
    if folder in _entered:
        return True
    replaced = modules_in(folder) - sys.stdlib_module_names
    return replaced.isdisjoint(sys.modules) and replaced.isdisjoint(imports_later)


def enter(folder: str) -> None:
    """Put the folder right after the standard library, for child processes too."""
    if folder not in _entered:
        before = sys.path.copy()
        site.addsitedir(folder)  # which reads its .pth files
        _entered[folder] = [
            folder,
            *(entry for entry in sys.path if entry not in (folder, *before)),
        ]
    _put_first("PYTHONPATH", *_entered[folder])
    _put_first("PATH", os.path.join(folder, "bin"))
    standard = os.path.dirname(os.__file__)
    first = [entry for entry in sys.path if entry == standard or entry.endswith("lib-dynload")]
    sys.path[:] = dict.fromkeys([*first, *_entered[folder], *sys.path])


def python_command(folder: str, code: str) -> list[str]:
    """The command for a new Python that enters the folder, if there is one, and runs the code."""
    entering = f"import {__name__} as e; e.enter({folder!r}); " if folder else ""
    return [sys.executable, "-P", "-c", entering + code]


def _put_first(variable: str, *folders: str) -> None:
    rest = filter(None, os.environ.get(variable, "").split(os.pathsep))
    os.environ[variable] = os.pathsep.join(dict.fromkeys([*folders, *rest]))
