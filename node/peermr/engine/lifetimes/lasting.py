"""The results of `per_worker` functions that a worker keeps, whichever job it has loaded."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from msgspec import Struct, field

from peermr.engine.lifetimes.randomness import Generators
from peermr.engine.warm import origins
from peermr.engine.warm.origins import Origins

_OLDER_RESULTS = 16


class Kept(Struct):
    """The result of one call."""

    future: "Future[Any]"
    load: object  # the last that used it
    held: list[object]  # whatever the digest of its arguments names by its id
    origins: Origins = field(default_factory=Origins)


class Results(Struct):
    """One function's results, while its code and the globals that it uses stay the same."""

    name: str
    load: object  # the last that used them
    by_arguments: dict[bytes, Kept] = field(default_factory=dict)
    held: dict[int, object] = field(default_factory=dict)  # whatever a digest names by its id

    def forget_oldest(self) -> None:
        """Keep those of this program and of the last that used any, and a few more."""
        programs = (each.origins.program for each in reversed(self.by_arguments.values()))
        latest = (origins.brought, next((p for p in programs if p is not origins.brought), None))
        older = [
            key for key, each in self.by_arguments.items() if each.origins.program not in latest
        ]
        for key in older[:-_OLDER_RESULTS]:
            del self.by_arguments[key]


kept: dict[bytes, Results] = {}  # by the function's digest
load = object()  # another for each load of a job
_generators: tuple[Generators, int] | None = None  # the loaded job's, and its tasks' thread


@contextmanager
def while_loaded(generators: Generators) -> Iterator[None]:
    global load, _generators
    outer = _generators
    load, _generators = object(), (generators, threading.get_ident())
    try:
        yield
    finally:
        load, _generators = object(), outer


@contextmanager
def as_a_new_worker() -> Iterator[None]:
    global kept
    outer, kept = kept, {}
    try:
        yield
    finally:
        kept = outer


def drawing_aside(seed: int | None = None) -> AbstractContextManager[None]:
    """Keep what is drawn inside from changing the task's random numbers.

    It does nothing in other threads, which draw in an order that varies anyway.
    """
    if _generators is None or _generators[1] != threading.get_ident():
        return nullcontext()
    return _generators[0].aside(seed)
