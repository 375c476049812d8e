"""`peermr.emit`, and where its pairs go while a task runs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peermr.core.sorting import encode_pairs
from peermr.engine.extras.spool import PairSpool
from peermr.engine.position import Position
from peermr.errors import InputError, PeermrError
from peermr.job.task_context import slow_call
from peermr.showing import show
from peermr.storage.output.places import fault_of_folder

MAX_FOLDERS = 20_000


class Emitter:
    def __init__(self, spool: PairSpool, position: Position) -> None:
        self._spool = spool
        self._position = position
        self._folders: set[str] = set()
        self._lock = threading.Lock()  # a job may emit from threads of its own
        self.pending: list[tuple[str, bytes, bool]] | None = None

    def emit(self, folder: str, key: Any, value: Any) -> None:
        if type(folder) is not str or folder not in self._folders:
            folder = self._checked(folder)
        encoded = encode_pairs([key], [value])
        if (call := slow_call.get()) is not None:
            call.deferred.append(partial(self.add, folder, encoded, key is not None))
        elif self._position.is_aside:
            raise InputError(
                "peermr.emit works in mappers, reducers and their hooks, but not in a combiner, "
                "partitioner or writer, which may see a pair any number of times"
            )
        else:
            self.add(folder, encoded, key is not None)

    def add(self, folder: str, encoded: bytes, has_key: bool) -> None:
        if self.pending is not None:
            self.pending.append((folder, encoded, has_key))
            return
        with self._lock:
            self._spool.add(folder, encoded, 1, has_key)
        if len(self._spool) > MAX_FOLDERS + ("" in self._spool):
            raise InputError(f"a task may emit to {MAX_FOLDERS:,} folders; {folder!r} is one more")

    def _checked(self, folder: object) -> str:
        if not isinstance(folder, str):
            raise InputError(f"the folder of peermr.emit is a str, not {show(folder)}")
        name = str.__str__(folder)
        if fault := fault_of_folder(name):
            raise InputError(f"peermr.emit cannot write to the folder {show(name)}: {fault}")
        if len(self._folders) < MAX_FOLDERS:
            self._folders.add(name)
        return name


_emitter: Emitter | None = None


def emit(folder: str, key: Any, value: Any) -> None:
    """Write a pair to `OUTPUT/folder/part-...`, in the output's format, past all later steps."""
    if _emitter is None:
        raise PeermrError("peermr.emit works only in the process of a running task")
    _emitter.emit(folder, key, value)


@contextmanager
def emitting_to(spool: PairSpool, position: Position) -> Iterator[None]:
    outer = _use(Emitter(spool, position))
    try:
        yield
    finally:
        _use(outer)


def hold_back() -> None:
    """Keep what is emitted from now on until `release`, in case its record is skipped."""
    if _emitter is not None:
        _emitter.pending = []


def release(*, keep: bool) -> None:
    if _emitter is not None:
        pending, _emitter.pending = _emitter.pending, None
        for pair in pending if pending and keep else ():
            _emitter.add(*pair)


def _use(emitter: Emitter | None) -> Emitter | None:
    global _emitter
    before, _emitter = _emitter, emitter
    return before


# What a forked child emitted would be lost with it.
os.register_at_fork(after_in_child=partial(_use, None))
# Stored pickles name it by its public place, which outlasts any move.
emit.__module__ = "peermr"
