"""An index of small packages in a folder, and Pythons that have only peermr."""

import base64
import csv
import hashlib
import io
import os
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

import peermr
import peermr_protocol
from peermr.packages.installed import own_distributions
from peermr.packages.own_versions import own_versions

# A build that says where it runs, and then waits for as long as $BUILD_GATE exists.
_BACKEND = """
import os, shutil, time

def build_wheel(folder, *_, **__):
    if gate := os.environ.get("BUILD_GATE"):
        with open(gate + ".pids", "a") as file:
            print(os.getpid(), file=file)
        while os.path.exists(gate):
            time.sleep(0.01)
    (name,) = (name for name in os.listdir() if name.endswith(".whl"))
    shutil.copy(name, folder)
    return name
"""
_PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    extras = {line.partition("extra == ")[2].strip("'") for line in requires} - {""}
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), ""])


def contents(name, version, source="", requires=(), files=None):
    """The files of a distribution, as they lie in a wheel and once it is installed."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    found = dict(files or {f"{name}/__init__.py": f"VERSION = {version!r}\n{source}"})
    found[f"{info}/METADATA"] = _metadata(name, version, requires)
    found[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = ""
    for path, text in found.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
        record += f"{path},sha256={digest.decode()},{len(text.encode())}\n"
    return found | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}


def wheel(folder, name, version, *more, **options):
    path = Path(folder, f"{name.replace('-', '_')}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in contents(name, version, *more, **options).items():
            archive.writestr(member, text)
    return path


def slow_to_build(folder, name, version, source="", requires=()):
    """A source distribution, whose build runs code."""
    built = wheel(folder, name, version, source, requires)
    files = {"backend.py": _BACKEND, "pyproject.toml": _PROJECT}
    files["PKG-INFO"] = _metadata(name, version, requires)
    data = {member: text.encode() for member, text in files.items()}
    with tarfile.open(Path(folder, f"{name}-{version}.tar.gz"), "w:gz") as archive:
        for member, content in (data | {built.name: built.read_bytes()}).items():
            info = tarfile.TarInfo(f"{name}-{version}/{member}")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    built.unlink()


def install(folder, *what, **options):
    for member, text in contents(*what, **options).items():
        (path := Path(folder, member)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def index_settings(wheels, cache):
    """The variables under which uv and pip see this folder of wheels, and nothing else."""
    settings = {"UV_FIND_LINKS": wheels, "UV_OFFLINE": 1, "XDG_CACHE_HOME": cache}
    settings |= {"PIP_FIND_LINKS": wheels, "PIP_NO_INDEX": 1, "PIP_CONFIG_FILE": os.devnull}
    return {name: str(value) for name, value in settings.items()}


class BarePython:
    """A virtualenv with peermr and what that requires, and with neither uv nor pip."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.executable = str(Path(folder, "bin", "python"))
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        installed = own_distributions()
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
        needs = map(Requirement, project["project"]["dependencies"])
        for pin in own_versions(needs, installed).pins:
            self._link(installed[Requirement(pin).name].folder)
        roots = (str(Path(each.__file__).parents[1]) for each in (peermr, peermr_protocol))
        if (own := installed["peermr"]).is_editable or own.folder.suffix == ".egg-info":
            (self.site / "peermr.pth").write_text("\n".join(roots))
            (self.site / own.folder.name).symlink_to(own.folder)
        else:
            self._link(own.folder)
        self.uv_folder = Path(folder, "tools")
        self.uv_folder.mkdir()
        (self.uv_folder / "uv").symlink_to(find_uv_bin())

    @property
    def prefix(self):
        """For a command that begins with the tests' own Python."""
        return ["/bin/sh", "-c", 'shift; exec "$0" "$@"', self.executable]

    def variables(self, *, has_uv=True):
        return {"PATH": f"{self.uv_folder}:/usr/bin:/bin" if has_uv else "/nowhere"}

    def _link(self, info):
        rows = csv.reader((info / "RECORD").read_text().splitlines())
        for top in {row[0].partition("/")[0] for row in rows} - {"..", "__pycache__"}:
            if not (self.site / top).exists():
                (self.site / top).symlink_to(info.parent / top)
