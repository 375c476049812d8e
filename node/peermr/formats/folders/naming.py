"""The names of the `key=value` folders that `partition_by` writes. columns.py reads them."""

import re
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from peermr.errors import InputError
from peermr.formats.arrow.kinds import kind_of
from peermr.showing import show
from peermr_protocol.records.attempts import NULL_FOLDER as NULL

# What Hive escapes, what Windows forbids, and the control and direction characters.
_ESCAPED = re.compile(
    "[\x00-\x1f\x7f-\x9f\"#%'*/:=?\\\\{}\\[\\]^<>|\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\udc80-\udcff]"
)


def folder_name(column: str, value: Any) -> str:
    """Raises InputError for a value that has no text."""
    if not column:
        raise InputError("a column with no name can name no folder")
    key = _escaped(column, also_first=column.startswith(("_", ".")))  # readers skip such folders
    if (text := _text_of(column, value)) is None:
        return f"{key}={NULL}"
    return f"{key}={_escaped(text, also_first=text == NULL or text.lower() == 'null')}"


def _text_of(column: str, value: Any) -> str | None:
    kind = kind_of(type(value))
    if kind is NoneType:
        return None
    if kind is str:
        return str.__str__(value)
    if kind is bool:
        return "true" if value else "false"
    if kind in (int, float):
        return repr(kind(value) + 0).removesuffix(".0")  # equal numbers share a folder
    if isinstance(value, Decimal):
        return format(value, "f")
    if kind in (date, datetime, time) or isinstance(value, UUID):
        return str(value)
    raise InputError(
        f"the column {column!r} has {show(value)}, and only text, a number, a bool, a date or a "
        "time can name a folder"
    )


def _escaped(text: str, *, also_first: bool) -> str:
    if also_first:
        return _percents(text[0]) + _escaped(text[1:], also_first=False)
    return _ESCAPED.sub(lambda found: _percents(found[0]), text)


def _percents(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogateescape"))
