"""Pickling the values that the core has no encoding of its own for.

Pickle's memo writes an object that it has met before as a reference. Its output then depends on
which strings happen to be shared, and so on a worker's history. So a value is pickled as a tree,
with the memo off, unless it holds itself or would grow out of all proportion.
"""

import io
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from peermr.core.keys import KEY_BASES
from peermr.core.rules import MAX_TREE_BYTES, PICKLE_PROTOCOL
from peermr.errors import InputError
from peermr.showing import show

_FROZENSET = pickle.FROZENSET[0]

_loaded_classes: dict[tuple[str, str], type] = {}


def pickled(value: object) -> bytes:
    if isinstance(value, Iterator):
        raise InputError(f"an iterator ({type(value).__name__}) was yielded; make a list of it")
    try:
        if tree := as_tree(value, MAX_TREE_BYTES):
            return tree
        _Pickler(shared := io.BytesIO(), PICKLE_PROTOCOL).dump(value)
        return as_tree(value, MAX_TREE_BYTES + 2 * shared.tell()) or shared.getvalue()
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{show(value)} was yielded, but cannot be pickled: {error}") from None


def note_key_classes() -> None:
    """Call this when a job has been loaded, before any of its functions runs.

    Every worker has the classes that exist then. One that a function makes later is only in some
    workers, and may share its name with another.
    """
    global _loaded_classes
    _loaded_classes = _newest_of_each_name(*KEY_BASES)


def find_key_class(base: type, module: str, name: str) -> type:
    """Stored pickles name this function, so it may also be called where no job is loaded."""
    named = _loaded_classes if (module, name) in _loaded_classes else _newest_of_each_name(base)
    if (module, name) not in named:
        raise AttributeError(f"there is no class {module}.{name}")
    return named[module, name]


def _newest_of_each_name(*bases: type) -> dict[tuple[str, str], type]:
    return {_name_of(kind): kind for base in bases for kind in _descendants(base)}


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _descendants(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for kind in children:
        yield kind
        yield from _descendants(kind)


class _FindsKeyClasses:
    """A key's class need not be importable, and a reducer may pass its key on in any value."""

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, type) or _loaded_classes.get(_name_of(item)) is not item:
            return NotImplemented
        found: Any = sys.modules.get(item.__module__)
        for name in item.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is item:
            return NotImplemented
        base = next(base for base in KEY_BASES if issubclass(item, base))
        return find_key_class, (base, *_name_of(item))


class _Pickler(_FindsKeyClasses, pickle.Pickler):
    pass


class _SlowPickler(_FindsKeyClasses, pickle._Pickler):
    pass


class _TooLarge(Exception):
    pass


class _Pieces:
    """A file for a pickler, that stops it at a limit."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []
        self.room = 0

    def write(self, piece: bytes | pickle.PickleBuffer) -> None:
        data = piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece  # a large array
        self.room -= len(data)
        if self.room < 0:
            raise _TooLarge
        self.pieces.append(data)


_idle: list[tuple[Any, _Pieces]] = []  # making a pickler costs as much as pickling a small value


def as_tree(value: object, limit_bytes: int) -> bytes | None:
    """None if the value holds itself, or takes more than the limit."""
    try:
        pickler, file = _idle.pop()
    except IndexError:
        pickler = _Pickler(file := _Pieces(), PICKLE_PROTOCOL)
    # Without the memo, CPython's C pickler loses count of its depth at each frozenset, and raises
    # KeyError after 50. So one is reused only if it met none, and did not fail.
    try:
        try:
            data = _dump(pickler, file, value, limit_bytes)
        except KeyError:
            return _dump(_SlowPickler(file, PICKLE_PROTOCOL), file, value, limit_bytes)
    except (_TooLarge, ValueError, RecursionError):  # the last two are how a cycle shows
        return None
    if _FROZENSET not in data:
        _idle.append((pickler, file))
    return data


def _dump(pickler: Any, file: _Pieces, value: object, limit_bytes: int) -> bytes:
    file.room, pickler.fast = limit_bytes, True
    try:
        pickler.dump(value)
        return b"".join(file.pieces)
    finally:
        file.pieces.clear()
