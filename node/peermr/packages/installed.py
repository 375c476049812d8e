"""The distributions that this Python has by itself. This reads their metadata, and imports none."""

import json
import os
import platform
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from peermr.errors import NodeError
from peermr.packages.cache import cache_folder
from peermr.packages.installers import without_credentials
from peermr.packages.requirements import normal_name, split_hashes

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from packaging.requirements import Requirement

_MODULES = (b"/__init__.", b".py", b".cpython-", b".abi3.", b".so")  # how their files' names go on


class Installed:
    """One distribution. Its folder's name tells what most callers need, and that is quick."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        name, _, version = folder.stem.partition("-")
        self.name = normal_name(name)
        self._version = version if folder.suffix == ".dist-info" else ""

    @property
    def version(self) -> str:
        return self._version or self._metadata.version or "0"

    @property
    def is_editable(self) -> bool:
        return bool(self._origin.get("dir_info", {}).get("editable"))

    @property
    def url(self) -> str:
        """Where it came from, unless that is an index or this machine."""
        url: str = without_credentials(self._origin.get("url", ""))
        if vcs := self._origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if folder := self._origin.get("subdirectory"):
            url += f"#subdirectory={folder}"
        return "" if url.startswith("file:") else url

    @property
    def pin(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"

    @cached_property
    def requirements(self) -> "list[Requirement]":
        from packaging.requirements import InvalidRequirement, Requirement

        found = []
        for line in self._metadata.requires or ():
            with suppress(InvalidRequirement):
                found.append(Requirement(line))
        return found

    @cached_property
    def files(self) -> bytes:
        """Its files' names, each after a newline. A system's package lists only the tops."""
        with suppress(OSError):
            return b"\n" + (self.folder / "RECORD").read_bytes()
        tops = self._metadata.read_text("top_level.txt") or self.name.replace("-", "_")
        return "".join(f"\n{top}.py" for top in tops.split()).encode()

    def fits(self, wanted: "Requirement") -> bool:
        if wanted.url:
            return self.url == without_credentials(wanted.url).partition("#sha256=")[0]
        with suppress(ValueError):  # its version is not a valid one
            return wanted.specifier.contains(self.version, prereleases=True)
        return False

    @cached_property
    def _metadata(self) -> "Distribution":
        from importlib.metadata import PathDistribution

        return PathDistribution(self.folder)

    @cached_property
    def _origin(self) -> Any:
        try:
            return json.loads((self.folder / "direct_url.json").read_bytes())
        except (OSError, ValueError):
            return {}


def own_distributions() -> dict[str, Installed]:
    """This Python's distributions by name, without those of an environment that it has entered."""
    built = str(cache_folder())
    return distributions_in(entry for entry in sys.path if not entry.startswith(built))


def stamp_of(installed: dict[str, Installed]) -> object:
    """A value that changes with every install, also of the same version from another commit."""
    stamps: list[object] = [sys.version]
    for each in installed.values():
        with suppress(OSError):
            stamps.append((str(each.folder), each.folder.stat().st_mtime_ns))
    return stamps


def distributions_in(folders: Iterable[str]) -> dict[str, Installed]:
    found: dict[str, Installed] = {}
    for folder in folders:
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.endswith((".dist-info", ".egg-info")):
                    each = Installed(Path(folder, name))
                    found.setdefault(each.name, each)
    return found


def lacking(pins: Iterable[str], installed: dict[str, Installed]) -> list[str]:
    """The pins that hold on this platform and are not installed, without their markers."""
    from packaging.requirements import Requirement

    missing = []
    for pin, hashes in map(split_hashes, pins):
        wanted = Requirement(pin)
        if wanted.marker is None or wanted.marker.evaluate():
            wanted.marker, found = None, installed.get(normal_name(wanted.name))
            if found is None or not found.fits(wanted):
                missing.append(" ".join([str(wanted), *hashes]))
    return missing


def check_python(versions: str) -> None:
    """Raise NodeError unless this Python is among them."""
    if versions:
        from packaging.specifiers import SpecifierSet

        if not SpecifierSet(versions).contains(own := platform.python_version(), prereleases=True):
            raise NodeError(f"the job requires Python {versions}, and this is Python {own}")


def providers(modules: Iterable[str], installed: Collection[Installed]) -> set[Installed]:
    """The distributions that imports of these dotted names need."""
    found: set[Installed] = set()
    for top, names in groupby(sorted(modules), lambda name: name.partition(".")[0]):
        candidates = [each for each in installed if os.fsencode(f"\n{top}") in each.files]
        found.update(*(_providers(name, candidates) for name in names))
    return found


def _providers(module: str, candidates: list[Installed]) -> list[Installed]:
    """The distributions that have a module. A namespace package, such as `google`, has several."""
    path = b"\n"
    found: list[Installed] = []
    for part in module.split("."):
        path += os.fsencode(part)
        found += (each for each in candidates if any(path + end in each.files for end in _MODULES))
        path += b"/"
        candidates = [each for each in candidates if path in each.files]
    return found or candidates
