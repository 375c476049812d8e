"""The results of `per_worker` functions that a worker keeps, whichever job it has loaded."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from peermr.engine.lifetimes.randomness import Generators


@dataclass
class Results:
    """One function's results, while its code and the globals that it uses stay the same."""

    name: str
    load: object  # the last that used them
    by_arguments: dict[bytes, Any] = field(default_factory=dict)
    held: list[object] = field(default_factory=list)  # whatever a digest names by its id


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
