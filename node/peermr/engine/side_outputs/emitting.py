"""`peermr.emit`, and where its pairs go while a task runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peermr.core.sorting import encode_pair
from peermr.engine.position import Position
from peermr.engine.side_outputs.spool import PairSpool
from peermr.errors import InputError, PeermrError
from peermr.job import scopes
from peermr.job.scopes import CallScope, Scope
from peermr.showing import show
from peermr.storage.output.places import fault_of_folder, fault_of_new_name

MAX_FOLDERS = 20_000


class _Emitter:
    def __init__(self, spool: PairSpool, position: Position) -> None:
        self.spool = spool
        self.position = position
        self.begun: set[str] = set()
        """The folders that have pairs, and so have passed every check."""
        self._folders: set[str] = set()  # whose names are known to be good
        self._attempt = scopes.attempt
        self._thread = threading.get_ident()

    def emit(self, scope: Scope, folder: str, key: Any, encoded: bytes) -> None:
        if type(folder) is not str or folder not in self._folders:
            folder = self._checked(folder)
        if self.position.is_aside and threading.get_ident() == self._thread:
            raise InputError(
                "peermr.emit works in mappers, reducers and their hooks, but not in a combiner, "
                "partitioner or writer, which may see a pair any number of times"
            )
        if isinstance(scope, CallScope):
            scope.deferred.append(partial(self._add, folder, encoded, key is not None))
            scope.deferred_bytes += len(encoded)
        elif self.spool.is_complete:
            scopes.refuse_late_call("emit", self._attempt)
        else:
            self._add(folder, encoded, key is not None)

    def _add(self, folder: str, encoded: bytes, has_key: bool) -> None:
        self.spool.add(folder, encoded, 1, has_key)
        if len(self.spool) > MAX_FOLDERS + ("" in self.spool):
            raise InputError(
                f"a task may emit to {MAX_FOLDERS:,} folders; {show(folder)} is one more"
            )
        self.begun.add(folder)

    def _checked(self, folder: object) -> str:
        if not isinstance(folder, str):
            raise InputError(f"the folder of peermr.emit is a str, not {show(folder)}")
        name = str.__str__(folder)
        if fault := fault_of_folder(name) or fault_of_new_name(name):
            raise InputError(f"peermr.emit cannot write to the folder {show(name)}: {fault}")
        if len(self._folders) < MAX_FOLDERS:
            self._folders.add(name)
        return name


_emitter: _Emitter | None = None


def emit(folder: str, key: Any, value: Any) -> None:
    """Write a pair to `OUTPUT/folder/part-...`, in the output's format, past all later steps.

    >>> job = peermr.Job(mapper=lambda key, n: peermr.emit("odd" if n % 2 else "even", key, n))
    >>> peermr.testing.run(job, [("a", 1), ("b", 2)]).folders
    {'even': [('b', 2)], 'odd': [('a', 1)]}
    """
    encoded = encode_pair(key, value)
    with scopes.lock:
        if (scope := scopes.callers_scope("emit")) is None:
            return
        if (emitter := _emitter) is None:
            raise PeermrError("peermr.emit works only in the process of a running task")
        # The usual case comes first, since this may be called for each record.
        is_plain = type(scope) is not CallScope and type(folder) is str and folder in emitter.begun
        if is_plain and not (emitter.position.is_aside or emitter.spool.is_complete):
            emitter.spool.add(folder, encoded, 1, key is not None)
        else:
            emitter.emit(scope, folder, key, encoded)


@contextmanager
def emitting_to(spool: PairSpool, position: Position) -> Iterator[None]:
    global _emitter
    outer, _emitter = _emitter, _Emitter(spool, position)
    try:
        yield
    finally:
        _emitter = outer


# Stored pickles name it by its public place, which outlasts any move.
emit.__module__ = "peermr"
