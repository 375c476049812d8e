"""Pairs as CSV rows that are safe to open in a spreadsheet."""

import csv
import json
import math
from types import NoneType, SimpleNamespace
from typing import Any

from msgspec.structs import replace

from peermr.core import COMPILED
from peermr.core.text import csv_lines
from peermr.errors import InputError
from peermr.formats.arrow.kinds import kind_of
from peermr.formats.csv.guards import needs_guard
from peermr.formats.csv.header import make_distinct
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.json.values import cannot_hold, to_json
from peermr.formats.text import encode_lines
from peermr.notes import note
from peermr.showing import show
from peermr_protocol.records.spec import Layout

# How a key or a value fills columns: a dict's names, or else a number of cells.
_Shape = dict[Any, None] | int


class CsvWriter(Writer):
    """One part's rows. If its first pair has a dict, that pair fixes the header."""

    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write = write
        self._guards = not options.raw_csv
        self._null_key = [""] if options.writes_null else []
        self._shapes: tuple[_Shape, _Shape] | None = None  # the first pair's
        self._has_header = False
        self._guarded = 0

    def write(self, keys: Column, values: Column) -> None:
        if self._shapes is None:
            self._begin(keys[0], values[0])
        assert self._shapes is not None
        key_shape, value_shape = self._shapes
        if data := self._by_core(keys, values, key_shape, value_shape):
            self._write(data)
            return
        pairs, fit, spread = zip(keys, values, strict=True), self._fit, self._spread
        if self._has_header:
            rows = [fit(key, key_shape) + fit(value, value_shape) for key, value in pairs]
        else:
            null = self._null_key * max(_width(key_shape), 1)
            rows = [(null if key is None else spread(key)) + spread(value) for key, value in pairs]
        self._write(encode_rows(rows))

    def close(self) -> None:
        note("guarded_cells", self._guarded)

    def describe(self, layout: Layout) -> Layout:
        return replace(layout, header=self._has_header, guarded=self._guarded)

    def _begin(self, key: Any, value: Any) -> None:
        shapes = len(self._null_key) if key is None else _shape(key), _shape(value)
        if isinstance(key, dict) or isinstance(value, dict):
            self._write(encode_rows([self._header(*shapes)]))
            self._has_header = True
        self._shapes = shapes

    def _by_core(self, keys: Column, values: Column, *shapes: _Shape) -> bytes | None:
        # With no header, None fills no cell here, and the core would give it one.
        if not COMPILED or (not self._has_header and self._has_bare_none(keys, values, *shapes)):
            return None
        names = [list(shape) if isinstance(shape, dict) else shape for shape in shapes]
        if any(type(name) is not str for each in names if isinstance(each, list) for name in each):
            return None
        guarded_before = self._guarded
        if (data := csv_lines(keys, values, names[0], names[1], self._cell)) is None:
            self._guarded = guarded_before  # its cells will be made, and counted, again
        return data

    def _has_bare_none(self, keys: Column, values: Column, *shapes: _Shape) -> bool:
        lone_keys = keys if shapes[0] == 1 and not self._null_key else []
        lone_values = values if shapes[1] == 1 else []
        return NoneType in map(type, lone_keys) or NoneType in map(type, lone_values)

    def _header(self, key_shape: _Shape, value_shape: _Shape) -> list[str]:
        names: list[str] = []
        for label, shape in (("key", key_shape), ("value", value_shape)):
            if isinstance(shape, dict):
                names += map(self._cell, shape)
            else:
                names += [label] if shape == 1 else [f"{label}_{n + 1}" for n in range(shape)]
        return make_distinct(names)

    def _spread(self, item: Any) -> list[str]:
        if isinstance(item, tuple | list):
            return list(map(self._cell, item))
        if isinstance(item, dict):
            raise _misfit(item, "the part's first row had no dict there")
        return [] if item is None else [self._cell(item)]

    def _fit(self, item: Any, shape: _Shape) -> list[str]:
        if item is None:
            return [""] * _width(shape)
        if isinstance(shape, int):
            cells = self._spread(item)
            if len(cells) != shape:
                raise _misfit(item, f"the part's header has {shape} column(s) for it")
            return cells
        if not isinstance(item, dict):
            raise _misfit(item, "the part's first row had a dict there")
        if not item.keys() <= shape.keys():
            name = next(name for name in item if name not in shape)
            raise _misfit(item, f"the part's header has no column {show(name)}")
        return list(map(self._cell, map(item.get, shape)))

    def _cell(self, item: Any) -> str:
        if isinstance(item, str):
            if self._guards and needs_guard(item):
                self._guarded += 1
                return "'" + item
            return str.__str__(item)  # an enum's own __str__ would give its name
        if item is None:
            return ""
        if isinstance(item, float):
            return float.__repr__(item)
        if type(item) is int and item.bit_length() <= 64:
            return str(item)
        try:
            text = to_json(item)
        except InputError:
            if isinstance(item, dict | list | tuple):  # these are JSON in their cell
                raise
            if kind_of(type(item)) is float and not math.isfinite(item):  # one of NumPy's
                return repr(float(item))
            raise cannot_hold(item, "CSV") from None
        is_lone = text[0] == '"' or text == "null"  # such as a date, which needs no quotes
        return self._cell(json.loads(text)) if is_lone else text


def encode_rows(rows: list[list[str]]) -> bytes:
    # Some Pythons quote a CR only if it is in the line end, so write CRLF and then drop it.
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return encode_lines("\n".join([line[:-2] for line in lines]))


def _shape(item: Any) -> _Shape:
    if isinstance(item, dict):
        return dict.fromkeys(item)
    return len(item) if isinstance(item, tuple | list) else int(item is not None)


def _width(shape: _Shape) -> int:
    return shape if isinstance(shape, int) else len(shape)


def _misfit(item: Any, reason: str) -> InputError:
    return InputError(
        f"csv output cannot hold {show(item)}: {reason}; give every row the same "
        "columns, or use --output-format jsonl or records"
    )
