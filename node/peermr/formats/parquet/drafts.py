"""A draft: a part's batches, each with types of its own, until those of the whole are known.

for each batch: u64 its bytes, u64 its rows, and an Arrow stream of it
"""

import io
import struct
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from peermr.formats.arrow.batches import pack, trimmed, unpack
from peermr.formats.interface import WHOLE_FILE, Write

_HELD_BYTES = 16 << 20  # whatever the task's memory
_MEMORY_SHARE = 4
_MOST_HELD_BYTES = 64 << 20  # since an exchange may be using all of that memory
_ARRAY_BYTES = 512  # what an array takes beside its buffers
_SIZES = struct.Struct("<QQ")


class Draft:
    """Its first batches stay in memory, and the rest go to the disk."""

    def __init__(self, scratch: Path | None, memory_bytes: int) -> None:
        self._scratch = scratch
        self._most_bytes = min(memory_bytes // _MEMORY_SHARE, _MOST_HELD_BYTES)
        self._file: IO[bytes] | None = None
        self._held: list[Any] = []
        self._bytes = 0

    def add(self, batch: Any) -> None:
        self._bytes += batch.get_total_buffer_size() + _ARRAY_BYTES * batch.num_columns
        if self._bytes <= _HELD_BYTES:
            self._held.append(batch)
        elif self._bytes <= self._most_bytes:
            self._held.append(trimmed(batch))  # as the disk gives it back, so the part is the same
        else:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                weakref.finalize(self, self._file.close)  # a task that fails never takes it
            _write_batch(self._file.write, batch, compress=False)

    def take(self) -> Iterator[Any]:
        """All the batches, once."""
        self._held.reverse()
        while self._held:
            yield self._held.pop()
        if self._file is not None:
            with self._file:
                yield from read_draft(self._file, range(WHOLE_FILE))

    def stage(self, write: Write) -> None:
        for batch in self.take():
            _write_batch(write, batch, compress=True)


def _write_batch(write: Write, batch: Any, *, compress: bool) -> None:
    data = pack(batch, compress=compress)
    write(_SIZES.pack(len(data), len(batch)))
    write(data)


def read_draft(draft: IO[bytes], rows: range) -> Iterator[Any]:
    draft.seek(0)
    first = 0
    while first < rows.stop and (sizes := draft.read(_SIZES.size)):
        size, count = _SIZES.unpack(sizes)
        if first + count <= rows.start:
            draft.seek(size, io.SEEK_CUR)
        else:
            yield unpack(draft.read(size))[max(0, rows.start - first) : rows.stop - first]
        first += count
