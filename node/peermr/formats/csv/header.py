"""A CSV file's delimiter and column names, told from its first lines."""

import csv
import reprlib
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import BinaryIO, NamedTuple

from peermr.errors import InputError, shorten
from peermr.formats.interface import BATCH_BYTES
from peermr.formats.lines import WHOLE_FILE, read_lines
from peermr_protocol.records.spec import ReadOptions

DELIMITERS = ",;\t"
MAX_FIELD_CHARACTERS = 16 << 20  # the parser spends four bytes on each
HEAD_LINES = 100
HEAD_BLOCK_BYTES = 16 << 10


class Header(NamedTuple):
    delimiter: str
    spaced: bool  # typed as "a, b, c": the spaces after a delimiter are no part of a field
    names: list[str]
    width: int  # also counts the unnamed columns that spreadsheets leave at the right
    end: int  # the offset at which the rows begin


class _Line(NamedTuple):
    number: int  # from 0
    start: int
    end: int
    text: str
    error: InputError | None


class _Row(NamedTuple):
    cells: list[str]
    lines: list[_Line]


class _Table(NamedTuple):
    """The file's first rows, as they would be with one delimiter."""

    delimiter: str
    spaced: bool
    rows: list[_Row]
    usual_width: int
    usual_rows: int


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def read_header(file: BinaryIO, path: str, options: ReadOptions) -> Header | None:
    """None if the file has no rows at all."""
    # The csv module has one limit for the whole process, so never lower the user's own.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    head = _read_head(file, path, options)
    if not head:
        return None
    if head[0].error:
        raise head[0].error
    text = "".join(line.text for line in head)
    delimiters = options.delimiter or [d for d in DELIMITERS if d == "," or d in text]
    tables = [table for delimiter in delimiters if (table := _parse(head, delimiter))]
    if not tables:
        raise InputError(
            f"the header {_show(head[0])} has an unmatched quote; if it is a title, pass "
            f"--skip-rows {head[0].number + 1}, and for another delimiter, --delimiter",
            path,
            head[0].start,
        )
    table = _choose(tables, path, check_title=not options.allow_ragged)
    cells, lines = table.rows[0]
    for line in lines:
        if line.error:
            raise line.error
    names = cells.copy()
    while not names[-1].strip():
        names.pop()
    if len(set(names)) < len(names):
        if not options.rename_duplicates:
            name, times = Counter(names).most_common(1)[0]
            raise InputError(
                f"the header has a duplicate column name, {reprlib.repr(name)} ({times} times); "
                "--rename-duplicates numbers the later ones, and --skip-rows passes over a title",
                path,
                lines[0].start,
            )
        names = make_distinct(names)
    return Header(table.delimiter, table.spaced, names, len(cells), lines[-1].end)


def make_distinct(names: list[str]) -> list[str]:
    """Turn a, a, a into a, a_2, a_3, passing over the names that are in use."""
    taken = set(names)
    numbers: dict[str, int] = {}
    distinct = []
    for name in names:
        if name not in numbers:
            numbers[name] = 2
            distinct.append(name)
            continue
        while (renamed := f"{name}_{numbers[name]}") in taken:
            numbers[name] += 1
        taken.add(renamed)
        distinct.append(renamed)
    return distinct


def _read_head(file: BinaryIO, path: str, options: ReadOptions) -> list[_Line]:
    padding = (options.delimiter or DELIMITERS) + " \r\n"
    lines = islice(_each_line(file, path, options.encoding), options.skip_rows, None)
    head: list[_Line] = []
    for line in dropwhile(lambda line: not line.text.strip(padding), lines):
        head.append(line)
        if len(head) == HEAD_LINES or line.end - head[0].end > BATCH_BYTES:
            break
    return head


def _each_line(file: BinaryIO, path: str, encoding: str) -> Iterator[_Line]:
    number = 0
    for offsets, texts, undecodable in read_lines(
        file, path, 0, WHOLE_FILE, encoding, keep_ends=True, block_bytes=HEAD_BLOCK_BYTES
    ):
        for index, text in enumerate(texts):
            yield _Line(number, offsets[index], offsets[index + 1], text, undecodable.get(index))
            number += 1


def _parse(head: list[_Line], delimiter: str, *, spaced: bool = False) -> _Table | None:
    texts = [line.text for line in head]
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    rows = []
    used = 0
    try:
        for cells in reader:
            if not is_blank(cells):
                rows.append(_Row(cells, head[used : reader.line_num]))
            used = reader.line_num
    except csv.Error:
        pass  # the wrong delimiter, the end of the head, or a row that reading will report
    if not rows:
        return None
    if not spaced and {name[:1] for name in rows[0].cells[1:]} == {" "}:
        return _parse(head, delimiter, spaced=True)
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    return _Table(delimiter, spaced, rows, width, widths[width])


def _choose(tables: list[_Table], path: str, *, check_title: bool) -> _Table:
    """The delimiter that makes the most rows as wide as the header."""

    def agreement(table: _Table) -> int:
        width = len(table.rows[0].cells)
        return sum(len(row.cells) == width for row in table.rows) if width > 1 else 0

    ranked = sorted(tables, key=agreement, reverse=True)
    best = ranked[0]
    if check_title:
        # A header that no row agrees with says nothing of the delimiter, but the rows do.
        widest = max(tables, key=lambda table: (table.usual_width > 1, table.usual_rows))
        _check_no_title(best if agreement(best) > 1 else widest, path)
    if len(ranked) > 1 and agreement(ranked[1]) == agreement(best) > 0:
        raise InputError(
            f"the delimiter could be {best.delimiter!r} or {ranked[1].delimiter!r}; "
            "choose with --delimiter",
            path,
            best.rows[0].lines[0].start,
        )
    return best


def _check_no_title(table: _Table, path: str) -> None:
    def spans_table(row: _Row) -> bool:
        return len(row.cells) == table.usual_width and not is_blank(row.cells[1:])

    first = table.rows[0]
    if len(first.cells) > table.usual_width or spans_table(first) or table.usual_rows < 2:
        return
    if header := next(filter(spans_table, table.rows), None):
        line = header.lines[0]
        raise InputError(
            f"{_show(first.lines[0])} looks like a title above the header {_show(line)}; pass "
            f"--skip-rows {line.number}, or if it is the header of ragged rows, --allow-ragged",
            path,
            first.lines[0].start,
        )


def _show(line: _Line) -> str:
    text = line.text.rstrip("\r\n")
    return repr(shorten(text, 60))
