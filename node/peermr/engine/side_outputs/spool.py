"""Pairs and tables for any number of folders, held in one scratch file until they are all made."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from peermr.core.sorting import decode_pairs
from peermr.formats.chunks import make_chunk, read_chunk
from peermr.formats.interface import Stored
from peermr.formats.records import ARROW_START, TABLE_BYTES, TABLE_ROWS
from peermr.job import scopes

_PIECE_BYTES = 256 << 10
_HELD_BYTES = 8 << 20


class _Piece(NamedTuple):
    offset: int
    pairs: int


class _Folder:
    def __init__(self) -> None:
        self.pieces: list[_Piece] = []
        self.held = bytearray()
        self.held_pairs = 0
        self.written_pairs = 0
        self.has_keys = False


class PairSpool:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._folders: dict[str, _Folder] = {}
        self._held_bytes = 0
        self.is_complete = False

    def __len__(self) -> int:
        return len(self._folders)

    def __contains__(self, folder: str) -> bool:
        return folder in self._folders

    def folders(self) -> list[str]:
        """All of them, so nothing may be emitted after this."""
        with scopes.lock:
            self.is_complete = True
        return sorted(self._folders)

    def count(self, folder: str) -> int:
        found = self._folders.get(folder)
        return found.written_pairs + found.held_pairs if found else 0

    def has_keys(self, folder: str) -> bool:
        """Whether some pair's key is not None."""
        return folder in self._folders and self._folders[folder].has_keys

    def add(self, folder: str, encoded: bytes, pairs: int, has_keys: bool) -> None:
        if (target := self._folders.get(folder)) is None:
            target = self._folders[folder] = _Folder()
        target.held += encoded
        target.held_pairs += pairs
        if has_keys:
            target.has_keys = True
        self._held_bytes += len(encoded)
        if len(target.held) >= _PIECE_BYTES:
            self._write_out(target)
        elif self._held_bytes >= _HELD_BYTES:
            for each in self._folders.values():
                self._write_out(each)

    def add_table(self, folder: str, batch: Any) -> None:
        """One with no rows is kept only as a folder's first, to show its columns."""
        from peermr.formats.arrow.batches import in_slices, pack

        with scopes.lock:  # the job's threads may be emitting
            empty = [] if folder in self._folders else [batch]
            target = self._folders.setdefault(folder, _Folder())
            self._write_out(target)
            for few in in_slices(batch, TABLE_BYTES, TABLE_ROWS) if len(batch) else empty:
                self._append(target, pack(few), len(few))

    def pieces(self, folder: str, start: int = 0) -> Iterator[tuple[bytes, int, int]]:
        """From the one with pair `start` on: encoded pairs, the first's number, and how many."""
        source, first = self._folders.get(folder) or _Folder(), 0
        for offset, pairs in source.pieces:
            if first + pairs > start or not pairs:
                assert self._file is not None
                self._file.seek(offset)
                yield read_chunk(self._file), first, pairs
            first += pairs
        if source.held_pairs:
            yield bytes(source.held), first, source.held_pairs

    def batches(self, folder: str, rows: range) -> Iterator[Stored]:
        for encoded, first, pairs in self.pieces(folder, rows.start):
            if pairs and first >= rows.stop:
                return
            wanted = slice(max(0, rows.start - first), rows.stop - first)
            if encoded.startswith(ARROW_START):
                from peermr.formats.arrow.batches import unpack

                yield unpack(encoded)[wanted]
            else:
                keys, values = decode_pairs(encoded)
                yield keys[wanted], values[wanted]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _write_out(self, folder: _Folder) -> None:
        if folder.held_pairs:
            self._append(folder, bytes(folder.held), folder.held_pairs)
            self._held_bytes -= len(folder.held)
            folder.held, folder.held_pairs = bytearray(), 0

    def _append(self, folder: _Folder, encoded: bytes, pairs: int) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        folder.pieces.append(_Piece(self._file.seek(0, 2), pairs))
        self._file.writelines(make_chunk(encoded))
        folder.written_pairs += pairs
