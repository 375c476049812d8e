"""The rows of a CSV file as dicts."""

import csv
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import compress, zip_longest
from operator import itemgetter
from typing import Any

from peermr.core import COMPILED
from peermr.core.text import plain_rows
from peermr.errors import InputError
from peermr.formats.csv.dialect import (
    MAX_FIELD_CHARACTERS,
    NO_FIELD_LIMIT,
    describe_doubtful_quotes,
    describe_joined_rows,
    field_limit,
    is_blank,
    quoting_advice,
)
from peermr.formats.csv.guards import unguard
from peermr.formats.csv.header import Header, make_distinct, numbered_columns, own_layout
from peermr.formats.encodings import BOM, is_bytewise, is_utf8
from peermr.formats.interface import Batch, InputFile, ItemBatch
from peermr.formats.lines import (
    MAX_LINE_BYTES,
    Lines,
    decode_block,
    longest_line,
    read_blocks,
    read_lines,
)
from peermr.notes import note

_UNCLOSED_HINT = "is a closing quote missing?"

# From an offset and the lines there to an Arrow batch, or to None if they are to be parsed here.
ToTable = Callable[[int, bytes], ItemBatch | None]


class RowReader:
    """Parses a block of lines at a time. A row that a block leaves open waits for the next."""

    def __init__(self, given: InputFile, header: Header) -> None:
        self._given, self._header, self._dialect = given, header, header.dialect
        self._layout = own_layout(given)
        self._held = Lines([0], [], {})
        self._parsed_bytes = 0  # of the held lines, when they were last found to be an open row
        self._offsets: list[int] = []
        self._rows: list[dict[str, Any]] = []

    def read(self, start: int, end: int, to_table: ToTable | None = None) -> Iterator[ItemBatch]:
        """`start` is where a row begins, or lies before the header's end."""
        try:
            yield from self._read(start, end, to_table)
        except InputError:
            yield from self._batch()  # the rows before the fault may be all that is wanted
            raise

    def _read(self, start: int, end: int, to_table: ToTable | None) -> Iterator[ItemBatch]:
        given, first = self._given, max(start, self._header.end)
        if start == 0 < end:
            note("empty_rows", self._header.empty_rows, given.path)
        if is_bytewise(given.options.encoding):
            for offset, data in read_blocks(given, first, end):
                is_usual = self._is_usual(offset, data)
                if is_usual and to_table and (table := to_table(offset, data)):
                    yield table
                    continue
                used = self._take_plain_rows(offset, data) if is_usual and COMPILED else 0
                if used < len(data):
                    self._add(decode_block(given, offset + used, data[used:], keep_ends=True))
                yield from self._batch()
        else:
            for lines in read_lines(given, start, end, keep_ends=True):
                self._add(_from_line(lines, bisect_left(lines.offsets[:-1], first)))
                yield from self._batch()
        self._parse_held()
        yield from self._batch()
        if self._held.texts:
            # Not one bad record: skipping it would drop all the rows that it swallowed.
            raise self._unclosed("the file ends inside a quoted field", self._held, 0)

    def _batch(self) -> Iterator[Batch]:
        offsets, rows, self._offsets, self._rows = self._offsets, self._rows, [], []
        if self._layout and self._layout.guarded:
            rows = [{name: unguard(cell) for name, cell in row.items()} for row in rows]
        last = self._header.names[-1] if self._header.may_repeat else None
        if last is not None and last in map(itemgetter(last), rows):
            is_data = [not self._is_header(row) for row in rows]
            note("repeated_headers", is_data.count(False), self._given.path)
            offsets, rows = list(compress(offsets, is_data)), list(compress(rows, is_data))
        if rows:
            yield offsets, rows

    def _is_header(self, row: dict[str, Any]) -> bool:
        """Files that were joined keep their headers, and the byte order marks before those."""
        first, *others = row.values()
        if first.startswith(BOM):
            first = first[1:].strip('"')
        return [first, *others] == self._header.names

    def _is_usual(self, offset: int, data: bytes) -> bool:
        """Whether a row begins here, in a dialect that the quicker parsers know."""
        header, dialect = self._header, self._dialect
        return (
            is_utf8(self._given.options.encoding)
            and len(header.names) == header.width > 0
            and dialect.delimiter.isascii()
            and dialect.quoting != "backslash"
            and not dialect.spaced
            and not self._held.texts
            and (offset > 0 or data[:1].isascii())
        )

    def _take_plain_rows(self, offset: int, data: bytes) -> int:
        """Let the core convert the rows to which no rule below applies. Returns their size."""
        header, dialect = self._header, self._dialect
        quotes, line_breaks = dialect.quoting != "none", not dialect.doubts_quotes
        self._offsets, self._rows, used = plain_rows(
            data, offset, dialect.delimiter, header.names, quotes, line_breaks
        )
        return used

    def _add(self, lines: Lines) -> None:
        held = self._held
        if held.texts:
            held.undecodable.update((len(held.texts) + n, e) for n, e in lines.undecodable.items())
            held.offsets.extend(lines.offsets[1:])
            held.texts.extend(lines.texts)
        else:
            held = self._held = lines
        # Parsing an open row again only when it has doubled keeps its cost linear.
        if held.offsets[-1] - held.offsets[0] >= 2 * self._parsed_bytes:
            self._parse_held()

    def _parse_held(self) -> None:
        with field_limit(NO_FIELD_LIMIT if self._layout else MAX_FIELD_CHARACTERS):
            held = self._held = _from_line(self._held, self._parse(self._held))
        self._parsed_bytes = held.offsets[-1] - held.offsets[0]
        if self._parsed_bytes > longest_line(self._given):
            limit = f"the limit of {MAX_LINE_BYTES >> 20} MB"
            raise self._unclosed(f"a row is longer than {limit}", held, 0)

    def _parse(self, lines: Lines) -> int:
        """Returns the number of lines before a row that is still open."""
        names, starts, rows, offsets = self._header.names, lines.offsets, self._rows, self._offsets
        is_plain = len(names) == self._header.width > 0 and not lines.undecodable
        width = len(names) if is_plain else -1
        reader = self._dialect.reader(lines.texts)
        first = 0
        while True:
            try:
                for cells in reader:
                    end = reader.line_num
                    if len(cells) == width and end - first == 1 and cells[0].strip():
                        rows.append(dict(zip(names, cells)))  # noqa: B905 (it costs a fifth more)
                        offsets.append(starts[first])
                    elif (row := self._unusual_row(cells, lines, first, end)) is not None:
                        rows.append(row)
                        offsets.append(starts[first])
                    first = end
            except csv.Error as error:
                if "end of data" in str(error):
                    return first
                if "field limit" in str(error):
                    limit = f"the limit of {MAX_FIELD_CHARACTERS:,} characters"
                    raise self._unclosed(f"a field is longer than {limit}", lines, first) from None
                texts = lines.texts[first : reader.line_num]
                advice = quoting_advice(self._given, "".join(texts))
                problem = 'text follows a closing quote; a quote inside quotes is written ""'
                self._reject(f"{problem}; {advice}", texts, starts[first])
                first = reader.line_num
            else:
                return first

    def _unusual_row(
        self, cells: list[str], lines: Lines, first: int, end: int
    ) -> dict[str, Any] | None:
        given, names, width = self._given, self._header.names, self._header.width
        texts, offset = lines.texts[first:end], lines.offsets[first]
        for index in range(first, end) if lines.undecodable else ():
            if error := lines.undecodable.get(index):
                self._reject(error.message, texts, offset)
                return None
        if self._layout and not self._layout.header:
            return dict(zip(numbered_columns(len(cells)), cells, strict=True))
        if self._dialect.doubts_quotes and self._dialect.are_whole_rows(texts, width):
            raise InputError(describe_doubtful_quotes(given, len(texts)), given.path, offset)
        # In a table of one column, "" is the only way to write a row whose cell is empty.
        is_one_empty_cell = width == len(cells) == 1 and '"' in texts[0]
        if is_blank(cells) and not self._layout and not is_one_empty_cell:
            note("empty_rows", example=given.path)
        elif len(names) <= len(cells) <= width and is_blank(cells[len(names) :]):
            return dict(zip(names, cells, strict=False))
        elif given.options.allow_ragged:
            extra = numbered_columns(len(cells))[len(names) :]
            return dict(zip_longest(make_distinct(names + extra) if extra else names, cells))
        else:
            self._reject(self._describe_ragged(len(cells), "".join(texts)), texts, offset)
        return None

    def _describe_ragged(self, count: int, text: str) -> str:
        given, header = self._given, self._header
        usual = "most rows have" if given.options.no_header else "the header names"
        problem = f"ragged row: it has {count} field(s) and {usual} {len(header.names)}"
        fits_unquoted = text.count(self._dialect.delimiter) + 1 == header.width != count
        if fits_unquoted or ('\\"' in text and given.options.quoting is None):
            problem += f"; {quoting_advice(given, text)}"
        return f"{problem}; {given.flag('--allow-ragged')} reads such rows"

    def _reject(self, problem: str, texts: list[str], offset: int) -> None:
        """A bad row can be skipped, unless its quotes have swallowed what may be good rows."""
        given = self._given
        if self._dialect.are_whole_rows(texts, self._header.width) and '\\"' not in "".join(texts):
            joined = describe_joined_rows(given, len(texts))
            raise InputError(f"{_UNCLOSED_HINT} The {joined}", given.path, offset)
        given.on_bad(InputError(problem, given.path, offset))

    def _unclosed(self, problem: str, lines: Lines, first: int) -> InputError:
        advice = quoting_advice(self._given, lines.texts[first])
        message = f"{problem}; {_UNCLOSED_HINT} Or {advice}"
        return InputError(message, self._given.path, lines.offsets[first])


def _from_line(lines: Lines, first: int) -> Lines:
    undecodable = {n - first: error for n, error in lines.undecodable.items() if n >= first}
    return Lines(lines.offsets[first:], lines.texts[first:], undecodable)
