"""Which line ends of a CSV file lie inside quotes.

Regular expressions follow the csv module's rules here, and build no rows.
"""

import codecs
import re

from peermr.formats.csv.header import Header
from peermr.formats.encodings import is_utf8
from peermr.formats.interface import InputFile, Quotes


class CsvQuotes(Quotes):
    def __init__(self, given: InputFile, header: Header) -> None:
        self.start = header.end
        dialect, encoding = header.dialect, given.options.encoding
        self._has_mark = is_utf8(encoding) and not given.layout
        # A delimiter outside ASCII is replaced by a comma before the lines are matched.
        self._delimiter = dialect.delimiter.encode(
            "utf-8" if is_utf8(encoding) else encoding, "ignore"
        )
        self._is_ascii = dialect.delimiter.isascii()
        delimiter = dialect.delimiter if self._is_ascii else ","
        ordinary = rf"[^{re.escape(delimiter)}\r\n]"
        text, escape = r'[^"]*+', '""'
        if dialect.quoting == "backslash":
            text, escape = r'[^"\\]*+', r'(?:""|\\(?s:.))'
        # After text that follows a closing quote, the parser drops the rest of the line.
        quoted = rf'"{text}(?:{escape}{text})*"(?!")(?:{ordinary}[^\r\n]*+)?'
        if dialect.spaced:
            closed = rf'(?>(?: *+{quoted}| *+(?!"){ordinary}*+)(?s:.|\Z))*'  # field by field
        else:
            stray = rf'(?<={ordinary})"'
            closed = rf'[^"]*+(?>(?:{stray}|{quoted})[^"]*+)*'  # quote by quote, which is faster
        self._closed = re.compile(closed.encode())  # all before a field that does not close

    def are_open_after(self, offset: int, lines: bytes, were_open: bool) -> bool:
        if offset == 0 and self._has_mark:
            lines = lines.removeprefix(codecs.BOM_UTF8)
        if not self._is_ascii:
            lines = lines.replace(b",", b"x")
            lines = lines.replace(self._delimiter, b",") if self._delimiter else lines
        lines = b'"' + lines if were_open else lines
        closed = self._closed.match(lines)
        return closed is None or closed.end() < len(lines)
