"""The input that a worker is reading, which it cannot tell once it has died.

It goes into a file, since a message would wake the node for each of many small inputs.
"""

import os
from pathlib import Path


def note_path(jobs_scratch: Path, worker: str) -> Path:
    """Among the job's files, since the worker's own go as soon as it dies."""
    return jobs_scratch / f"{worker}.input"


def write_note(descriptor: int, attempt: str, input: str) -> None:
    os.pwrite(descriptor, f"{attempt}\0{input}\0".encode(errors="surrogatepass"), 0)


def read_note(note: Path, attempt: str) -> str | None:
    """None if that attempt came to no input."""
    try:
        # The end of a longer note may follow.
        noted, input, _ = note.read_bytes().split(b"\0", 2)
        return input.decode(errors="surrogatepass") if noted == attempt.encode() else None
    except (OSError, ValueError):
        return None
