"""Pinning requirements to the versions that the client has, with all that those need."""

import platform
import sys
from collections.abc import Iterable

from msgspec import Struct
from packaging.requirements import Requirement

from peermr.packages.installed import Installed
from peermr.packages.requirements import normal_name

OLDEST_PYTHON = 11

_MINOR = sys.version_info.minor
_NEWEST_PYTHON = max(15, _MINOR)
_SYSTEMS = {"linux": "Linux", "darwin": "Darwin"}
_OTHERS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64")]

# Each kind of node differs from the client in one way. It has the marker that holds on it, and
# the values in which it differs.
_PLATFORMS = {
    f"(sys_platform == '{name}' and platform_machine == '{cpu}')": {
        "sys_platform": name,
        "platform_machine": cpu,
        "platform_system": _SYSTEMS.get(name, platform.system()),
    }
    for name, cpu in [(sys.platform, platform.machine()), *_OTHERS]
}
_PYTHONS = {
    f"python_version {'>=' if n == _NEWEST_PYTHON else '=='} '3.{n}'": (
        {} if n == _MINOR else {"python_version": f"3.{n}", "python_full_version": f"3.{n}.0"}
    )
    for n in range(OLDEST_PYTHON, _NEWEST_PYTHON + 1)
}
_HERE = next(iter(_PLATFORMS))


class OwnVersions(Struct):
    pins: list[str]
    unmet: list[str]  # what is needed here, and is missing or has another version
    elsewhere: list[str]  # what only other kinds of nodes need, with a marker and no exact version


def own_versions(wanted: Iterable[Requirement], installed: dict[str, Installed]) -> OwnVersions:
    """The installed versions of these and all they need, but for peermr and editable installs."""
    roots, needed_on = list(wanted), dict[str, list[str]]()
    absent_on: dict[str, list[str]] = {}
    unmet = []
    for each, values in (_PLATFORMS | _PYTHONS).items():
        for need in _needs(roots, installed, values):
            found = installed.get(name := normal_name(need.name))
            if name == "peermr":
                continue
            if each == _HERE and not (found and found.fits(need)):
                unmet.append(name)
            if found is None:
                absent_on.setdefault(f"{name}{_extras(need)}{need.specifier}", []).append(each)
            elif not found.is_editable:
                needed_on.setdefault(found.pin, []).append(each)
    elsewhere = {need: on for need, on in absent_on.items() if _HERE not in on}
    return OwnVersions(_with_markers(needed_on), unmet, _with_markers(elsewhere))


def _needs(
    roots: list[Requirement], installed: dict[str, Installed], values: dict[str, str]
) -> list[Requirement]:
    def holds(need: Requirement, extra: str) -> bool:
        return need.marker.evaluate({**values, "extra": extra}) if need.marker else not extra

    needs, followed = [need for need in roots if holds(need, "")], set()
    for need in needs:
        name = normal_name(need.name)
        for extra in (*need.extras, *([] if name == "peermr" else [""])):
            if name in installed and (name, extra) not in followed:
                followed.add((name, extra))
                needs += (
                    each
                    for each in installed[name].requirements
                    if holds(each, extra) and not (extra and holds(each, ""))
                )
    return needs


def _extras(need: Requirement) -> str:
    return f"[{','.join(sorted(need.extras))}]" if need.extras else ""


def _with_markers(kinds_of: dict[str, list[str]]) -> list[str]:
    lines = []
    for line, kinds in sorted(kinds_of.items()):
        ways = [[kind for kind in way if kind in kinds] for way in (_PLATFORMS, _PYTHONS)]
        tests = [" or ".join(on) for on in ways if on not in ([], [*_PLATFORMS], [*_PYTHONS])]
        marker = (" and " if _HERE in kinds else " or ").join(f"({test})" for test in tests)
        lines.append(f"{line} ; {marker}" if marker else line)
    return lines
