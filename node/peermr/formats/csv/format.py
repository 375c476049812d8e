"""The `csv` format, as the registry sees it."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import islice
from typing import Any

from peermr.formats.arrow.rows import as_rows
from peermr.formats.csv.cell_types import converted
from peermr.formats.csv.dialect import NO_FIELD_LIMIT, Dialect, field_limit
from peermr.formats.csv.guards import unguard
from peermr.formats.csv.header import Header, read_header
from peermr.formats.csv.quotes import CsvQuotes
from peermr.formats.csv.rows import RowReader, ToTable
from peermr.formats.csv.writing import CsvWriter, encode_rows
from peermr.formats.encodings import is_bytewise
from peermr.formats.folders.columns import add_columns, as_text
from peermr.formats.interface import (
    Batch,
    Column,
    InputFile,
    InputFormat,
    ItemBatch,
    OutputFormat,
    OutputPart,
    Quotes,
    Write,
    WriteOptions,
    Writer,
)
from peermr.formats.scans.quoted import find_borders
from peermr.formats.text import written_lines
from peermr_protocol.records.spec import ReadOptions

_ROWS_AT_ONCE = 256


class CsvInput(InputFormat):
    keyed_by_offset = True
    decodes = True
    needs_layout = True
    options = (
        "delimiter",
        "skip_rows",
        "allow_ragged",
        "rename_duplicates",
        "no_header",
        "quoting",
    )

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return is_bytewise(options.encoding)

    def begins_anywhere(self) -> bool:
        return True

    def check(self, given: InputFile) -> None:
        _header_of(given)

    def text_columns(self, given: InputFile) -> Sequence[str]:
        header = _header_of(given)
        return [*header.names, *given.folder_columns] if header else []

    def quotes(self, given: InputFile) -> Quotes | None:
        header = _header_of(given)
        return CsvQuotes(given, header) if header and header.dialect.quoting != "none" else None

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        quotes = self.quotes(given)
        return find_borders(given, quotes, start, cuts) if quotes else cuts

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        header = _header_of(given)
        return _read(given, header, start, end) if header else iter(())

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        header = _header_of(given)
        if header is None or not _has_pyarrow():
            yield from self.read(given, start, end)
            return
        from peermr.formats.csv.tables import TableReader

        tables, is_empty = TableReader(given, header, as_text(given.folder_columns)), True
        for batch in _read(given, header, start, end, tables.read_block):
            is_empty = False
            yield batch
        if is_empty and not start:
            yield (), tables.empty()


class CsvOutput(OutputFormat):
    suffix = ".csv"
    next_input = "csv"
    drops_null_keys = True
    is_utf8 = True
    gives_text = True

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return CsvWriter(write, options)

    def pairs_of_items(self, items: Column) -> tuple[Column, Column]:
        return super().pairs_of_items(as_rows(items))

    def is_left_to_folder(self, value: Any) -> bool:
        return True

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        rows = _rows(part)
        if part.layout and part.layout.guarded:
            rows = (list(map(unguard, row)) for row in rows)
        return ((None, row) for row in rows)

    def read_records(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        pairs = self.read_back(part)
        if not (part.layout and part.layout.header):
            return pairs
        _, names = next(pairs)
        return ((None, dict(zip(names, row, strict=True))) for _, row in pairs)

    def join(self, parts: Sequence[OutputPart]) -> Iterator[bytes]:
        """One header, with the columns of all the parts in the order in which they first come."""
        headers = list(map(_header, parts))
        names = list(dict.fromkeys(name for header in headers for name in header or ()))
        if any(header is not None for header in headers):
            yield encode_rows([names])
        for part, header in zip(parts, headers, strict=True):
            if header is None:
                yield from super().join([part])
            elif header == names and not any("\n" in name for name in names):
                pieces = super().join([part])
                yield next(pieces).partition(b"\n")[2]
                yield from pieces
            else:
                rows = (dict(zip(header, row, strict=True)) for row in islice(_rows(part), 1, None))
                while some := list(islice(rows, _ROWS_AT_ONCE)):
                    yield encode_rows([[row.get(name, "") for name in names] for row in some])


def _read(
    given: InputFile, header: Header, start: int, end: int, to_table: ToTable | None = None
) -> Iterator[ItemBatch]:
    cells = as_text(given.folder_columns)
    for offsets, items in RowReader(given, header).read(start, end, to_table):
        if isinstance(items, list):
            add_columns(items, cells)
            offsets, items = converted(given, offsets, items)
        if len(items):
            yield offsets, items


@cache
def _has_pyarrow() -> bool:
    return find_spec("pyarrow") is not None


def _header_of(given: InputFile) -> Header | None:
    if "header" not in given.kept:
        given.kept["header"] = read_header(given)
    header: Header | None = given.kept["header"]
    return header


def _rows(part: OutputPart) -> Iterator[list[str]]:
    reader = Dialect().reader(written_lines(part))
    while True:
        with field_limit(NO_FIELD_LIMIT):
            rows = list(islice(reader, _ROWS_AT_ONCE))
        if not rows:
            return
        yield from rows


def _header(part: OutputPart) -> list[str] | None:
    # Where no layout says so, a part has a header if it has a row more than it has records.
    has_header = part.layout.header if part.layout else sum(1 for _ in _rows(part)) > part.records
    return next(_rows(part)) if has_header else None
