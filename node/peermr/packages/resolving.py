"""From requirements to exact versions, on the client.

If the client's own packages satisfy them, those are the versions. Otherwise uv chooses, for all
platforms at once, and prefers the client's. The answer is kept for as long as the requirements, the
client's packages and its index settings stay the same.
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
from peermr.packages.index_settings import options_to_add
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
from peermr.packages.requirements import (
    Requirements,
    lines_of_files,
    name_in,
    split_hashes,
    takes_uv,
)
from peermr_protocol import wire
from peermr_protocol.records.spec import Packages

_VERSION = 2
_COMMIT = re.compile(r"@([0-9a-f]{40})")


def resolve(wanted: Requirements, modules: Iterable[str] = ()) -> Packages | None:
    """The exact versions, or None if none is needed. The code imports `modules`. Raises Refused."""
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
        packages = Packages(_with_hashes(pins, [*wanted.lines, *of_files]), wanted.python)
        if not may_change:
            cache.keep(kept, wire.pack(packages, _VERSION))
    note_files(packages, wanted.files)
    return packages if packages.pins or packages.python else None


def _pins(
    wanted: Requirements, of_files: list[str], modules: list[str], installed: dict[str, Installed]
) -> tuple[list[str], bool]:
    """The pins, and whether they came from a local package or a git branch, which may change."""
    from packaging.requirements import Requirement

    from peermr.packages.own_versions import own_versions

    lines = [line for line in wanted.lines if name_in(line) != "peermr"]
    lines += _of_peermrs_extras([*wanted.lines, *of_files], installed)
    given = [line for line in (*lines, *of_files) if name_in(line) != "peermr"]
    named = set(map(name_in, given))
    imported = {each.name for each in providers(modules, installed.values())}
    if "pandas" in imported and "pyarrow" in installed:  # without it, text has another dtype
        imported.add("pyarrow")
    of_client = [Requirement(name) for name in sorted(imported - named)]
    if not any(map(takes_uv, given)):
        asked = [Requirement(split_hashes(line)[0]) for line in given if name_in(line)]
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
    commits = set(_COMMIT.findall("\n".join(pins))) - set(_COMMIT.findall("\n".join(lines + given)))
    return pins, bool(commits) or len(pins) < len(found) or any(" @ file:" in pin for pin in pins)


def _with_hashes(pins: list[str], given: list[str]) -> tuple[str, ...]:
    """The pins with the hashes that were given, so that an installer takes no other file."""
    hashes: dict[str | None, list[str]] = {}
    for line in given:
        hashes.setdefault(name_in(line), []).extend(split_hashes(line)[1])
    return tuple(" ".join([pin, *hashes.get(name_in(pin), ())]) for pin in pins)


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
    """Pins that only other platforms need. It never fails, as most clusters have none of those."""
    try:
        found = list(map(_as_pin, _compile(lines, (), _for_all_platforms(">=3")) if lines else ()))
    except NodeError:
        found = [line for line in lines if re.match(r"[\w-]+==[\w.+]+ ;", line)]
    own = set(map(name_in, pins))
    return [pin for pin in found if name_in(pin) not in own]


def _for_all_platforms(python: str) -> list[str]:
    """uv's flags. The oldest Python is the oldest that is allowed, or else this one."""
    from packaging.specifiers import SpecifierSet

    from peermr.packages.own_versions import OLDEST_PYTHON

    minor = sys.version_info.minor
    allowed = (n for n in range(OLDEST_PYTHON, minor) if f"3.{n}.0" in SpecifierSet(python))
    oldest = f"3.{next(allowed, minor) if python else minor}"
    # With the fewest forks, every node that can have a package's chosen version has that one.
    return ["--universal", "--fork-strategy", "fewest", "--python-version", oldest]


def _compile(lines: Sequence[str], files: Sequence[str], flags: list[str]) -> list[str]:
    if (command := uv_command("compile")) is None:
        raise NodeError(f"it takes uv to find the versions that this Python lacks; {GET_UV}")
    lines = [*lines, *options_to_add(True, [*lines, *lines_of_files(files)])]
    command += [*flags, "--no-header", "--no-annotate", *files, *(["-"] if lines else [])]
    own = (f"{each.name}=={each.version}" for each in own_distributions().values())
    downloads = cache.cache_folder() / cache.DOWNLOADS
    variables = {"UV_CACHE_DIR": str(downloads), **os.environ}
    try:
        with tempfile.TemporaryDirectory() as folder, cache.make_and_hold(downloads):
            (excluded := Path(folder, "excluded.txt")).write_text("peermr")
            # uv keeps the versions that it finds in its output, where they will do.
            (output := Path(folder, "pins.txt")).write_text("\n".join(filter(_is_valid, own)))
            command += ["--excludes", str(excluded), "--output-file", str(output)]
            found = run_installer(command, "\n".join(lines), env=variables)
    except OSError as error:
        raise NodeError(f"{error}; XDG_CACHE_HOME moves the cache") from None
    plain = (line.removesuffix("\\").strip() for line in found.splitlines())
    return [line for line in plain if line and not line.startswith(("#", "--"))]


def _is_valid(pin: str) -> bool:
    """A system's package may have any version, and an install that was cut short any name."""
    return bool(re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*==\d+(\.\d+)*(\.post\d+)?", pin))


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
