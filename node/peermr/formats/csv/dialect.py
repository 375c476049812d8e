"""How a CSV file's lines are cut into cells, and what to say when they cannot be."""

import csv
import io
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from peermr.formats.interface import InputFile

MAX_FIELD_CHARACTERS = 16 << 20  # the parser spends four bytes on each
NO_FIELD_LIMIT = (1 << 31) - 1

# Files with these delimiters are quoted as RFC 4180 says. With others, many have no quoting at all.
_QUOTING_DELIMITERS = ",;"
_ESCAPE = re.compile(r'\\(["\\])')
_limit_lock = threading.RLock()


class Dialect(NamedTuple):
    delimiter: str = ","
    quoting: str | None = None  # as in ReadOptions
    spaced: bool = False  # typed as "a, b, c": the spaces after a delimiter are no part of a field

    @property
    def doubts_quotes(self) -> bool:
        return self.quoting is None and self.delimiter not in _QUOTING_DELIMITERS

    def reader(self, lines: Iterable[str]) -> Any:
        """A csv.reader, for lines with their ends. Use it inside `field_limit`."""
        return csv.reader(
            self._without_backslashes(lines) if self.quoting == "backslash" else lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=self.spaced,
            strict=True,
        )

    def are_whole_rows(self, lines: Sequence[str], width: int) -> bool:
        """Whether each of several lines would be a row of the table, if quotes were only text."""
        widths = [line.count(self.delimiter) + 1 for line in lines if line.strip("\r\n")]
        return width > 1 and len(widths) > 1 and set(widths) == {width}

    def _without_backslashes(self, lines: Iterable[str]) -> Iterable[str]:
        """The csv module's `escapechar` would also eat the backslash in an unquoted C:\\temp."""
        start = rf"(?<![^{re.escape(self.delimiter)}\r\n]){' *' * self.spaced}"
        # After text that follows a closing quote, the parser drops the rest of the line.
        dropped = rf"(?:[^{re.escape(self.delimiter)}\r\n][^\r\n]*+)?"
        quoted = re.compile(rf'({start}"(?:[^"\\]++|\\.?|"")*+(?:"|\Z))({dropped})', re.DOTALL)

        def respell(field: re.Match[str]) -> str:
            text = _ESCAPE.sub(lambda escape: '""' if escape[1] == '"' else "\\", field[1])
            return text + field[2]

        return io.StringIO(quoted.sub(respell, "".join(lines)), newline="")


@contextmanager
def field_limit(characters: int = MAX_FIELD_CHARACTERS) -> Iterator[None]:
    """The csv module has one limit for the whole process, so the user's own is put back."""
    with _limit_lock:
        before = csv.field_size_limit(characters)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def describe_joined_rows(given: InputFile, count: int) -> str:
    return (
        f"quotes make one row of {count} lines, each of which is a whole row by itself; if quotes "
        f"are ordinary text in this file, pass {given.flag('--quoting', 'none')}"
    )


def quoting_advice(given: InputFile, text: str) -> str:
    """For the text of a row whose quotes do not match."""
    if '\\"' in text and given.options.quoting != "backslash":
        flag = given.flag("--quoting", "backslash")
        return f'if a quote is written \\" in this file, pass {flag}'
    return f"if quotes are ordinary text in this file, pass {given.flag('--quoting', 'none')}"


def describe_doubtful_quotes(given: InputFile, count: int) -> str:
    other = given.flag("--quoting", "standard")
    return f"{describe_joined_rows(given, count)}, and if they enclose one cell, {other}"
