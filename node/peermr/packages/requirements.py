"""What a job asks for: in its file's PEP 723 block, in a requirements file, or in a list."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from peermr.errors import Refused

if TYPE_CHECKING:
    from peermr.packages.blocks import ScriptBlock

CLIENT = "client"
GivenRequirements = str | os.PathLike[str] | Sequence[str]

_BLOCK = re.compile(
    rb"(?:^|\A\xef\xbb\xbf)# /// script[ \t]*\r?\n((?:#(?: .*|\r)?\n)*?)# ///[ \t]*\r?$",
    re.MULTILINE,
)
_BLOCK_START = re.compile(rb"^# /// script[ \t]*\r?$", re.MULTILINE)
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)(?<!\.whl)(?<!\.gz)(?<!\.zip)\s*(?:$|[\[(<>=!~;@])")
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S.*)")
_INDEX_OPTION = re.compile(r"(-i|-f|--(?:extra-)?index-url|--find-links|--no-index)[ =]*(.*)")
_HASH = re.compile(r"\s+--hash[ =]+(\S+)")
_COMMENT = re.compile(r"(^|\s)#.*")


class Requirements(Struct, frozen=True):
    lines: tuple[str, ...] = ()  # as in a requirements file
    files: tuple[str, ...] = ()  # those that hold more than names and versions, for uv to read
    python: str = ""  # as in ">=3.12"
    of_client: bool = False  # also the client's versions of whatever the code imports

    def __bool__(self) -> bool:
        return bool(self.lines or self.files or self.python or self.of_client)

    def over(self, weaker: "Requirements") -> "Requirements":
        """Both together. Where both name a package, only these count."""
        names = set(filter(None, map(name_in, self.lines)))
        lines = (*self.lines, *(line for line in weaker.lines if name_in(line) not in names))
        files, of_client = self.files + weaker.files, self.of_client or weaker.of_client
        return Requirements(lines, files, self.python or weaker.python, of_client)


NO_REQUIREMENTS = Requirements()


def name_in(line: str) -> str | None:
    """The package that a requirement names. None for an option, a path or a bare URL."""
    match = _NAMED.match(line)
    return normal_name(match[1]) if match else None


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def split_hashes(line: str) -> tuple[str, list[str]]:
    """A requirement, and its `--hash` options."""
    return _HASH.sub("", line), [f"--hash={each}" for each in _HASH.findall(line)]


def takes_uv(line: str) -> bool:
    """Whether only uv can tell if the installed packages satisfy this line."""
    if line.startswith("{"):  # a block's settings. The others only steer a choice of versions.
        return "-dependencies'" in line
    if name_in(line):
        return " -" in split_hashes(line)[0]
    return bool(line) and not (_INDEX_OPTION.match(line) or line.startswith(("-r", "--requirem")))


def read_requirements(
    given: GivenRequirements | None, flag: str = "--requirements"
) -> Requirements:
    """Read "client", the path of a file, or a list in which "client" may stand too."""
    if given is None or given == CLIENT:
        return Requirements(of_client=given is not None)
    if isinstance(given, str | os.PathLike):
        return _of_file(Path(os.path.abspath(os.path.expanduser(given))), flag)
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise Refused(f'{flag} must be a list of strings, the path of a file, or "client"')
    lines = tuple(_lines_in("\n".join(each for each in given if each != CLIENT)))
    return Requirements(lines, of_client=CLIENT in given)


def of_job_file(path: str | os.PathLike[str]) -> Requirements:
    """What its `# /// script` block asks for."""
    if (block := _block_in(path)) is None:
        return NO_REQUIREMENTS
    files = (os.path.abspath(path),) if block.settings else ()
    return Requirements(block.lines, files, block.python)


def _block_in(path: str | os.PathLike[str]) -> "ScriptBlock | None":
    try:
        source = Path(path).read_bytes()
    except OSError:
        return None  # its import will say so
    blocks = _BLOCK.findall(source)
    if len(blocks) > 1:
        raise Refused(f"{path}: it has {len(blocks)} `# /// script` blocks, and may have one")
    if blocks:
        from peermr.packages.blocks import read_block

        return read_block(path, blocks[0])
    if _BLOCK_START.search(source):
        raise Refused(
            f"{path}: its `# /// script` block must end in `# ///`, and each of its lines must "
            "begin with `#` and a space"
        )
    return None


def without_secrets(source: bytes) -> bytes:
    """A module as it travels. Its block keeps only the hosts of its URLs."""

    def plain(block: re.Match[bytes]) -> bytes:
        from peermr.packages.installers import with_hosts_alone

        text = block[0].decode(errors="surrogateescape")
        return with_hosts_alone(text).encode(errors="surrogateescape")

    return _BLOCK.sub(plain, source) if b"# /// script" in source else source


def lines_of_files(files: Iterable[str]) -> list[str]:
    """The lines of these, and of the files that they include. Of a job file, its block."""
    return [line for _, line in _lines_with_folders(files)]


def index_options_in(files: Iterable[str]) -> list[str]:
    """The indexes that the files name, as lines of a requirements file that may lie anywhere."""
    options = []
    for folder, line in _lines_with_folders(files):
        if match := _INDEX_OPTION.fullmatch(line):
            is_beside = match[2] and os.path.exists(place := os.path.join(folder, match[2]))
            options.append(f"{match[1]} {Path(place).as_uri()}" if is_beside else line)
    return options


def _lines_with_folders(files: Iterable[str]) -> Iterator[tuple[str, str]]:
    waiting = list(files)
    for file in waiting:
        folder, lines = os.path.dirname(file), list[str]()
        with suppress(OSError, Refused):  # uv will say so
            if not file.endswith(".py"):
                lines += _lines_in(_text_of(Path(file)))
            elif block := _block_in(file):
                lines += *block.lines, block.settings
        for line in lines:
            yield folder, line
            if match := _INCLUDE.fullmatch(line):
                included = os.path.realpath(os.path.join(folder, match[1]))
                waiting += [included] if included not in waiting else []


def _of_file(path: Path, flag: str) -> Requirements:
    try:
        lines = tuple(_lines_in(_text_of(path)))
    except OSError as error:
        hint = '; it takes a file or "client", and from Python also a list of packages'
        name = path.name.partition("?")[0].rpartition("@")[2]  # a URL may hold a password
        raise Refused(
            f"{flag} names no file that can be read: {name!r}: {error.strerror}{hint}"
        ) from None
    if path.suffix == ".py":
        return of_job_file(path)
    is_plain = path.suffix != ".toml" and all(name_in(line) and " -" not in line for line in lines)
    return Requirements(lines) if is_plain else Requirements(files=(str(path),))


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves it
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _lines_in(text: str) -> Iterator[str]:
    lines = "\n".join(_COMMENT.sub("", line) for line in text.splitlines()).replace("\\\n", " ")
    return filter(None, map(str.strip, lines.splitlines()))
