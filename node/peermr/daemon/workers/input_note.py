"""The input that a worker is reading, which it cannot tell once it has died.

It goes into a file, since a message would wake the node for each of many small inputs. A task whose
workers keep dying notes each record too, in its last try.
"""

import os
from pathlib import Path

from msgspec.structs import replace

from peermr_protocol.records.attempts import Failure


def note_path(jobs_scratch: Path, worker: str) -> Path:
    """The note's path. It is among the job's files, since the worker's go as soon as it dies."""
    return jobs_scratch / f"{worker}.input"


def write_note(
    descriptor: int,
    attempt: str,
    input: str | None,
    offset: int | None = None,
    record: str | None = None,
) -> None:
    fields = attempt, input or "", "" if offset is None else str(offset), record or ""
    text = "\0".join(field.replace("\0", "\\0") for field in fields)
    os.pwrite(descriptor, f"{text}\0".encode(errors="surrogatepass"), 0)


def with_note(failure: Failure, note: Path, attempt: str) -> Failure:
    """The failure with the place that the attempt had come to, if any."""
    try:
        # The end of a longer note may follow.
        fields = note.read_bytes().split(b"\0")[:4]
        noted, input, offset, record = (each.decode(errors="surrogatepass") for each in fields)
        if noted != attempt:
            return failure
        number = int(offset) if offset else None
        return replace(failure, path=input or None, offset=number, record=record or None)
    except (OSError, ValueError):
        return failure
