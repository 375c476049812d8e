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
    r"secret|passw|credential|(token|auth|pwd|(api|access|private).?key)$", re.IGNORECASE
)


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
    if _SECRET_NAME.search(name) or has_credentials(text):
        return "<hidden>"
    return shorten(text, _CHARACTERS)
