"""Cutting a task's records into files that stay within --max-part-size.

Compression, headers and footers make a file's size known only once it is whole. So each file is
written on trial, and again with fewer or more records if it comes out too large or much too small.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from peermr.formats.interface import Write
from peermr.job import scopes
from peermr.job.scopes import CallScope
from peermr.notes import taking_notes
from peermr_protocol.records.spec import Layout, Notes

# Writes some of the records as one whole file.
WriteRecords = Callable[[Write, range], Layout]

_FIRST_TRIAL_RECORDS = 256
_MAX_GROWTH = 16  # a few small records say little about those that follow
_AIM = 0.97
_FULL_ENOUGH = 0.9
_ESTIMATES = 4  # after which the records must be very uneven, and halving does better


class CutFile(NamedTuple):
    content: IO[bytes]
    size: int
    records: int
    layout: Layout
    notes: Notes
    call: CallScope  # has what a job's own writer counted


def cut(write: WriteRecords, total: int, limit_bytes: int, scratch: Path) -> Iterator[CutFile]:
    """At least one file, each open until the next is asked for. A larger record is left alone."""
    start, guess = 0, _FIRST_TRIAL_RECORDS
    while True:
        file = _fill(write, start, total - start, guess, limit_bytes, scratch)
        with file.content:
            file.content.seek(0)
            yield file
        start, guess = start + file.records, _estimate(file, limit_bytes)
        if start >= total:
            return


def _fill(
    write: WriteRecords, start: int, left: int, guess: int, limit_bytes: int, scratch: Path
) -> CutFile:
    best: CutFile | None = None
    fits, too_many, trials = 0, left + 1, 0
    while True:
        # The rest is tried whole if it may fit, so that no tiny file follows a nearly full one.
        guess = left if guess >= left * _AIM * _FULL_ENOUGH and too_many > left else guess
        count = min(max(guess, fits + 1), too_many - 1)
        trial = _try(write, start, count, scratch)
        guess, trials = _estimate(trial, limit_bytes), trials + 1
        if trial.size <= limit_bytes or count <= 1:
            best, trial, fits = trial, best or trial, count
        else:
            too_many = count
        if trial is not best:
            trial.content.close()
        if best and (best.size >= _FULL_ENOUGH * limit_bytes or fits + 1 >= too_many):
            return best
        if trials >= _ESTIMATES and too_many <= left:
            guess = (fits + too_many) // 2


def _try(write: WriteRecords, start: int, count: int, scratch: Path) -> CutFile:
    content = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
    # Only the notes and counts of the trial that is kept count.
    attempt = scopes.attempt
    call = attempt.only_call = CallScope(attempt, None)
    with taking_notes() as notes:
        layout = write(content.write, range(start, start + count))
    attempt.only_call = None
    return CutFile(content, content.tell(), count, layout, notes, call)


def _estimate(file: CutFile, limit_bytes: int) -> int:
    return int(file.records * min(_AIM * limit_bytes / max(1, file.size), _MAX_GROWTH))
