"""The rows of a CSV file as dicts, and the borders at which the file can be split."""

import csv
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, BinaryIO

from peermr.errors import InputError
from peermr.formats.csv.header import MAX_FIELD_CHARACTERS, Header, is_blank, make_distinct
from peermr.formats.interface import BATCH_BYTES, OnBad
from peermr.formats.lines import LINE_END, MAX_LINE_BYTES, WHOLE_FILE, Lines, read_blocks

_UNCLOSED_HINT = "is a closing quote missing?"


def read_rows(
    blocks: Iterator[Lines],
    path: str,
    header: Header,
    on_bad: OnBad,
    *,
    allow_ragged: bool,
    batch_bytes: int = BATCH_BYTES,
) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
    """`blocks` keep their line ends, and begin at a row's start or before the header's end."""
    names = header.names
    width = len(names) if len(names) == header.width else -1  # -1: no row is plain
    offsets: list[int] = []
    rows: list[dict[str, Any]] = []
    for offset, cells in _parse(blocks, path, header, on_bad):
        if len(cells) == width and (cells[0].strip() or not is_blank(cells)):
            rows.append(dict(zip(names, cells)))  # noqa: B905 (the keyword costs a fifth more)
        elif is_blank(cells):
            continue
        elif len(names) <= len(cells) <= header.width and is_blank(cells[len(names) :]):
            rows.append(dict(zip(names, cells, strict=False)))
        elif allow_ragged:
            extra = [f"column_{n + 1}" for n in range(len(names), len(cells))]
            rows.append(dict(zip_longest(make_distinct(names + extra) if extra else names, cells)))
        else:
            message = (
                f"ragged row: it has {len(cells)} field(s) and the header names {len(names)}; "
                "--allow-ragged reads such rows"
            )
            on_bad(InputError(message, path, offset))
            continue
        offsets.append(offset)
        if offset - offsets[0] >= batch_bytes:
            yield offsets, rows
            offsets, rows = [], []
    if rows:
        yield offsets, rows


def _parse(
    blocks: Iterator[Lines], path: str, header: Header, on_bad: OnBad
) -> Iterator[tuple[int, list[str]]]:
    """Each row's offset and cells. One parser runs through all blocks, as a row may span them."""
    start = -1  # of the row being parsed
    offsets: list[int] = []  # of the block being parsed
    lines_before = 0  # that block
    undecodable: deque[tuple[int, InputError]] = deque()

    def feed() -> Iterator[list[str]]:
        nonlocal start, offsets, lines_before
        for block in blocks:
            skipped = bisect_left(block.offsets, header.end)
            if skipped >= len(block.texts):
                continue
            offsets, lines_before = block.offsets[skipped:], reader.line_num
            if start < 0:
                start = offsets[0]
            if offsets[0] - start > MAX_LINE_BYTES:
                message = f"a row is longer than the limit of {MAX_LINE_BYTES >> 20} MB"
                raise InputError(f"{message}; {_UNCLOSED_HINT}", path, start)
            undecodable.extend(
                (block.offsets[i], error) for i, error in block.undecodable.items() if i >= skipped
            )
            yield block.texts[skipped:]

    reader = csv.reader(
        chain.from_iterable(feed()),
        delimiter=header.delimiter,
        skipinitialspace=header.spaced,
        strict=True,
    )
    while True:
        try:
            for cells in reader:
                if undecodable and undecodable[0][0] < offsets[reader.line_num - lines_before]:
                    message = undecodable[0][1].message
                    break
                yield start, cells
                start = offsets[reader.line_num - lines_before]
            else:
                return
        except csv.Error as error:
            if "field limit" in str(error):
                message = f"a field is longer than the limit of {MAX_FIELD_CHARACTERS:,} characters"
                raise InputError(f"{message}; {_UNCLOSED_HINT}", path, start) from None
            if "end of data" in str(error):
                # Not one bad record: skipping it would drop all the rows that it swallowed.
                message = f"the file ends inside a quoted field; {_UNCLOSED_HINT}"
                raise InputError(message, path, start) from None
            message = 'text follows a closing quote; a quote inside a quoted field is written ""'
        on_bad(InputError(message, path, start))
        start = offsets[reader.line_num - lines_before]
        while undecodable and undecodable[0][0] < start:
            undecodable.popleft()


def find_borders(
    file: BinaryIO,
    path: str,
    header: Header,
    start: int,
    targets: Sequence[int],
    block_bytes: int = BATCH_BYTES,
) -> list[int]:
    """For each of the ascending targets, the first row start from there on, or the file's end.

    Only a scan from a known row start, `start`, can tell a quoted line break from a row's end.
    It follows the csv module's rules with regular expressions, and builds no rows.
    """
    quoted, closed = _patterns(header)
    borders: list[int] = []
    end = max(start, header.end)
    inside = False
    for offset, data in read_blocks(file, path, end, WHOLE_FILE, block_bytes):
        end = offset + len(data)
        if inside:
            offset, data = offset - 1, b'"' + data  # open the field again
        position = 0  # never inside quotes
        at_row_start = not inside
        while True:
            if len(borders) == len(targets):
                return borders
            target = targets[len(borders)] - offset
            if at_row_start and target <= position:
                borders.append(offset + position)
                continue
            if position == len(data):
                inside = False
                break
            line_end = LINE_END.search(data, max(target - 1, position))
            stop = line_end.end() if line_end else len(data)
            if data.find(b'"', position, stop) < 0:
                position = stop
            elif scanned := closed.match(data, position, stop):
                position = scanned.end()
            at_row_start = position == stop
            if not at_row_start:
                field = quoted.match(data, position)
                if field is None:
                    inside = True
                    break
                position = field.end()
    return borders + [end] * (len(targets) - len(borders))


def _patterns(header: Header) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One whole quoted field; and all up to the first quoted field that does not close."""
    ordinary = rf"[^{re.escape(header.delimiter)}\r\n]"
    # After text that follows a closing quote, the parser drops the rest of the line.
    quoted = rf'"[^"]*+(?:""[^"]*+)*"(?!")(?:{ordinary}[^\r\n]*+)?'
    if header.spaced:
        quoted = f" *+{quoted}"
        closed = rf'(?>(?:{quoted}| *+(?!"){ordinary}*+)(?s:.|\Z))*'  # field by field
    else:
        stray = rf'(?<={ordinary})"'
        closed = rf'[^"]*+(?>(?:{stray}|{quoted})[^"]*+)*'  # quote by quote, which is faster
    return re.compile(quoted.encode()), re.compile(closed.encode())
