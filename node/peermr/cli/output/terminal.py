"""Writing to the terminal. Users' text passes through here, and stays text."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Literal, TextIO

import click

Tone = Literal["plain", "good", "warning", "error"]

COLORS: dict[Tone, str | None] = {
    "plain": None,
    "good": "green",
    "warning": "yellow",
    "error": "red",
}

# Control characters but for tab and line feed, overrides of the writing direction, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def say(text: str, tone: Tone = "plain") -> None:
    """Tell the user something, on stderr. The tone colours the first line."""
    first, line_break, rest = printable(text).partition("\n")
    if COLORS[tone] and "NO_COLOR" not in os.environ:
        first = click.style(first, fg=COLORS[tone])
    try:
        click.echo(first + line_break + rest, err=True)
    except BrokenPipeError:
        _silence(sys.stderr)


def emit(pieces: Iterable[bytes]) -> bool:
    """Write whole lines to stdout: as they are to a file, and defused to a terminal.

    False if the reader has left, as `head` does. That is no error.
    """
    to_terminal = sys.stdout.isatty()
    try:
        for piece in pieces:
            if to_terminal:
                piece = printable(piece.decode(errors="backslashreplace")).encode()
            sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _silence(sys.stdout)
        return False
    return True


def open_closed_streams() -> None:
    """After `2>&-`, the next file or socket to be opened would be taken for stderr."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def reserve_stdout() -> None:
    """Keep stdout for `emit`. What a job's subprocesses or C code write to it goes to stderr."""
    sys.stdout.flush()
    ours = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = ours


def _silence(stream: TextIO) -> None:
    # Python flushes once more as it exits, and would complain.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def emit_lines(lines: Iterable[str]) -> bool:
    return emit(f"{printable(line)}\n".encode() for line in lines)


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
