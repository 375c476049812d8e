"""The `csv` format, as the registry sees it."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from peermr.formats.csv.header import MAX_FIELD_CHARACTERS, read_header
from peermr.formats.csv.rows import find_borders, read_rows
from peermr.formats.csv.writing import CsvFormatter
from peermr.formats.interface import (
    Batch,
    InputFile,
    InputFormat,
    OutputFormat,
    OutputPart,
    Write,
    Writer,
)
from peermr.formats.lines import can_seek_lines, read_lines
from peermr.formats.text import LineWriter, written_lines
from peermr_protocol.records.spec import ReadOptions


class CsvInput(InputFormat):
    keyed_by_offset = True
    decodes = True
    options = ("delimiter", "skip_rows", "allow_ragged", "rename_duplicates")

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return (options.delimiter or ",").isascii() and can_seek_lines(path, options.encoding)

    def check(self, given: InputFile) -> None:
        read_header(given.file, given.path, given.options)

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        header = read_header(given.file, given.path, given.options)
        return find_borders(given.file, given.path, header, start, cuts) if header else cuts

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        file, path, options, size = given.file, given.path, given.options, given.batch_bytes
        if header := read_header(file, path, options):
            blocks = read_lines(
                file, path, start, end, options.encoding, keep_ends=True, block_bytes=size
            )
            ragged = options.allow_ragged
            yield from read_rows(
                blocks, path, header, given.on_bad, allow_ragged=ragged, batch_bytes=size
            )


class CsvOutput(OutputFormat):
    suffix = ".csv"
    next_input = "csv"

    def open_writer(self, write: Write) -> Writer:
        return LineWriter(write, CsvFormatter())

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
        return ((None, row) for row in csv.reader(written_lines(part)))

    def join(self, parts: Iterable[OutputPart]) -> Iterator[bytes]:
        header = None
        for part in parts:
            if found := _read_header(part.file, part.records):
                if found != header:
                    yield found
                header = found
            yield from super().join([part])


def _read_header(file: BinaryIO, records: int) -> bytes | None:
    """A part has a header if it has a row more than it has records. Reads past the header."""
    has_header = sum(1 for _ in _rows(file)) > records
    file.seek(0)
    return next(_rows(file)) if has_header else None


def _rows(file: BinaryIO) -> Iterator[bytes]:
    lines, quotes = [], 0
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:  # else the line break is inside a cell
            yield b"".join(lines)
            lines.clear()
