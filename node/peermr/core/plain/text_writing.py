"""Batches of pairs as lines of UTF-8. Each function gives None unless the whole batch is plain.

A plain item is None, a bool, an int, a finite float or Decimal, a str without surrogates, a date or
datetime, or a list, tuple or dict of plain items whose names are strs. No subclass is plain.
A NumPy number counts as Python's, and in JSON an array of them as a list.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from peermr.core.arrays import plain_numbers

MAX_DEPTH = 100  # of a plain item, which also rules out one that holds itself

# How a key or a value fills CSV columns: a dict's names, or else a number of cells.
Shape = list[str] | int
OddCell = Callable[[Any], str]

MAY_NEED_GUARD = re.compile(r"(?!-[0-9][0-9.]*\Z)(?:['\t\r]|\s*[=+\-@])")
_SPREAD = list, tuple, dict  # these and their subclasses are never a lone cell
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_encode = json.JSONEncoder(ensure_ascii=False).encode


class NotPlain(ValueError):
    """A ValueError, as are Python's own refusals of a surrogate and of an int's many digits."""


def text_lines(keys: list[Any], values: list[Any]) -> bytes | None:
    """Each key, a tab and its value; or only the one column, if the other is all None.

    A str stands as it is, and any other item as JSON. None is not plain here, nor is a str that
    would break the line's shape, or that begins with a quote as a JSON string does.
    """
    check_lengths(keys, values)
    for column, other in ((values, keys), (keys, values)):
        if all(item is None for item in other):
            return _join(_field(item) for item in column)
    pairs = zip(keys, values, strict=True)
    return _join(f"{_field(key, before_tab=True)}\t{_field(value)}" for key, value in pairs)


def jsonl_lines(keys: list[Any], values: list[Any], keyless: bool) -> bytes | None:
    """`{"key": ..., "value": ...}`. With `keyless`, a value whose key is None stands alone."""
    check_lengths(keys, values)
    return _join(
        _json(value)
        if keyless and key is None
        else f'{{"key": {_json(key)}, "value": {_json(value)}}}'
        for key, value in zip(keys, values, strict=True)
    )


def csv_lines(
    keys: list[Any],
    values: list[Any],
    key_shape: Shape,
    value_shape: Shape,
    odd_cell: OddCell | None = None,
) -> bytes | None:
    """Each key's cells, and then its value's.

    For names, a plain item is a dict with just those. For a number, it is a list or tuple of that
    length, a lone cell if the number is 1, or None if it is 0. An empty line is not plain.

    A cell is odd if it is of no plain kind, holds other items, or might be taken for a formula.
    `odd_cell` gives the text of each such cell, in order; without it, the batch is not plain.
    """
    check_lengths(keys, values)
    return _join(
        _row([*_spread(key, key_shape), *_spread(value, value_shape)], odd_cell)
        for key, value in zip(keys, values, strict=True)
    )


def check_lengths(keys: list[Any], values: list[Any]) -> None:
    if len(keys) != len(values):
        raise ValueError(f"{len(keys)} keys have {len(values)} values")


def _join(lines: Iterator[str]) -> bytes | None:
    try:
        return "".join(f"{line}\n" for line in lines).encode()
    except ValueError:
        return None


def _field(item: Any, *, before_tab: bool = False) -> str:
    if item is None:
        raise NotPlain
    if type(item) is not str:
        return _json(item)
    if item.startswith('"') or "\n" in item or "\r" in item or (before_tab and "\t" in item):
        raise NotPlain
    return item


def _json(item: Any, depth: int = 0) -> str:
    kind = type(item := plain_numbers(item))
    if depth > MAX_DEPTH:
        raise NotPlain
    if kind is list or kind is tuple:
        return "[" + ", ".join(_json(member, depth + 1) for member in item) + "]"
    if kind is dict and all(type(name) is str for name in item):
        members = (f"{_encode(name)}: {_json(each, depth + 1)}" for name, each in item.items())
        return "{" + ", ".join(members) + "}"
    if kind is str or kind is date or kind is datetime:
        return _encode(item if kind is str else item.isoformat())
    if (text := _scalar(item)) is None:
        raise NotPlain
    return text


def _scalar(item: Any) -> str | None:
    kind = type(item)
    if item is None or kind in (bool, int) or (kind is float and math.isfinite(item)):
        return _encode(item)
    return str(item) if kind is Decimal and item.is_finite() else None


def _spread(item: Any, shape: Shape) -> list[Any]:
    if isinstance(shape, list):
        if type(item) is not dict or len(item) != len(shape) or not item.keys() >= set(shape):
            raise NotPlain
        return [item[name] for name in shape]
    if item is None and shape == 0:
        return []
    cells = list(item) if type(item) in (list, tuple) else [item]
    if len(cells) != shape or (type(item) not in (list, tuple) and isinstance(item, _SPREAD)):
        raise NotPlain
    return cells


def _row(cells: list[Any], odd_cell: OddCell | None) -> str:
    if line := ",".join(_quoted(_cell(item, odd_cell)) for item in cells):
        return line
    raise NotPlain


def _cell(item: Any, odd_cell: OddCell | None) -> str:
    if item is None:
        return ""
    if type(item) is str and not MAY_NEED_GUARD.match(item):
        return item
    if type(item) is date or type(item) is datetime:
        return item.isoformat()
    if (text := _scalar(plain_numbers(item))) is not None:
        return text
    if odd_cell is None:
        raise NotPlain
    return odd_cell(item)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
