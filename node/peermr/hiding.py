"""Keeping the values of `--env` out of messages.

Text is hidden before it is shortened, because a value that has been cut can no longer be found.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

# A shorter value is no secret, and taking every "1" out of a log would ruin it.
_MIN_SECRET_CHARACTERS = 6
GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"  # a node sets it for a task, and it is no secret

_hidden: list[dict[str, str]] = []


@contextmanager
def hiding(variables: Mapping[str, str]) -> Iterator[None]:
    """Have `hide_secrets` know the values of these."""
    _hidden.append(secrets := secrets_of(variables))
    try:
        yield
    finally:
        _hidden.remove(secrets)


def hide_secrets(text: str) -> str:
    """Put each hidden variable's name in the place of its value."""
    for secrets in _hidden:
        for secret, name in secrets.items():
            text = text.replace(secret, name)
    return text


def secrets_of(variables: Mapping[str, str]) -> dict[str, str]:
    """Each way in which a value is commonly printed, the longest first, and what to show for it."""
    found = {
        spelling: f"<{name}>"
        for name, value in variables.items()
        if name != GPU_VARIABLE
        for piece in (value, *value.splitlines())
        if len(piece) >= _MIN_SECRET_CHARACTERS
        for spelling in _spellings(piece)
    }
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def _spellings(value: str) -> Iterable[str]:
    import json
    from urllib.parse import quote, quote_plus

    data = os.fsencode(value)
    # A repr escapes a quote only if the text around the value has both kinds.
    reprs = (repr(value + '"')[1:-2], repr(data + b'"')[2:-2], ascii(value + '"')[1:-2])
    return (
        *(value, *reprs, *(each.replace("\\'", "'") for each in reprs)),
        *(json.dumps(value, ensure_ascii=each)[1:-1] for each in (True, False)),
        *(quote(data), quote(data, safe=""), quote_plus(data)),
    )
