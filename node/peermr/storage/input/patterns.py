"""Which names count as input: the rules that local folders and URLs share."""

import fnmatch
from collections.abc import Callable
from itertools import takewhile

# Called with each file or folder that is left out for its name.
OnHidden = Callable[[str], None]
# From the paths of all an input's files to those that are wanted, before any is looked at.
Choose = Callable[[list[str]], list[str]]

# What programs keep beside data. Nobody takes these for input, so leaving them out is no news.
_BOOKKEEPING = (
    *("_SUCCESS", ".peermr", "_metadata", "_common_metadata", "_started_*", "_committed_*"),
    *(".*.crc", ".DS_Store", "._*", ".git", ".gitignore", ".gitkeep", "__pycache__"),
    ".peermr-[0-9]*",
)


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def is_bookkeeping(path: str) -> bool:
    return any(fnmatch.fnmatchcase(path.rpartition("/")[2], kind) for kind in _BOOKKEEPING)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def hidden_part(path: str, asked: tuple[str, ...] = ()) -> str | None:
    """The path up to its first hidden name that matches no pattern in `asked`, if it has one."""
    if not is_hidden(path) and "/_" not in path and "/." not in path:
        return None
    names = path.split("/")
    for index, name in enumerate(names):
        if is_hidden(name) and not any(fnmatch.fnmatchcase(name, wish) for wish in asked):
            return "/".join(names[: index + 1])
    return None


def glob_filter(pattern: str, on_hidden: OnHidden) -> Callable[[str], bool]:
    """Passes the matches of a glob whose hidden names were all asked for, as by `_*`."""
    asked = tuple(filter(is_hidden, pattern.split("/")))

    def passes(match: str) -> bool:
        if part := hidden_part(match, asked):
            on_hidden(part)
        return part is None

    return passes


def split_below(named: str, path: str) -> tuple[str, str]:
    """A listed file's path, cut after the folders that its input spells out."""
    names = path.split("/")
    depth = sum(takewhile(bool, map(str.__eq__, named.split("/"), names)))
    return "/".join(names[:depth]), "/".join(names[depth:])


def by_name(path: str) -> list[str]:
    """The sort key that keeps a folder's files together."""
    return path.split("/")
