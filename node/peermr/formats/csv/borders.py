"""The places at which a CSV file can be split."""

import re
from collections.abc import Sequence

from peermr.formats.csv.dialect import Dialect
from peermr.formats.csv.header import Header
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.formats.lines import LINE_END, read_blocks


def find_borders(given: InputFile, header: Header, start: int, targets: Sequence[int]) -> list[int]:
    """For each of the ascending targets, the first row start from there on, or the file's end.

    Only a scan from a known row start, `start`, can tell a quoted line break from a row's end.
    It follows the csv module's rules with regular expressions, and builds no rows.
    """
    quoted, closed = _patterns(header.dialect)
    borders: list[int] = []
    end = max(start, header.end)
    inside = False
    for offset, data in read_blocks(given, end, WHOLE_FILE):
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


def _patterns(dialect: Dialect) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One whole quoted field; and all up to the first quoted field that does not close."""
    ordinary = rf"[^{re.escape(dialect.delimiter)}\r\n]"
    # After text that follows a closing quote, the parser drops the rest of the line.
    quoted = rf'"[^"]*+(?:""[^"]*+)*"(?!")(?:{ordinary}[^\r\n]*+)?'
    if dialect.spaced:
        quoted = f" *+{quoted}"
        closed = rf'(?>(?:{quoted}| *+(?!"){ordinary}*+)(?s:.|\Z))*'  # field by field
    else:
        stray = rf'(?<={ordinary})"'
        closed = rf'[^"]*+(?>(?:{stray}|{quoted})[^"]*+)*'  # quote by quote, which is faster
    return re.compile(quoted.encode()), re.compile(closed.encode())
