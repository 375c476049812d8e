"""A job's params as its status shows them. Every node keeps that, so it is short and not secret."""

import re
from collections.abc import Mapping
from datetime import date
from itertools import islice
from numbers import Number
from pathlib import PurePath

from peermr.errors import shorten
from peermr.hiding import hiding
from peermr.storage.urls import has_credentials

_SHOWN_PARAMS = 16
_CHARACTERS = 100
# Secrets belong in the environment, but some are passed as params all the same.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authorization|cookie"
    r"|(token|auth|pwd|(^|_)pass|(api|access|private).?key)$",
    re.IGNORECASE,
)
_KEY_CHARACTERS = 20  # a `*_key` this long is no column's name
_SECRET_SETTING = re.compile(r"(password|pwd|secret|token|key)\W? ?[=:]", re.IGNORECASE)


def shown_params(params: Mapping[str, object], environment: Mapping[str, str]) -> dict[str, str]:
    with hiding(environment):
        return {
            shorten(str(name), _CHARACTERS): _shown(str(name), value)
            for name, value in islice(params.items(), _SHOWN_PARAMS)
        }


def _shown(name: str, value: object) -> str:
    if not isinstance(value, str | Number | PurePath | date | None):
        return f"<{type(value).__name__}>"  # it may hold anything
    try:
        text = str(value)[: 100 * _CHARACTERS]
    except ValueError:  # an int with thousands of digits
        return "<int>"
    is_key = name.lower().endswith("key") and len(text) >= _KEY_CHARACTERS
    if is_key or _SECRET_NAME.search(name) or _SECRET_SETTING.search(text) or has_credentials(text):
        return "<hidden>"
    return shorten(text, _CHARACTERS)
