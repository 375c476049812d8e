"""Batches that wait on disk to be read again."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import finalize

from peermr.core.sorting import encode_pairs
from peermr.engine.tables.shuffle import batch_in
from peermr.formats.chunks import make_chunk, read_chunk


class BatchFile:
    """A sequence of lists and tables that have rows. Its file has no name, and goes with it."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        finalize(self, self._file.close)
        self._offsets = [0]

    def add(self, batch: Any) -> None:
        if not len(batch):
            return
        if isinstance(batch, list):
            data = encode_pairs([None] * len(batch), batch)
        else:
            from peermr.formats.arrow.batches import pack

            data = pack(batch)
        self._file.seek(self._offsets[-1])
        self._file.writelines(make_chunk(data))
        self._offsets.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, place: int) -> Any:
        self._file.seek(self._offsets[place])
        return batch_in(read_chunk(self._file))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
