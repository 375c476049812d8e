"""Batches that wait to be read again: in memory while they are few, and then on disk."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.formats.chunks import make_chunk, read_chunk


class Spool:
    """Lists of items, and tables. Each pass over it gives new copies, in the order of `add`."""

    def __init__(self, memory_bytes: int, scratch: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(max(memory_bytes, 1), dir=scratch)  # noqa: SIM115
        self._is_list = bytearray()  # for each batch
        self._end = 0

    def __bool__(self) -> bool:
        return bool(self._is_list)

    def add(self, batch: Any) -> None:
        if not len(batch):
            return
        if is_list := isinstance(batch, list):
            data = encode_pairs([None] * len(batch), batch)
        else:
            from peermr.formats.arrow.batches import pack

            data = pack(batch)
        self._file.seek(self._end)
        self._end += sum(map(self._file.write, make_chunk(data)))
        self._is_list.append(is_list)

    def __iter__(self) -> Iterator[Any]:
        offset = 0
        for is_list in self._is_list:
            self._file.seek(offset)
            data, offset = read_chunk(self._file), self._file.tell()
            if is_list:
                yield decode_pairs(data)[1]
            else:
                from peermr.formats.arrow.batches import unpack

                yield unpack(data)

    def clear(self) -> None:
        self._file.truncate(0)
        self._is_list, self._end = bytearray(), 0

    def close(self) -> None:
        self._file.close()
