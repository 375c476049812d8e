"""The command's standard streams. Users' text passes through here, and stays text."""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable

from peermr.client.reporting.terminal import silence
from peermr.errors import printable


def emit(pieces: Iterable[bytes]) -> bool:
    """Write whole lines to stdout: as they are to a file, and defused to a terminal.

    False if the reader has left, as `head` does, or the terminal is closed. That is no error.
    """
    to_terminal = sys.stdout.isatty()
    for piece in pieces:
        if to_terminal:
            piece = printable(piece.decode(errors="backslashreplace")).encode()
        if not _reaches_the_reader(sys.stdout.buffer.write, piece):
            return False
    return _reaches_the_reader(sys.stdout.buffer.flush)


def _reaches_the_reader(write: Callable[..., object], *data: bytes) -> bool:
    try:
        write(*data)
    except OSError as error:
        is_device = stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode)
        silence(sys.stdout)
        if error.errno != (errno.EIO if is_device else errno.EPIPE):  # EIO: a closed terminal
            raise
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


def emit_lines(lines: Iterable[str]) -> bool:
    return emit(f"{printable(line)}\n".encode() for line in lines)
