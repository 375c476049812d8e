"""The input that a worker is reading, which it cannot tell once it has died.

It goes into a file, since a message would wake the node for each of many small inputs.
"""

import os
from pathlib import Path


def note_path(scratch: Path) -> Path:
    """Beside the worker's scratch folder, which goes as soon as the worker dies."""
    return scratch.with_name(f"{scratch.name}.input")


def write_note(descriptor: int, attempt: str, input: str) -> None:
    os.pwrite(descriptor, f"{attempt}\0{input}\0".encode(errors="surrogatepass"), 0)


def read_note(scratch: Path, attempt: str) -> str | None:
    """None if that attempt came to no input."""
    try:
        # The end of a longer note may follow.
        noted, input, _ = note_path(scratch).read_bytes().split(b"\0", 2)
        return input.decode(errors="surrogatepass") if noted == attempt.encode() else None
    except (OSError, ValueError):
        return None
