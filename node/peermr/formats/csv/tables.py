"""Blocks of a CSV file as Arrow batches.

pyarrow's parser takes much that ours reports, skips or reads in another way. So it gets only a
block of plain rows, whose cells all fit their types. Any other is left to rows.py, which therefore
makes every error and note.
"""

import codecs
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import pyarrow
from pyarrow import compute, csv

from peermr.core.text import plain_rows
from peermr.errors import InputError
from peermr.formats.arrow.from_python import to_array, to_array_as
from peermr.formats.arrow.scalars import decimals_of_text
from peermr.formats.arrow.to_python import to_values
from peermr.formats.csv.cell_types import is_known, values_of
from peermr.formats.csv.header import Header, own_layout
from peermr.formats.interface import InputFile, ItemBatch

_TEXT = pyarrow.string()
_TYPES = {
    str: _TEXT,
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    bool: pyarrow.bool_(),
    date: pyarrow.date32(),
    time: pyarrow.time64("us"),
    datetime: pyarrow.timestamp("us"),
}
# A cell of these characters alone is read alike by Arrow and by Python, or Arrow refuses it.
_ALPHABETS = {int: b"-0123456789", float: b"-+.eE0123456789"}
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what `str.strip` takes off
_LEAST_UNTYPED_BYTES = 8 << 10  # fewer are parsed sooner than pyarrow begins
_MOST_BYTES = 4 << 20  # a larger block has a long line, which may be past a limit of rows.py


class TableReader:
    def __init__(self, given: InputFile, header: Header, added: Mapping[str, str | None]) -> None:
        """`added` are the cells that the file's folders give to each row."""
        self._header, self._dialect = header, header.dialect
        self._added = {name: cell for name, cell in added.items() if name not in header.names}
        names = [*header.names, *self._added]
        self._types = {name: kind for name, kind in given.types.items() if name in names}
        self._names = given.options.needed_of(names)
        self._is_guarded = bool((layout := own_layout(given)) and layout.guarded)
        # A cell that does not fit its type makes a bad record, whether it is needed or not.
        used = {*self._names, *self._types, *header.names[:1], *header.names[-1:]}
        self._parsed = [name for name in header.names if name in used]

    def empty(self) -> Any:
        kinds = (self._types.get(name, str) for name in self._names)
        arrow_types = (_TYPES.get(kind) if isinstance(kind, type) else None for kind in kinds)
        return pyarrow.record_batch([pyarrow.nulls(0, kind) for kind in arrow_types], self._names)

    def read_block(self, offset: int, data: bytes) -> ItemBatch | None:
        """The rows that these lines are, if it is sure that rows.py would give the same."""
        if not self._is_worth_trying(data) or not self._is_well_formed(data):
            return None
        with suppress(pyarrow.ArrowException, InputError, ValueError, LookupError, ArithmeticError):
            batch = self._parse(data)
            if self._are_all_data(batch):
                return _Offsets(self._header, offset, data, range(len(batch))), self._typed(batch)
        return None

    def _is_worth_trying(self, data: bytes) -> bool:
        if not all(kind is str or is_known(kind) for kind in self._types.values()):
            return False  # what a function makes of a cell, no column may hold as it is
        return (0 if self._types else _LEAST_UNTYPED_BYTES) <= len(data) <= _MOST_BYTES

    def _is_well_formed(self, data: bytes) -> bool:
        if data.startswith(codecs.BOM_UTF8) or (self._is_guarded and b"'" in data):
            return False
        if self._dialect.quoting == "none" or b'"' not in data:
            return True
        border = rf"[^{re.escape(self._dialect.delimiter)}\r\n]"
        text = r'[^"\r\n]*+' if self._dialect.doubts_quotes else r'[^"]*+'
        cell = rf'(?<!{border})"{text}(?:""{text})*+"(?!{border})'
        return re.fullmatch(rf'[^"]*+(?:{cell}[^"]*+)*+'.encode(), data) is not None

    def _parse(self, data: bytes) -> Any:
        if not data.isascii():
            data.decode()  # also the columns that are left out
        table = csv.read_csv(
            pyarrow.BufferReader(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self._header.names
            ),
            csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=self._dialect.quoting != "none" and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(self._parsed, _TEXT),
                include_columns=self._parsed,
            ),
        )
        (batch,) = table.combine_chunks().to_batches()
        return batch

    def _are_all_data(self, batch: Any) -> bool:
        """False if a row may be blank, or the header again."""
        last = self._header.names[-1]
        if self._header.may_repeat and compute.any(compute.equal(batch[last], _cell(last))).as_py():
            return False
        blank = None
        for cells in batch.columns:
            is_blank = compute.equal(compute.utf8_ltrim(cells, _SPACES), _cell(""))
            blank = is_blank if blank is None else compute.and_(blank, is_blank)
            if not blank.true_count:
                return True
        return False

    def _typed(self, batch: Any) -> Any:
        for name, cell in self._added.items():
            batch = batch.append_column(name, pyarrow.repeat(_cell(cell), len(batch)))
        for name, kind in self._types.items():
            at = batch.schema.get_field_index(name)
            batch = batch.set_column(at, name, _column_of(kind, batch[at]))
        return batch.select(self._names)


def _cell(text: str | None) -> Any:
    return to_array_as("", [text], _TEXT)[0]  # pyarrow would import pandas to make it


def _column_of(kind: Any, cells: Any) -> Any:
    """Raises if a cell does not fit, or if no column would give back what `values_of` makes."""
    if (is_empty := compute.equal(cells, _cell(""))).true_count:
        cells = compute.if_else(is_empty, _cell(None), cells)
    if kind is str:
        return cells
    if kind is Decimal:
        return decimals_of_text(cells)
    if kind in _ALPHABETS and not _bytes_of(cells).translate(None, _ALPHABETS[kind]):
        with suppress(pyarrow.ArrowInvalid):
            numbers = cells.cast(_TYPES[kind])
            if kind is int or not compute.is_inf(numbers).true_count:
                return numbers
    words = cells.dictionary_encode()
    values = values_of(kind, words.dictionary.to_pylist())
    if kind is datetime and (zones := {value.utcoffset() for value in values if value}) - {None}:
        column = to_array("", values)  # it has one zone
        if zones != {value.utcoffset() for value in to_values("", column.drop_null()[:1])}:
            raise ValueError("the times are in several zones")
    else:
        column = to_array_as("", values, _TYPES[kind])
    return column.take(words.indices)


def _bytes_of(cells: Any) -> bytes:
    data = cells.buffers()[2]
    return data.to_pybytes() if data else b""


class _Offsets(Sequence[int]):
    """Where some of a block's rows begin. Only an error asks, so they are found only then."""

    def __init__(self, header: Header, offset: int, data: bytes, rows: range) -> None:
        self._block, self._rows = (header, offset, data), rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return _Offsets(*self._block, self._rows[at])
        return self._all[self._rows[at]]

    @cached_property
    def _all(self) -> list[int]:
        (dialect, names, *_), offset, data = self._block
        parse = partial(plain_rows, data, offset, dialect.delimiter, names)
        return parse(dialect.quoting != "none", True)[0]
