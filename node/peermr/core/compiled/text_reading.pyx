"""Blocks of whole UTF-8 lines, as texts or as CSV rows. plain/text_reading.py has the rules."""

from libc.stdint cimport uint8_t
from libc.string cimport memchr

from peermr.core.compiled.memory cimport Span, is_ascii, span_of
from peermr.core.compiled.objects cimport text_of, text_of_ascii

import sys

from peermr.core.plain.text_reading import MAX_ROWS_BYTES, check_delimiter


def cut_lines(bytes data not None, long long offset):
    cdef const char* first = data
    cdef const char* end = first + len(data)
    cdef const char* start = first
    cdef const char* stop
    # Each kind of line end is sought again only once it has been passed, which keeps this linear.
    cdef const char* lf = find(first, end, c'\n')
    cdef const char* cr = find(first, end, c'\r')
    cdef list offsets = [offset], texts = []
    cdef bint all_ascii = is_ascii(span_of(data))
    try:
        while start < end:
            if lf < start:
                lf = find(start, end, c'\n')
            if cr < start:
                cr = find(start, end, c'\r')
            stop = lf if lf < cr else cr
            texts.append(text_of_ascii(between(start, stop)) if all_ascii else decode(start, stop))
            start = past_line_end(stop, end)
            offsets.append(offset + (start - first))
    except UnicodeDecodeError:
        return None
    return offsets, texts


def plain_rows(
    bytes data not None,
    long long offset,
    str delimiter not None,
    list names not None,
    bint quotes,
    bint line_breaks,
):
    check_delimiter(delimiter)
    cdef list offsets = [], rows = []
    if len(data) > MAX_ROWS_BYTES:
        return offsets, rows, 0
    cdef const char* first = data
    cdef Scanner scanner = Scanner(first, first + len(data), ord(delimiter), quotes, line_breaks)
    names = list(map(sys.intern, names))  # so that `row["name"]` need compare no text
    cdef dict template = dict.fromkeys(names)  # a copy of it is cheaper than a dict that grows
    cdef Py_ssize_t used = 0
    try:
        while scanner.at < scanner.end:
            row = take_row(&scanner, names, template)
            if row is None:
                break
            offsets.append(offset + used)
            rows.append(row)
            used = scanner.at - first
    except UnicodeDecodeError:
        pass  # this row is not plain, and the caller's own parser will say why
    return offsets, rows, used


cdef struct Scanner:
    const char* at
    const char* end
    char delimiter
    bint quotes
    bint line_breaks


cdef dict take_row(Scanner* scanner, list names, dict template):
    """The next row, or None if it is not plain."""
    cdef dict row = template.copy()
    cdef bint is_blank = True, is_first = True
    cdef str cell
    for name in names:
        if not is_first:
            if scanner.at == scanner.end or scanner.at[0] != scanner.delimiter:
                return None
            scanner.at += 1
        is_first = False
        if scanner.quotes and scanner.at < scanner.end and scanner.at[0] == c'"':
            cell = take_quoted_cell(scanner)
            if cell is None:
                return None
        else:
            cell = take_bare_cell(scanner)
        is_blank = is_blank and is_space(cell)
        row[name] = cell
    if is_blank or (scanner.at < scanner.end and not is_line_end(scanner.at[0])):
        return None
    scanner.at = past_line_end(scanner.at, scanner.end)
    return row


cdef inline str take_bare_cell(Scanner* scanner):
    cdef const char* start = scanner.at
    cdef const char* stop = start
    while stop < scanner.end and stop[0] != scanner.delimiter and not is_line_end(stop[0]):
        stop += 1
    scanner.at = stop
    return decode(start, stop)


cdef str take_quoted_cell(Scanner* scanner):
    """None if it does not close, or holds a line break that is not allowed."""
    cdef const char* start = scanner.at + 1
    cdef const char* stop = find(start, scanner.end, c'"')
    cdef bint has_doubled_quotes = False
    while scanner.end - stop > 1 and stop[1] == c'"':
        has_doubled_quotes = True
        stop = find(stop + 2, scanner.end, c'"')
    if stop == scanner.end:
        return None
    if not scanner.line_breaks:
        if find(start, stop, c'\n') < stop or find(start, stop, c'\r') < stop:
            return None
    scanner.at = stop + 1
    cdef str cell = decode(start, stop)
    return cell.replace('""', '"') if has_doubled_quotes else cell


cdef inline bint is_space(str text):
    cdef Py_UCS4 character
    for character in text:
        if not character.isspace():
            return False
    return True


cdef inline bint is_line_end(char byte) noexcept:
    return byte == c'\n' or byte == c'\r'


cdef inline const char* find(const char* start, const char* end, char byte) noexcept:
    """The byte's first place, or else `end`."""
    cdef const void* found = memchr(start, byte, end - start)
    return <const char*>found if found else end


cdef inline const char* past_line_end(const char* at, const char* end) noexcept:
    if end - at > 1 and at[0] == c'\r' and at[1] == c'\n':
        return at + 2
    return at + 1 if at < end else end


cdef inline Span between(const char* start, const char* stop) noexcept:
    return Span(<const uint8_t*>start, stop - start)


cdef inline str decode(const char* start, const char* stop):
    return text_of(between(start, stop), NULL)
