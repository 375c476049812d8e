"""Where this machine gets its packages from, as its user has told uv or pip.

Neither reads the other's settings. So one that has been told nothing would go to PyPI, where a
private package's name may be a stranger's. It is given the other's instead.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_VARIABLE = re.compile(r"(UV|PIP)_.*(INDEX|INDEX_URL|FIND_LINKS|CONFIG|_FILE|NEWER|TORCH_BACKEND)")
_OPTIONS = ("index-url", "extra-index-url", "find-links")
_UVS_OTHER_NAMES = {"UV_DEFAULT_INDEX": "index-url", "UV_INDEX": "extra-index-url"}
_NO_INDEX = "--no-index"
_TRUE = ("1", "true", "yes", "on")


def settings_text() -> str:
    """The variables and settings files of uv and pip, as one text."""
    names = sorted(filter(_VARIABLE.fullmatch, os.environ))
    return "\n".join([*(f"{n}={os.environ[n]}" for n in names), *_uvs_files(), *_pips_files()])


def options_to_add(to_uv: bool, lines: Sequence[str]) -> list[str]:
    """The other installer's indexes, as lines to add to these, if this one has none."""
    own, others = (_uvs(), _pips()) if to_uv else (_pips(), _uvs())
    if any(option != _NO_INDEX for option in own):
        return []
    options = list(others)
    defaults = [option for option in options if option.startswith("--index-url")]
    is_given = any(line.startswith(("-i", "--index-url")) for line in lines)
    # uv takes only one, so the strongest stays.
    return [each for each in options if each not in defaults] + ([] if is_given else defaults[-1:])


def _uvs() -> Iterator[str]:
    import tomllib

    from peermr.packages.blocks import index_options

    for text in _uvs_files():
        with suppress(ValueError, AttributeError, KeyError, TypeError):  # uv will say so
            settings = tomllib.loads(text)
            for table in (settings, settings.get("pip", {})):
                yield from index_options(table, os.getcwd())
                yield from [_NO_INDEX] if table.get("no-index") or table.get("offline") else ()
    for name, option in ({_variable("UV", o): o for o in _OPTIONS} | _UVS_OTHER_NAMES).items():
        places = os.environ.get(name, "").split("," if option == "find-links" else None)
        yield from _lines(option, [re.sub(r"^[\w.-]+=", "", place) for place in places])
    if os.environ.get("UV_OFFLINE", "").lower() in _TRUE:
        yield _NO_INDEX


def _pips() -> Iterator[str]:
    import configparser

    files = configparser.RawConfigParser(strict=False)
    for text in _pips_files():
        with suppress(configparser.Error):
            files.read_string(text)
    sections = (files[name] for name in ("global", "install") if name in files)
    settings = {key.replace("_", "-"): each[key] for each in sections for key in each}
    for option in (*_OPTIONS, "no-index"):
        value = os.environ.get(_variable("PIP", option)) or settings.get(option, "")
        if option in _OPTIONS:
            yield from _lines(option, value.split())
        elif value.lower() in _TRUE:
            yield _NO_INDEX


def _variable(installer: str, option: str) -> str:
    return f"{installer}_{option.upper().replace('-', '_')}"


def _lines(option: str, places: list[str]) -> Iterator[str]:
    for place in map(os.path.expanduser, filter(None, places)):
        if "://" in place:
            yield f"--{option} {place}"
        elif option != "find-links" or os.path.exists(place):  # pip passes over one that is gone
            yield f"--{option} {Path(place).absolute().as_uri()}"


def _uvs_files() -> list[str]:
    files = [f"{at}/uv/uv.toml" for at in ("/etc", "/etc/xdg", _config_home())]
    given = os.environ.get("UV_CONFIG_FILE")
    return _texts([given] if given else [] if os.environ.get("UV_NO_CONFIG") else files)


def _pips_files() -> list[str]:
    if (given := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    users = ("~/.pip", "~/Library/Application Support/pip", f"{_config_home()}/pip")
    return _texts(
        [*(f"{at}/pip.conf" for at in ("/etc/xdg/pip", "/etc", *users, sys.prefix)), given]
    )


def _config_home() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or "~/.config"


def _texts(files: list[str]) -> list[str]:
    """The texts of the files that exist, the weakest first."""
    found = []
    for file in filter(os.path.isfile, map(os.path.expanduser, files)):
        with suppress(OSError):
            found.append(Path(file).read_text("utf-8", "replace"))
    return found
