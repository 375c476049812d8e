"""Running uv, or pip where there is none, under this machine's own index settings."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from peermr.errors import NodeError, shorten
from peermr.packages.index_settings import settings_text

GET_UV = "install peermr with its extra, peermr[packages]"

# No project's settings count, so that the result does not depend on the current folder.
_UV_FLAGS = ("--project", "/", "--python", sys.executable, "--color", "never", "--no-progress")
_SECRET_SETTING = re.compile(r"UV_INDEX_.*_(USERNAME|PASSWORD)")
_CREDENTIALS = re.compile(
    r"(https?://)(?![^/\s@]*\$\{\w+\}@)"  # a ${VARIABLE} in their place may stay
    r"([^/\s\"]*|[^/\s\":\[]*:(?!\d+/)[^\s\"]*)@"  # a password may hold a slash
)
_AFTER_THE_HOST = re.compile(r"(https?://[^/?\s`'\")]+)[/?][^\s`'\")]*")
_CHATTER = ("Using ", "Resolved ", "Looking in ", "Processing ", "Collecting ", "Download", "Build")
_MIN_SECRET_CHARACTERS = 4
_MAX_REASON_CHARACTERS = 900


def uv_command(verb: str) -> list[str] | None:
    """`uv pip VERB` with the uv of the extra, or else with one on the PATH."""
    try:
        from uv import find_uv_bin

        uv: str | None = find_uv_bin()
    except (ImportError, FileNotFoundError):
        uv = shutil.which("uv")
    return [uv, "pip", verb, *_UV_FLAGS] if uv else None


def install_command(target: Path) -> list[str]:
    """The command that installs the pins on its input, and nothing else, into `target`."""
    what = ["--no-deps", "--target", str(target), "-r"]
    if uv := uv_command("install"):
        return [*uv, "--compile-bytecode", *what, "-"]
    if importlib.util.find_spec("pip"):
        pip = ["-m", "pip"]
    else:  # Python keeps a wheel of pip for new virtualenvs, and that runs as it is
        bundled = Path(os.__file__).with_name("ensurepip") / "_bundled"
        folder = Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled)
        if (wheel := max(folder.glob("pip-*.whl"), default=None)) is None:
            raise NodeError(f"it has neither uv nor pip; {GET_UV}")
        pip = [f"{wheel}/pip"]
    quiet = ["--quiet", "--no-input", "--disable-pip-version-check"]
    install = [sys.executable, "-P", *pip, "install", "--no-user", "--no-cache-dir"]
    return [*install, *quiet, *what, "/dev/stdin"]


def is_uv(command: Sequence[str]) -> bool:
    return command[0] != sys.executable


def run_installer(command: Sequence[str], text: str = "", **options: Any) -> str:
    """Run it on this input, and give its output. Raises NodeError with its reason."""
    try:
        ran = subprocess.run(command, input=text.encode(), capture_output=True, **options)
    except OSError as error:
        raise NodeError(f"cannot run {command[0]}: {error.strerror}") from None
    if not ran.returncode:
        return str(ran.stdout.decode())
    lines = (line.strip(" ×│├╰─▶") for line in ran.stderr.decode(errors="replace").splitlines())
    said = " ".join(line for line in lines if line and not line.startswith(_CHATTER))
    reason = shown(said.removeprefix("error: ").replace(" cause: ", ": "), text)
    if len(reason) > _MAX_REASON_CHARACTERS:  # a package's build tells the cause last
        half = _MAX_REASON_CHARACTERS // 2
        reason = f"{shorten(reason, half)} {reason[-half:]}"
    name = "uv" if is_uv(command) else "pip"
    raise NodeError(f"{name} says: {reason}" if reason else f"{name} ended with {ran.returncode}")


def shown(text: str, given: str = "") -> str:
    """Text that is safe to show."""
    secrets = [value for name, value in os.environ.items() if _SECRET_SETTING.fullmatch(name)]
    for _, credentials in _CREDENTIALS.findall(f"{settings_text()}\n{given}"):
        secret = credentials.partition(":")[2] or credentials
        secrets += [secret, unquote(secret)]
    text = with_hosts_alone(text)
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "****") if len(secret) >= _MIN_SECRET_CHARACTERS else text
    return text


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(r"\1", text)


def with_hosts_alone(text: str) -> str:
    """The text with each URL cut to its host, since a path or a query may hold a token."""
    return _AFTER_THE_HOST.sub(r"\1", without_credentials(text))


def key_of(*values: object) -> str:
    """A name for what an installer makes of these here. Another index may have other packages."""
    python = sysconfig.get_config_var("SOABI"), sys.prefix  # which a package's programs name
    text = without_credentials(ascii((values, python, settings_text())))
    return hashlib.sha256(text.encode()).hexdigest()[:24]
