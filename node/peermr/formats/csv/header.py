"""A CSV file's delimiter and column names, told from its first lines."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from peermr.errors import InputError, shorten
from peermr.formats.csv.dialect import (
    NO_FIELD_LIMIT,
    Dialect,
    describe_doubtful_quotes,
    field_limit,
    is_blank,
    quoting_advice,
)
from peermr.formats.csv.guards import unguard
from peermr.formats.csv.titles import (
    find_header,
    is_skipped_header,
    is_surely_header,
    looks_like_names,
)
from peermr.formats.interface import BATCH_BYTES, WHOLE_FILE, InputFile
from peermr.formats.lines import read_lines
from peermr.showing import show
from peermr_protocol.records.spec import Layout

DELIMITERS = ",;\t|"
RARE_DELIMITERS = "\1\x1f^~:"  # never chosen, but named when they would fit
HEAD_LINES = 100
HEAD_BLOCK_BYTES = 16 << 10

_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE)  # Excel's


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    width: int  # also counts the unnamed columns that spreadsheets leave at the right
    end: int  # the offset at which the rows begin
    empty_rows: int = 0  # before that
    may_repeat: bool = False  # a row that equals the names is the header again, and not data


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
    """The file's first rows, as they would be in one dialect."""

    dialect: Dialect
    rows: list[_Row]
    usual_width: int
    usual_rows: int

    @property
    def cells(self) -> list[list[str]]:
        return [row.cells for row in self.rows]


def own_layout(given: InputFile) -> Layout | None:
    """Set if peermr wrote the file as CSV. Nothing in it is then told, skipped or repaired."""
    return given.layout if given.layout and given.layout.format == "csv" else None


def read_header(given: InputFile) -> Header | None:
    """None if the file has no rows at all."""
    if layout := own_layout(given):
        with field_limit(NO_FIELD_LIMIT):
            return _written_header(given, layout)
    with field_limit():
        return _told_header(given)


def numbered_columns(count: int) -> list[str]:
    return [f"column_{n + 1}" for n in range(count)]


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


def _written_header(given: InputFile, layout: Layout) -> Header | None:
    if given.options.skip_rows:
        raise InputError(
            "--skip-rows would leave out rows of this peermr output, which has no title; give it "
            "only to the input that needs it, as in --skip-rows NAME=1",
            given.path,
        )
    taken: deque[_Line] = deque(maxlen=1)

    def texts() -> Iterator[str]:
        for line in _each_line(given):
            taken.append(line)
            yield line.text

    dialect = Dialect(quoting="standard")
    try:
        cells = next(dialect.reader(texts()), None)
    except csv.Error as error:
        raise InputError(f"this part is damaged: {error}", given.path, 0) from None
    if cells is None:
        return None
    if not layout.header:
        return Header(dialect, numbered_columns(len(cells)), len(cells), 0)
    names = list(map(unguard, cells)) if layout.guarded else cells
    return Header(dialect, names, len(cells), taken[0].end)


def _told_header(given: InputFile) -> Header | None:
    options, lines = given.options, _each_line(given)
    first = next(lines, None)
    if first is None:
        return None
    sep = _SEP_LINE.fullmatch(first.text)
    delimiter = options.delimiter or (sep[1] if sep else None)
    lines = lines if sep else chain([first], lines)
    skipped = deque(islice(lines, max(options.skip_rows - bool(sep), 0)), HEAD_LINES)
    head, empty_rows = _read_head(lines, delimiter or DELIMITERS)
    if not head:
        _check_no_header_is_skipped(given, skipped, None)
        return None
    if head[0].error:
        raise head[0].error
    table = _choose(given, head, delimiter)
    cells, header_lines = table.rows[0]
    if options.no_header:
        names = numbered_columns(table.usual_width)
        return Header(table.dialect, names, len(names), head[0].start, empty_rows)
    _check_no_header_is_skipped(given, skipped, table)
    for line in header_lines:
        if line.error:
            raise line.error
    names = _names(given, cells, header_lines[0].start)
    end = header_lines[-1].end
    return Header(table.dialect, names, len(cells), end, empty_rows, looks_like_names(names))


def _names(given: InputFile, cells: list[str], offset: int) -> list[str]:
    names = cells.copy()
    while not names[-1].strip():
        names.pop()
    if len(set(names)) < len(names) and not given.options.rename_duplicates:
        name, times = Counter(names).most_common(1)[0]
        raise InputError(
            f"the header has a duplicate column name, {show(name)} ({times} times); "
            f"{given.flag('--rename-duplicates')} numbers the later ones, "
            f"{given.flag('--no-header')} reads it as data, and --skip-rows passes over a title",
            given.path,
            offset,
        )
    return make_distinct(names)


def _read_head(lines: Iterator[_Line], delimiters: str) -> tuple[list[_Line], int]:
    """The lines from the first that is not empty, and the number before it."""
    head: list[_Line] = []
    empty = 0
    for line in lines:
        if not head and not line.text.strip(delimiters + " \r\n"):
            empty += 1
            continue
        head.append(line)
        if len(head) == HEAD_LINES or line.end - head[0].end > BATCH_BYTES:
            break
    return head, empty


def _each_line(given: InputFile) -> Iterator[_Line]:
    number = 0
    given = replace(given, batch_bytes=HEAD_BLOCK_BYTES)
    for offsets, texts, undecodable in read_lines(given, 0, WHOLE_FILE, keep_ends=True):
        for index, text in enumerate(texts):
            yield _Line(number, offsets[index], offsets[index + 1], text, undecodable.get(index))
            number += 1


def _parse(head: Sequence[_Line], dialect: Dialect, *, no_header: bool = False) -> _Table | None:
    lines = list(head)
    reader = dialect.reader(line.text for line in lines)
    rows = []
    used = 0
    try:
        for cells in reader:
            if not is_blank(cells):
                rows.append(_Row(cells, lines[used : reader.line_num]))
            used = reader.line_num
    except csv.Error:
        pass  # the wrong delimiter, the end of the head, or a row that reading will report
    if not rows:
        return None
    starts = {cell[:1] for row in (rows if no_header else rows[:1]) for cell in row.cells[1:]}
    if starts == {" "} and not dialect.spaced:
        return _parse(head, dialect._replace(spaced=True))
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    return _Table(dialect, rows, width, widths[width])


def _tables(given: InputFile, head: Sequence[_Line], delimiters: str) -> list[_Table]:
    text, options = "".join(line.text for line in head), given.options
    dialects = (Dialect(d, options.quoting) for d in delimiters if d in text + delimiters[0])
    tables = (_parse(head, dialect, no_header=options.no_header) for dialect in dialects)
    return [table for table in tables if table]


def _agreement(table: _Table) -> int:
    width = len(table.rows[0].cells)
    return sum(len(row.cells) == width for row in table.rows) if width > 1 else 0


def _choose(given: InputFile, head: list[_Line], delimiter: str | None) -> _Table:
    """The delimiter that makes the most rows as wide as the header."""
    tables = _tables(given, head, delimiter or DELIMITERS)
    if not tables:
        raise InputError(
            f"the header {_show(head[0])} has an unmatched quote; if it is a title, pass "
            f"{given.flag('--skip-rows', head[0].number + 1)}; "
            f"{quoting_advice(given, head[0].text)}; and for another delimiter, --delimiter",
            given.path,
            head[0].start,
        )
    ranked = sorted(tables, key=_agreement, reverse=True)
    best = ranked[0]
    cells, lines = best.rows[0]
    texts = [line.text for line in lines]
    width = texts[0].count(best.dialect.delimiter) + 1
    if best.dialect.doubts_quotes and best.dialect.are_whole_rows(texts, width):
        raise InputError(describe_doubtful_quotes(given, len(texts)), given.path, head[0].start)
    if not given.options.allow_ragged:
        # A header that no row agrees with says nothing of the delimiter, but the rows do.
        fitting = [table for table in tables if delimiter or not _holds_lists(table)] or tables
        widest = max(fitting, key=lambda table: (table.usual_width > 1, table.usual_rows))
        _check_no_title(given, best if _agreement(best) > 1 else widest)
    rivals = [table for table in ranked[1:] if _agreement(table) == _agreement(best) > 0]
    if len(cells) == 1 and not delimiter and not given.options.no_header:
        rare = _tables(given, head, RARE_DELIMITERS)
        rivals = [table for table in rare if _agreement(table) >= max(len(best.rows), 2)]
    if rivals:
        choices = [table.dialect.delimiter for table in (best, rivals[0])]
        flags = [given.flag("--delimiter", "tab" if d == "\t" else d) for d in choices]
        raise InputError(
            f"the delimiter could be {choices[0]!r} or {choices[1]!r}; "
            f"choose with {flags[0]} or {flags[1]}",
            given.path,
            head[0].start,
        )
    return best


def _holds_lists(table: _Table) -> bool:
    """A single column often has cells such as a|b, so it takes more to make a title of its name."""
    below = [cells for cells in table.cells if len(cells) == table.usual_width]
    return table.dialect.delimiter == "|" and not is_surely_header(below)


def _check_no_title(given: InputFile, table: _Table) -> None:
    index = find_header(table.cells, table.usual_width) if table.usual_rows > 1 else 0
    first, line = table.rows[0].lines[0], table.rows[index].lines[0]
    if not index:
        return
    skip, ragged = given.flag("--skip-rows", line.number), given.flag("--allow-ragged")
    if not given.options.no_header:
        message = f"the header {_show(line)}; pass {skip}, or if it is the header, {ragged}"
    elif len(table.rows[0].cells) != table.usual_width:
        message = f"the rows; pass {skip}, or if it is a ragged row, {ragged}"
    else:
        return
    raise InputError(f"{_show(first)} looks like a title above {message}", given.path, first.start)


def _check_no_header_is_skipped(
    given: InputFile, skipped: Sequence[_Line], table: _Table | None
) -> None:
    """The flag may have been meant for another of the job's files."""
    if not skipped or given.options.allow_ragged or given.options.no_header:
        return
    found = [_parse(skipped, table.dialect)] if table else _tables(given, skipped, DELIMITERS)
    in_doubt = given.shares_options or given.in_archive
    for row in (row for above in found if above for row in above.rows):
        if is_skipped_header(row.cells, table.cells if table else [], in_doubt=in_doubt):
            line = row.lines[0]
            raise InputError(
                f"--skip-rows would leave out {_show(line)}, which looks like this file's header; "
                f"pass {given.flag('--skip-rows', line.number)}, or if it is a title, also "
                f"{given.flag('--allow-ragged')}",
                given.path,
                line.start,
            )


def _show(line: _Line) -> str:
    text = line.text.rstrip("\r\n")
    return repr(shorten(text, 60))
