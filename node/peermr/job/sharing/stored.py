"""Bytes that lie in blocks, and whose pickle only names those.

A client writes the blocks into a temporary folder, from which it can send them at any time. They
go with the last reference to their `Stored`. A worker finds them in its node's folder. Any other
process, such as that of a sequential run, inherits the folder's name in a variable.
"""

import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from peermr.errors import BlockUnavailable, Refused
from peermr.storage.blocks import BlockStore, block_id
from peermr.storage.files import describe_error, discard, write_atomically
from peermr_protocol.records.spec import BLOCK_BYTES

FOLDERS_VARIABLE = "PEERMR_BLOCK_FOLDERS"
GONE = "a shared value is gone; it lasts as long as the handle that `cluster.share` returned"
_MAX_KEPT = 256  # in a worker
_LOOK_SECONDS = 0.25

Buffer = bytes | bytearray | memoryview


class Stored:
    """Bytes in blocks, made by `store`. A process has one of these for each content."""

    def __init__(self, blocks: tuple[str, ...], size: int) -> None:
        self.blocks = blocks
        self.size = size
        self.is_own = False
        """Whether this process has written the blocks, and so can send them."""
        self.is_shared = False
        """Whether it is of `cluster.share`, and so is to last no longer than its handle."""
        self.modules: set[str] = set()
        """The modules that a shared value's pickle names."""
        self._checked: dict[str, Path] = {}

    def __reduce__(self) -> Any:
        use(self)
        return _arrived, (self.blocks, self.size)

    def view(self, *, writable: bool = False) -> memoryview:
        """The bytes, mapped. What is written to a `writable` one changes no other."""
        from peermr.job.sharing.mapping import map_blocks

        return map_blocks(map(self._path_of, self.blocks), self.size, writable=writable)

    def _path_of(self, block: str) -> Path:
        if self.is_own:
            return _own.paths[block]
        if block not in self._checked or not self._checked[block].exists():
            self._checked[block] = _find(block)
        return self._checked[block]


_lock = threading.RLock()  # a finalizer may run while it is held
_all: weakref.WeakValueDictionary[tuple[str, ...], Stored] = weakref.WeakValueDictionary()
_used: ContextVar[list[Stored] | None] = ContextVar("used", default=None)


def store(pieces: Iterable[Buffer]) -> Stored:
    """Store the pieces as one content, which must not be empty. Raises Refused."""
    blocks: list[str] = []
    size = 0
    try:
        for data in _cut(pieces):
            blocks.append(block := block_id(data))
            size += len(data)
            _own.add(block, data)
        with _lock:
            stored = _named(tuple(blocks), size)
            if not stored.is_own:
                stored.is_own, blocks = True, []
                weakref.finalize(stored, _own.remove, stored.blocks).atexit = False
        return stored
    except OSError as error:
        raise Refused(
            f"cannot save a shared or large value in the temp folder: {describe_error(error)}; "
            "set TMPDIR to a folder with more room"
        ) from error
    finally:
        _own.remove(blocks)


def own_block(block: str) -> Path | None:
    """The file of a block that this process has stored."""
    return _own.paths.get(block)


@contextmanager
def collecting() -> Iterator[list[Stored]]:
    """A list of each `Stored` that is pickled in here, and so must be sent. One may repeat."""
    outer = _used.set(used := list[Stored]())
    try:
        yield used
    finally:
        _used.reset(outer)


def is_collecting() -> bool:
    return _used.get() is not None


def collected() -> list[Stored] | None:
    """The list of the enclosing `collecting`."""
    return _used.get()


def use(*stored: Stored) -> None:
    if (used := _used.get()) is not None:
        used += stored


def blocks_of(stored: Iterable[Stored]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(block for each in stored for block in each.blocks))


def _named(blocks: tuple[str, ...], size: int) -> Stored:
    with _lock:
        return _all.setdefault(blocks, Stored(blocks, size))


def _cut(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    """The pieces, cut into blocks. Only a block that spans two pieces is copied."""
    begun = bytearray()
    for each in pieces:
        piece = memoryview(each)
        while piece:
            room = BLOCK_BYTES - len(begun)
            if room == BLOCK_BYTES <= len(piece):
                yield piece[:room]
            else:
                begun += piece[:room]
            piece = piece[room:]
            if len(begun) == BLOCK_BYTES:
                yield begun
                begun = bytearray()
    if begun:
        yield begun


class _OwnBlocks:
    """The files of the blocks that this process has stored."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}
        self._users = Counter[str]()
        self._places: dict[int, Any] = {}  # by pid: a fork neither writes nor deletes its parent's

    def add(self, block: str, data: Buffer) -> None:
        from peermr.storage.temporary import TemporaryPlace

        with _lock:
            self._users[block] += 1
            if os.getpid() not in self._places:
                self._places[os.getpid()] = TemporaryPlace()
            look_in(folder := self._places[os.getpid()].path)
            self.paths[block] = path = Path(folder, block)
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomically(path, data, sync=False)

    def remove(self, blocks: Iterable[str]) -> None:
        with _lock:
            for block in blocks:
                self._users[block] -= 1
                if not self._users[block]:
                    del self._users[block]
                    self.paths.pop(block, None)
                    if place := self._places.get(os.getpid()):
                        discard(Path(place.path, block))


_own = _OwnBlocks()


def look_in(folder: str) -> None:
    """Have this process, and those that it starts, find blocks there too."""
    if folder not in (folders := block_folders()):
        os.environ[FOLDERS_VARIABLE] = os.pathsep.join([*folders, folder])


def block_folders() -> list[str]:
    return list(filter(None, os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep)))


_fetch: Callable[[str], object] | None = None
_kept: dict[Stored, None] = {}  # the least recently used first
_looked_at = 0.0


def read_from_node(folder: Path, fetch: Callable[[str], object]) -> None:
    """Make this a worker. `fetch` has its node store a block, or raises BlockUnavailable."""
    global _fetch
    os.environ[FOLDERS_VARIABLE], _fetch = str(folder), fetch


def forget_freed() -> bool:
    """Let go of what the node has deleted. Returns whether this worker keeps anything else."""
    global _looked_at
    with _lock:
        if time.monotonic() >= _looked_at + _LOOK_SECONDS:
            _looked_at = time.monotonic()
            for each in [s for s in _kept if not all(map(Path.exists, s._checked.values()))]:
                del _kept[each]
        return bool(_kept)


def _arrived(blocks: tuple[str, ...], size: int) -> Stored:
    """Unpickle a `Stored`. A worker fetches its blocks now, so no user's code meets a loss."""
    stored = _all.get(blocks) or _named(blocks, size)
    if _fetch is not None:
        if stored not in _kept:
            forget_freed()
            for block in blocks:
                stored._path_of(block)
        with _lock:
            _kept.pop(stored, None)
            _kept[stored] = None
            if len(_kept) > _MAX_KEPT:
                del _kept[next(iter(_kept))]
    return stored


def _find(block: str) -> Path:
    for is_fetched in (False, True):
        for folder in filter(os.path.isdir, block_folders()):
            if path := BlockStore(folder).path(block):
                return path
        if _fetch is not None and not is_fetched:
            _fetch(block)
    raise BlockUnavailable(GONE)
