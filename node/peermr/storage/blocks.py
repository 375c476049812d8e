"""Content-addressed blocks: how data lives on nodes that share no disk with the client.

A block is a file named by the SHA-256 of its bytes. All blocks of a file but the last hold exactly
BLOCK_BYTES. A block's modification time is the time of its last use.
"""

import contextlib
import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from peermr.errors import BlockUnavailable, NodeError
from peermr.storage.files import (
    checksum_of,
    describe_error,
    discard,
    is_temporary,
    write_atomically,
)
from peermr.storage.output.staging import PartWriter
from peermr.storage.ranges import RangeReader
from peermr_protocol.records.attempts import Part, Receipt
from peermr_protocol.records.spec import BLOCK_BYTES

# Returns a local, verified file of a block, or raises BlockUnavailable.
BlockPath = Callable[[str], Path]

# A node names all its blocks in one message, however small they are.
MAX_BLOCKS = 200_000
# No live process takes this long to write one block.
ABANDONED_SECONDS = 3600

# A block is mostly used several times in a row: copied on, or read by neighbouring maps. It is not
# checked again for this long, unless its file changes.
_TRUST_SECONDS = 2.0
_TRUSTED_BLOCKS = 1024

_BLOCK_ID = re.compile(r"[0-9a-f]{64}")


def block_id(data: bytes | bytearray | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def cut_blocks(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """The id and content of each block of a buffered file."""
    while data := file.read(BLOCK_BYTES):
        yield block_id(data), data


def open_blocks(ids: Sequence[str], size: int, block_path: BlockPath) -> BinaryIO:
    """The blocks as one seekable file. Only those that are read from are asked for."""
    return io.BufferedReader(_BlockReader(ids, size, block_path))


class _BlockReader(RangeReader):
    def __init__(self, ids: Sequence[str], size: int, block_path: BlockPath) -> None:
        super().__init__(size)
        self._ids = ids
        self._block_path = block_path
        self._block: io.FileIO | None = None
        self._index = 0

    def _read_at(self, offset: int, target: memoryview) -> int:
        index, start = divmod(offset, BLOCK_BYTES)
        if index >= len(self._ids):
            raise BlockUnavailable(f"{len(self._ids)} blocks cannot hold {self._size} bytes")
        if self._block is None or index != self._index:
            self._close_block()
            try:
                self._block = io.FileIO(self._block_path(self._ids[index]))
            except FileNotFoundError as error:
                raise BlockUnavailable(f"block {self._ids[index]} was evicted") from error
            self._index = index
        self._block.seek(start)
        count = self._block.readinto(target)
        if not count:
            raise BlockUnavailable(f"block {self._ids[index]} is shorter than its file needs")
        return count

    def _close_block(self) -> None:
        if self._block is not None:
            self._block.close()
            self._block = None

    def close(self) -> None:
        self._close_block()
        super().close()


class BlockStore:
    """A folder of blocks, which several processes may use at once."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        # By block: when it was last known to be sound, and its modification time since then.
        self._checked: dict[str, tuple[float, int]] = {}

    def ids(self) -> list[str]:
        return sorted(filter(_BLOCK_ID.fullmatch, os.listdir(self.folder)))

    def has(self, id: str) -> bool:
        return bool(_BLOCK_ID.fullmatch(id)) and (self.folder / id).is_file()

    def put(self, data: bytes | memoryview, id: str | None = None) -> str:
        """Store a block, and return its id. Pass `id` only if it has just been checked."""
        id = id or block_id(data)
        # No sync: a block torn by a power cut fails its checksum, and is then copied again.
        write_atomically(self.folder / id, data, sync=False)
        self._note_use(id, time.monotonic())
        return id

    def link_from(self, folder: str, ids: Iterable[str]) -> None:
        """Hard-link the blocks that lie in another folder of this disk. `path` checks them."""
        for id in filter(_BLOCK_ID.fullmatch, ids):
            with contextlib.suppress(OSError, ValueError):
                os.link(os.path.join(folder, id), self.folder / id)

    def path(self, id: str) -> Path | None:
        """The block's file, if it is here and sound. A corrupt one is deleted."""
        if not _BLOCK_ID.fullmatch(id):
            return None
        path, now = self.folder / id, time.monotonic()
        checked_at, modified_ns = self._checked.get(id, (0.0, None))
        try:
            with open(path, "rb") as file:
                is_unchanged = os.fstat(file.fileno()).st_mtime_ns == modified_ns
                if not is_unchanged or now - checked_at > _TRUST_SECONDS:
                    if checksum_of(file) != id:
                        discard(path)
                        return None
                    checked_at = now
        except FileNotFoundError:
            return None
        self._note_use(id, checked_at)
        return path

    def _note_use(self, id: str, checked_at: float) -> None:
        if len(self._checked) >= _TRUSTED_BLOCKS:
            self._checked = {}
        self._checked[id] = checked_at, self.touch([id])

    def touch(self, ids: Iterable[str]) -> int:
        """Mark blocks as used now, and return that time."""
        now = time.time_ns()  # finer than the clock that file systems use by themselves
        for id in filter(_BLOCK_ID.fullmatch, ids):
            with contextlib.suppress(OSError):
                os.utime(self.folder / id, ns=(now, now))
        return now

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for name in os.listdir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                yield name, os.stat(os.path.join(self.folder, name))

    def evict(self, limit_bytes: int, evictable: set[str]) -> list[str]:
        """Delete the least recently used of the `evictable` blocks, down to the limit.

        The caller names the blocks that may go, so that one written since it looked is kept.
        """
        abandoned_before = time.time() - ABANDONED_SECONDS
        blocks = []
        for name, status in self._files():
            if _BLOCK_ID.fullmatch(name):
                blocks.append((status.st_mtime_ns, name, status.st_size))
            elif is_temporary(name) and status.st_mtime < abandoned_before:
                discard(self.folder / name)
        total_bytes = sum(size for _, _, size in blocks)
        evicted: list[str] = []
        for _, id, size in sorted(blocks):
            if total_bytes <= limit_bytes and len(blocks) - len(evicted) <= MAX_BLOCKS:
                break
            if id in evictable:
                discard(self.folder / id)
                evicted.append(id)
                total_bytes -= size
        return evicted


class _BlockPartWriter(PartWriter):
    def __init__(self, name: str, store: BlockStore) -> None:
        super().__init__(name, str(store.folder))
        self._store = store
        self._pending = bytearray()
        self._ids: list[str] = []

    def _append(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) >= BLOCK_BYTES:
            with memoryview(self._pending)[:BLOCK_BYTES] as block:
                self._ids.append(self._store.put(block))
            del self._pending[:BLOCK_BYTES]

    def _seal(self) -> tuple[str, ...]:
        if self._pending:
            self._ids.append(self._store.put(memoryview(self._pending)))
        return tuple(self._ids)

    def _error(self, error: OSError) -> NodeError:
        """Blocks lie on the node's own disk, so another node may well have room."""
        return NodeError(f"cannot write a part in {self._place}: {describe_error(error)}")

    def _discard(self) -> None:
        """The blocks are left to eviction, since another part may consist of the same ones."""


class BlockStaging:
    """Staging for a job whose claim the nodes cannot see: parts are blocks on the nodes."""

    def __init__(self, store: BlockStore, block_path: BlockPath) -> None:
        self._store = store
        self._block_path = block_path

    def check(self) -> None:
        """There is no claim to see."""

    def create_part(self, name: str) -> PartWriter:
        return _BlockPartWriter(name, self._store)

    def open_part(self, part: Part) -> BinaryIO:
        return open_blocks(part.blocks, part.size, self._block_path)

    def add_receipt(self, receipt: Receipt) -> None:
        """The nodes keep such receipts, along with the blocks."""
