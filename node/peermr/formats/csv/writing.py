"""Pairs as CSV rows that are safe to open in a spreadsheet."""

import csv
import json
import re
import reprlib
from types import SimpleNamespace
from typing import Any

from peermr.errors import InputError
from peermr.formats.csv.header import make_distinct
from peermr.formats.json_text import to_json

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r" *[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?%? *")  # or a dash by itself

# How a key or a value fills columns: a dict's names, or else a number of cells.
_Shape = dict[Any, None] | int


class CsvFormatter:
    """One part's rows. If its first pair has a dict, that pair fixes the header."""

    def __init__(self) -> None:
        self._started = False
        self._shapes: tuple[_Shape, _Shape] | None = None

    def __call__(self, keys: list[Any], values: list[Any]) -> str:
        pairs = zip(keys, values, strict=True)
        rows = []
        if not self._started:
            self._started = True
            key, value = keys[0], values[0]
            if isinstance(key, dict) or isinstance(value, dict):
                self._shapes = _shape(key), _shape(value)
                rows.append(_header(*self._shapes))
        if self._shapes is None:
            rows += [_spread(key) + _spread(value) for key, value in pairs]
        else:
            key_shape, value_shape = self._shapes
            rows += [_fit(key, key_shape) + _fit(value, value_shape) for key, value in pairs]
        # Some Pythons quote a CR only if it is in the line end, so write CRLF and then drop it.
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
        return "\n".join([line[:-2] for line in lines])


def _shape(item: Any) -> _Shape:
    return dict.fromkeys(item) if isinstance(item, dict) else len(_spread(item))


def _header(key_shape: _Shape, value_shape: _Shape) -> list[str]:
    names: list[str] = []
    for label, shape in (("key", key_shape), ("value", value_shape)):
        if isinstance(shape, dict):
            names += map(_cell, shape)
        else:
            names += [label] if shape == 1 else [f"{label}_{n + 1}" for n in range(shape)]
    return make_distinct(names)


def _spread(item: Any) -> list[str]:
    if isinstance(item, tuple | list):
        return list(map(_cell, item))
    if isinstance(item, dict):
        raise _misfit(item, "the part's first row had no dict there")
    return [] if item is None else [_cell(item)]


def _fit(item: Any, shape: _Shape) -> list[str]:
    if item is None:
        return [""] * (shape if isinstance(shape, int) else len(shape))
    if isinstance(shape, int):
        cells = _spread(item)
        if len(cells) != shape:
            raise _misfit(item, f"the part's header has {shape} column(s) for it")
        return cells
    if not isinstance(item, dict):
        raise _misfit(item, "the part's first row had a dict there")
    if not item.keys() <= shape.keys():
        name = next(name for name in item if name not in shape)
        raise _misfit(item, f"the part's header has no column {reprlib.repr(name)}")
    return list(map(_cell, map(item.get, shape)))


def _misfit(item: Any, reason: str) -> InputError:
    return InputError(
        f"csv output cannot hold {reprlib.repr(item)}: {reason}; give every row the same "
        "columns, or use --output-format jsonl or records"
    )


def _cell(item: Any) -> str:
    if isinstance(item, str):
        if _FORMULA.match(item) and not _NUMBER.fullmatch(item):
            return "'" + item
        return str.__str__(item)  # an enum's own __str__ would give its name
    if item is None:
        return ""
    if isinstance(item, float):
        return float.__repr__(item)
    if type(item) is int and item.bit_length() <= 64:
        return str(item)
    text = to_json(item)
    return _cell(json.loads(text)) if text[0] == '"' else text  # a date needs no quotes
