"""Values as JSON. What JSON cannot hold is an error, never its `str()`."""

import json
import reprlib
from collections import deque
from collections.abc import Mapping, Sequence, Set
from datetime import date, time
from decimal import Decimal
from typing import Any

from peermr.errors import InputError

_MARK = "\0"
_ENCODED_MARK = json.dumps(_MARK)


def _simplify(value: Any) -> Any:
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
        return dict(value)
    if hasattr(value, "tolist") and not isinstance(value, memoryview):  # NumPy and array.array
        if getattr(getattr(value, "dtype", None), "kind", "") == "M":
            return value.astype(str).tolist()  # as they are, nanosecond times become integers
        if type(plain := value.tolist()) is not type(value):
            return plain
    raise TypeError


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_simplify).encode


def cannot_hold(value: Any, holder: str) -> InputError:
    try:
        shown = reprlib.repr(value)
    except ValueError:  # an integer with too many digits to print
        shown = "a value"
    return InputError(
        f"{holder} cannot hold {shown} ({type(value).__name__}); convert it in the job, "
        "or keep it as it is with --output-format records"
    )


def to_json(value: Any) -> str:
    try:
        return _encode_or_descend(value)
    except RecursionError:
        raise cannot_hold(value, "JSON") from None


def each_to_json(values: Sequence[Any]) -> list[str]:
    """The same as `to_json` on each, in one call to the encoder, whose start-up is the cost."""
    marked = [_MARK] * (2 * len(values) - 1)
    marked[::2] = values
    try:
        text = _encode(marked)
    except (TypeError, ValueError, RecursionError):
        text = ""
    if text and text.count(_ENCODED_MARK) == len(values) - 1:
        return text[1:-1].split(f", {_ENCODED_MARK}, ")
    return list(map(to_json, values))


def _encode_or_descend(value: Any) -> str:
    """Descends to write what the encoder cannot (decimals, dates as names) or to find a fault."""
    try:
        return _encode(value)
    except (TypeError, ValueError):
        pass
    if isinstance(value, Decimal) and value.is_finite():
        return str(value)
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_encode_or_descend, value)) + "]"
    if isinstance(value, dict):
        members = (f"{_name(name)}: {_encode_or_descend(item)}" for name, item in value.items())
        return "{" + ", ".join(members) + "}"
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
