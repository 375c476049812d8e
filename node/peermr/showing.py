"""Showing a user's key, value or record in a message."""

import reprlib
from typing import Any

from peermr.errors import shorten
from peermr.hiding import hide_secrets

_SHOWN_CHARACTERS = 200


class _Shortener(reprlib.Repr):
    """It hides secrets in each item before it cuts that."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = _SHOWN_CHARACTERS
        self.maxdict = self.maxlist = self.maxtuple = 12
        self.maxlevel = 3

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(hide_secrets(x), level)

    def repr_bytes(self, x: Any, level: int) -> str:
        """The repr of all of a huge one would take four times its memory."""
        return self.repr_instance(x[: 1 << 20] if type(x) is bytes else x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        try:
            return shorten(repr(x), self.maxother)
        except Exception:  # a broken __repr__, or an int with too many digits to print
            return f"<{type(x).__name__}>"

    repr_int = repr_instance


_shortener = _Shortener()


def show(value: object) -> str:
    """A repr that fits on a line or two."""
    return shorten(" ".join(_shortener.repr(value).splitlines()), _SHOWN_CHARACTERS)
