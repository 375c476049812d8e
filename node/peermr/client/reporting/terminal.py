"""Writing to stderr, and putting figures into words. Users' text stays text."""

import os
import sys
from collections.abc import Sequence
from typing import Literal, TextIO

from peermr.errors import one_line, printable

Tone = Literal["plain", "good", "warning", "error"]

_COLOR_CODES: dict[Tone, int] = {"good": 32, "warning": 33, "error": 31}


def is_terminal() -> bool:
    """Whether stderr is a terminal that can redraw its lines."""
    try:
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # a program has closed it, or put something in its place
        return False


def say(text: str, tone: Tone = "plain") -> None:
    """Tell the user something, on stderr. The tone colours the first line."""
    first, line_break, rest = printable(text).partition("\n")
    if tone in _COLOR_CODES and "NO_COLOR" not in os.environ and is_terminal():
        first = f"\x1b[{_COLOR_CODES[tone]}m{first}\x1b[0m"
    write_to_stderr(f"{first}{line_break}{rest}\n")


def write_to_stderr(text: str) -> None:
    """A closed terminal or pipe loses the text, and changes neither the job nor the exit status."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Send a broken stream nowhere. Python flushes it once more as it exits, and would complain."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 999.95:
            return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:,.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.{2 if seconds < 1 else 1}f} s"
    minutes, whole_seconds = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {whole_seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def time_left(seconds: float) -> str:
    """An estimate, with no more digits than it deserves."""
    if seconds < 57.5:
        return f"about {max(round(seconds), 1) if seconds < 20 else round(seconds / 5) * 5} s left"
    hours, minutes = divmod(
        round(seconds / 60) if seconds < 3600 else round(seconds / 600) * 10, 60
    )
    return f"about {f'{hours} h ' * bool(hours)}{f'{minutes} min ' * bool(minutes)}left"
