"""From requirements to exact versions, on the client.

If the client's own packages satisfy them, those are the versions. Otherwise uv chooses, for all
platforms at once. The answer is kept for as long as the requirements, the client's packages and its
index settings stay the same.
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from peermr.errors import NodeError, Refused
from peermr.packages import cache
from peermr.packages.installed import (
    Installed,
    check_python,
    own_distributions,
    providers,
    stamp_of,
)
from peermr.packages.installers import (
    GET_UV,
    key_of,
    run_installer,
    shown,
    uv_command,
    without_credentials,
)
from peermr.packages.job_indexes import note_files
from peermr.packages.requirements import Requirements, lines_of_files, name_in
from peermr_protocol import wire
from peermr_protocol.records.spec import Packages

_VERSION = 1
_OLDEST_PYTHON = 11


def resolve(wanted: Requirements, modules: Iterable[str] = ()) -> Packages | None:
    """`modules` are those that the code imports. None if it needs nothing. Raises Refused."""
    if not wanted:
        return None
    modules, installed = sorted(modules if wanted.of_client else ()), own_distributions()
    of_files, own = lines_of_files(wanted.files), stamp_of(installed)
    kept = cache.cache_folder() / cache.RESOLVED / key_of(wanted, of_files, modules, own)
    try:
        packages: Packages = wire.unpack(kept.read_bytes(), Packages, _VERSION)
    except (OSError, wire.PeerError):
        try:
            check_python(wanted.python)
            pins, may_change = _pins(wanted, of_files, modules, installed)
        except (NodeError, ValueError) as error:
            reason = shown(" ".join(str(error).split()), "\n".join([*wanted.lines, *of_files]))
            raise Refused(f"cannot resolve the requirements: {reason}") from None
        packages = Packages(tuple(pins), wanted.python)
        if not may_change:
            cache.keep(kept, wire.pack(packages, _VERSION))
    note_files(packages, wanted.files)
    return packages if packages.pins or packages.python else None


def _pins(
    wanted: Requirements, of_files: list[str], modules: list[str], installed: dict[str, Installed]
) -> tuple[list[str], bool]:
    """The pins, and whether they came from a local package, which may be edited at any time."""
    from packaging.requirements import Requirement

    from peermr.packages.own_versions import own_versions

    lines = [line for line in wanted.lines if name_in(line) != "peermr"]
    lines += _of_peermrs_extras([*wanted.lines, *of_files], installed)
    named = {name_in(line) for line in (*lines, *of_files)}
    imported = {each.name for each in providers(modules, installed.values())}
    of_client = [Requirement(name) for name in sorted(imported - named)]
    if not wanted.files and all(map(name_in, lines)):
        asked = list(map(Requirement, lines))
        if not own_versions(asked, installed).unmet:
            own = own_versions([*asked, *of_client], installed)
            return own.pins + _for_other_platforms(own.elsewhere, own.pins), False
    lines += (pin for pin in own_versions(of_client, installed).pins if name_in(pin) not in named)
    try:
        found = _compile(lines, wanted.files, _for_all_platforms(wanted.python))
    except NodeError:  # a private index may well lack what only Windows needs
        found = _compile(lines, wanted.files, [])
    # An editable install is the user's own code, and travels as that.
    pins = [_as_pin(line) for line in found if not line.startswith("-e ")]
    return pins, len(pins) < len(found) or any(" @ file:" in pin for pin in pins)


def _of_peermrs_extras(lines: Iterable[str], installed: dict[str, Installed]) -> list[str]:
    """What `peermr[parquet]` stands for. peermr itself is the node's."""
    named = (re.match(r"\w+\s*\[(.*?)\]", line) for line in lines if name_in(line) == "peermr")
    extras = [extra.strip() for match in named if match for extra in match[1].split(",")]
    needs = installed["peermr"].requirements if "peermr" in installed else []
    return [
        str(need).partition(";")[0]
        for need in needs
        if need.marker and not need.marker.evaluate({"extra": ""})
        if any(need.marker.evaluate({"extra": extra}) for extra in extras)
    ]


def _for_other_platforms(lines: list[str], pins: list[str]) -> list[str]:
    """Most clusters have no node of such a platform, so no failure here may stop a job."""
    try:
        found = list(map(_as_pin, _compile(lines, (), _for_all_platforms()) if lines else ()))
    except NodeError:
        found = [line for line in lines if re.match(r"[\w-]+==[\w.+]+ ;", line)]
    own = set(map(name_in, pins))
    return [pin for pin in found if name_in(pin) not in own]


def _for_all_platforms(python: str = "") -> list[str]:
    """uv's flags. The oldest Python is the oldest that is allowed, or else this one."""
    from packaging.specifiers import SpecifierSet

    minor = sys.version_info.minor
    allowed = (n for n in range(_OLDEST_PYTHON, minor) if f"3.{n}.0" in SpecifierSet(python))
    oldest = f"3.{next(allowed, minor) if python else minor}"
    # With the fewest forks, every node that can have a package's chosen version has that one.
    return ["--universal", "--fork-strategy", "fewest", "--python-version", oldest]


def _compile(lines: Sequence[str], files: Sequence[str], flags: list[str]) -> list[str]:
    if (command := uv_command("compile")) is None:
        raise NodeError(f"it takes uv to find the versions that this Python lacks; {GET_UV}")
    command += [*flags, "--no-header", "--no-annotate", "--excludes"]
    downloads = cache.cache_folder() / cache.DOWNLOADS
    variables = {"UV_CACHE_DIR": str(downloads), **os.environ}
    try:
        with tempfile.NamedTemporaryFile("w") as excluded, cache.make_and_hold(downloads):
            print("peermr", file=excluded, flush=True)
            command += [excluded.name, *files, *(["-"] if lines else [])]
            found = run_installer(command, "\n".join(lines), env=variables)
    except OSError as error:
        raise NodeError(f"{error}; XDG_CACHE_HOME moves the cache") from None
    plain = (line.removesuffix("\\").strip() for line in found.splitlines())
    return [line for line in plain if line and not line.startswith(("#", "--"))]


def _as_pin(line: str) -> str:
    """A local file is pinned by its content."""
    requirement, separator, marker = without_credentials(line).partition(" ; ")
    place = requirement.rpartition(" @ ")[2]
    if name_in(place) or ("://" in place and not place.startswith("file:")):
        return requirement + separator + marker
    path = Path(unquote(place.removeprefix("file://")).partition("#")[0]).absolute()
    if not path.is_file():
        raise NodeError(
            f"the folder {path} has no exact version; build a wheel of it, or install it as "
            "editable, and its modules then travel with the job"
        )
    name = name_in(requirement) or re.split(r"-\d", path.name)[0]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{name} @ {path.as_uri()}#sha256={digest}{separator}{marker}"
