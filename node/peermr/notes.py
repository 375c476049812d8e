"""Counting what peermr leaves out or alters on purpose, so that none of it goes unmentioned.

A task's notes go into its tally, and those made while planning into the spec. They add up as
counters do, and end in the summary, in `--json` and in `_SUCCESS`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from peermr.errors import shorten
from peermr_protocol.records.spec import Note, Notes

_EXAMPLE_CHARACTERS = 300

_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


def note(kind: str, count: int = 1, example: str | None = None) -> None:
    """Count some of a kind, such as "empty_rows". Outside `taking_notes` this does nothing."""
    notes = _notes.get()
    if notes is not None and count:
        examples = () if example is None else (shorten(example, _EXAMPLE_CHARACTERS),)
        notes[kind] = notes.get(kind, Note()) + Note(count, examples)


@contextmanager
def taking_notes() -> Iterator[Notes]:
    notes: Notes = {}
    outer = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(outer)
