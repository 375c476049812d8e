"""A job file's `# /// script` block (PEP 723), as the lines of a requirements file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from peermr.errors import Refused


class ScriptBlock(Struct, frozen=True):
    lines: tuple[str, ...]
    python: str
    settings: str  # its `[tool.uv]` table, if it has one


def read_block(path: str | os.PathLike[str], text: bytes) -> ScriptBlock:
    """Parse a block. `text` is what stands between its first and its last line."""
    import tomllib

    try:
        table = tomllib.loads(re.sub(r"(?m)^# ?", "", text.decode()))
    except ValueError as error:
        raise Refused(f"{path}: its `# /// script` block is not TOML: {error}") from None
    needs, python = table.get("dependencies", []), table.get("requires-python", "")
    if not (type(needs) is list and all(type(each) is str for each in (*needs, python))):
        raise Refused(
            f"{path}: in its `# /// script` block, dependencies must be a list of strings, and "
            "requires-python a string"
        )
    folder = os.path.dirname(os.path.abspath(path))
    try:
        settings = table.get("tool", {}).get("uv", {})
        lines = (
            *map(str.strip, needs),
            *index_options(settings, folder),
            *_sources(settings, folder),
        )
    except (AttributeError, KeyError, TypeError):
        raise Refused(
            f"{path}: in its `# /// script` block, each of tool.uv.index needs a url, and each of "
            "tool.uv.sources must be one git, url, path or index"
        ) from None
    return ScriptBlock(lines, python, repr(settings) if settings else "")


def index_options(settings: Any, folder: str) -> Iterator[str]:
    """The indexes in a table of uv's settings, as lines of a requirements file."""
    for index in settings.get("index", ()):
        option = "index-url" if index.get("default") else "extra-index-url"
        yield f"--{'find-links' if index.get('format') else option} {_url(index['url'], folder)}"
    for option in ("index-url", "extra-index-url", "find-links"):
        places = settings.get(option, [])
        for place in [places] if isinstance(places, str) else places:
            yield f"--{option} {_url(place, folder)}"


def _sources(settings: Any, folder: str) -> Iterator[str]:
    """`tool.uv.sources` as requirements. `uv pip` would ignore them, and use the index."""
    for name, source in settings.get("sources", {}).items():
        each = source if isinstance(source, list) else [source]
        if name == "peermr" or all("index" in one for one in each):
            continue
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        if "git" in source:
            revision = source.get("rev") or source.get("tag") or source.get("branch")
            url = f"git+{source['git'].removeprefix('git+')}{f'@{revision}' if revision else ''}"
        else:
            url = _url(source.get("url") or source["path"], folder)
        yield f"-e {url}" if source.get("editable") else f"{name} @ {url}{inside}"


def _url(place: str, folder: str) -> str:
    return place if "://" in place else Path(os.path.normpath(Path(folder, place))).as_uri()
