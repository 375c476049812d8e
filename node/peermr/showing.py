"""Showing a user's key, value or record in a message."""

import reprlib

from peermr.errors import shorten

_SHOWN_CHARACTERS = 200
_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = _SHOWN_CHARACTERS
_shortener.maxdict = _shortener.maxlist = _shortener.maxtuple = 12
_shortener.maxlevel = 3


def show(value: object) -> str:
    """A repr that fits on a line or two."""
    try:
        text = " ".join(_shortener.repr(value).splitlines())
    except ValueError:  # an int with too many digits to print
        return f"<{type(value).__name__}>"
    return shorten(text, _SHOWN_CHARACTERS)
