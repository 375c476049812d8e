"""The kinds of value that an option can have, and how each is checked."""

import math
import os
from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct

from peermr.errors import Refused
from peermr.sizes import LARGEST, parse_size


class Kind(Struct, frozen=True):
    """Text, unless a subclass says otherwise."""

    flag_type: ClassVar[type] = str  # what the command line turns the flag's text into

    def check(self, value: object, flag: str) -> None:
        """Raise Refused if the option cannot have this value."""
        if not isinstance(value, str):
            raise Refused(f"{flag} must be text, not {value!r:.80}")


class PathOrUrl(Kind, frozen=True):
    def check(self, value: object, flag: str) -> None:
        if not isinstance(value, str | os.PathLike):
            raise Refused(f"{flag} must be a path or a URL, not {value!r:.80}")


class Choice(Kind, frozen=True):
    choices: tuple[str, ...]

    def check(self, value: object, flag: str) -> None:
        if value not in self.choices:
            raise Refused(f"{flag} cannot be {value!r}; choose from {', '.join(self.choices)}")


class Names(Kind, frozen=True):
    """A list of names, or one text with commas between them."""

    def check(self, value: object, flag: str) -> None:
        names = value if isinstance(value, list | tuple) else [value]
        if not value or not all(isinstance(name, str) for name in names):
            raise Refused(f"{flag} must be one or more names, not {value!r:.80}")


class Switch(Kind, frozen=True):
    flag_type = bool

    def check(self, value: object, flag: str) -> None:
        if value not in (True, False):  # "no" would count as true
            raise Refused(f"{flag} must be True or False, not {value!r:.80}")


class Variables(Kind, frozen=True):
    """A dict, or a list of `K=V` and `K`."""

    def check(self, value: object, flag: str) -> None:
        """Planning does it, with messages that show no value."""


class PackageList(Kind, frozen=True):
    """The path of a requirements file, "client", or from Python a list."""

    def check(self, value: object, flag: str) -> None:
        """Planning does it, with messages that show no URL's password."""


class Settings(Kind, frozen=True):
    """A dict. On the command line, the flag is repeated with one `K=V` each time."""

    def check(self, value: object, flag: str) -> None:
        if not isinstance(value, Mapping):
            raise Refused(f"{flag} must be a dict, not {value!r}")


class WholeNumber(Kind, frozen=True):
    least: int
    most: int = LARGEST
    flag_type = int

    def check(self, value: object, flag: str) -> None:
        if type(value) is not int or value < self.least:
            raise Refused(f"{flag} must be a whole number of {self.least} or more, not {value!r}")
        if value > self.most:
            raise Refused(f"{flag} can be at most {self.most:,}")


class Seconds(Kind, frozen=True):
    flag_type = float

    def check(self, value: object, flag: str) -> None:
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise Refused(f"{flag} must be a number of seconds above 0, not {value!r}")


class Size(Kind, frozen=True):
    least: str

    def check(self, value: object, flag: str) -> None:
        parse_size(value, flag, self.least)
