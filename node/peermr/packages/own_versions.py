"""Pinning requirements to the versions that the client has, with all that those need."""

import platform
import sys
from collections.abc import Iterable

from msgspec import Struct
from packaging.requirements import Requirement

from peermr.packages.installed import Installed
from peermr.packages.requirements import normal_name

_SYSTEMS = {"linux": "Linux", "darwin": "Darwin"}
_HERE = sys.platform, platform.machine()
_PLATFORMS = dict.fromkeys(
    [_HERE, ("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64")]
)

_Platform = tuple[str, str]


class OwnVersions(Struct):
    pins: list[str]
    unmet: list[str]  # what is needed here, and is missing or has another version
    elsewhere: list[str]  # what only another platform needs, with a marker, and no version is known


def own_versions(wanted: Iterable[Requirement], installed: dict[str, Installed]) -> OwnVersions:
    """peermr is left out, and so is an editable install, whose modules travel with the job."""
    roots, needed_on = list(wanted), dict[str, list[_Platform]]()
    absent_on: dict[str, list[_Platform]] = {}
    unmet = []
    for each in _PLATFORMS:
        for need in _needs(roots, installed, each):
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
    roots: list[Requirement], installed: dict[str, Installed], on: _Platform
) -> list[Requirement]:
    values = {"sys_platform": on[0], "platform_machine": on[1]}
    values["platform_system"] = _SYSTEMS.get(on[0], platform.system())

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


def _with_markers(platforms_of: dict[str, list[_Platform]]) -> list[str]:
    lines = []
    for line, found in sorted(platforms_of.items()):
        on = dict.fromkeys(found)
        tests = (f"(sys_platform == '{name}' and platform_machine == '{cpu}')" for name, cpu in on)
        lines.append(line if len(on) == len(_PLATFORMS) else f"{line} ; {' or '.join(tests)}")
    return lines
