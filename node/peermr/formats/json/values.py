"""Values as JSON. What JSON cannot hold is an error, never its `str()`."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence, Set
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from peermr.errors import InputError
from peermr.showing import show

_MARK = "\0"
_ENCODED_MARK = json.dumps(_MARK)
# A name that may have been a number, a bool or None, and so may equal one that was a string.
_CONVERTED_NAME = re.compile(r'": (?:(?<=\d": )|(?<="true": )|(?<="false": )|(?<="null": ))')
_MISSING = ("NaTType", "NAType")  # pandas' own


def _simplify(value: Any) -> Any:
    """The nearest plain value that means the same. Raises TypeError if there is none."""
    if type(value).__name__ in _MISSING:
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Set):
        # A set's own order differs between processes. Nested sets have no total order.
        members = sorted(value, key=to_json)
        if all(isinstance(member, int | float) for member in members):
            members.sort()
        return members
    if isinstance(value, deque | range):
        return list(value)
    if isinstance(value, Mapping):
        return _as_dict(value)
    if hasattr(value, "tolist") and not isinstance(value, memoryview):
        return _simplify_array(value)
    if isinstance(value, UUID):
        return str(value)
    raise TypeError


def _as_dict(labelled: Any) -> dict[Any, Any]:
    plain = dict(labelled.items())
    if len(plain) != len(labelled):  # a name comes twice
        raise TypeError
    return plain


def _simplify_array(value: Any) -> Any:
    """`tolist` alone would drop a Series' labels, the names of fields, and units of time."""
    if hasattr(value, "keys") and list(value.keys()) != list(range(len(value))):
        return _as_dict(value)
    if type(dtype := getattr(value, "dtype", None)).__module__.startswith("numpy"):
        assert dtype is not None
        if dtype.kind == "m":
            raise TypeError
        if value.ndim and (dtype.kind == "M" or dtype.names):
            return list(value)
        if dtype.kind == "M":
            return None if value != value else str(value)  # NaT equals nothing
        if dtype.names:
            return {name: value[name] for name in dtype.names}
    if type(plain := value.tolist()) is type(value):
        raise TypeError
    return plain


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_simplify).encode


def cannot_hold(value: Any, holder: str) -> InputError:
    return InputError(
        f"{holder} cannot hold {show(value)} ({type(value).__name__}); convert it in the job, "
        "or keep it as it is with --output-format records"
    )


def to_json(value: Any) -> str:
    try:
        return _escape_surrogates(_encode_or_descend(value))
    except RecursionError:
        raise cannot_hold(value, "JSON") from None


def each_to_json(values: Sequence[Any]) -> list[str]:
    """The same as `to_json` on each, in one call to the encoder, whose start-up is the cost."""
    marked = [_MARK] * (2 * len(values) - 1)
    marked[::2] = values
    try:
        text = _escape_surrogates(_encode_checked(marked))
    except (TypeError, ValueError, RecursionError):
        text = ""
    if text and text.count(_ENCODED_MARK) == len(values) - 1:
        return text[1:-1].split(f", {_ENCODED_MARK}, ")
    return list(map(to_json, values))


def _escape_surrogates(text: str) -> str:
    """UTF-8 cannot hold half of a surrogate pair, but JSON can, and spells it as Python does."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _encode_checked(value: Any) -> str:
    text = _encode(value)
    if _CONVERTED_NAME.search(text):
        json.loads(text, object_pairs_hook=_check_names)
    return text


def _check_names(members: list[tuple[str, Any]]) -> None:
    if len(dict(members)) < len(members):
        raise ValueError


def _encode_or_descend(value: Any) -> str:
    """Descends to write what the encoder cannot (decimals, dates as names) or to find a fault."""
    try:
        return _encode_checked(value)
    except (TypeError, ValueError):
        pass
    if isinstance(value, Decimal) and value.is_finite():
        return str(value)
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_encode_or_descend, value)) + "]"
    if isinstance(value, dict):
        members = {_name(name): _encode_or_descend(item) for name, item in value.items()}
        if len(members) < len(value):
            raise cannot_hold(value, "JSON, in which two of its names would be the same,")
        return "{" + ", ".join(f"{name}: {item}" for name, item in members.items()) + "}"
    try:
        simpler = _simplify(value)
    except TypeError:
        raise cannot_hold(value, "JSON") from None
    return _encode_or_descend(simpler)


def _name(name: Any) -> str:
    text = _encode_or_descend(name)
    if text[0] in "[{":
        raise cannot_hold(name, "a name in a JSON object")
    return text if text[0] == '"' else f'"{text}"'
