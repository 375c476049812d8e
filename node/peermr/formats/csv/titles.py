"""Telling a header from a title above it, and from the data below it, by the cells alone."""

import re
from collections.abc import Sequence

from peermr.formats.csv.dialect import is_blank

Cells = list[str]

_TITLE_ROWS = 6
_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\d[\d.,:/ T-]*(?:[eE][-+]?\d+)?[%)]?\s*")  # or a date
_YEAR = re.compile(r"\s*(?:19|20)\d\d\s*")
_DATED_TEXT = re.compile(r"[^\W\d_]{3}\W+\d{1,4}[-/.]\d\d?[-/.]\d\d")


def find_header(rows: Sequence[Cells], width: int) -> int:
    """The index of the header: 0, unless what stands first looks like a title.

    No row is blank, and most have `width` cells. A row of that width with a name in every column is
    never a title.
    """
    first = rows[0]
    if len(first) < width or (len(first) == width > 1 and is_blank(first[1:])):
        spanning = (n for n, row in enumerate(rows) if len(row) == width and not is_blank(row[1:]))
        return next(spanning, 0)
    for index, row in enumerate(rows[1:_TITLE_ROWS], 1):
        if len(row) == width and looks_like_names(row):
            is_title = all(_is_title_of(above, row, rows[index + 1 :]) for above in rows[:index])
            return index if is_title else 0
    return 0


def _is_title_of(title: Cells, header: Cells, body: Sequence[Cells]) -> bool:
    if any(map(_is_number, title[:1])):
        return False
    if len(title) != len(header):
        return all(len(row) == len(header) for row in body) and is_surely_header([header, *body])
    # pandas leaves its first column unnamed, so a gap there means nothing.
    return any(name.strip() and not cell.strip() for cell, name in zip(title[1:], header[1:]))  # noqa: B905


def is_surely_header(rows: Sequence[Cells]) -> bool:
    """Whether the first row has text above a column of numbers."""
    header, *body = rows
    columns = zip(*(row for row in body if len(row) == len(header)), strict=True)
    return any(
        name.strip()
        and not _is_number(name)
        and not is_blank(column)
        and all(_is_number(cell) for cell in column if cell.strip())
        for name, column in zip(header, columns, strict=False)
    )


def is_skipped_header(skipped: Cells, rows: Sequence[Cells], *, in_doubt: bool) -> bool:
    """Whether a skipped row, rather than the first of `rows`, is the header.

    A full title above a table of words cannot be told from a header, and gives `in_doubt`.
    """
    if not rows:
        return len(_without_blank_end(skipped)) > 1 and looks_like_names(skipped)
    names = _without_blank_end(skipped)
    if len(skipped) != len(rows[0]) or len(names) < len(_without_blank_end(rows[0])):
        return False
    if is_surely_header(rows) or any(map(_DATED_TEXT.search, skipped)):
        return False
    if not looks_like_names(skipped) and not (len(names) == 1 and _is_number(rows[0][0])):
        return False
    return in_doubt or any(_is_number(cell) and not _YEAR.fullmatch(cell) for cell in rows[0])


def looks_like_names(row: Cells) -> bool:
    names = _without_blank_end(row)
    return (
        len(set(names)) == len(names) > 1
        and all(name.strip() for name in names[1:])
        and not any(_is_number(name) and not _YEAR.fullmatch(name) for name in names)
    )


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _without_blank_end(row: Cells) -> Cells:
    used = max((n + 1 for n, cell in enumerate(row) if cell.strip()), default=0)
    return row[:used]
