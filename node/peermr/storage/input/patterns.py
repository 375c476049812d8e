"""Which names count as input: the rules that local folders and URLs share."""

import fnmatch
from collections.abc import Callable


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def glob_filter(pattern: str) -> Callable[[str], bool]:
    """Passes the matches of a glob whose hidden names were all asked for, as by `_*`."""
    asked = [name for name in pattern.split("/") if is_hidden(name)]

    def passes(match: str) -> bool:
        hidden = filter(is_hidden, match.split("/"))
        return all(any(fnmatch.fnmatchcase(name, wish) for wish in asked) for name in hidden)

    return passes


def by_name(path: str) -> list[str]:
    """The sort key that keeps a folder's files together."""
    return path.split("/")
